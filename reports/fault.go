package reports

import (
	"fmt"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// firstFault answers "where did my first NaN come from?", a sentence a line.
func (w wording) firstFault() []string {
	if len(w.facts().Faults) == 0 {
		return nil
	}
	finding := w.Findings[0]
	f := finding.Fault
	heading := "First NaN or inf"
	if f.Clamped {
		heading = "First result clamped at 65504"
	}
	node := w.quote.Site(f.Site)
	if f.Op != "" {
		node += " (" + w.quote(f.Op) + words.If(f.Device != "", " on "+w.quote(f.Device)) + ")"
	}
	place := words.Phrases{node}
	if f.Layer != profile.None {
		place = append(place, fmt.Sprint("layer ", f.Layer))
	}
	place = append(place, w.token(finding.Column)...)
	place = words.Present(append(place, firstOf(f.Columns, "column"))...)
	return []string{fmt.Sprintf("%s: %s.", heading, place), w.explain(f), aftermath(f)}
}

// explain says what went into a fault, and what caused it.
func (w wording) explain(f *profile.Fault) string {
	inputs := "Its inputs already had NaN or inf."
	if f.InputsFinite {
		inputs = fmt.Sprintf("Its inputs were finite, up to %s.", words.Figure(f.InputMax, w.Windows))
	}
	if f.Cause != profile.CauseOverflow {
		return inputs + " Likely cause: " + w.cause(f) + "."
	}
	value := words.Figure(f.Value, w.Windows)
	if f.Kind == profile.Input && f.InputsFinite {
		return fmt.Sprintf("Its input, %s, overflows the cast to f16.", value)
	}
	return fmt.Sprintf("%s Its %s, %s, overflows f16.", inputs, w.quote.Kind(f.Kind), value)
}

func (w wording) cause(f *profile.Fault) string {
	switch f.Cause {
	case profile.CauseWeights:
		return "the model's file has NaN or inf in " + w.quote(f.Weight)
	case profile.CauseArithmetic:
		return "the arithmetic itself, which gives NaN or inf in f32 too"
	case profile.CauseKernel:
		return "the backend's kernel, since everything fits f16 and f32 gives a finite result"
	}
	return "not known"
}

// aftermath says what became of a fault, and what to do about it.
func aftermath(f *profile.Fault) string {
	const notRecomputed = "It was not recomputed, so what comes after it is noise."
	switch {
	case f.Repaired && f.Cause == profile.CauseKernel:
		return "Recomputed for this measurement only. The kernel is still wrong."
	case f.Repaired:
		return "Recomputed for this measurement only. The model still breaks."
	case f.Cause == profile.CauseOverflow && (f.Kind == profile.Key || f.Kind == profile.Value):
		return notRecomputed + " The f16 cache has inf; run again with -fa off -ctk f32 -ctv f32."
	}
	return notRecomputed
}

// describeFault is the short form, for a list.
func (w wording) describeFault(f gate.Finding) words.Phrases {
	cause := "cause: " + w.quote(string(f.Fault.Cause))
	if f.Fault.Cause == profile.CauseOverflow {
		cause = "overflow at " + w.value(f.Column)
	}
	phrases := append(words.Phrases{cause}, w.token(f.Column)...)
	phrases = append(phrases, channelPhrases(f.Kind, f.Channel)...)
	return append(phrases, words.Present(firstOf(f.Columns, "column"), recomputed(f.Fault))...)
}

func recomputed(f *profile.Fault) string { return words.If(!f.Repaired, "not ") + "recomputed" }

// firstOf says how many there are like the one that was named, if it is not alone.
func firstOf[N int | int64](n N, noun string) string {
	return words.If(n > 1, "first of "+words.Count(n, noun))
}

// control says how the run without the hook went, if there was one.
func (w wording) control() string {
	c := w.facts().Control
	if c == nil {
		return ""
	}
	at := words.Phrases(w.token(&profile.Column{Prompt: c.Prompt, Position: c.Position, Expert: profile.None}))
	switch {
	case c.Nonfinite > 0:
		return fmt.Sprintf("Only without the hook, the logits of %d of %s have NaN or inf, from %s: %s.",
			c.Nonfinite, words.Count(c.Tokens, "token"), at, w.controlCause())
	case c.Differing == 0 && !gate.ControlFails(c):
		return fmt.Sprintf("Without the hook, the logits of %s are the same.", words.Count(c.Tokens, "token"))
	}
	sentence := fmt.Sprintf("Without the hook, the logits of %d of %s differ, by up to %s%% at %s, "+
		"and %d have another top token",
		c.Differing, words.Count(c.Tokens, "token"), words.Rounded(100*float64(c.Worst), 3), at, c.Changed)
	if gate.ControlFails(c) {
		sentence += ": " + w.controlCause()
	}
	return sentence + "."
}

// passedControl is control, unless the verdict has told of it.
func (w wording) passedControl() string {
	return words.If(!gate.ControlFails(w.facts().Control), w.control())
}

func (w wording) controlCause() string {
	if len(w.facts().Faults)+len(w.facts().Flushed) > 0 {
		return "that run recomputed nothing"
	}
	return "a fused kernel is the likely cause"
}
