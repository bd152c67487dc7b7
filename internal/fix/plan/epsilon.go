package plan

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// An Epsilon is a key of the metadata that changes along with the input of its norms.
type Epsilon struct {
	Key  string  `json:"key"`
	From float32 `json:"from"`
	To   float32 `json:"to"`
}

// epsilonKeys returns the epsilons that the file states for norms. A graph shows
// only their values, so keys with the same value move together.
func epsilonKeys(model *gguf.Model) map[string]float32 {
	keys := map[string]float32{}
	for _, key := range model.Keys() {
		value, isFloat := model.Float(key)
		if isFloat && value > 0 && strings.HasPrefix(key, model.Architecture+".") && isNormEpsilon(key) {
			keys[key] = float32(value)
		}
	}
	return keys
}

func isNormEpsilon(key string) bool {
	return strings.Contains(key, "norm") && strings.HasSuffix(key, "epsilon")
}

// scaleEpsilon returns the epsilon for an input that is 2^exponent times as large.
// It is added to a square.
func scaleEpsilon(epsilon float32, exponent int) float32 {
	return float32(math.Ldexp(float64(epsilon), 2*exponent))
}

// CheckGraphs compares the graphs of the original with those of the new file. Which key
// feeds which node is in the engine's code, so only they show that the plan had it right.
func (p *Plan) CheckGraphs(before, after []Graph) error {
	for i := range min(len(before), len(after)) {
		if len(before[i]) != len(after[i]) {
			continue // one of the two generated more tokens
		}
		for j := range before[i] {
			t := &before[i][j]
			got := &after[i][j]
			if t.Op == got.Op && t.Op != "VIEW" && got.Params != p.newParams(t) {
				return fmt.Errorf("a %s node does not take its epsilon from the file as the plan expected", t.Op)
			}
		}
	}
	return nil
}

// newParams returns the parameters that a node should have in the new file.
func (p *Plan) newParams(t *Tensor) [16]int32 {
	params := t.Params
	i := slices.IndexFunc(p.Epsilons, func(e Epsilon) bool { return e.From == t.floatParam(0) })
	if i >= 0 && (t.Op == "RMS_NORM" || t.Op == "NORM") {
		params[0] = int32(math.Float32bits(p.Epsilons[i].To))
	}
	return params
}
