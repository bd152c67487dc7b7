package profile

import (
	"fmt"
	"slices"
	"strings"
)

// Shortfalls gives each reason why the run cannot vouch for all of its columns
// of some kinds. A run with any can fail a gate but not pass one.
func (r *Run) Shortfalls(kinds ...Kind) (reasons []string) {
	if r.Stopped != "" {
		reasons = append(reasons, r.Stopped)
	}
	reasons = append(reasons, r.missingShards()...)
	switch {
	case r.Tokens < r.TokensPlanned:
		reasons = append(reasons, fmt.Sprintf("%d of %d tokens were evaluated", r.Tokens, r.TokensPlanned))
	case r.ChunksDone < r.ChunksPlanned:
		reasons = append(reasons, fmt.Sprintf("%d of %d chunks were evaluated", r.ChunksDone, r.ChunksPlanned))
	}
	var unrecorded []string
	for _, kind := range kinds {
		switch {
		case !r.KnowsKind(kind):
		case !r.Recorded(kind):
			unrecorded = append(unrecorded, string(kind))
		case !r.Has(kind) && (kind == Input || kind == Output): // a model can lack any other kind
			reasons = append(reasons, fmt.Sprintf("no %s column was read", kind))
		}
	}
	if unrecorded != nil {
		reasons = append(reasons, "the run did not record "+strings.Join(unrecorded, ", "))
	}
	return append(reasons, r.GapsIn(kinds...)...)
}

// AllShortfalls is [Run.Shortfalls], and adds the reason that only the rows show.
func (r *Ranges) AllShortfalls(kinds ...Kind) []string {
	reasons := r.Run.Shortfalls(kinds...)
	hasFigure := func(a *Activation) bool { return a.Kind == Input && a.Zero < a.Columns }
	if len(reasons) == 0 && !slices.ContainsFunc(r.Activations, hasFigure) {
		return []string{"every input column is zero, so there is no figure to judge"}
	}
	return reasons
}

// CutAt returns the length of the chunks that prompts were cut into, or 0 if each
// ran whole. The run says nothing of later positions in a context.
func (r *Run) CutAt() int {
	isCut := func(p Prompt) bool { return p.Tokens > r.Settings.Context }
	if r.Settings.CutAt == 0 && slices.ContainsFunc(r.Prompts, isCut) { // as in format 1
		return r.Settings.Context
	}
	return r.Settings.CutAt
}

// Has reports whether the run has a column of a kind.
func (r *Run) Has(kind Kind) bool {
	return slices.ContainsFunc(r.Sites, func(s Site) bool { return s.Has(kind) })
}

// HasUnrepairedFault reports whether a fault was left as it was, so that what came after it
// was measured on noise.
func (r *Run) HasUnrepairedFault() bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return !f.Repaired })
}

// GapsIn gives the reasons for the gaps in some kinds, each once: one cause
// tends to leave a gap in every layer.
func (r *Run) GapsIn(kinds ...Kind) (reasons []string) {
	sites := map[string][]string{}
	seen := map[[2]string]bool{}
	for _, g := range r.Gaps {
		key := [2]string{g.Reason, g.Site}
		if g.Kind != "" && !slices.Contains(kinds, g.Kind) || seen[key] {
			continue
		}
		seen[key] = true
		if sites[g.Reason] == nil {
			reasons = append(reasons, g.Reason)
		}
		sites[g.Reason] = append(sites[g.Reason], g.Site)
	}
	for i, reason := range reasons {
		switch at := sites[reason]; {
		case at[0] == "":
		case len(at) == 1:
			reasons[i] = fmt.Sprintf("%s: %s", at[0], reason)
		default:
			reasons[i] = fmt.Sprintf("%s and %d more: %s", at[0], len(at)-1, reason)
		}
	}
	return reasons
}
