//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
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
	key, value := a.kv()
	seen := r.boundsOf(site, a.node.Batch(), key.reader.Src[key.source])
	keysKnown := r.watchOperand(key, site, profile.Key, seen.addKeys)
	valuesKnown := r.watchOperand(value, site, profile.Value, seen.addValues)
	for _, k := range seen.parts {
		k.keysKnown = keysKnown
		k.valuesKnown = valuesKnown
	}

	switch {
	case !r.records(profile.Score) && !r.records(profile.ValueSum):
	case a.IsFlash():
		results := a.node.measure(a.node.Tensor)
		a.node.Watch(func() error {
			if a.node.Batch().inferred && !a.node.Batch().isImage {
				r.cache.refresh(a, seen.parts[0])
			}
			return r.recordFlash(a, site, axis, queries, results, seen)
		})
	default:
		r.watchKQAndKQV(a, site, axis)
	}
}

// watchOperand records K or V and passes its job to see. It reports whether the graph computes it.
func (r *Recorder) watchOperand(
	o kvOperand, site siteRef, kind profile.Kind, see func(*reduce.Job, *Batch, tokenAxis),
) bool {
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
	axis := findTokenAxis(t, stop.Batch(), false)
	stop.Watch(func() error {
		see(job, stop.Batch(), axis)
		return nil
	})
	if r.records(kind) {
		r.record(stop, stop, site, kind, job, axis)
		r.watchZeros(stop, t, site, job)
	}
	return true
}

// watchKQAndKQV records the scores and value sums of attention that is not flash.
func (r *Recorder) watchKQAndKQV(a *Attention, site siteRef, axis tokenAxis) {
	if r.records(profile.Score) {
		scores := a.measureScores()
		if scores.Mask == nil && a.node.Batch().Sequences != nil { // they include those of other sequences' keys
			a.kq.Watch(func() error { return ErrInseparable })
		}
		r.record(a.kq, a.node, site, profile.Score, scores, axis)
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
	if mask == nil || !n.IsFrozen() && !areTogether(mask.Buffer, n.Buffer) {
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

func areTogether(a, b ggml.Buffer) bool {
	return a.IsHost() == b.IsHost() && (a.IsHost() || a.Device() == b.Device())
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
