package probe

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// An Op is a family of kernels.
type Op string

// The ops. The last three are flash attention, named as the kinds of a profile
// for what is made large.
const (
	MulMat   Op = "dense"  // MUL_MAT
	MulMatID Op = "routed" // MUL_MAT_ID
	Query    Op = "query"
	Scores   Op = "score"
	ValueSum Op = "value_sum"
)

var allOps = []Op{MulMat, MulMatID, Query, Scores, ValueSum}

// IsMatmul reports whether the op has weights.
func (o Op) IsMatmul() bool { return o == MulMat || o == MulMatID }

// A Kernel is what a backend picks its code by.
type Kernel struct {
	Op      Op
	Type    gguf.Type // of the weights, or of attention's K and V
	Tokens  int
	K, Rows int // of the weights
}

// maxElements bounds each tensor of a made-up matmul, at 1 GiB of f32.
const maxElements = 1 << 28

// Validate refuses a shape that the type cannot have, or that is too large.
func (k Kernel) Validate() error {
	for _, pair := range [][2]int{{k.K, k.Rows}, {k.K, k.Tokens}, {k.Rows, k.Tokens}} {
		if pair[0] < 1 || pair[1] < 1 || pair[0] > maxElements/experts/pair[1] {
			return fmt.Errorf("cannot probe k = %d with %d rows and %d tokens: "+
				"each must be at least 1, and any two multiplied at most 2^26", k.K, k.Rows, k.Tokens)
		}
	}
	if _, err := k.Type.Size([]int64{int64(k.K)}); err != nil {
		return fmt.Errorf("--k %d: %w", k.K, err)
	}
	return nil
}

// weightTypes lists the types that a model's weights can have.
func weightTypes() (types []gguf.Type) {
	const lastID = 63 // above ggml's last
	for t := range gguf.Type(lastID + 1) {
		elements, _ := t.Block()
		if elements > 0 && !slices.Contains([]string{"q8_1", "q8_K", "i8", "i16", "i32", "i64", "f64"}, t.String()) {
			types = append(types, t)
		}
	}
	return types
}

// parseTypes returns the weight types with these names, in any case.
func parseTypes(names []string) (types []gguf.Type, err error) {
	all := weightTypes()
	for _, name := range names {
		i := slices.IndexFunc(all, func(t gguf.Type) bool { return strings.EqualFold(name, t.String()) })
		switch {
		case name == "all":
			return all, nil
		case i < 0:
			return nil, fmt.Errorf("--types %q: give all, or some of %s", name, all)
		case !slices.Contains(types, all[i]):
			types = append(types, all[i])
		}
	}
	return types, nil
}

// A Grid is kernels as a user names them.
type Grid struct {
	Ops     []string // dense, routed, attention, or one of attention's ops
	Types   []string // ggml's names, or all
	Tokens  []int
	K, Rows int
}

// Kernels returns every op with every type and batch. Attention has only an f16 cache.
func (g Grid) Kernels() (kernels []Kernel, err error) {
	types, err := parseTypes(g.Types)
	if err != nil {
		return nil, err
	}
	var ops []Op
	for _, name := range g.Ops {
		op := Op(strings.ToLower(name))
		switch {
		case op == "attention":
			ops = append(ops, Query, Scores, ValueSum)
		case op == "mul_mat": // as reports name them
			ops = append(ops, MulMat)
		case op == "mul_mat_id":
			ops = append(ops, MulMatID)
		case slices.Contains(allOps, op):
			ops = append(ops, op)
		default:
			return nil, fmt.Errorf("--ops %q: give dense, routed or attention", name)
		}
	}
	for _, op := range allOps {
		if !slices.Contains(ops, op) {
			continue
		}
		k := Kernel{Op: op, K: g.K, Rows: g.Rows}
		opTypes := types
		if !op.IsMatmul() {
			k.K = HeadSize
			k.Rows = Keys
			opTypes = []gguf.Type{gguf.F16}
		}
		for _, k.Type = range opTypes {
			for _, k.Tokens = range g.Tokens {
				if err := k.Validate(); err != nil {
					return nil, err
				}
				kernels = append(kernels, k)
			}
		}
	}
	return kernels, nil
}
