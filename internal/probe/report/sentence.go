package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// maxCeilings is how many of a device's ceilings its sentence names.
const maxCeilings = 3

// windowSentences has a sentence for each device, which says what its table comes to.
func (w *probeWording) windowSentences() (sentences []string) {
	for i, target := range w.Windows.Targets {
		sentences = append(sentences, fmt.Sprintf("On %s, %s.", w.quote(target.Name), w.windowsOf(i)))
	}
	return sentences
}

func (w *probeWording) windowsOf(target int) string {
	var ran, unlimited, wrong, failed, losingNaN int
	byCeiling := map[float64]int{}
	for _, window := range w.Windows.Of(target) {
		switch {
		case window.Outcome == probe.Unsupported:
			continue
		case window.Outcome == probe.Failed:
			failed++
		case window.Outcome != probe.Holds:
			wrong++
		case window.Ceiling.Found:
			byCeiling[window.Ceiling.At]++
		default:
			unlimited++
		}
		ran++
		if window.LosesNaN {
			losingNaN++
		}
	}
	if ran == 0 {
		return "none of these kernels is supported"
	}
	parts := slices.Concat(
		[]string{counted(wrong, "is", "are", "wrong at every magnitude")},
		[]string{counted(failed, "has", "have", "failed to run")},
		w.ceilings(byCeiling),
		[]string{counted(unlimited, "has", "have", "no ceiling")},
	)
	nan := counted(losingNaN, "turns", "turn", "a NaN into a finite result")
	if losingNaN == 0 && wrong+failed < ran {
		nan = "a NaN going in always comes out"
	}
	return fmt.Sprintf("of %s, %s%s",
		words.Count(ran, "kernel"), words.List(words.Present(parts...)), words.If(nan != "", "; "+nan))
}

// ceilings names the lowest ceilings, and counts the kernels that have each.
func (w *probeWording) ceilings(kernels map[float64]int) (parts []string) {
	higher := 0
	for _, ceiling := range slices.Sorted(maps.Keys(kernels)) {
		if len(parts) == maxCeilings {
			higher += kernels[ceiling]
			continue
		}
		parts = append(parts, counted(kernels[ceiling], "breaks", "break", "above "+w.ceiling(ceiling)))
	}
	return append(parts, counted(higher, "has", "have", "a higher ceiling"))
}

// ceiling writes one so that it stays on its side of f16's, and of the one that is expected.
func (w *probeWording) ceiling(at float64) string {
	f16 := profile.Prescaled(0)
	return words.Figure(float32(at), []profile.Window{f16, *cmp.Or(w.Expect, &f16)})
}

// counted writes "1 has no ceiling" or "2 have no ceiling", and nothing for none.
func counted(n int, singular, plural, rest string) string {
	verb := plural
	if n == 1 {
		verb = singular
	}
	return words.If(n > 0, fmt.Sprintf("%d %s %s", n, verb, rest))
}

func nanWord(w probe.Window) string {
	if w.LosesNaN {
		return "LOST"
	}
	return "kept"
}
