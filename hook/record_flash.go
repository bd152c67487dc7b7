//go:build cgo

package hook

import (
	"errors"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// recordFlash records bounds on what flash attention never stores, and computes
// the columns where a bound comes near the limit.
func (r *Recorder) recordFlash(
	a *Attention, site siteRef, axis tokenAxis, queries, results *reduce.Job, seen batchBounds,
) error {
	f := a.flash()
	for _, k := range seen.parts {
		k.streams[f.v.Data] = true
	}
	// The result has heads before tokens, and Q tokens before heads.
	steps := [4]int{0, results.Index(0, 1, 0), 1, results.Index(0, 0, 1)}
	scores := measurement{batch: a.node.Batch(), axis: axis, ne: f.q.Ne, steps: steps}
	sums := scores
	for _, t := range []*measurement{&scores, &sums} {
		t.stats = reduce.NewStats(a.node.Columns())
		t.bounds = slices.Repeat([]bool{true}, a.node.Columns())
	}
	wantScores, wantSums := r.records(profile.Score), r.records(profile.ValueSum)
	var near []int
	if wantScores {
		near = boundScores(&f, seen, queries, scores.stats, r.guard.exactFrom)
	}
	if wantSums {
		nearSums, err := a.boundValueSums(seen, results, sums.stats, r.guard.exactFrom)
		if err != nil {
			return err
		}
		near = append(near, nearSums...)
	}
	slices.Sort(near)
	err := a.recomputeScores(slices.Compact(near), func(exact AttentionColumn) {
		i := exact.Column
		scores.stats.MaxAbs[i] = exact.maxScore
		scores.stats.RMS[i] = exact.scoreRMS
		scores.bounds[i] = false
		sums.bounds[i] = false
		setValueSum(sums.stats, i, results, exact.maxProb)
	})
	peaksEarly := map[int]bool{}
	if err == nil && wantSums {
		err = a.valuePeaks(seen, func(i int, peak float32) {
			if sums.bounds[i] || peak > sums.stats.MaxAbs[i] {
				peaksEarly[i] = sums.bounds[i] || peak > peakRounding*sums.stats.MaxAbs[i]
				sums.stats.MaxAbs[i] = peak
				sums.bounds[i] = false
			}
		})
	}
	if near != nil { // otherwise all are bounds
		sums.channel = channelsOf(a.node, results).except(peaksEarly)
	}
	if err == nil && wantScores {
		err = r.emit(site, profile.Score, scores)
	}
	if err == nil && wantSums {
		err = errors.Join(r.sampleFlashSums(a, site, results), r.emit(site, profile.ValueSum, sums))
	}
	return err
}

// boundScores fills in a bound for each column of the result, and returns those that reach a limit.
// A score is at most the norm of its query times the largest norm of a key.
func boundScores(f *flash, seen batchBounds, queries *reduce.Job, scores *reduce.Stats, limit float32) (near []int) {
	heads := f.q.Ne[2]
	root := float32(math.Sqrt(float64(f.q.Ne[0])))
	perRMS := make([]float32, heads) // the bound for a query of rms 1
	step := queries.Index(0, 1, 0)
	for part, s := range seen.batch.Parts {
		for head := range perRMS {
			perRMS[head] = root * seen.parts[part].maxKeyNorm(f.kvHead(head), f.k)
		}
		first, end := f.tokensOf(seen.batch, s)
		for token := first; token < end; token++ {
			query := queries.Index(token%f.q.Ne[1], 0, token/f.q.Ne[1])
			for head := range heads {
				i := token*heads + head
				scores.MaxAbs[i] = perRMS[head] * queries.RMS[query+head*step]
				scores.Nonfinite[i] = queries.Nonfinite[query+head*step]
				if !(scores.MaxAbs[i] < limit) {
					near = append(near, i)
				}
			}
		}
	}
	return near
}

// tokensOf returns which of Q's tokens are those of a part of the batch. Q's tokens need not be
// the batch's, as in an image encoder's windows.
func (f *flash) tokensOf(b *Batch, s Sequence) (first, end int) {
	tokens := f.q.Ne[1] * f.q.Ne[3]
	if b.Sequences == nil {
		return 0, tokens
	}
	return s.First, min(s.First+s.Len, tokens)
}

// boundValueSums is boundScores for the sums over V. Reading V costs far less than computing
// the scores of a batch, so it first tries the tighter bound which that gives.
func (a *Attention) boundValueSums(
	seen batchBounds, results *reduce.Job, sums *reduce.Stats, limit float32,
) (near []int, err error) {
	f := a.flash()
	heads := f.q.Ne[2]
	group := heads / f.k.Ne[2]
	rounding := cacheRounding(f.v)
	bound := func() (near []int) {
		for token := range len(sums.MaxAbs) / heads {
			k := seen.of(token)
			for head := range heads {
				i := token*heads + head
				sums.MaxAbs[i] = k.maxValueSum(&f, head/group, results.MaxAbs[i], rounding)
				if !(sums.MaxAbs[i] < limit) {
					near = append(near, i)
				}
			}
		}
		return near
	}
	copy(sums.Nonfinite, results.Nonfinite)
	var kvHeads []int
	for _, c := range bound() {
		if kvHead := c % heads / group; !slices.Contains(kvHeads, kvHead) {
			kvHeads = append(kvHeads, kvHead)
		}
	}
	if kvHeads == nil {
		return nil, nil
	}
	err = seen.tightenSums(a, kvHeads, limit/rounding)
	return bound(), err
}
