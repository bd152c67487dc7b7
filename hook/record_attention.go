//go:build cgo

package hook

import (
	"errors"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

var attentionKinds = []profile.Kind{profile.Query, profile.Key, profile.Value, profile.Score, profile.ValueSum}

func (r *Recorder) watchAttention(a *Attention) {
	if !slices.ContainsFunc(attentionKinds, r.records) {
		return
	}
	site := r.coverage.site(a.node)
	stop := a.node
	q := a.node.Src[0]
	if !a.IsFlash() {
		stop = a.kq
		q = a.kq.Src[1]
	}
	axis := findTokenAxis(q, a.node.Batch(), true)
	// Q, K and V are measured even if not recorded, since the bounds need them.
	queries := stop.measure(q)
	if r.records(profile.Query) {
		r.record(stop, a.node, site, profile.Query, queries, axis)
	}
	seen := r.kv[site.name]
	if seen == nil {
		seen = &kvBounds{}
		r.kv[site.name] = seen
	}
	key, value := a.kv()
	seen.begin(a.node.Batch(), key.reader.Src[key.source].Ne[2])
	seen.keysKnown = r.watchOperand(key, site, profile.Key, seen.addKeys)
	seen.valuesKnown = r.watchOperand(value, site, profile.Value, seen.addValues)

	switch {
	case !r.records(profile.Score) && !r.records(profile.ValueSum):
	case a.IsFlash():
		results := a.node.measure(a.node.Tensor)
		a.node.Watch(func() error {
			if a.node.Batch().inferred && !a.node.Batch().isImage {
				r.cache.refresh(a, seen)
			}
			return r.recordFlash(a, site, axis, queries, results, seen)
		})
	default:
		r.watchKQAndKQV(a, site, axis)
	}
}

// watchOperand records K or V and passes its job to see. It reports whether the graph computes it.
func (r *Recorder) watchOperand(o kvOperand, site siteRef, kind profile.Kind, see func(*reduce.Job)) bool {
	path := o.findPath()
	t := path.current
	stop := path.stop
	if stop == nil {
		if r.records(kind) {
			r.coverage.gap(site.name, kind, "the graph does not compute it")
		}
		return false
	}
	job := stop.measure(t)
	stop.Watch(func() error {
		see(job)
		return nil
	})
	if r.records(kind) {
		r.record(stop, stop, site, kind, job, findTokenAxis(t, stop.Batch(), false))
		r.watchZeros(stop, t, site, job)
	}
	return true
}

// watchKQAndKQV records the scores and value sums of attention that is not flash.
func (r *Recorder) watchKQAndKQV(a *Attention, site siteRef, axis tokenAxis) {
	if r.records(profile.Score) {
		r.record(a.kq, a.node, site, profile.Score, a.measureScores(), axis)
	}
	if !r.records(profile.ValueSum) {
		return
	}
	probs := a.kqv.measure(a.kqv.Src[1])
	results := a.kqv.measure(a.kqv.Tensor)
	a.kqv.Watch(func() error {
		t := newMeasurement(a.node.Batch(), axis, results)
		t.stats = reduce.NewStats(len(results.MaxAbs))
		for i := range results.MaxAbs {
			index := indexOf(i, t.ne)
			setValueSum(t.stats, i, results, probs.MaxAbs[probs.At(index)])
		}
		t.channel = channelsOf(a.kqv, results)
		r.sampleValueSums(site, t)
		return r.emit(site, profile.ValueSum, t)
	})
}

// measureScores returns the job for the scores that the mask lets through. If
// the mask is not yet beside them when they are made, it is for all of them.
func (a *Attention) measureScores() *reduce.Job {
	n := a.kq
	mask := a.node.Src[1]
	if mask == nil || mask.Buffer.IsHost() != n.Buffer.IsHost() {
		return n.measure(n.Tensor)
	}
	if !mask.Buffer.IsHost() && mask.Buffer.Device() != n.Buffer.Device() {
		return n.measure(n.Tensor)
	}
	if maker := n.graph.producer(a.node.source(1)); maker != nil && maker.index > n.index {
		return n.measure(n.Tensor)
	}
	job := reduce.NewJob(n.Tensor)
	job.Mask = mask
	n.jobs = append(n.jobs, job)
	return job
}

// setValueSum gives the sum over V behind a column of attention's result.
func setValueSum(sums *reduce.Stats, i int, results *reduce.Job, maxProb float32) {
	if !(maxProb > 0) { // the mask hides everything, or the weights are NaN
		maxProb = 1
	}
	sums.MaxAbs[i] = min(results.MaxAbs[i]/maxProb, math.MaxFloat32)
	sums.RMS[i] = min(results.RMS[i]/maxProb, math.MaxFloat32)
	sums.Nonfinite[i] = results.Nonfinite[i]
}

// recordFlash records bounds on what flash attention never stores, and computes
// the columns where a bound comes near the limit.
//
// A score is at most the norm of its query times the largest norm of a key. The
// sum over V is the result times the sum of the softmax's terms, each at most 1.
// A sink adds a term that can be larger, so then the bound goes by V instead.
func (r *Recorder) recordFlash(
	a *Attention, site siteRef, axis tokenAxis, queries, results *reduce.Job, seen *kvBounds,
) error {
	f := a.flash()
	columns := a.node.Columns()
	// The result has heads before tokens, and Q tokens before heads.
	steps := [4]int{0, results.Index(0, 1, 0), 1, results.Index(0, 0, 1)}
	scores := measurement{batch: a.node.Batch(), axis: axis, ne: f.q.Ne, steps: steps}
	sums := scores
	for _, t := range []*measurement{&scores, &sums} {
		t.stats = reduce.NewStats(columns)
		t.bounds = slices.Repeat([]bool{true}, columns)
	}
	heads := f.q.Ne[2]
	cells := float32(f.k.Ne[1])
	perRMS := make([]float32, heads) // a score's bound, for a query of rms 1
	for head := range perRMS {
		perRMS[head] = float32(math.Sqrt(float64(f.q.Ne[0]))) * seen.maxKeyNorm(f.kvHead(head), f.k)
	}
	floor := float32(0)
	if f.sinks != nil {
		floor = 1.5 * seen.maxValue
		if !seen.valuesKnown {
			floor = math.MaxFloat32
		}
	}
	wantScores, wantSums := r.records(profile.Score), r.records(profile.ValueSum)
	var near []int
	step := queries.Index(0, 1, 0)
	for first := 0; first < columns; first += heads {
		token := first / heads
		query := queries.Index(token%f.q.Ne[1], 0, token/f.q.Ne[1])
		for head := range heads {
			i := first + head
			score := perRMS[head] * queries.RMS[query+head*step]
			scores.stats.MaxAbs[i] = score
			scores.stats.Nonfinite[i] = queries.Nonfinite[query+head*step]
			sum := cells * max(results.MaxAbs[i], floor)
			sums.stats.MaxAbs[i] = sum
			sums.stats.Nonfinite[i] = results.Nonfinite[i]
			if wantScores && !(score < r.guard.exactFrom) || wantSums && !(sum < r.guard.exactFrom) {
				near = append(near, i)
			}
		}
	}
	err := a.recomputeScores(near, func(exact AttentionColumn) {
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
