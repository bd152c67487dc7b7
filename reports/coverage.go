package reports

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// notCovered says what of the model no verdict covers.
func (w wording) notCovered() []string {
	sentences := words.Present(
		words.FirstChunks(w.facts().Settings), w.cut(), w.unreached(), w.zeroWeights(), w.flushed())
	if unused := w.facts().Unused; len(unused) > 0 {
		sentences = append(sentences, fmt.Sprintf("Never read: %s%s. No verdict covers what no graph read.",
			w.quote(unused[0]), words.AndMore(len(unused)-1, "tensor")))
	}
	return append(sentences, words.Present(w.uncomputed())...)
}

// unreached says how many experts no token reached, or is empty.
func (w wording) unreached() string {
	reached, all := w.Experts()
	if reached == all {
		return ""
	}
	return fmt.Sprintf("Never reached: %d of %d experts, counted in every layer. No verdict covers those.",
		all-reached, all)
}

// cut says how far a verdict reaches if a prompt was cut into chunks, or is empty.
func (w wording) cut() string {
	at := w.facts().CutAt()
	if at == 0 {
		return ""
	}
	return fmt.Sprintf("Cut into chunks that each start with an empty context: "+
		"no verdict covers positions beyond %d in a context. "+
		"A larger -c goes further.", at)

}

// uncomputed says what the program left out, or is empty.
func (w wording) uncomputed() string {
	left := w.facts().Uncomputed
	if len(left) == 0 {
		return ""
	}
	sites := slices.Sorted(maps.Keys(left))
	most := slices.MaxFunc(sites, func(a, b string) int { return cmp.Compare(left[a], left[b]) })
	var named words.Phrases
	for _, site := range sites[:min(len(sites), words.MaxNamed+1)] {
		named = append(named, w.quote.Site(site))
	}
	return fmt.Sprintf("Never computed: %s%s, for %d of %s, whose logits the program did not ask for. "+
		"No verdict covers those columns.",
		named, words.AndMore(len(sites)-len(named), "site"), left[most], words.Count(w.facts().Tokens, "token"))
}

// unrecorded lists the kinds that the run left out.
func (r *runSummary) unrecorded() (kinds []string) {
	for _, kind := range profile.Kinds[1:] {
		if r.Run.KnowsKind(kind) && !r.Run.Recorded(kind) {
			kinds = append(kinds, string(kind))
		}
	}
	return kinds
}
