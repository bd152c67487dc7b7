package reports

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile/gate"
)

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
