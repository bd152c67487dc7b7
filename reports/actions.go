package reports

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
)

// maxAnnotations is how many errors GitHub shows for one step.
const maxAnnotations = 10

// Annotations renders what keeps a summary from passing as the workflow
// commands of GitHub Actions. The profiles take turns, so that one model's
// failures do not crowd out another's.
func (s *Summary) Annotations() []byte {
	var turns [maxAnnotations][]string
	total := 0
	for i := range s.runs {
		w := s.wording(i, render.Plain)
		var lines []string
		echoes := echoesIn(w.Failures(s.Gated)) // the reasons start with these
		for at, why := range w.reasons() {
			if !echoes[at] {
				lines = append(lines, why.text)
			}
		}
		for _, shortfall := range w.Shortfalls {
			lines = append(lines, w.incomplete(shortfall))
		}
		for turn, line := range lines[:min(len(lines), maxAnnotations)] {
			turns[turn] = append(turns[turn], line)
		}
		total += len(lines)
	}
	var b bytes.Buffer
	shown := 0
	for _, lines := range turns {
		for _, line := range lines[:min(len(lines), maxAnnotations-shown)] {
			// The runner undoes %XX. The plain style has left no line break to escape.
			fmt.Fprintln(&b, "::error title=rangeprof::"+strings.ReplaceAll(line, "%", "%25"))
			shown++
		}
	}
	if total > shown {
		fmt.Fprintln(&b, "::notice title=rangeprof::"+render.AndMore(total-shown))
	}
	return b.Bytes()
}
