//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// nearLimit is where a figure becomes a finding, and so may not be a bound.
const nearLimit = limit / 2

// keyNorms follows what one attention site has in its cache.
type keyNorms struct {
	prompt, chunk          int32
	keys                   []float32 // the longest key of each KV head
	cached                 []float32 // the same, as a cacheWatch has read them
	value                  float32   // the largest magnitude in V
	sums                   valueSums
	streams                map[uintptr]bool // the parts of V that attention has read, by address
	keysKnown, valuesKnown bool
}

func (k *keyNorms) begin(b *Batch, kvHeads int) {
	// Only the driver's own chunks are known to start from an empty cache.
	if !b.inferred && (b.Prompt != k.prompt || b.Chunk != k.chunk) {
		*k = keyNorms{prompt: b.Prompt, chunk: b.Chunk}
	}
	if len(k.sums) != kvHeads {
		k.sums = slices.Repeat(valueSums{slices.Max(append(k.sums, 0))}, kvHeads)
		k.streams = map[uintptr]bool{}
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
		head := index[1] % heads
		k.keys[head] = max(k.keys[head], root*j.RMS[j.Index(index[1], index[2], index[3])])
	}
}

func (k *keyNorms) addValues(j *reduce.Job) {
	k.value = max(k.value, slices.Max(j.MaxAbs))
	k.sums.add(j)
}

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
func (r *Recorder) recordFlash(
	a *Attention, site siteRef, axis tokenAxis, queries, results *reduce.Job, seen *keyNorms,
) error {
	f := a.flash()
	columns := a.node.Columns()
	// The result has heads before tokens, and Q tokens before heads.
	steps := [4]int{0, results.Index(0, 1, 0), 1, results.Index(0, 0, 1)}
	scores := tap{batch: a.node.Batch(), axis: axis, ne: f.q.Ne, steps: steps}
	sums := scores
	for _, t := range []*tap{&scores, &sums} {
		t.stats = &reduce.Stats{}
		t.stats.Resize(columns)
		t.bounds = slices.Repeat([]bool{true}, columns)
	}
	heads := f.q.Ne[2]
	cells := float32(f.k.Ne[1])
	reach := make([]float32, heads) // a score's bound, for a query of rms 1
	for head := range reach {
		reach[head] = float32(math.Sqrt(float64(f.q.Ne[0]))) * seen.longest(f.kvHead(head), f.k)
	}
	floor := float32(0)
	if f.sinks != nil {
		floor = 1.5 * seen.value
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
			score := reach[head] * queries.RMS[query+head*step]
			scores.stats.MaxAbs[i] = score
			scores.stats.Nonfinite[i] = queries.Nonfinite[query+head*step]
			sum := cells * max(results.MaxAbs[i], floor)
			sums.stats.MaxAbs[i] = sum
			sums.stats.Nonfinite[i] = results.Nonfinite[i]
			if wantScores && !(score < r.guard.computeFrom) || wantSums && !(sum < r.guard.computeFrom) {
				near = append(near, i)
			}
		}
	}
	err := a.score(near, func(exact Attended) error {
		i := exact.Column
		scores.stats.MaxAbs[i] = exact.Score
		scores.stats.RMS[i] = exact.ScoreRMS
		scores.bounds[i] = false
		sums.bounds[i] = false
		setValueSum(sums.stats, i, results, exact.Share)
		return nil
	})
	if err == nil && wantSums {
		err = a.valuePeaks(seen, func(i int, peak float32) {
			if sums.bounds[i] || peak > sums.stats.MaxAbs[i] {
				sums.stats.MaxAbs[i] = peak
				sums.bounds[i] = false
			}
		})
	}
	if err == nil && wantScores {
		err = r.out.emit(site, profile.Score, scores)
	}
	if err == nil && wantSums {
		err = r.out.emit(site, profile.ValueSum, sums)
	}
	return err
}
