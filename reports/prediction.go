package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// predictions has a sentence for each backend that would break, at the first
// place where it would. With none, it is empty.
func (w wording) predictions() (sentences []string) {
	var fitting []string
	for _, b := range gate.Backends {
		all := b.Predict(w.Ranges)
		if len(all) == 0 {
			fitting = append(fitting, b.Name)
			continue
		}
		// A path that every GPU takes matters more than an earlier one that few do.
		first := all[max(0, slices.IndexFunc(all, func(p gate.Prediction) bool { return p.Only == "" }))]
		sameTensor := func(a, b gate.Prediction) bool { return a.Site == b.Site && a.Kind == b.Kind }
		others := len(slices.CompactFunc(all, sameTensor)) - 1
		more := words.If(others > 0, "; "+words.Count(others, "more tensor")+" too")
		sentences = append(sentences, fmt.Sprintf("%s: %s%s.", b.Name, w.prediction(first), more))
	}
	if sentences != nil && fitting != nil && !w.facts().HasUnrepairedFault() {
		sentences = append(sentences, strings.Join(fitting, ", ")+": nothing that was measured exceeds a limit.")
	}
	if sentences != nil {
		sentences = append(sentences, uncovered()+".")
	}
	return sentences
}

// paths says under what conditions each backend breaks, by its first tensor that does.
func (w wording) paths() render.Table {
	t := render.NewTable("backend", "breaks when")
	for _, b := range gate.Backends {
		if all := b.Predict(w.Ranges); len(all) > 0 {
			// A path that every GPU takes matters more than an earlier one that few do.
			first := all[max(0, slices.IndexFunc(all, func(p gate.Prediction) bool { return p.IsCommon() }))]
			t.AddDetailed([]string{b.Name}, w.pathOf(first))
		}
	}
	return t
}

// uncovered names the backends that a report says nothing of.
func uncovered() string { return strings.Join(gate.UncoveredBackends, " and ") + " are not covered" }

func (w wording) prediction(p gate.Prediction) string {
	return fmt.Sprintf("%s's %s exceeds %s %s",
		w.quote.Site(p.Site.Name), p.What, words.Exact(p.Limit), conditions(p.Narrowing))
}

func (w wording) pathOf(p gate.Prediction) words.Phrases {
	phrases := conditionsOf(p.Narrowing)
	phrases[0] = fmt.Sprintf("the %s exceeds %s %s", p.What, words.Exact(p.Limit), phrases[0])
	return phrases
}

// conditions says when a backend takes a path.
func conditions(n *gate.Narrowing) string { return conditionsOf(n).String() }

func conditionsOf(n *gate.Narrowing) words.Phrases {
	widths := "at any batch width"
	least := n.Widths[0]
	most := n.Widths[1]
	switch {
	case least > 0 && most > 0:
		widths = fmt.Sprintf("in batches of %d to %d tokens", least, most)
	case least > 0:
		widths = fmt.Sprintf("in batches of %d tokens or more", least)
	case most > 0:
		widths = fmt.Sprintf("in batches of up to %d tokens", most)
	}
	phrases := words.Present(widths, n.Only, n.With)
	if n.IsOld() {
		phrases = append(phrases, "in "+gate.TestedBuild+" but not "+gate.SourceCommit)
	}
	return phrases
}
