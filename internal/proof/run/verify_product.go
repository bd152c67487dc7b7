//go:build cgo

package run

import (
	"fmt"
	"slices"
	"sort"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
)

// The reference dequantizes a whole weight for however few columns. So those of
// narrow batches are set aside, and each weight's are checked together.
const (
	wideBatch     = 128       // tokens that are worth a check of their own
	backlogValues = 128 << 20 // that are set aside at most: 512 MiB
)

// A backlog has the stacks that wait for their check, in graph order.
type backlog struct {
	stacks []*stack
	byKey  map[string]*stack
	values int
}

// A stack is one or more runs of a node, joined as if they were one product.
type stack struct {
	*hook.Product
	account   *account
	got       []float32
	positions []int32
	runs      []nodeRun
}

// A nodeRun is what is kept of one run of a node.
type nodeRun struct {
	first, columns int // in its stack
	prompt         int32
	routed, f32    bool
	test           string // the same shapes as a case of test-backend-ops
}

// runOf returns the run that a column came from.
func (s *stack) runOf(column int) nodeRun {
	return s.runs[sort.Search(len(s.runs), func(i int) bool { return s.runs[i].first > column })-1]
}

func (v *verifier) takeProduct(n *hook.Node, a *account) error {
	p, err := n.Product(v.session.Weights, nil)
	if err != nil {
		return err
	}
	s := &stack{Product: p, account: a, got: hook.Values(n.Tensor, nil), positions: n.Positions(), runs: []nodeRun{{
		columns: len(p.Uses), prompt: n.Batch().Prompt, routed: n.IsRouted(), f32: n.AsksForF32(), test: testCase(n),
	}}}
	input, _, _ := hook.Magnitude(p.Input)
	result, _, nonfinite := hook.Magnitude(s.got)
	// What may have overflowed cannot wait, since it has to be repaired.
	if p.Matrices[0].Name != "" && len(n.Batch().Tokens) < wideBatch && nonfinite == 0 && max(input, result) < halfMax {
		v.backlog.add(s)
		return nil
	}
	sub, columns, err := v.checkProduct(s)
	if err == nil {
		sub.repair(n, columns)
	}
	return err
}

func (b *backlog) add(s *stack) {
	b.values += len(s.Input) + len(s.got)
	key := fmt.Sprint(s.account.Name, s.Matrices[0].Name, []int{len(s.Matrices), s.Width(), s.Rows(), s.Slots, s.Shared})
	to := b.byKey[key]
	if to == nil {
		if b.byKey == nil {
			b.byKey = map[string]*stack{}
		}
		b.stacks, b.byKey[key] = append(b.stacks, s), s
		return
	}
	s.runs[0].first = len(to.Uses)
	to.Input, to.Uses = append(to.Input, s.Input...), append(to.Uses, s.Uses...)
	to.got, to.positions, to.runs = append(to.got, s.got...), append(to.positions, s.positions...), append(to.runs, s.runs[0])
}

func (v *verifier) clearBacklog() error {
	stacks := v.backlog.stacks
	v.backlog = backlog{}
	for _, s := range stacks {
		if _, _, err := v.checkProduct(s); err != nil {
			return err
		}
	}
	return nil
}

func (v *verifier) checkProduct(s *stack) (sub subject, columns []proof.Column, err error) {
	sub = subject{
		got: s.got, rows: s.Rows(), operand: s.Matrices[0].Type,
		redo: func(columns []int, alter func([]float32)) ([]float32, error) {
			part := s.Select(columns)
			for column := range slices.Chunk(part.Input, s.Width()) {
				alter(column)
			}
			return part.Multiply(v.hook.F32())
		},
		largest: func(column int) float32 {
			largest, _, _ := hook.Magnitude(s.Source(column))
			return largest
		},
	}
	for _, run := range s.runs {
		sub.runs = append(sub.runs, run.columns)
	}
	if sub.want, err = s.Multiply(v.hook.F32()); err != nil {
		return sub, nil, err
	}
	if sub.errs, err = productErrors(s.Product, s.got, sub.want, v.session.Settings.Threads); err != nil {
		return sub, nil, err
	}
	if columns, err = sub.judge(v.MaxNMSE); err != nil {
		return sub, nil, err
	}
	worst := s.account.add(sub.errs, columns, func(column int, c *proof.Column) {
		run := s.runOf(column)
		c.Prompt, c.Position, c.Columns = run.prompt, s.positions[column], run.columns
		describeProduct(c, s.Product, sub.want, column)
	})
	if columns[worst].Outcome >= proof.Wrong {
		err = v.cases.add(failure{s, sub.want, worst, float64(columns[worst].Limit)}, v.pass.Batch)
	}
	return sub, columns, err
}
