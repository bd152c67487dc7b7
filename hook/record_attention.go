//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	// limit is f16's largest value.
	limit = 65504
	// nearLimit is where a figure becomes a finding, and so may not be a bound.
	nearLimit = limit / 2
)

var attentionKinds = []profile.Kind{profile.Query, profile.Key, profile.Value, profile.Score, profile.ValueSum}

func (r *Recorder) watchAttention(a *Attention) {
	if !slices.ContainsFunc(attentionKinds, r.records) {
		return
	}
	site := r.ledger.site(a.node)
	stop, q := a.node, a.node.Src[0]
	if !a.IsFlash() {
		stop, q = a.scores, a.scores.Src[1]
	}
	// Q, K and V are measured even if not recorded, since the bounds need them.
	axis, queries := findTokenAxis(q, a.node.Batch(), true), stop.measure(q)
	if r.records(profile.Query) {
		r.record(stop, a.node, site, profile.Query, queries, axis)
	}
	seen := r.keys[site.name]
	if seen == nil {
		seen = &keyNorms{}
		r.keys[site.name] = seen
	}
	seen.begin(a.node.Batch())
	key, value := a.operands()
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
	g := o.reader.graph
	t, _ := o.fresh()
	stop := (*Node)(nil)
	if t != nil && t.Type.IsFloat() {
		stop = g.producer(t)
	}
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
	shares, results := a.weighed.measure(a.weighed.Src[1]), a.weighed.measure(a.weighed.Tensor)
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
	n, mask := a.scores, a.node.Src[1]
	if mask == nil || mask.Buffer.IsHost() != n.Buffer.IsHost() || !mask.Buffer.IsHost() && mask.Buffer.Device() != n.Buffer.Device() {
		return n.measure(n.Tensor)
	}
	if maker := n.graph.producer(a.node.Source(1)); maker != nil && maker.index > n.index {
		return n.measure(n.Tensor)
	}
	job := reduce.NewJob(n.Tensor)
	job.Mask, n.jobs = mask, append(n.jobs, job)
	return job
}

// setValueSum gives the sum over V behind a column of attention's result.
func setValueSum(sums *reduce.Stats, i int, results *reduce.Job, share float32) {
	if !(share > 0) { // the mask hides everything, or the weights are NaN
		share = 1
	}
	sums.MaxAbs[i], sums.RMS[i] = min(results.MaxAbs[i]/share, math.MaxFloat32), min(results.RMS[i]/share, math.MaxFloat32)
	sums.Nonfinite[i] = results.Nonfinite[i]
}

// keyNorms follows what one attention site has in its cache.
type keyNorms struct {
	prompt, chunk          int32
	keys                   []float32 // the longest key of each KV head
	cached                 []float32 // the same, as a cacheWatch has read them
	value                  float32   // the largest magnitude in V
	keysKnown, valuesKnown bool
}

func (k *keyNorms) begin(b *Batch) {
	// Only the driver's own chunks are known to start from an empty cache.
	if !b.inferred && (b.Prompt != k.prompt || b.Chunk != k.chunk) {
		*k = keyNorms{prompt: b.Prompt, chunk: b.Chunk}
	}
}

func (k *keyNorms) addKeys(j *reduce.Job) {
	ne := j.Tensor.Ne
	heads := 1
	if ne[2] > 1 || len(k.keys) > 1 || j.Tensor.Columns() != ne[1] { // else ne[1] may count tokens
		heads = ne[1]
	}
	if len(k.keys) != heads { // fall back on one figure for all heads
		k.keys = slices.Repeat([]float32{slices.Max(append(k.keys, 0))}, heads)
	}
	root := float32(math.Sqrt(float64(ne[0])))
	for i := range j.Tensor.Columns() {
		index := indexOf(i, ne)
		k.keys[index[1]%heads] = max(k.keys[index[1]%heads], root*j.RMS[j.Index(index[1], index[2], index[3])])
	}
}

func (k *keyNorms) addValues(j *reduce.Job) { k.value = max(k.value, slices.Max(j.MaxAbs)) }

// longest returns a bound on the length of a KV head's keys as they are cached.
func (k *keyNorms) longest(head int, cache *ggml.Tensor) float32 {
	rounding := float32(1.01)
	if !cache.Type.IsFloat() {
		rounding = 1.5 // q4_0 can move an element by 1/8 of its block's largest
	}
	var cached float32
	if head < len(k.cached) {
		cached = k.cached[head]
	}
	switch {
	case !k.keysKnown:
		return math.MaxFloat32
	case len(k.keys) != cache.Ne[2]:
		return rounding * max(cached, slices.Max(k.keys))
	}
	return rounding * max(cached, k.keys[head])
}

// recordFlash records bounds on what flash attention never stores, and computes
// the columns where a bound comes near the limit.
//
// A score is at most the length of its query times that of the longest key. The
// sum over V is the result times the sum of the softmax's terms, each at most 1.
// A sink adds a term that can be larger, so then the bound goes by V instead.
func (r *Recorder) recordFlash(a *Attention, site siteRef, axis tokenAxis, queries, results *reduce.Job, seen *keyNorms) error {
	f, columns := a.flash(), a.node.Columns()
	// The result has heads before tokens, and Q tokens before heads.
	scores := tap{batch: a.node.Batch(), axis: axis, ne: f.q.Ne, steps: [4]int{0, results.Index(0, 1, 0), 1, results.Index(0, 0, 1)}}
	sums := scores
	for _, t := range []*tap{&scores, &sums} {
		t.stats, t.bounds = &reduce.Stats{}, slices.Repeat([]bool{true}, columns)
		t.stats.Resize(columns)
	}
	heads, cells := f.q.Ne[2], float32(f.k.Ne[1])
	reach := make([]float32, heads) // a score's bound, for a query of rms 1
	for head := range reach {
		reach[head] = float32(math.Sqrt(float64(f.q.Ne[0]))) * seen.longest(f.kvHead(head), f.k)
	}
	floor := float32(0)
	if f.sinks != nil {
		if floor = 1.5 * seen.value; !seen.valuesKnown {
			floor = math.MaxFloat32
		}
	}
	wantScores, wantSums := r.records(profile.Score), r.records(profile.ValueSum)
	var near []int
	for first, step := 0, queries.Index(0, 1, 0); first < columns; first += heads {
		token := first / heads
		query := queries.Index(token%f.q.Ne[1], 0, token/f.q.Ne[1])
		for head := range heads {
			i := first + head
			score, sum := reach[head]*queries.RMS[query+head*step], cells*max(results.MaxAbs[i], floor)
			scores.stats.MaxAbs[i], sums.stats.MaxAbs[i] = score, sum
			scores.stats.Nonfinite[i], sums.stats.Nonfinite[i] = queries.Nonfinite[query+head*step], results.Nonfinite[i]
			if wantScores && !(score < nearLimit) || wantSums && !(sum < nearLimit) {
				near = append(near, i)
			}
		}
	}
	err := a.score(near, func(exact Attended) error {
		i := exact.Column
		scores.stats.MaxAbs[i], scores.stats.RMS[i], scores.bounds[i], sums.bounds[i] = exact.Score, exact.ScoreRMS, false, false
		setValueSum(sums.stats, i, results, exact.Share)
		return nil
	})
	if err == nil && wantScores {
		err = r.out.emit(site, profile.Score, scores)
	}
	if err == nil && wantSums {
		err = r.out.emit(site, profile.ValueSum, sums)
	}
	return err
}
