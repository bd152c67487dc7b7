//go:build cgo

package ggml

import (
	"bytes"
	"math"
	"slices"
	"unsafe"
)

// llama.cpp's parameter structs are passed by value and gain fields in the
// middle from one build to the next. The functions here find fields by their
// default values. Each guess is then checked, by a getter or by a callback
// firing, where it is used.

func (b *blob) ints() []int32 { return unsafe.Slice((*int32)(unsafe.Pointer(b)), 2*len(b)) }
func (b *blob) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(b)), 8*len(b)) }

// contextLayout locates the fields of llama_context_params that move. The
// struct starts with n_ctx, n_batch and n_ubatch.
type contextLayout struct {
	threads   int // in ints: n_threads, n_threads_batch
	enums     int // in ints: rope_scaling_type, pooling_type
	flashEnum int // in ints: flash_attn_type, or 0 in a build that has the bool
	callback  int // in words: cb_eval, its user data, then type_k and type_v

	// These are 0 if they cannot be found, which matters only to a run that sets them.
	ropeBase     int // in ints: the first of RoPEFields
	offloadKQV   int // in bytes
	opOffload    int // in bytes
	unifiedCache int // in bytes
}

// flashBool returns the byte offset of flash_attn, in builds before b6325. It
// follows the cache types, the abort callback's two words and two other bools.
func (l contextLayout) flashBool() int { return 8*(l.callback+5) + 2 }

func findContextLayout(defaults *blob, flashIsEnum bool) (contextLayout, error) {
	const bothF16 = uint64(F16)<<32 | uint64(F16)
	l := contextLayout{callback: find(defaults[:32], 0, 0, bothF16)}
	if l.callback < 0 {
		return l, unsupported("cb_eval cannot be found in llama_context_params")
	}
	ints := defaults.ints()[:2*l.callback]
	l.threads = find(ints, 4, 4)
	if l.threads < 3 {
		return l, unsupported("n_threads cannot be found in llama_context_params")
	}
	l.enums = slices.Index(ints, -1)
	l.ropeBase = findRoPE(ints)
	l.findBools(defaults, flashIsEnum)
	if !flashIsEnum {
		return l, nil
	}
	// The RoPE scaling, pooling, attention and flash attention enums all start
	// unspecified, and the RoPE frequency after them at 0.
	enums := find(ints, -1, -1, -1, -1, 0)
	if enums < l.threads || ints[enums-1] == -1 {
		return l, unsupported("flash_attn_type cannot be found in llama_context_params")
	}
	l.flashEnum = enums + 3
	return l, nil
}

// findRoPE returns the index of rope_freq_base, which follows the last enum. It and
// rope_freq_scale start as 0, yarn_ext_factor as -1, and yarn_orig_ctx, the last, as 0.
func findRoPE(ints []int32) int {
	at := find(ints, -1, 0, 0, int32(math.Float32bits(-1))) + 1
	last := at + len(RoPEFields) - 1
	if at == 0 || last >= len(ints) || ints[last] != 0 || slices.Contains(ints[at+2:last], 0) {
		return 0
	}
	return at
}

// findBools looks for embeddings, which is false, and then offload_kqv, no_perf,
// op_offload and swa_full, which are true. Older builds have flash_attn in between,
// and need not have kv_unified after them.
func (l *contextLayout) findBools(defaults *blob, flashIsEnum bool) {
	pattern := []byte{0, 1, 1, 1, 1}
	if !flashIsEnum {
		pattern = []byte{0, 1, 0, 1, 1, 1}
	}
	// Past the struct's end lies whatever was on the stack, so the first match counts.
	for w := l.callback + 5; w < l.callback+12; w++ {
		if bytes.HasPrefix(defaults.bytes()[8*w:], pattern) {
			l.offloadKQV = 8*w + 1
			l.opOffload = 8*w + len(pattern) - 2
			if flashIsEnum {
				l.unifiedCache = 8*w + len(pattern)
			}
			return
		}
	}
}

// modelLayout locates the fields of llama_model_params. The struct starts with
// the device list.
type modelLayout struct {
	gpuLayers   int // in ints: n_gpu_layers, split_mode and, where there is one, load_mode
	tensorSplit int // in words: tensor_split, progress_callback, its user data, kv_overrides
}

// bools returns the byte offset of vocab_only. In a build with no load_mode, use_mmap follows.
func (l modelLayout) bools() int { return 8 * (l.tensorSplit + 4) }

// findRepack returns the byte offset of use_extra_bufts, the last of the bools that
// start true, or 0 in a build that lacks it.
func (l modelLayout) findRepack(defaults *blob) int {
	const mostBools = 6 // up to that one
	at := bytes.LastIndexByte(defaults.bytes()[l.bools():][:mostBools], 1)
	if at < 2 {
		return 0
	}
	return l.bools() + at
}

func findModelLayout(defaults *blob) (modelLayout, error) {
	var l modelLayout
	// After the null pointers come n_gpu_layers and split_mode, which is "layer".
	first := slices.IndexFunc(defaults[:8], func(w uint64) bool { return w != 0 })
	if first < 1 || defaults.ints()[2*first+1] != 1 {
		return l, unsupported("n_gpu_layers cannot be found in llama_model_params")
	}
	l.gpuLayers = 2 * first
	// Four null pointers stand before the bools, some of which are true.
	for w := first + 1; w < 24; w++ {
		bools := defaults.bytes()[8*(w+4):][:4]
		if slices.Max(defaults[w:w+4]) == 0 && slices.Max(bools) == 1 {
			l.tensorSplit = w
			return l, nil
		}
	}
	return l, unsupported("tensor_split cannot be found in llama_model_params")
}

// find returns the index of pattern in values, or -1 unless it occurs just once.
func find[T comparable](values []T, pattern ...T) int {
	at := -1
	for i := 0; i+len(pattern) <= len(values); i++ {
		if slices.Equal(values[i:i+len(pattern)], pattern) {
			if at >= 0 {
				return -1
			}
			at = i
		}
	}
	return at
}
