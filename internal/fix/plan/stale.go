package plan

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/solve"
	"github.com/rangeprof/rangeprof/profile"
)

// staleScales returns the scales that no graph read, of the tensors that move. A cache of type f8_e4m3
// reads those of K and V, and a kernel that quantizes its input may read that of the input.
func (q *equations) staleScales(values solve.Solution) (names []string) {
	moves := func(e exponents) bool {
		return slices.ContainsFunc(e.vars, func(v solve.Var) bool { return values(v) != 0 })
	}
	moved := map[string]bool{}
	for r, tensors := range q.recorded {
		if slices.ContainsFunc(tensors, moves) {
			moved[r.scaleName()] = true
		}
	}
	for _, t := range q.model.Tensors {
		if moved[t.Name] && q.weights[t.Name] == nil {
			names = append(names, t.Name)
		}
	}
	return names
}

// scaleName returns the name that a file has for the scale of the columns, or "" if they can have none.
func (r recording) scaleName() string {
	layer := layerOf.FindString(r.site)
	switch r.kind {
	case profile.Input:
		return r.site + ".input_scale"
	case profile.Key:
		return layer + "attn_k.k_scale"
	case profile.Value:
		return layer + "attn_v.v_scale"
	}
	return ""
}
