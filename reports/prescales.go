package reports

import (
	"fmt"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// prescaledKinds is what a prescale scales, in a sentence.
const prescaledKinds = "input, block sum and result"

// fittingSentence says which prescales fit a run on every backend, and claims no more
// than was seen.
func (w wording) fittingSentence() string {
	subject := "every " + prescaledKinds
	switch {
	case w.main().Nonfinite > 0:
		subject = "every finite value, but NaN and inf hide the true range"
	case w.facts().HasUnrepairedFault():
		subject = "every column as it was read, but the fault hides the true range"
	case len(gate.UnrecordedSums(gate.Backends, w.facts())) > 0:
		subject = "every input; block sums or results, which count too, were not recorded"
	case len(gate.PrescaleShortfalls(w.facts())) > 0:
		subject += " that was read"
	}
	fit := gate.FitOf(gate.Backends, w.Ranges)
	least, most := fit.Prescales()
	switch {
	case least > most:
		return fmt.Sprintf("No prescale %s both %s and %s.",
			fitsOrIsShownTo(fit), w.value(fit.Smallest), topOf(fit, w.quote, w.value))
	case least == most:
		return fmt.Sprintf("Only prescale 2^%d fits %s.", most, subject)
	case fit.Smallest == nil:
		return fmt.Sprintf("Prescales up to 2^%d fit %s.", most, subject)
	}
	return fmt.Sprintf("Prescales 2^%d to 2^%d fit %s.", most, least, subject)
}

// fitsOrIsShownTo is the verb for a Fit that no prescale fits. If only a bound stands in
// the way, one may.
func fitsOrIsShownTo(f gate.Fit) string {
	if _, fits := f.Measured().Best(); fits {
		return "is shown to fit"
	}
	return "fits"
}

// topOf writes the largest value of a Fit that no prescale fits, and says what it is unless it is
// an input. A bound is named only if nothing else stands in the way.
func topOf(f gate.Fit, quote words.Quote, value func(*profile.Column) string) string {
	measured := f.Measured()
	_, fits := measured.Best()
	switch {
	case fits:
		return "a running sum of " + value(f.Largest)
	case measured.Largest.MaxAbs > f.Inputs.Largest.MaxAbs:
		return "a " + quote.Kind(f.SumKind) + " of " + value(measured.Largest)
	}
	return value(measured.Largest)
}
