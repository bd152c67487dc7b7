package reports

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const maxDoubts = 10 // that a verdict lists

// A status is the verdict on a model in a word. The worst is the greatest.
type status int

const (
	statusFits status = iota
	statusUnproved
	statusUnderflows // values are too small, and none is too large
	statusBreaks
)

func (s status) word() string { return [...]string{"FITS", "NOT PROVED", "UNDERFLOWS", "BREAKS"}[s] }

func (r *runSummary) status() status {
	v := r.OnModel
	switch {
	case v.Damaged || slices.ContainsFunc(v.Causes, func(c gate.ModelCause) bool { return !c.Below }):
		return statusBreaks
	case v.Broken():
		return statusUnderflows
	case len(v.Unproved) > 0:
		return statusUnproved
	}
	return statusFits
}

// fillVerdict adds what every format opens with: where the model breaks, why, and what to do.
// The remedies stand before the finer points, to be on the first screen.
func (w wording) fillVerdict(d *render.Document) {
	headline := w.headline()
	word := w.status().word()
	headline = d.Strong(word) + strings.TrimPrefix(headline, word)
	d.Paragraph(append([]string{headline}, w.causes()...)...)
	d.Steps(w.steps()...)
	if w.OnModel.Remedies == nil {
		d.Note(w.reservations()...)
		return
	}
	d.Paragraph(w.reservations()...)
}

// verdictSentences is the verdict without its remedies.
func (w wording) verdictSentences() []string {
	return slices.Concat([]string{w.headline()}, w.causes(), w.reservations())
}

// shortVerdict is the verdict in a few words, for a list of models.
func (w wording) shortVerdict() string {
	v := w.OnModel
	word := w.status().word()
	switch {
	case v.Everywhere:
		return word + " on every backend"
	case len(v.Breaks) > 0:
		return word + " on " + backendNames(v.Breaks)
	case v.Damaged:
		return word + " in this run"
	case v.Broken():
		var some []*gate.Backend
		for _, b := range v.BreaksOnSome {
			some = append(some, b.Backend)
		}
		return word + " only on some hardware or builds of " + backendNames(some)
	case len(v.Fits) == 0:
		return word + " on any backend"
	case len(v.Unproved) > 0:
		return word + " on " + backendNames(v.Unproved)
	}
	return word + " on " + backendNames(v.Fits)
}

func (w wording) headline() string {
	v := w.OnModel
	sentences := []string{w.shortVerdict() + "."}
	if w.status() != statusFits && len(v.Fits) > 0 {
		sentences = append(sentences, "Fits on "+backendNames(v.Fits)+".")
	}
	if v.Broken() && len(v.Unproved) > 0 {
		sentences = append(sentences, "Not proved on "+backendNames(v.Unproved)+".")
	}
	return strings.Join(sentences, " ")
}

func backendNames(backends []*gate.Backend) string {
	var names []string
	for _, b := range backends {
		names = append(names, b.Name)
	}
	const x86, arm = "CPU (x86)", "CPU (ARM)"
	if slices.Contains(names, x86) && slices.Contains(names, arm) {
		names = slices.DeleteFunc(names, func(name string) bool { return name == arm })
		names[slices.Index(names, x86)] = "CPU"
	}
	return words.List(names)
}

// causes starts with what really went wrong, and goes on to what is predicted.
func (w wording) causes() []string {
	sentences := append([]string{w.brokenWeights()}, w.firstFault()...)
	firstDamage := slices.IndexFunc(w.Findings, func(f gate.Finding) bool { return f.Damage() })
	if len(w.facts().Faults)+len(w.facts().NonfiniteWeights) == 0 && firstDamage >= 0 {
		sentences = append(sentences, "The run "+w.failure(w.Findings[firstDamage])+".")
	}
	if gate.ControlFails(w.facts().Control) {
		sentences = append(sentences, w.control())
	}
	for _, c := range w.OnModel.Causes {
		if !w.faultSaysAllOf(c) {
			sentences = append(sentences, w.causeSentence(c))
		}
	}
	return words.Present(append(sentences, w.growth())...)
}

// faultSaysAllOf reports whether a cause is just the tensor of the first fault.
func (w wording) faultSaysAllOf(c gate.ModelCause) bool {
	faults := w.facts().Faults
	return len(faults) > 0 && len(c.Sites) == 1 && !c.Below && c.Loss == nil &&
		faults[0].Site == c.First.Site.Name && faults[0].Kind == c.Kind
}

