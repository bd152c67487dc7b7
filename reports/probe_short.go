package reports

import "github.com/rangeprof/rangeprof/profile"

// A ShortProbe is a sweep and a survey of one adapter.
type ShortProbe struct {
	Sweep   *Probe
	Adapter *Adapter
}

// Render writes both in one of AnswerFormats.
func (s ShortProbe) Render(format string) ([]byte, error) { return renderAnswer(s, format) }

// Outcome returns the worse of the two verdicts, and its reason.
func (s ShortProbe) Outcome() (profile.Verdict, string) {
	verdict, reason := s.Adapter.Outcome()
	if v, why := s.Sweep.Outcome(); v > verdict {
		return v, why
	}
	return verdict, reason
}

func (s ShortProbe) lay(l *layout) {
	s.Sweep.lay(l)
	s.Adapter.lay(l)
}

func (s ShortProbe) json() any {
	return map[string]any{"sweep": s.Sweep.json(), "adapter": s.Adapter.json()}
}
