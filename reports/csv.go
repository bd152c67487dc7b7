package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

var csvHeader = []string{
	"profile", "model", "complete", "verdict", "kind", "roles", "group",
	"columns", "zero", "nonfinite", "clamped", "bounds",
	"low", "high", "below", "above", "min", "p1", "p50", "p99", "max", "site",
	"channel", "model_verdict",
}

// CSV has a summary's rows, of every kind, for a spreadsheet. Magnitudes are exact.
func (s *Summary) CSV() [][]string {
	records := [][]string{csvHeader}
	for i := range s.runs {
		w := s.wording(i, render.Plain)
		verdict := w.Verdict(s.Gated)
		shown := s.Gated || verdict != profile.Pass // with no gate, only damage has a verdict
		complete := fmt.Sprint(len(w.Shortfalls) == 0)
		run := []string{w.File, w.model(), complete, words.If(shown, render.VerdictValue(verdict))}
		onModel := []string{w.shortVerdict()}
		if len(w.Grouped) == 0 { // so that an empty profile is not just absent
			records = append(records, slices.Concat(run, make([]string, len(csvHeader)-len(run)-1), onModel))
		}
		for _, r := range w.Grouped {
			window := w.limitOf(r.Kind)
			below, above := w.outside(r)
			spread := make([]string, 7)
			if r.Largest != nil {
				for at, v := range []float32{r.Smallest.MaxAbs, r.P1, r.P50, r.P99, r.Largest.MaxAbs} {
					spread[at] = words.Exact(float64(v))
				}
				spread[5] = r.Largest.Site.Name
				spread[6] = words.If(r.Largest.Channel.Known(), fmt.Sprint(r.Largest.Channel.Index))
			}
			records = append(records, slices.Concat(run, []string{string(r.Kind), strings.Join(r.Roles, " "), r.Group},
				strings.Fields(fmt.Sprint(r.Columns, r.Zero, r.Nonfinite, r.Clamped, r.Bounds)),
				[]string{words.Exact(window.Low), words.Exact(window.High), fmt.Sprint(below), fmt.Sprint(above)},
				spread, onModel))
		}
	}
	return records
}
