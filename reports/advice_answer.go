package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// answer is how advice opens: with the prescale that was asked for, the one to use, and
// what none cures.
func (a *Advice) answer(d render.Style) []string {
	recommendation := a.recommendation(d)
	return slices.Concat([]string{a.askedFor(d)}, recommendation[:1], a.incurable(d), recommendation[1:])
}

// askedFor says how the prescale that was asked for does, or is empty.
func (a *Advice) askedFor(d render.Style) string {
	if a.Asked == nil || a.Inputs.Largest == nil {
		return ""
	}
	name := a.Asked.Name()
	c := a.CostOfAsked()
	verdict, _ := a.summary.Outcome()
	switch {
	case c.Fails():
		return fmt.Sprintf("%s: it %s.", d.Strong(name+" does not fit"), whatItLeaves(c))
	case c.Unproven:
		return fmt.Sprintf("%s %s; %s.", d.Strong(name), whatItLeaves(c), computeBounds(c.Window))
	case verdict != profile.Pass:
		return d.Strong(name+" is unproven") + ", though it fits what was read."
	}
	return fmt.Sprintf("%s %s, with %s.", d.Strong(name+" fits"), a.subject(), a.room(*a.Asked))
}

// subject is what the advice is about.
func (a *Advice) subject() string {
	subject := "every " + prescaledKinds
	if a.Backends == nil {
		subject = "every input column"
	}
	return subject + words.If(len(a.summary.runs) > 1, " of "+words.Count(len(a.summary.runs), "profile")) + a.on()
}

// on names the backend, if the advice is about one.
func (a *Advice) on() string { return words.If(len(a.Backends) == 1, " on "+a.summary.backend()) }

func (a *Advice) recommendation(d render.Style) []string {
	verdict, reason := a.summary.outcome(d.Quote)
	refusal := d.Strong("No recommendation") + ": "
	switch {
	case verdict == profile.Fail:
		return []string{refusal + reason + ".",
			"That hides the true range. The figures are those of the finite values."}
	case verdict == profile.Unjudged:
		return []string{refusal + reason + ".", "The figures are those of the columns that were read."}
	case a.Inputs.Largest == nil:
		return []string{refusal + "every input column is zero."}
	case !a.Needed:
		return a.needless(d)
	case a.Roomiest == nil:
		return []string{
			fmt.Sprintf("%s %s: they range from %s to %s.", d.Strong("No single prescale "+fitsOrIsShownTo(a.Fit)),
				a.subject(), a.value(a.Smallest), topOf(a.Fit, d.Quote, a.value)),
			a.alternative(),
			words.If(a.NeedsDynamicScale() && a.Backends != nil,
				"Such a scale must also leave room for block sums and results, unless those are f32."),
		}
	case a.Asked != nil && !a.CostOfAsked().Fails() && !a.CostOfAsked().Unproven:
		return []string{a.mostRoom(), a.limits()} // there is no reason to change it
	}
	why := "leaves the most room at its tighter edge"
	if a.Smallest == nil {
		why = "no matmul has a weight, so none has a lower limit"
	}
	return []string{
		fmt.Sprintf("%s: it fits %s, and %s: %s.",
			d.Strong("Use "+a.Roomiest.Name()), a.subject(), why, a.room(*a.Roomiest)),
		a.limits(),
	}
}

// needless says that nothing calls for a prescale, which is no good news if something else breaks.
func (a *Advice) needless(d render.Style) []string {
	headline := "No prescale is needed"
	if a.incurable(d) != nil {
		headline = "No prescale would help"
	}
	if plain, _ := a.Cost(0); plain.Fails() {
		return []string{
			fmt.Sprintf("%s%s: the inputs that plain f16 would not fit are not narrowed to it there.",
				d.Strong(headline), a.on()),
			"A kernel that narrowed them would need one. " + a.limits(),
		}
	}
	return []string{
		fmt.Sprintf("%s: plain f16 fits %s, with %s.", d.Strong(headline), a.subject(), a.room(profile.Prescaled(0))),
		a.limits(), words.If(a.Roomiest.Prescale != 1, a.mostRoom()),
	}
}

func (a *Advice) mostRoom() string {
	if a.Asked != nil && *a.Asked == *a.Roomiest {
		return "No prescale leaves more room."
	}
	return fmt.Sprintf("%s leaves the most room: %s.", a.Roomiest.Name(), a.room(*a.Roomiest))
}

// incurable has a sentence for each run that breaks in a way that no prescale changes.
func (a *Advice) incurable(d render.Style) (sentences []string) {
	for i := range a.summary.runs {
		w := a.summary.wording(i, d.Quote)
		if failures := w.Incurable(); len(failures) > 0 {
			sentences = append(sentences, d.Strong("No prescale cures this")+": "+w.failLineOf(failures)+".")
		}
	}
	if sentences == nil {
		return nil
	}
	return append(atMost(words.MaxNamed, sentences),
		"A prescale scales only a matmul's inputs, block sums and results. rangeprof report gives other remedies.")
}

func (a *Advice) room(w profile.Window) string {
	top, bottom := a.Measured().Room(w)
	if a.Smallest == nil {
		return words.Times(top) + " at the top"
	}
	return fmt.Sprintf("%s at the top, %s at the bottom", words.Times(top), words.Times(bottom))
}

// limits says which prescales fit, and what breaks beyond them.
func (a *Advice) limits() string {
	least, most := a.Prescales()
	var breaks []string
	for _, exponent := range []int{most + 1, least - 1} {
		if c, listed := a.Cost(exponent); listed && least <= most {
			breaks = append(breaks, c.Window.Name()+" "+whatItLeaves(c))
		}
	}
	beyond := words.If(len(breaks) > 0, "; "+strings.Join(breaks, ", and "))
	return fmt.Sprintf("Prescales that fit: %s%s.", fittingPrescales(a.Span), beyond)
}
