package profile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Backend is one of ggml's, and what it narrows.
type Backend struct {
	Name  string // as reports spell it
	Flags []string
	// Tested says that test/backends holds the Narrowings to the real backend.
	// Otherwise they are only read from its source.
	Tested     bool
	Narrowings []Narrowing
}

// A Narrowing is a place where a backend keeps a tensor in less than f32's range.
type Narrowing struct {
	Kind  Kind
	What  string  // what passes the limit, as in "blk.9.ffn_down's accumulator"
	Limit float64 // the largest magnitude that it holds

	// Weights are ggml's names of the weight types that it applies to, and Except
	// those that it does not. With neither, it applies to all.
	Weights, Except []string
	Op              string // the only op that it applies to, if any
	// UnlessF32 says that a node escapes it by asking for more precision.
	UnlessF32 bool
	// Widths are the least and most tokens in a batch that take this path; 0 is
	// no limit.
	Widths [2]int
	// Only names the hardware that takes it, if not all does. With names settings.
	Only, With string
	// Gone says that SourceCommit no longer does this, though TestedBuild does.
	Gone bool
}

// Where the table comes from.
const (
	SourceCommit = "f5e6915c2" // of llama.cpp, whose source it was read from
	TestedBuild  = "b9222"     // on which the CPU and Vulkan are tested
)

const (
	// q8High is the largest value of a block whose f16 scale is its maximum over 127.
	q8High = 127 * f16High
	// shiftedHigh is for the kernels that divide softmax's weights by 8 before
	// they sum over V: FATTN_KQ_MAX_OFFSET in the CUDA and Vulkan sources.
	shiftedHigh = 8 * f16High

	flash   = "with flash attention"
	noFlash = "without flash attention"
	noBLAS  = "unless BLAS takes it (32 tokens or more)"
)

var (
	floats = []string{"f32", "f16", "bf16"}
	// withOffset are the types whose integer dot product needs Q8_1's block sum.
	withOffset = []string{"q4_0", "q4_1", "q5_0", "q5_1", "q4_K", "q5_K"}
	// withoutMMQ have no integer kernel for a batch in CUDA (ggml_cuda_should_use_mmq).
	withoutMMQ = []string{"iq1_m", "tq1_0", "tq2_0"}

	cache = []Narrowing{
		{Kind: Key, What: "key", Limit: f16High, With: "with the default f16 cache"},
		{Kind: Value, What: "value", Limit: f16High, With: "with the default f16 cache"},
	}
)

