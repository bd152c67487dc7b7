package reports

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var csvHeader = []string{
	"profile", "model", "complete", "verdict", "kind", "roles", "group", "columns", "zero", "nonfinite", "clamped", "bounds",
	"low", "high", "below", "above", "min", "p1", "p50", "p99", "max", "site",
}

// CSV renders a summary's rows, of every kind, for a spreadsheet. Magnitudes are exact.
func CSV(s *Summary) ([]byte, error) {
	records := [][]string{csvHeader}
	for i := range s.Runs {
		w := s.wording(i, cell)
		verdict := cmp.Or(verdictJSON(w.Verdict(s.Gated)), new(""))
		if !s.Gated && *verdict == "pass" { // with no gate, only damage has a verdict
			*verdict = ""
		}
		run := []string{cell(w.File), cell(w.model()), fmt.Sprint(len(w.Shortfalls) == 0), *verdict}
		if len(w.Grouped) == 0 { // so that an empty profile is not just absent
			records = append(records, append(run, make([]string, len(csvHeader)-len(run))...))
		}
		for _, r := range w.Grouped {
			window := w.heldTo(r.Kind)
			below, above := w.outside(r)
			spread := make([]string, 6)
			if r.Largest != nil {
				for at, v := range []float32{r.Smallest.MaxAbs, r.P1, r.P50, r.P99, r.Largest.MaxAbs} {
					spread[at] = exact(float64(v))
				}
				spread[5] = cell(r.Largest.Site.Name)
			}
			records = append(records, slices.Concat(run, []string{string(r.Kind), cell(strings.Join(r.Roles, " ")), cell(r.Group)},
				strings.Fields(fmt.Sprint(r.Columns, r.Zero, r.Nonfinite, r.Clamped, r.Bounds)),
				[]string{exact(window.Low), exact(window.High), fmt.Sprint(below), fmt.Sprint(above)}, spread))
		}
	}
	var b bytes.Buffer
	err := csv.NewWriter(&b).WriteAll(records)
	return b.Bytes(), err
}

// formulaStart matches where a spreadsheet would start a formula, or GitHub's
// runner a command. Where the comma is the decimal mark, cells are cut at semicolons.
var formulaStart = regexp.MustCompile(`(^|;)([\pZ"]*(?:[-=+@－＝＋＠]|::))`)

// cell is the style of CSV. An apostrophe makes a spreadsheet read text as text.
func cell(text string) string { return formulaStart.ReplaceAllString(plain(text), "$1'$2") }
