//go:build cgo

package run

import (
	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// checkAttention takes a token's heads as one column, as the next matmul does.
func (v *verifier) checkAttention(n *hook.Node, stats *siteStats) (err error) {
	size := n.Ne[0]
	heads := n.Ne[1]
	tokens := n.Columns() / heads
	largest := make([]float32, tokens)
	nonfinite := make([]bool, tokens)
	result := nodeResult{
		got: hook.Values(n.Tensor, nil), rows: size * heads, runs: []int{tokens}, operand: n.Src[1].Type,
		largest: func(token int) float32 { return largest[token] },
	}
	result.recompute = func(some []int, alter func([]float32)) ([]float32, error) {
		var columns []int
		slots := make([]int, tokens)
		values := make([]float32, len(some)*result.rows)
		for slot, token := range some {
			slots[token] = slot
			for head := range heads {
				columns = append(columns, token*heads+head)
			}
		}
		return values, n.Attention.RecomputeWith(columns, alter, func(at hook.AttentionColumn) {
			token := at.Column / heads
			head := at.Column % heads
			largest[token] = max(largest[token], at.Query, at.Key, at.Value)
			nonfinite[token] = nonfinite[token] || !at.Finite
			copy(values[slots[token]*result.rows+head*size:], at.Result)
		})
	}
	if result.want, err = result.recompute(hook.Indices(tokens), nil); err != nil {
		return err
	}
	result.errs = measure.Columns(result.got, result.want, result.rows, v.session.Settings.Threads)
	columns, err := result.judge(v.MaxNMSE)
	if err != nil {
		return err
	}
	for token := range columns {
		if nonfinite[token] {
			columns[token].Outcome = proof.NoReference
		}
	}
	result.record(n, stats, columns, heads)
	return nil
}

// checkSoftmax checks what lies between the two matmuls of attention without
// flash. Scores has each column's largest.
func (v *verifier) checkSoftmax(n *hook.Node, stats *siteStats, want, scores []float32) error {
	result := nodeResult{
		got: hook.Values(n.Tensor, nil), want: want, rows: n.Ne[0],
		largest: func(column int) float32 { return scores[column] },
	}
	result.errs = measure.Columns(result.got, want, result.rows, v.session.Settings.Threads)
	result.record(n, stats, judgeColumns(result.errs, v.MaxNMSE), 1) // no backend narrows here
	return nil
}

// record adds judged columns to their site and repairs those that failed. Each
// is made of span columns of the node.
func (s nodeResult) record(n *hook.Node, stats *siteStats, columns []proof.Column, span int) {
	stats.add(s.errs, columns, func(column int, c *proof.Column) {
		c.Prompt = n.Batch().Prompt
		c.Position = n.Positions()[column*span]
		c.Columns = len(columns)
		c.MaxAbs = s.largest(column)
		c.ResultMaxAbs = maxAbs(s.column(s.want, column))
	})
	s.repair(n, columns)
}
