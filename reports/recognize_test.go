package reports

import (
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func isReport(text string) bool { return IsReport([]byte(text), []byte(text)) }

// attach --report relies on this to replace its own earlier output, and nothing else.
func TestAReportIsToldFromNotesThatQuoteIt(t *testing.T) {
	const note = "Ask about this on Monday.\n"
	named := newSample(1)
	named.run.Model.Name = strings.Repeat("a long name ", 20)
	empty := &sample{run: profile.Run{Model: profile.Model{Name: "nothing"}}}
	for _, s := range []*sample{newSample(2), named, troubled(), faulty(), empty} {
		path := s.save(t, "p.arrow")
		for _, gate := range []*profile.Window{nil, new(profile.Prescaled(-6))} {
			for _, format := range []string{"text", "md", "json", "csv", "html", "svg", "junit"} {
				report := reportIn(t, format, gate, path)
				if !isReport(report) {
					t.Errorf("no outline matches this %s report:\n%.3000s", format, report)
				}
				for _, notes := range []string{note + report, note + "\n" + report, report + "\n" + note} {
					if isReport(notes) {
						t.Errorf("notes are taken for a %s report:\n%.3000s", format, notes)
					}
				}
			}
		}
	}
	for _, other := range []string{note, "# rangeprof\n", "{\n  \"verdict\": null\n}\n", "<!doctype html>\n</html>\n"} {
		if isReport(other) {
			t.Errorf("%q is taken for a report", other)
		}
	}
}
