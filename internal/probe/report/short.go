package report

import (
	"github.com/rangeprof/rangeprof/internal/render"
	surveyreport "github.com/rangeprof/rangeprof/internal/survey/report"
	"github.com/rangeprof/rangeprof/profile"
)

// A Short is a sweep and a survey of one adapter.
type Short struct {
	Sweep   *Probe
	Adapter *surveyreport.Adapter
}

// Outcome returns the worse of the two verdicts, and its reason.
func (s Short) Outcome() (profile.Verdict, string) {
	verdict, reason := s.Adapter.Outcome()
	if v, why := s.Sweep.Outcome(); v > verdict {
		return v, why
	}
	return verdict, reason
}

// Fill implements [render.Report].
func (s Short) Fill(d *render.Document) {
	s.Sweep.Fill(d)
	s.Adapter.Fill(d)
}

// JSON implements [render.Report].
func (s Short) JSON() any {
	return map[string]any{"sweep": s.Sweep.JSON(), "adapter": s.Adapter.JSON()}
}
