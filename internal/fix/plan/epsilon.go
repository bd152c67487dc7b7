package plan

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/fix/solve"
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

// An epsilonSource says how a node depends on the file's epsilons.
type epsilonSource int

const (
	// byValue: a norm takes its epsilon from the key that has that value, and no other node takes any.
	byValue epsilonSource = iota
	// inCode: the engine's code has the norm's epsilon, which only happens to equal the file's.
	inCode
	// derived: the node follows an epsilon in a way that no rule knows, as a delta net's L2 norm does.
	derived
)

func (q *equations) pinEpsilons() {
	for _, v := range q.epsilons {
		q.Equate(v, solve.Zero)
	}
}

// CheckGraphs compares the graphs of the original with those of the new file. Which key
// feeds which node is in the engine's code, so only they show that the plan had it right.
func (p *Plan) CheckGraphs(before, after []Graph) error {
	// The later ones may differ, where one of the two files has generated more tokens.
	if !before[0].HasNodesOf(after[0]) {
		return errors.New("the engine builds another graph for the new file")
	}
	for t := range p.surprises(before, after) {
		return fmt.Errorf("one %s node does not take its epsilon from the file as the plan expected", t.Op)
	}
	return nil
}

// NoteEpsilons marks in the original's graphs the nodes that fail CheckGraphs, for the next plan.
func (p *Plan) NoteEpsilons(before, after []Graph) {
	for t, got := range p.surprises(before, after) {
		t.epsilon = derived
		if got.Params == t.Params {
			t.epsilon = inCode
		}
	}
}

// surprises yields each node of the original with the new file's, if that lacks the planned parameters.
func (p *Plan) surprises(before, after []Graph) iter.Seq2[*Tensor, *Tensor] {
	return func(yield func(t, got *Tensor) bool) {
		for _, g := range before {
			same := slices.IndexFunc(after, g.HasNodesOf)
			if same < 0 {
				continue
			}
			for i := range g {
				got := &after[same][i]
				if got.Op != "VIEW" && got.Params != p.newParams(&g[i]) && !yield(&g[i], got) {
					return
				}
			}
		}
	}
}

// newParams returns the parameters that a node should have in the new file.
func (p *Plan) newParams(t *Tensor) [16]int32 {
	params := t.Params
	i := slices.IndexFunc(p.Epsilons, func(e Epsilon) bool { return e.From == t.floatParam(0) })
	if i >= 0 && t.isNorm() && t.epsilon == byValue {
		params[0] = int32(math.Float32bits(p.Epsilons[i].To))
	}
	return params
}
