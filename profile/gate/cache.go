package gate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

var cachedKinds = []profile.Kind{profile.Key, profile.Value}

// withCaches returns a copy of a run's sites in which each cache has the type that it is judged as: the one
// asked for if the run can show it, or else its own. KQ and KQV get the cache of their attention.
func withCaches(run *profile.Run, asked string) []profile.Site {
	recorded := slices.ContainsFunc(run.Sites, func(s profile.Site) bool { return s.Cache != nil })
	mayHaveScales := run.Model.CacheScales || !recorded || run.Model.Architecture == "" // or its file was not read
	caches := map[string]map[profile.Kind]profile.Cached{}
	for _, s := range run.Sites {
		if !recorded {
			s.Cache = cacheFromSettings(run, &s)
		}
		if s.Cache == nil {
			continue
		}
		caches[s.Name] = map[profile.Kind]profile.Cached{}
		for kind, c := range s.Cache {
			// A file's scales are for f8 alone, so K and V are then other numbers there than in any other cache.
			if !mayHaveScales || (asked == f8) == (c.Type == f8) {
				c.Type = cmp.Or(asked, c.Type)
			}
			caches[s.Name][kind] = c
		}
	}
	sites := slices.Clone(run.Sites)
	for i := range sites {
		sites[i].Cache = caches[attentionSiteOf(sites[i].Name)]
	}
	return sites
}

// cacheFromSettings is for a profile whose sites do not say: only a decoder's own attention has a cache.
func cacheFromSettings(run *profile.Run, s *profile.Site) map[profile.Kind]profile.Cached {
	hasKV := s.Has(profile.Key) || s.Has(profile.Value)
	if !hasKV || !selfAttention.MatchString(s.Name) || !splitsBatches(run) {
		return nil
	}
	return map[profile.Kind]profile.Cached{
		profile.Key:   {Type: cmp.Or(run.Settings.CacheTypeK, "f16")},
		profile.Value: {Type: cmp.Or(run.Settings.CacheTypeV, "f16")},
	}
}

var (
	selfAttention = regexp.MustCompile(`^(dec\.)?blk\.\d+\.attn$`)
	attentionName = regexp.MustCompile(`attn(_\d+)?$`)
)

// A cachedTensor is the keys or the values of one attention site.
type cachedTensor struct {
	*profile.Activation
	profile.Cached
	// original has the columns as the model computed them. It is the input of the Hadamard rotation
	// if the run had one, and else the Activation.
	original *profile.Activation
	// rotation is the size of the rotation that comes before a block type, or 0 if none does.
	rotation int
	// sensitivity is nil if it was not needed, or the profile lacks what it takes.
	*sensitivity
}

// largest returns the column with the outlier, before any rotation.
func (c *cachedTensor) largest() *profile.Column { return c.original.Largest.At(c.First) }

// assessCaches judges what rounding costs each cache, and notes as gaps what the profile cannot show.
// Own are the sites as the run had them, and asked is the policy's type.
func (a *Assessment) assessCaches(ctx context.Context, p *profile.Profile, own []profile.Site, asked string) error {
	a.findCaches(own)
	if slices.ContainsFunc(a.caches, func(c *cachedTensor) bool { return findCacheType(c.Type).isCoarse() }) {
		if err := measureSensitivities(ctx, p, a.caches); err != nil {
			return err
		}
	}
	a.Run.Gaps = slices.Clip(a.Run.Gaps)
	for _, c := range a.caches {
		if reason := c.whyUnjudged(asked); reason != "" {
			a.Run.Gaps = append(a.Run.Gaps, profile.Gap{Site: c.First.Name, Kind: c.Kind, Reason: reason})
		}
		if !findCacheType(c.Type).hasBlocks() {
			c.undoRotation()
			a.noteRotatedSum(c)
		}
	}
	return nil
}

// noteRotatedSum notes a gap where the run's sum over V was rotated, and might not fit if it were not.
// The rotation spreads an outlier, and so divides it by up to the root of its size.
func (a *Assessment) noteRotatedSum(c *cachedTensor) {
	if c.Kind != profile.Value || c.original == c.Activation {
		return
	}
	mayOverflow := func(sum *profile.Activation) bool {
		return sum.Kind == profile.ValueSum && sum.First == c.First && sum.Largest != nil &&
			float64(sum.Largest.MaxAbs)*math.Sqrt(leastRotation) > profile.F16Max
	}
	if slices.ContainsFunc(a.Activations, mayOverflow) {
		reason := "the sum over V may overflow without the rotation that the run's cache has; " +
			"record it again with -ctv " + c.Type
		a.Run.Gaps = append(a.Run.Gaps, profile.Gap{Site: c.First.Name, Kind: profile.ValueSum, Reason: reason})
	}
}

