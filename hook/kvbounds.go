//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// kvBounds bounds the K and V that one attention site has in its cache for one sequence.
type kvBounds struct {
	chunk          profile.ChunkID
	cells          int       // at most how many it has in the cache, or 0 if that is not known
	keyNorms       []float32 // the largest L2 norm of a key, for each KV head
	cachedKeyNorms []float32 // the same, as a cacheWatch has read them
	maxValue       float32   // the largest magnitude in V
	// sums bounds, for each KV head, any sum of its values that gives each a weight of at most 1.
	sums []float32
	// leastSums is what sums was when V was last read. It can be tightened no further.
	leastSums              []float32
	streams                map[uintptr]bool // the parts of V that attention has read, by address
	keysKnown, valuesKnown bool
}

// batchBounds are the kvBounds of each part of a batch.
type batchBounds struct {
	batch *Batch
	parts []*kvBounds
	// keyWidth is how many elements K has in each cell.
	keyWidth int
}

// of returns the bounds for the batch's i'th token.
func (b batchBounds) of(i int) *kvBounds {
	if len(b.parts) == 1 {
		return b.parts[0]
	}
	return b.parts[b.batch.partIndex(i)]
}

// boundsOf returns a site's bounds from before the batch, whose K attention reads as keys.
func (r *Recorder) boundsOf(site siteRef, b *Batch, keys *ggml.Tensor) batchBounds {
	kvHeads := keys.Ne[2]
	bounds := batchBounds{batch: b, keyWidth: keys.Ne[0] * kvHeads}
	for _, s := range b.Parts {
		for len(r.kv[site.name]) <= int(s.ID) {
			r.kv[site.name] = append(r.kv[site.name], &kvBounds{})
		}
		k := r.kv[site.name][s.ID]
		// Only the driver's own chunks are known to start from an empty cache. An image encoder has none.
		if b.isImage || !b.inferred && s.ChunkID != k.chunk {
			*k = kvBounds{chunk: s.ChunkID}
		}
		if len(k.sums) != kvHeads {
			k.sums = slices.Repeat([]float32{slices.Max(append(k.sums, 0))}, kvHeads)
			k.leastSums = make([]float32, kvHeads)
			k.streams = map[uintptr]bool{}
		}
		bounds.parts = append(bounds.parts, k)
	}
	return bounds
}

// addKeys adds K, whose tokens are those of a batch along an axis.
func (b batchBounds) addKeys(j *reduce.Job, of *Batch, axis tokenAxis) {
	ne := j.Tensor.Ne
	// That is 1, unless K is put together from several caches.
	cellsPerToken := (ne[0]*j.Tensor.Columns()-1)/(b.keyWidth*len(of.Tokens)) + 1
	for part, k := range b.parts {
		heads := 1
		if ne[2] > 1 || len(k.keyNorms) > 1 || j.Tensor.Columns() != ne[1] { // else ne[1] may count tokens
			heads = ne[1]
		}
		if len(k.keyNorms) != heads { // fall back on one figure for all heads
			k.keyNorms = slices.Repeat([]float32{slices.Max(append(k.keyNorms, 0))}, heads)
		}
		if !of.inferred {
			k.cells += of.part(part).Len * cellsPerToken
		}
	}
	root := float32(math.Sqrt(float64(ne[0])))
	for at := range eachColumn(ne) {
		k := b.of(axis.token(at))
		head := min(at[1], len(k.keyNorms)-1)
		k.keyNorms[head] = max(k.keyNorms[head], root*j.RMS[j.At(at)])
	}
}

// addValues is addKeys for V.
func (b batchBounds) addValues(j *reduce.Job, _ *Batch, axis tokenAxis) {
	ne := j.Tensor.Ne
	byHead := ne[1] == len(b.parts[0].sums) && (ne[2] > 1 || axis.dim > 1)
	for at := range eachColumn(ne) {
		k := b.of(axis.token(at))
		magnitude := j.MaxAbs[j.At(at)]
		k.maxValue = max(k.maxValue, magnitude)
		if byHead {
			k.sums[at[1]] += magnitude
			continue
		}
		for head := range k.sums {
			k.sums[head] += magnitude
		}
	}
}

// cacheRounding returns the most that a cache's type can enlarge a norm or a largest magnitude by.
func cacheRounding(cache *ggml.Tensor) float32 {
	if cache.Type.IsFloat() {
		return 1.01
	}
	return 1.5 // q4_0 can move an element by 1/8 of its block's largest
}

// maxValueSum returns a bound on the sum over V behind a column of flash attention's result, given that
// column's largest magnitude. The sum is the result times the sum of the softmax's terms, each at most 1.
// A sink adds a term that can be larger, so then only V tells.
func (k *kvBounds) maxValueSum(f *flash, kvHead int, result, rounding float32) float32 {
	cells := f.k.Ne[1]
	if k.keysKnown && k.cells > 0 {
		cells = min(cells, k.cells)
	}
	switch {
	case !k.valuesKnown && f.sinks != nil:
		return math.MaxFloat32
	case !k.valuesKnown:
		return float32(cells) * result
	case f.sinks != nil:
		result = rounding * k.maxValue
	}
	return min(float32(cells)*result, rounding*k.sums[kvHead])
}

// maxKeyNorm returns a bound on the L2 norm of a KV head's keys as they are cached.
func (k *kvBounds) maxKeyNorm(head int, cache *ggml.Tensor) float32 {
	rounding := cacheRounding(cache)
	var cached float32
	if head < len(k.cachedKeyNorms) {
		cached = k.cachedKeyNorms[head]
	}
	switch {
	case !k.keysKnown:
		return math.MaxFloat32
	case len(k.keyNorms) != cache.Ne[2]:
		return rounding * max(cached, slices.Max(k.keyNorms))
	}
	return rounding * max(cached, k.keyNorms[head])
}
