//go:build cgo

package run

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// A ledger has an account for each site, in graph order.
type ledger struct {
	accounts []*account
	byName   map[string]*account
}

type account struct {
	proof.Site
	role  string
	total measure.Error
}

// open returns the node's account. Opening one as its graph begins makes sure that
// a site that is then never checked shows as missed.
func (l *ledger) open(n *hook.Node) *account {
	if a := l.byName[n.Site.Name]; a != nil {
		return a
	}
	operand := n.Src[0]
	if n.Attention != nil && n.Attention.IsFlash() {
		operand = n.Src[1] // K
	}
	a := &account{role: n.Site.Role, Site: proof.Site{
		Name: n.Site.Name, Op: n.Op(), Type: operand.Type.String(), Shape: shapeOf(operand), Device: n.Device(),
	}}
	if l.byName == nil {
		l.byName = map[string]*account{}
	}
	l.accounts, l.byName[a.Name] = append(l.accounts, a), a
	return a
}

func shapeOf(t *ggml.Tensor) []int {
	dims := len(t.Ne)
	for dims > 2 && t.Ne[dims-1] == 1 {
		dims--
	}
	return slices.Clone(t.Ne[:dims])
}

func (l *ledger) sites() []proof.Site {
	sites := make([]proof.Site, len(l.accounts))
	for i, a := range l.accounts {
		sites[i] = a.Site
		sites[i].Overall = a.total.NMSE()
	}
	return sites
}

// excuse turns the error of a product that cannot be read into a gap.
func (a *account) excuse(err error) error {
	if !errors.Is(err, hook.ErrUnreadable) {
		return err
	}
	a.Gap = "its operands are in none of the model's files, or of a type that the engine cannot dequantize"
	return nil
}

// add takes in judged columns, and returns the worst. It has that one described.
func (a *account) add(errs []measure.Error, columns []proof.Column, describe func(int, *proof.Column)) (worst int) {
	for i, c := range columns {
		if a.total.Add(errs[i]); c.Outcome != proof.Holds {
			a.Failed++
		}
		if c.Compare(columns[worst]) > 0 {
			worst = i
		}
	}
	if a.Checked == 0 || columns[worst].Compare(a.Worst) > 0 {
		a.Worst = columns[worst]
		describe(worst, &a.Worst)
	}
	a.Checked += int64(len(columns))
	return worst
}

func judgeAll(errs []measure.Error, limit float64) []proof.Column {
	columns := make([]proof.Column, len(errs))
	for i, e := range errs {
		columns[i] = proof.Judge(e, limit)
	}
	return columns
}