func (a *Assessment) findCaches(own []profile.Site) {
	inputs := map[string]*profile.Activation{}
	for _, activation := range a.Activations {
		if activation.Kind == profile.Input && activation.Largest != nil {
			inputs[activation.First.Name] = activation
		}
	}
	ranWithBlocks := map[profile.Kind]bool{}
	for _, s := range own {
		for kind, c := range s.Cache {
			ranWithBlocks[kind] = ranWithBlocks[kind] || findCacheType(c.Type).hasBlocks()
		}
	}
	for _, activation := range beforeNoise(a.Ranges) {
		kind := activation.Kind
		cached, isCached := activation.First.Cache[kind]
		if !isCached || activation.Largest == nil {
			continue
		}
		c := &cachedTensor{Activation: activation, Cached: cached, original: activation}
		rotates := mayRotate(&a.Run.Engine)
		if ranWithBlocks[kind] { // then the graph shows it
			input := inputs[attentionName.ReplaceAllString(activation.First.Name, string(kind[:1])+"_rotation$1")]
			c.original = cmp.Or(input, activation)
			rotates = input != nil
		}
		if rotates {
			c.rotation = rotationSize(kind, c.HeadSize)
		}
		a.caches = append(a.caches, c)
	}
}

// mayRotate is false for a build before TestedBuild, which is the earliest that is known to rotate.
func mayRotate(e *profile.Engine) bool {
	var build, tested int
	_, _ = fmt.Sscanf(TestedBuild, "b%d", &tested)
	_, err := fmt.Sscanf(e.Build, "b%d", &build)
	return err != nil || build >= tested
}

const leastRotation = 64

// rotationSize is as in llama-kv-cache.cpp: the least for V, and for K the largest power of two that divides a head.
func rotationSize(kind profile.Kind, headSize int) int {
	switch {
	case headSize%leastRotation != 0:
		return 0
	case kind == profile.Value:
		return leastRotation
	}
	return headSize & -headSize
}

// undoRotation gives the Activation the range that it has in a cache with no blocks, which is not rotated.
func (c *cachedTensor) undoRotation() {
	if c.original == c.Activation {
		return
	}
	c.Counts = c.original.Counts
	c.Costliest = c.original.Costliest
	c.Nonfinite = 0 // the rotation's own input reports those
	c.Smallest = c.original.Smallest.At(c.First)
	c.Largest = c.largest()
}

// whyUnjudged is empty if the profile shows all that the tensor's cache does to it.
func (c *cachedTensor) whyUnjudged(asked string) string {
	t := findCacheType(c.Type)
	switch {
	case asked != "" && asked != c.Type:
		return fmt.Sprintf("a cache of type %s divides K and V by the model's scales, which the profile lacks; "+
			"record it again with -ctk %[2]s -ctv %[2]s", f8, asked)
	case t.name == "":
		return "rangeprof does not know what a cache of type " + c.Type + " loses; give --cache-type"
	case !t.isCoarse(), t.name == f8 && float64(c.original.Smallest.MaxAbs) >= profile.WindowOf(f8, 0).Low:
		return ""
	case t.hasBlocks() && c.HeadSize%cacheBlock != 0:
		return fmt.Sprintf("a head of %d is not whole blocks of %s, so it is not judged", c.HeadSize, c.Type)
	case c.sensitivity == nil:
		return "a cache of type " + c.Type + " is judged by the queries, attention's scale and the head size, " +
			"and the profile lacks some; record it again with this release, and without --kinds"
	}
	return ""
}

// cacheFlags returns, for each kind that has one, the flags for the smallest cache that is safe at every site
// and on every backend. It passes over f8_e4m3, which few builds have.
func cacheFlags(caches []*cachedTensor) map[profile.Kind][]string {
	flags := map[profile.Kind][]string{}
	for _, kind := range cachedKinds {
		own := slices.DeleteFunc(slices.Clone(caches), func(c *cachedTensor) bool { return c.Kind != kind })
		safe := slices.IndexFunc(cacheTypes, func(t cacheType) bool {
			return t.name != f8 && !slices.ContainsFunc(own, func(c *cachedTensor) bool { return !c.isSafeIn(t) })
		})
		if len(own) == 0 || safe < 0 {
			continue
		}
		t := cacheTypes[safe]
		flags[kind] = []string{fmt.Sprintf("-ct%s %s", kind[:1], t.name)}
		if kind == profile.Value && t.hasBlocks() && own[0].First.Op != flashOp {
			flags[kind] = append(flags[kind], "-fa on") // llama.cpp refuses it otherwise
		}
	}
	return flags
}

func (c *cachedTensor) isSafeIn(t cacheType) bool {
	fitsF16 := func(a *profile.Activation) bool {
		return a.Largest.MaxAbs <= profile.F16Max && a.Smallest.MaxAbs >= profile.F16Min
	}
	if !t.hasBlocks() {
		return fitsF16(c.original)
	}
	return fitsF16(c.Activation) && c.HeadSize%cacheBlock == 0 && c.sensitivity != nil && c.lossIn(t) == nil
}
