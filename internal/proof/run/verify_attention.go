//go:build cgo

package run

import (
	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// checkAttention takes a token's heads as one column, as the next product does.
func (v *verifier) checkAttention(n *hook.Node, a *account) (err error) {
	size, heads := n.Ne[0], n.Ne[1]
	tokens := n.Columns() / heads
	largest, spoiled := make([]float32, tokens), make([]bool, tokens)
	sub := subject{
		got: hook.Values(n.Tensor, nil), rows: size * heads, runs: []int{tokens}, operand: n.Src[1].Type,
		largest: func(token int) float32 { return largest[token] },
	}
	sub.redo = func(some []int, alter func([]float32)) ([]float32, error) {
		var columns []int
		slots, result := make([]int, tokens), make([]float32, len(some)*sub.rows)
		for slot, token := range some {
			slots[token] = slot
			for head := range heads {
				columns = append(columns, token*heads+head)
			}
		}
		return result, n.Attention.RedoWith(columns, alter, func(at hook.Attended) error {
			token, head := at.Column/heads, at.Column%heads
			largest[token], spoiled[token] = max(largest[token], at.Query, at.Key, at.Value), spoiled[token] || !at.Finite
			copy(result[slots[token]*sub.rows+head*size:], at.Result)
			return nil
		})
	}
	if sub.want, err = sub.redo(hook.Indices(tokens), nil); err != nil {
		return err
	}
	sub.errs = measure.Columns(sub.got, sub.want, sub.rows, v.session.Settings.Threads)
	columns, err := sub.judge(v.MaxNMSE)
	if err != nil {
		return err
	}
	for token := range columns {
		if spoiled[token] {
			columns[token].Outcome = proof.HasUnrepairedFault
		}
	}
	a.add(sub.errs, columns, func(token int, c *proof.Column) {
		c.Prompt, c.Position, c.Columns, c.MaxAbs = n.Batch().Prompt, n.Positions()[token*heads], tokens, largest[token]
		c.ResultMaxAbs, _, _ = hook.Magnitude(sub.column(sub.want, token))
	})
	sub.repair(n, columns)
	return nil
}

// checkSoftmax checks what lies between the two products of attention without
// flash. Scores has each column's largest.
func (v *verifier) checkSoftmax(n *hook.Node, a *account, want, scores []float32) error {
	sub := subject{got: hook.Values(n.Tensor, nil), want: want, rows: n.Ne[0]}
	sub.errs = measure.Columns(sub.got, want, sub.rows, v.session.Settings.Threads)
	columns := judgeAll(sub.errs, v.MaxNMSE) // no backend narrows here
	a.add(sub.errs, columns, func(column int, c *proof.Column) {
		c.Prompt, c.Position, c.Columns, c.MaxAbs = n.Batch().Prompt, n.Positions()[column], len(columns), scores[column]
		c.ResultMaxAbs, _, _ = hook.Magnitude(sub.column(want, column))
	})
	sub.repair(n, columns)
	return nil
}
