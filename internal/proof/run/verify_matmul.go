//go:build cgo

package run

import (
	"fmt"
	"slices"
	"sort"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/profile"
)

// The reference dequantizes a whole weight for however few columns. So those of
// narrow batches are set aside, and each weight's are checked together.
const (
	wideBatch     = 128       // tokens that are worth a check of their own
	backlogValues = 128 << 20 // that are set aside at most: 512 MiB
)

// A backlog has the runs that wait for their check, in graph order.
type backlog struct {
	list   []*joinedRuns
	byKey  map[string]*joinedRuns
	values int
}

// joinedRuns are one or more runs of a node, joined as if they were one matmul.
type joinedRuns struct {
	*hook.Operands
	stats     *siteStats
	got       []float32
	positions []int32
	runs      []nodeRun
}

// A nodeRun is what is kept of one run of a node.
type nodeRun struct {
	first, columns int // among the joined runs
	prompt         int32
	hasIDs, f32    bool
	test           string // the same shapes as a case of test-backend-ops
}

// runOf returns the run that a column came from.
func (s *joinedRuns) runOf(column int) nodeRun {
	return s.runs[sort.Search(len(s.runs), func(i int) bool { return s.runs[i].first > column })-1]
}

func (v *verifier) takeMatmul(n *hook.Node, stats *siteStats) error {
	p, err := n.Operands(v.session.Weights, nil)
	if err != nil {
		return err
	}
	run := nodeRun{
		columns: len(p.Uses), prompt: n.Batch().Prompt, hasIDs: n.IsMulMatID(), f32: n.AsksForF32(), test: testCase(n),
	}
	s := &joinedRuns{
		Operands: p, stats: stats, got: hook.Values(n.Tensor, nil), positions: n.Positions(), runs: []nodeRun{run},
	}
	output, _, nonfinite := hook.Magnitude(s.got)
	// What may have overflowed cannot wait, since it has to be repaired.
	inRange := nonfinite == 0 && max(maxAbs(p.Input), output) < profile.F16Max
	if inRange && p.Matrices[0].Name != "" && len(n.Batch().Tokens) < wideBatch {
		v.backlog.add(s)
		return nil
	}
	result, columns, err := v.checkMatmul(s)
	if err == nil {
		result.repair(n, columns)
	}
	return err
}

func (b *backlog) add(s *joinedRuns) {
	b.values += len(s.Input) + len(s.got)
	key := fmt.Sprint(s.stats.Name, s.Matrices[0].Name, []int{len(s.Matrices), s.Width(), s.Rows(), s.Slots, s.Shared})
	to := b.byKey[key]
	if to == nil {
		if b.byKey == nil {
			b.byKey = map[string]*joinedRuns{}
		}
		b.list = append(b.list, s)
		b.byKey[key] = s
		return
	}
	s.runs[0].first = len(to.Uses)
	to.Input = append(to.Input, s.Input...)
	to.Uses = append(to.Uses, s.Uses...)
	to.got = append(to.got, s.got...)
	to.positions = append(to.positions, s.positions...)
	to.runs = append(to.runs, s.runs[0])
}

func (v *verifier) clearBacklog() error {
	list := v.backlog.list
	v.backlog = backlog{}
	for _, s := range list {
		if _, _, err := v.checkMatmul(s); err != nil {
			return err
		}
	}
	return nil
}

func (v *verifier) checkMatmul(s *joinedRuns) (result nodeResult, columns []proof.Column, err error) {
	result = nodeResult{
		got: s.got, rows: s.Rows(), operand: s.Matrices[0].Type,
		recompute: func(columns []int, alter func([]float32)) ([]float32, error) {
			part := s.Select(columns)
			for column := range slices.Chunk(part.Input, s.Width()) {
				alter(column)
			}
			return part.Multiply(v.hook.F32())
		},
		largest: func(column int) float32 { return maxAbs(s.Source(column)) },
	}
	for _, run := range s.runs {
		result.runs = append(result.runs, run.columns)
	}
	if result.want, err = s.Multiply(v.hook.F32()); err != nil {
		return result, nil, err
	}
	if result.errs, err = matmulErrors(s.Operands, s.got, result.want, v.session.Settings.Threads); err != nil {
		return result, nil, err
	}
	if columns, err = result.judge(v.MaxNMSE); err != nil {
		return result, nil, err
	}
	worst := s.stats.add(result.errs, columns, func(column int, c *proof.Column) {
		run := s.runOf(column)
		c.Prompt = run.prompt
		c.Position = s.positions[column]
		c.Columns = run.columns
		describeMatmul(c, s.Operands, result.want, column)
	})
	if columns[worst].Outcome >= proof.Wrong {
		err = v.cases.add(failure{s, result.want, worst, float64(columns[worst].Limit)}, v.pass)
	}
	return result, columns, err
}
