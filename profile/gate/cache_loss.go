package gate

import (
	"context"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// docs/backends.md has the calibration of these two.
const (
	maxScoreError = 1.0 // in a scaled score, which is the logarithm of an attention weight
	maxValueError = 0.5 // as a part of the size of the outlier's neighbours
)

const (
	// usualPeak is the largest magnitude among 32 normal values, over their rms.
	usualPeak = 2.3
	// f8Step is f8_e4m3's step below its smallest normal value.
	f8Step = 0x1p-9
)

// A CacheLoss is the rms error that rounding to a cache's type is predicted to make. For keys it is
// in a scaled score. For values it is a multiple of the size of a head's elements besides the largest.
type CacheLoss struct {
	Type         string
	Error, Limit float64
}

// A sensitivity is a tensor's CacheLoss apart from the type.
type sensitivity struct {
	// perStep is the error for steps of 1, and perPeak that for steps as large as each block's largest magnitude.
	perStep, perPeak float64
}

// lossIn returns what a type costs the tensor, if that is too much.
func (c *cachedTensor) lossIn(t cacheType) *CacheLoss {
	if c.sensitivity == nil || !t.isCoarse() {
		return nil
	}
	loss := &CacheLoss{Type: t.name, Error: c.perStep * f8Step, Limit: maxScoreError}
	if t.hasBlocks() {
		loss.Error = c.perPeak / t.levels
	}
	if c.Kind == profile.Value {
		loss.Limit = maxValueError
	}
	if loss.Error <= loss.Limit {
		return nil
	}
	return loss
}

func (c *cachedTensor) loss() *CacheLoss { return c.lossIn(findCacheType(c.Type)) }

// lossFindings returns the finding of each activation whose cache loses too much.
func (a *Assessment) lossFindings() map[*profile.Activation][]Finding {
	findings := map[*profile.Activation][]Finding{}
	for _, c := range a.caches {
		loss := c.loss()
		if loss == nil {
			continue
		}
		limit := plainLimit(findCacheType(c.Type).window(), c.First, c.Kind)
		limit.Gates = slices.Contains(a.Gated, c.Kind)
		findings[c.Activation] = []Finding{{
			Problem: Lossy, Kind: c.Kind, Column: c.largest(), Activation: c.Activation, Limit: limit,
			Loss: loss, Gates: limit.Gates,
		}}
	}
	return findings
}

// headSums adds up columns of one head.
type headSums struct {
	columns, largest float64
	// These are sums of squares: of each column's largest magnitude, its rms, the rms of
	// its other elements, and its blocks' largest magnitudes.
	largest2, rms2, rest2, peak2 float64
	worstPeak                    float64
}

// add takes a column of the original.
func (h *headSums) add(c *cachedTensor, b *profile.Block, row int) {
	size := float64(c.HeadSize)
	if c.original != c.Activation && c.rotation > 0 {
		size = float64(c.rotation)
	}
	largest := float64(b.MaxAbs[row])
	rms := float64(b.RMS[row])
	rest := math.Sqrt(max(0, size*rms*rms-largest*largest) / (size - 1))

	// The largest element sets the step of its own block, or once rotated of all that it is spread over.
	reach := float64(cacheBlock)
	near := largest
	if c.rotation > 0 {
		reach = float64(c.rotation)
		near = min(largest/math.Sqrt(reach)+usualPeak*rest, usualPeak*rms*math.Sqrt(size/reach))
	}
	far := min(largest, usualPeak*rest)
	share := min(1, reach/size)
	peak := math.Sqrt(share*near*near + (1-share)*far*far)

	h.columns++
	h.largest += largest
	h.largest2 += largest * largest
	h.rms2 += rms * rms
	h.rest2 += rest * rest
	h.peak2 += peak * peak
	h.worstPeak = max(h.worstPeak, peak)
}

// neighbours returns the rms of a head's elements besides its outliers. Peak is the tensor's largest column.
//
// In the head's own sums a second outlier counts as a neighbour. Where its columns are like the peak, the peak's
// median shows that, for outliers in up to half of the channels. In a lesser head that a few elements dominate, the
// rms is at most what the largest varies by from token to token, which for a bias is what the others do.
func (h *headSums) neighbours(peak *profile.Column) float64 {
	const (
		dominance, enoughColumns = 4, 8
		nearPeak                 = 8      // the largest of a million normal values is 6 times their mean magnitude
		normalMedian             = 0.6745 // of the magnitudes of normal values, over their rms
		byChance                 = 2      // how far off one column's median can be
	)
	rest := math.Sqrt(h.rest2 / h.columns)
	mean := h.largest / h.columns
	typical := float64(peak.Channel.Median) / normalMedian
	isLikePeak := typical > 0 && mean*nearPeak >= float64(peak.MaxAbs)
	switch {
	case isLikePeak && typical*byChance < rest:
		rest = typical
	case !isLikePeak && h.columns >= enoughColumns && h.largest2 > dominance*dominance*h.rms2:
		rest = min(rest, math.Sqrt(max(0, h.largest2/h.columns-mean*mean)))
	}
	// Less than this is lost in the rounding of a column's rms.
	const resolution = 0x1p-12
	return max(rest, resolution*math.Sqrt(h.rms2/h.columns))
}

// measureSensitivities reads the queries, keys and values again, since the largest column need not cost the most.
func measureSensitivities(ctx context.Context, p *profile.Profile, caches []*cachedTensor) error {
	type series struct {
		site string
		kind profile.Kind
	}
	sources := map[series]*cachedTensor{}
	heads := map[*cachedTensor]map[int32]*headSums{}
	for _, c := range caches {
		if c.HeadSize > 1 {
			sources[series{c.original.First.Name, c.original.Kind}] = c
			heads[c] = map[int32]*headSums{}
		}
	}
	queries := map[string]*headSums{}
	err := p.Scan(ctx, func(b *profile.Block) error {
		site := p.Run.Sites[b.Site].Name
		c := sources[series{site, b.Kind}]
		if b.Phase == profile.PhaseWarmup || c == nil && b.Kind != profile.Query {
			return nil
		}
		for row, rms := range b.RMS {
			switch {
			case c == nil:
				q := sumsAt(queries, site)
				q.columns++
				q.rms2 += float64(rms) * float64(rms)
			case rms > 0 && b.Head == nil:
				sumsAt(heads[c], profile.None).add(c, b, row)
			case rms > 0:
				sumsAt(heads[c], b.Head[row]).add(c, b, row)
			}
		}
		return nil
	})
	for c, sums := range heads {
		for _, h := range sums {
			c.consider(h, queries[c.First.Name])
		}
	}
	return err
}

func sumsAt[K comparable](all map[K]*headSums, key K) *headSums {
	if all[key] == nil {
		all[key] = &headSums{}
	}
	return all[key]
}

// consider raises the tensor's sensitivity to that of one head.
//
// Rounding to steps of 1 makes an rms error of 1/√12 in each element. A score takes that times the query's
// length and the scale, and one bad key can draw every query, so the worst key counts. Attention averages
// values, so their errors are taken together.
func (c *cachedTensor) consider(h, queries *headSums) {
	perStep := 1 / math.Sqrt(12)
	peak := h.worstPeak
	switch {
	case c.Kind == profile.Value:
		perStep /= h.neighbours(c.original.Largest)
		peak = math.Sqrt(h.peak2 / h.columns)
	case queries == nil || c.First.Scale == 0:
		return
	default:
		perStep *= math.Abs(float64(c.First.Scale)) * math.Sqrt(float64(c.HeadSize)*queries.rms2/queries.columns)
	}
	if c.sensitivity == nil {
		c.sensitivity = &sensitivity{}
	}
	c.perStep = max(c.perStep, perStep)
	c.perPeak = max(c.perPeak, perStep*peak)
}
