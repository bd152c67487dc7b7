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

// A siteTable has the statistics of each site, in graph order.
type siteTable struct {
	list   []*siteStats
	byName map[string]*siteStats
}

// siteStats add up the columns of one site.
type siteStats struct {
	proof.Site
	role  string
	total measure.Error
}

// of returns the statistics of the node's site, and adds them if they are new. Call
// it as a graph begins, so that a site that is then never checked shows as missed.
func (t *siteTable) of(n *hook.Node) *siteStats {
	if s := t.byName[n.Site.Name]; s != nil {
		return s
	}
	operand := n.Src[0]
	if n.Attention != nil && n.Attention.IsFlash() {
		operand = n.Src[1] // K
	}
	s := &siteStats{role: n.Site.Role, Site: proof.Site{
		Name: n.Site.Name, Op: n.Op(), Type: operand.Type.String(), Shape: shapeOf(operand), Device: n.Device(),
	}}
	if t.byName == nil {
		t.byName = map[string]*siteStats{}
	}
	t.list = append(t.list, s)
	t.byName[s.Name] = s
	return s
}

func (t *siteTable) clone() siteTable {
	c := siteTable{byName: map[string]*siteStats{}}
	for _, s := range t.list {
		own := *s
		c.list = append(c.list, &own)
		c.byName[s.Name] = &own
	}
	return c
}

func shapeOf(t *ggml.Tensor) []int {
	dims := len(t.Ne)
	for dims > 2 && t.Ne[dims-1] == 1 {
		dims--
	}
	return slices.Clone(t.Ne[:dims])
}

func (t *siteTable) sites() []proof.Site {
	sites := make([]proof.Site, len(t.list))
	for i, s := range t.list {
		sites[i] = s.Site
		sites[i].Overall = s.total.NMSE()
	}
	return sites
}

// gapIfUnreadable turns the error of a matmul that cannot be read into a gap.
func (s *siteStats) gapIfUnreadable(err error) error {
	if !errors.Is(err, hook.ErrUnreadable) {
		return err
	}
	s.Gap = "its operands are in none of the model's files, or of a type that the engine cannot dequantize"
	return nil
}

// add takes in judged columns, and returns the worst. If that is the site's worst
// so far, describe fills in its place and magnitudes.
func (s *siteStats) add(errs []measure.Error, columns []proof.Column, describe func(int, *proof.Column)) (worst int) {
	for i, c := range columns {
		s.total.Add(errs[i])
		if c.Outcome != proof.Holds {
			s.Failed++
		}
		if c.Compare(columns[worst]) > 0 {
			worst = i
		}
	}
	if s.Checked == 0 || columns[worst].Compare(s.Worst) > 0 {
		s.Worst = columns[worst]
		describe(worst, &s.Worst)
	}
	s.Checked += int64(len(columns))
	return worst
}

func judgeColumns(errs []measure.Error, limit float64) []proof.Column {
	columns := make([]proof.Column, len(errs))
	for i, e := range errs {
		columns[i] = proof.NewColumn(e, limit)
	}
	return columns
}
