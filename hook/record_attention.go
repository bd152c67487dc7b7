//go:build cgo

package hook

import (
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
	site := r.ledger.site(a.node)
	stop := a.node
	q := a.node.Src[0]
	if !a.IsFlash() {
		stop = a.scores
		q = a.scores.Src[1]
	}
	axis := findTokenAxis(q, a.node.Batch(), true)
	// Q, K and V are measured even if not recorded, since the bounds need them.
	queries := stop.measure(q)
	if r.records(profile.Query) {
		r.record(stop, a.node, site, profile.Query, queries, axis)
	}
	seen := r.keys[site.name]
	if seen == nil {
		seen = &keyNorms{}
		r.keys[site.name] = seen
	}
	key, value := a.operands()
	seen.begin(a.node.Batch(), key.reader.Src[key.source].Ne[2])
	seen.keysKnown = r.watchOperand(key, site, profile.Key, seen.addKeys)
	seen.valuesKnown = r.watchOperand(value, site, profile.Value, seen.addValues)

	switch {
	case !r.records(profile.Score) && !r.records(profile.ValueSum):
	case a.IsFlash():
		results := a.node.measure(a.node.Tensor)
		a.node.Watch(func() error {
			if a.node.Batch().inferred {
				r.cache.refresh(a, seen)
			}
			return r.recordFlash(a, site, axis, queries, results, seen)
		})
	default:
		r.watchProducts(a, site, axis)
	}
}

// watchOperand records K or V, shows its job to see, and reports whether it can.
func (r *Recorder) watchOperand(o operand, site siteRef, kind profile.Kind, see func(*reduce.Job)) bool {
	path := o.trace()
	t := path.fresh
	stop := path.producer(o.reader.graph)
	if stop == nil {
		if r.records(kind) {
			r.ledger.gap(site.name, kind, "the graph does not compute it")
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

// watchProducts records the scores and value sums of attention made of products.
func (r *Recorder) watchProducts(a *Attention, site siteRef, axis tokenAxis) {
	if r.records(profile.Score) {
		r.record(a.scores, a.node, site, profile.Score, a.measureScores(), axis)
	}
	if !r.records(profile.ValueSum) {
		return
	}
	shares := a.weighed.measure(a.weighed.Src[1])
	results := a.weighed.measure(a.weighed.Tensor)
	a.weighed.Watch(func() error {
		t := newTap(a.node.Batch(), axis, results)
		t.stats = &reduce.Stats{}
		t.stats.Resize(len(results.MaxAbs))
		for i := range results.MaxAbs {
			index := indexOf(i, t.ne)
			setValueSum(t.stats, i, results, shares.MaxAbs[shares.Index(index[1], index[2], index[3])])
		}
		return r.out.emit(site, profile.ValueSum, t)
	})
}

// measureScores returns the job for the scores that the mask lets through. If
// the mask is not yet beside them when they are made, it is for all of them.
func (a *Attention) measureScores() *reduce.Job {
	n := a.scores
	mask := a.node.Src[1]
	if mask == nil || mask.Buffer.IsHost() != n.Buffer.IsHost() {
		return n.measure(n.Tensor)
	}
	if !mask.Buffer.IsHost() && mask.Buffer.Device() != n.Buffer.Device() {
		return n.measure(n.Tensor)
	}
	if maker := n.graph.producer(a.node.Source(1)); maker != nil && maker.index > n.index {
		return n.measure(n.Tensor)
	}
	job := reduce.NewJob(n.Tensor)
	job.Mask = mask
	n.jobs = append(n.jobs, job)
	return job
}

// setValueSum gives the sum over V behind a column of attention's result.
func setValueSum(sums *reduce.Stats, i int, results *reduce.Job, share float32) {
	if !(share > 0) { // the mask hides everything, or the weights are NaN
		share = 1
	}
	sums.MaxAbs[i] = min(results.MaxAbs[i]/share, math.MaxFloat32)
	sums.RMS[i] = min(results.RMS[i]/share, math.MaxFloat32)
	sums.Nonfinite[i] = results.Nonfinite[i]
}
