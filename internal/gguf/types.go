package gguf

import "fmt"

// A Type is a value of ggml's enum ggml_type.
type Type uint32

// The types that rangeprof writes.
//
//nolint:revive // ggml's own spelling
const (
	F32  Type = 0
	F16  Type = 1
	Q4_0 Type = 2
	Q4_1 Type = 3
	Q8_0 Type = 8
	Q4_K Type = 12
	BF16 Type = 30
)

// firstForkType is the first id that forks were free to give a layout of
// their own while llama.cpp had not yet taken it. From here on, the table
// below is no reason to call a file damaged.
const firstForkType Type = 40

// layouts holds each type's name and block, from ggml.h and ggml-common.h.
var layouts = map[Type]struct {
	name            string
	elements, bytes int64
}{
	0: {"f32", 1, 4}, 1: {"f16", 1, 2}, 2: {"q4_0", 32, 18}, 3: {"q4_1", 32, 20},
	6: {"q5_0", 32, 22}, 7: {"q5_1", 32, 24}, 8: {"q8_0", 32, 34}, 9: {"q8_1", 32, 36},
	10: {"q2_K", 256, 84}, 11: {"q3_K", 256, 110}, 12: {"q4_K", 256, 144}, 13: {"q5_K", 256, 176},
	14: {"q6_K", 256, 210}, 15: {"q8_K", 256, 292}, 16: {"iq2_xxs", 256, 66}, 17: {"iq2_xs", 256, 74},
	18: {"iq3_xxs", 256, 98}, 19: {"iq1_s", 256, 50}, 20: {"iq4_nl", 32, 18}, 21: {"iq3_s", 256, 110},
	22: {"iq2_s", 256, 82}, 23: {"iq4_xs", 256, 136}, 24: {"i8", 1, 1}, 25: {"i16", 1, 2},
	26: {"i32", 1, 4}, 27: {"i64", 1, 8}, 28: {"f64", 1, 8}, 29: {"iq1_m", 256, 56},
	30: {"bf16", 1, 2}, 34: {"tq1_0", 256, 54}, 35: {"tq2_0", 256, 66}, 39: {"mxfp4", 32, 17},
	40: {"nvfp4", 64, 36}, 41: {"q1_0", 128, 18}, 42: {"q2_0", 64, 18}, 43: {"f8_e4m3", 1, 1},
}

// String returns ggml's name for the type, such as q4_K, or else its number.
func (t Type) String() string {
	if l, ok := layouts[t]; ok {
		return l.name
	}
	return fmt.Sprintf("type%d", uint32(t))
}

// TypeNamed undoes String for a known type.
func TypeNamed(name string) (Type, bool) {
	for t, l := range layouts {
		if l.name == name {
			return t, true
		}
	}
	return 0, false
}

// Block returns how many elements share a block, and the block's size in
// bytes. Both are 0 for an unknown type.
func (t Type) Block() (elements, bytes int64) {
	return layouts[t].elements, layouts[t].bytes
}

// maxElements keeps a tensor's size in bytes far from the end of int64. The
// largest real tensors have about 2^33.
const maxElements = 1 << 50

// Size returns the bytes that a tensor of this type and shape takes.
func (t Type) Size(shape []int64) (int64, error) {
	elements, bytes := t.Block()
	if elements == 0 {
		return 0, fmt.Errorf("the layout of %s is unknown", t)
	}
	n := int64(1)
	for i, ne := range shape {
		if ne < 0 || ne > maxElements/max(n, 1) {
			return 0, fmt.Errorf("the shape %d is absurd", shape)
		}
		if i == 0 && ne%elements != 0 {
			return 0, fmt.Errorf("rows of %d do not divide into the blocks of %d that %s has", ne, elements, t)
		}
		n *= ne
	}
	return n / elements * bytes, nil
}

// fileTypes names the values of general.file_type, which are those of llama.h's
// enum llama_ftype, as llama-quantize does.
var fileTypes = map[int64]string{
	0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K",
	11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M",
	18: "Q6_K", 19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS", 23: "IQ3_XXS", 24: "IQ1_S",
	25: "IQ4_NL", 26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M",
	32: "BF16", 36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4_MOE", 39: "NVFP4", 40: "Q1_0", 41: "Q2_0",
	42: "F8_E4M3",
}