// Backends says what each backend narrows. Of two narrowings with one limit,
// the one that more users meet comes first. docs/backends.md names the source
// of each.
var Backends = []Backend{
	{Name: "CPU", Flags: []string{"cpu"}, Tested: true, Narrowings: append([]Narrowing{
		{Kind: Input, What: "input", Limit: f16High, Weights: []string{"f16"}, With: noBLAS, Gone: true},
		{
			Kind: Input, What: "input", Limit: q8High, With: noBLAS,
			Weights: []string{"q1_0", "q2_0", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4", "nvfp4"},
		},
		{Kind: BlockSum, What: "block sum", Limit: f16High, Weights: []string{"q4_1", "q5_1"}, With: noBLAS},
		{Kind: Query, What: "query", Limit: f16High, Widths: [2]int{0, 63}, With: flash, Gone: true},
		{Kind: Query, What: "query", Limit: f16High, With: noFlash + ", " + noBLAS, Gone: true},
		{Kind: ValueSum, What: "sum over V", Limit: f16High, Widths: [2]int{0, 63}, With: flash, Gone: true},
	}, cache...)},

	{Name: "CUDA/HIP", Flags: []string{"cuda", "hip"}, Narrowings: append([]Narrowing{
		{Kind: Input, What: "input", Limit: f16High, Weights: []string{"f16"}},
		{Kind: Input, What: "input", Limit: f16High, Weights: withoutMMQ, UnlessF32: true, Widths: [2]int{9, 0}},
		{Kind: Input, What: "input", Limit: f16High, Except: floats, UnlessF32: true, Widths: [2]int{64, 0}, Only: "on Volta and some AMD GPUs"},
		{Kind: Input, What: "input", Limit: q8High, Except: floats, Widths: [2]int{0, 8}},
		{Kind: Output, What: "accumulator", Limit: f16High, Weights: []string{"f16"}, UnlessF32: true},
		{Kind: Output, What: "accumulator", Limit: f16High, Weights: withoutMMQ, UnlessF32: true, Widths: [2]int{9, 0}},
		{Kind: Output, What: "accumulator", Limit: f16High, Except: floats, UnlessF32: true, Widths: [2]int{9, 0}, Only: "on Vega, and for some types on RDNA3"},
		{Kind: BlockSum, What: "block sum", Limit: f16High, Weights: []string{"q4_0", "q4_1", "q5_1"}},
		{Kind: BlockSum, What: "block sum", Limit: f16High, Weights: []string{"q5_0"}, Widths: [2]int{0, 8}},
		{Kind: BlockSum, What: "block sum", Limit: f16High, Weights: []string{"q2_K", "q4_K", "q5_K"}, Widths: [2]int{9, 0}},
		{Kind: BlockSum, What: "block sum", Limit: f16High, Weights: []string{"iq1_s"}},
		{Kind: Query, What: "query", Limit: f16High},
		{Kind: ValueSum, What: "sum over V", Limit: shiftedHigh, With: flash},
	}, cache...)},

	{Name: "Vulkan", Flags: []string{"vulkan"}, Tested: true, Narrowings: append([]Narrowing{
		{Kind: Input, What: "input", Limit: f16High, Except: []string{"bf16"}, Widths: [2]int{9, 0}},
		{Kind: Output, What: "accumulator", Limit: f16High, Except: []string{"f32", "bf16"}, UnlessF32: true, Widths: [2]int{9, 0}},
		{Kind: BlockSum, What: "block sum", Limit: f16High, Weights: append([]string{"q2_0", "iq1_s"}, withOffset...), Only: "on GPUs with integer dot products"},
		{Kind: Query, What: "query", Limit: f16High, With: noFlash},
		{Kind: Score, What: "score", Limit: f16High, UnlessF32: true},
		{Kind: ValueSum, What: "sum over V", Limit: f16High, With: flash, Gone: true},
		{Kind: ValueSum, What: "sum over V", Limit: shiftedHigh, With: flash},
	}, cache...)},

	{Name: "Metal", Flags: []string{"metal"}, Narrowings: append([]Narrowing{
		{Kind: Input, What: "input", Limit: f16High, Except: []string{"bf16"}, Op: "MUL_MAT", Widths: [2]int{9, 0}},
		{Kind: Input, What: "input", Limit: f16High, Except: []string{"bf16"}, Op: "MUL_MAT_ID", Widths: [2]int{32, 0}},
		{Kind: Query, What: "query", Limit: f16High},
	}, cache...)},

	{Name: "WebGPU", Flags: []string{"webgpu"}, Narrowings: append([]Narrowing{
		{Kind: Input, What: "input", Limit: f16High, Op: "MUL_MAT", Widths: [2]int{5, 0}},
		{Kind: Input, What: "input", Limit: f16High, Op: "MUL_MAT_ID", Widths: [2]int{2, 0}},
		{Kind: Output, What: "accumulator", Limit: f16High, Op: "MUL_MAT", Widths: [2]int{5, 0}, Only: "on GPUs with subgroup matrices"},
		{Kind: Output, What: "accumulator", Limit: f16High, Op: "MUL_MAT_ID", Widths: [2]int{2, 0}},
		{Kind: BlockSum, What: "block sum", Limit: f16High, Weights: withOffset, Widths: [2]int{0, 4}, Only: "on AMD, Intel and NVIDIA GPUs"},
		{Kind: Query, What: "query", Limit: f16High},
		{Kind: Score, What: "score", Limit: f16High, Only: "on GPUs with subgroup matrices"},
		{Kind: ValueSum, What: "sum over V", Limit: f16High, Only: "on GPUs with subgroup matrices", With: flash},
	}, cache...)},
}

// BackendFlags lists the names that FindBackend takes.
func BackendFlags() (names []string) {
	for _, b := range Backends {
		names = append(names, b.Flags...)
	}
	return names
}

// FindBackend returns the backend with that name, in any case.
func FindBackend(name string) (Backend, error) {
	for _, b := range Backends {
		if slices.Contains(b.Flags, strings.ToLower(name)) {
			return b, nil
		}
	}
	return Backend{}, fmt.Errorf("%q is no backend; they are %s", name, strings.Join(BackendFlags(), ", "))
}

// Applies reports whether n narrows a site's tensor at some batch width.
func (n *Narrowing) Applies(s *Site) bool {
	weight := s.WeightType
	switch {
	case s.HasWeight():
	case s.Role == "kq" || s.Role == "kqv": // they multiply by the cache
		weight = "f16"
	default:
		weight = "f32"
	}
	is := func(name string) bool { return strings.EqualFold(name, weight) }
	escapes := n.UnlessF32 && (s.Precision == "f32" || s.Precision == "bf16")
	return !escapes && (n.Op == "" || n.Op == cmp.Or(s.Op, "MUL_MAT")) && (n.Weights == nil || slices.ContainsFunc(n.Weights, is)) && !slices.ContainsFunc(n.Except, is)
}

// narrowest returns the narrowing of a site's tensor with the lowest limit, or nil.
func (b *Backend) narrowest(s *Site, kind Kind) (found *Narrowing) {
	for i := range b.Narrowings {
		if n := &b.Narrowings[i]; kind.limitedAs(n.Kind) && n.Applies(s) && (found == nil || n.Limit < found.Limit) {
			found = n
		}
	}
	return found
}

// A Prediction is a column that a backend would not hold. It does not depend on
// where the profile was taken, nor at which batch width.
type Prediction struct {
	*Narrowing
	*Column // the largest of its site
}

// Predict lists, in graph order, what would pass b's limits. A tensor has one
// Prediction for each path that would break. Nothing is predicted past the layer
// of a fault that was not repaired, since that was measured on noise.
func (r *Ranges) Predict(b Backend) (list []Prediction) {
	sound := r.Activations
	if i := slices.IndexFunc(r.Run.Faults, func(f Fault) bool { return !f.Repaired }); i >= 0 {
		for len(sound) > 0 && sound[len(sound)-1].first.Layer != r.Run.Faults[i].Layer {
			sound = sound[:len(sound)-1]
		}
	}
	for _, a := range sound {
		for i := range b.Narrowings {
			n := &b.Narrowings[i]
			if !a.Kind.limitedAs(n.Kind) || a.Largest == nil || a.Largest.Bound || float64(a.Largest.MaxAbs) <= n.Limit {
				continue
			}
			if at := slices.IndexFunc(a.Sites, n.Applies); at >= 0 {
				list = append(list, Prediction{n, a.Largest.at(a.Sites[at])})
			}
		}
	}
	return list
}
