package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// lossFigure says what rounding to a cache's type costs.
func lossFigure(kind profile.Kind, loss *gate.CacheLoss) string {
	size := words.Rounded(loss.Error, 3)
	limit := words.Exact(loss.Limit)
	if kind == profile.Key {
		return fmt.Sprintf("an error of about %s in a scaled score, where %s is the limit", size, limit)
	}
	return fmt.Sprintf("an error of about %s times the other channels' size, where %s is the limit", size, limit)
}

// lossSentence is the verdict's sentence for a cache that loses too much.
func (w wording) lossSentence(c gate.ModelCause) string {
	return fmt.Sprintf("A cache of type %s is too coarse for the %s of %s, which reaches %s: it makes %s.",
		c.Loss.Type, w.quote.Kind(c.Kind), w.siteList(c.Sites), w.value(c.Worst), lossFigure(c.Kind, c.Loss))
}

// lossFailure says how a group of Lossy findings fails.
func (w wording) lossFailure(g failureGroup) string {
	f := g[0]
	first := append(w.where(f.Column), w.value(f.Column), lossFigure(f.Kind, f.Loss))
	return fmt.Sprintf("fails with a cache of type %s: the %s is lossy%s: %s",
		f.Loss.Type, w.quote.Kind(f.Kind), words.If(len(g) > 1, g.sites()+", first"), first)
}

// cacheFlags returns the types that K and V are judged as, such as "-ctk q8_0", but for f16.
func (r *runSummary) cacheFlags() string {
	var flags []string
	for _, kind := range []profile.Kind{profile.Key, profile.Value} {
		isOther := func(s profile.Site) bool { return s.Has(kind) && s.Cache != nil && s.Cache[kind].Type != "f16" }
		if i := slices.IndexFunc(r.Run.Sites, isOther); i >= 0 {
			flags = append(flags, fmt.Sprintf("-ct%s %s", kind[:1], r.Run.Sites[i].Cache[kind].Type))
		}
	}
	return strings.Join(flags, " ")
}

// judgedCache says which cache a verdict is about, unless that is the default.
func (w wording) judgedCache() string {
	flags := w.cacheFlags()
	return words.If(flags != "", "The cache is judged as with "+w.quote(flags)+".")
}

// gatedCache says which cache a pass is about, unless that is the default.
func (s *Summary) gatedCache() string {
	if s.Policy.CacheType != "" {
		return "no outlier or range of K or V rules out a cache of type " + s.Policy.CacheType
	}
	isOther := func(r runSummary) bool {
		isGated := slices.Contains(r.Gated, profile.Key) || slices.Contains(r.Gated, profile.Value)
		return isGated && r.cacheFlags() != ""
	}
	return words.If(slices.ContainsFunc(s.runs, isOther), "K and V are held to the run's own cache type")
}
