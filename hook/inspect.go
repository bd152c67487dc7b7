//go:build cgo

package hook

import (
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// Source returns the node's i'th source as the model's code gave it, and not the
// scheduler's copy. It is nil if there is none.
func (n *Node) Source(i int) *ggml.Tensor { return n.source(i) }

// WeightName returns the name of the weight that t is, or is a view of.
func (g *Graph) WeightName(t *ggml.Tensor) (string, bool) { return g.weightName(t) }

// Last returns the node that computes the graph's result, or nil.
func (g *Graph) Last() *Node { return g.producer(g.Nodes[len(g.Nodes)-1].Tensor) }

// Recorded returns, for each kind at the node's site, a tensor that its columns are
// proportional to. Attention's scores have none, and nor has an operation that is no matmul.
func (n *Node) Recorded() map[profile.Kind]*ggml.Tensor {
	switch {
	case n.IsMatmul():
		input := n.source(1 - n.weightSource())
		return map[profile.Kind]*ggml.Tensor{
			profile.Weight: n.source(n.weightSource()), profile.Input: input, profile.BlockSum: input,
			profile.Output: n.Tensor, profile.RunningSum: n.Tensor,
		}
	case n.Attention != nil:
		key, value := n.Attention.kv()
		query := n.source(0)
		if !n.Attention.IsFlash() {
			query = n.Attention.kq.source(1)
		}
		v := value.reader.source(value.source)
		return map[profile.Kind]*ggml.Tensor{
			profile.Query: query, profile.Key: key.reader.source(key.source), profile.Value: v, profile.ValueSum: v,
		}
	case n.isNorm():
		return map[profile.Kind]*ggml.Tensor{profile.NormInput: n.source(0)}
	case n.cast != nil && n.Site != nil:
		return map[profile.Kind]*ggml.Tensor{profile.Cast: n.Tensor}
	}
	return nil
}

// WatchColumns calls f for each column of the result of a matmul that multiplies by
// a weight, with its expert or 0, and the largest magnitudes of its input and of itself.
func (n *Node) WatchColumns(f func(column, expert int, input, result float32)) {
	m := n.matmul
	if m == nil || n.Site.weight == "" || n.weightSource() != 0 {
		return
	}
	results := n.measure(n.Tensor)
	n.Watch(func() error {
		experts, err := n.experts()
		if err != nil {
			return err
		}
		for c, result := range results.MaxAbs {
			expert := 0
			if experts != nil {
				expert = int(experts[c])
			}
			f(c, expert, m.inputs.MaxAbs[m.inputIndex(c)], result)
		}
		return nil
	})
}

// ResultColumn returns a column of the node's result, while a function given to Watch runs.
func (n *Node) ResultColumn(column int) []float32 { return n.resultColumn(column) }