func (w wording) causeSentence(c gate.ModelCause) string {
	if c.Loss != nil {
		return w.lossSentence(c)
	}
	tensor := fmt.Sprintf("The %s of %s", w.quote.Kind(c.Kind), w.quote.Site(c.First.Site.Name))
	sentence := fmt.Sprintf("%s reaches %s and %s", tensor, w.value(c.First), overflowOf(c))
	furthest := ", up to "
	if c.Below {
		sentence = fmt.Sprintf("%s falls to %s and underflows f16", tensor, w.value(c.First))
		furthest = ", down to "
	}
	switch more := len(c.Sites) - 1; {
	case more == 1:
		sentence += ", as does 1 more"
	case more > 1:
		sentence += fmt.Sprintf(", as do %d more", more)
	}
	return sentence + words.If(c.Worst.MaxAbs != c.First.MaxAbs, furthest+w.value(c.Worst)) + "."
}

func overflowOf(c gate.ModelCause) string {
	cacheType := c.First.Site.Cache[c.Kind].Type
	switch {
	case c.Narrowing.Limit != profile.F16Max && cacheType != "":
		return "exceeds its cache's limit of " + words.Rounded(c.Narrowing.Limit, 6)
	case c.Narrowing.Limit != profile.F16Max:
		return "exceeds the limit of " + words.Rounded(c.Narrowing.Limit, 6)
	case c.Kind.LimitedAs(profile.Output):
		return "overflows an f16 accumulator"
	case (c.Kind == profile.Key || c.Kind == profile.Value) && cmp.Or(cacheType, "f16") == "f16":
		return "overflows the f16 cache"
	}
	return "overflows f16"
}

// reservations say how far the verdict reaches.
func (w wording) reservations() (sentences []string) {
	v := w.OnModel
	for _, b := range v.BreaksOnSome {
		var conditions []string
		for _, row := range b.Rows {
			old := words.If(row.IsOld(), "in older builds such as "+gate.TestedBuild)
			conditions = append(conditions, strings.Join(words.Present(row.Only, old), " "))
		}
		sentences = append(sentences, fmt.Sprintf("%s is affected only %s.", b.Name, strings.Join(conditions, ", or ")))
	}
	// The gate can need kinds that no backend narrows.
	kinds := profile.WithInput(slices.Concat(v.Kinds, w.Gated))
	doubts := slices.Concat(w.AllShortfalls(kinds...), v.Doubts)
	for _, doubt := range doubts[:min(len(doubts), maxDoubts)] {
		sentences = append(sentences, "Incomplete: "+w.quote(doubt)+".")
	}
	sentences = append(sentences, render.AndMore(len(doubts)-maxDoubts))
	return words.Present(append(sentences, w.judgedCache(), w.unseen(), w.againstGate(), w.synthetic())...)
}

// unseen names what the verdict says nothing of.
func (w wording) unseen() string {
	return "Not covered: " + words.List(append(Unseen(w.Ranges), gate.UncoveredBackends...)) + "."
}

// Unseen lists what a run did not reach, though it saw all that ran.
func Unseen(r *profile.Ranges) []string {
	f := &r.Run
	reached, experts := r.Experts()
	unknown := slices.DeleteFunc(slices.Clone(profile.Kinds), f.KnowsKind)
	phrases := words.Present(
		words.If(reached < experts, words.Count(experts-reached, "expert")+" never reached"),
		words.If(len(f.Unused) > 0, words.Count(len(f.Unused), "tensor")+" never read"),
		words.If(len(f.Uncomputed) > 0, "columns that the program never computed"),
		words.If(f.Settings.FirstChunks > 0, "the prompts after "+words.Count(f.Settings.FirstChunks, "chunk")),
		words.If(f.CutAt() > 0, fmt.Sprint("positions beyond ", f.CutAt())))
	for i, kind := range unknown {
		release := words.If(i == len(unknown)-1, " (the profile is from an earlier release)")
		phrases = append(phrases, string(kind)+release)
	}
	return phrases
}

// againstGate explains a gate whose answer seems to contradict the verdict, or is empty.
func (w wording) againstGate() string {
	if !w.summary.Gated {
		return ""
	}
	answer := w.Verdict(true)
	switch {
	case answer == profile.Pass && w.status() != statusFits:
		return "The gate passes all the same: it asks only what its PASS line says, not whether llama.cpp runs this."
	case answer == profile.Fail && !w.OnModel.Broken():
		return "The gate fails all the same: it asks for more than these backends need."
	}
	return ""
}

func (w wording) synthetic() string {
	return words.If(w.facts().Model.Synthetic,
		"This model is synthetic: rangeprof made it, and its figures say nothing of real models.")
}
