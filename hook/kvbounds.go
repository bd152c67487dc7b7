//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// kvBounds bounds the K and V that one attention site has in its cache.
type kvBounds struct {
	prompt, chunk          int32
	keyNorms               []float32 // the largest L2 norm of a key, for each KV head
	cachedKeyNorms         []float32 // the same, as a cacheWatch has read them
	maxValue               float32   // the largest magnitude in V
	sums                   valueSums
	streams                map[uintptr]bool // the parts of V that attention has read, by address
	keysKnown, valuesKnown bool
}

func (k *kvBounds) begin(b *Batch, kvHeads int) {
	// Only the driver's own chunks are known to start from an empty cache.
	// An image encoder has none.
	if b.isImage || !b.inferred && (b.Prompt != k.prompt || b.Chunk != k.chunk) {
		*k = kvBounds{prompt: b.Prompt, chunk: b.Chunk}
	}
	if len(k.sums) != kvHeads {
		k.sums = slices.Repeat(valueSums{slices.Max(append(k.sums, 0))}, kvHeads)
		k.streams = map[uintptr]bool{}
	}
}

func (k *kvBounds) addKeys(j *reduce.Job) {
	ne := j.Tensor.Ne
	heads := 1
	if ne[2] > 1 || len(k.keyNorms) > 1 || j.Tensor.Columns() != ne[1] { // else ne[1] may count tokens
		heads = ne[1]
	}
	if len(k.keyNorms) != heads { // fall back on one figure for all heads
		k.keyNorms = slices.Repeat([]float32{slices.Max(append(k.keyNorms, 0))}, heads)
	}
	root := float32(math.Sqrt(float64(ne[0])))
	for i := range j.Tensor.Columns() {
		index := indexOf(i, ne)
		head := index[1] % heads
		k.keyNorms[head] = max(k.keyNorms[head], root*j.RMS[j.At(index)])
	}
}

func (k *kvBounds) addValues(j *reduce.Job) {
	k.maxValue = max(k.maxValue, slices.Max(j.MaxAbs))
	k.sums.add(j)
}

// maxKeyNorm returns a bound on the L2 norm of a KV head's keys as they are cached.
func (k *kvBounds) maxKeyNorm(head int, cache *ggml.Tensor) float32 {
	rounding := float32(1.01)
	if !cache.Type.IsFloat() {
		rounding = 1.5 // q4_0 can move an element by 1/8 of its block's largest
	}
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

// valueSums holds a bound for each KV head on any sum of its cached values, each
// with a weight of at most 1.
type valueSums []float32

// add adds a batch's values.
func (sums valueSums) add(j *reduce.Job) {
	ne := j.Tensor.Ne
	byHead := ne[1] == len(sums) && ne[2] > 1
	for i := range j.Tensor.Columns() {
		at := indexOf(i, ne)
		magnitude := j.MaxAbs[j.At(at)]
		if byHead {
			sums[at[1]] += magnitude
			continue
		}
		for head := range sums {
			sums[head] += magnitude
		}
	}
}

// A cacheWatch finds out when a program has changed its KV cache unseen: by restoring, copying or shifting it,
// or in a batch that was not watched. The bounds on flash attention then have to be read from the cache itself.
//
// Reading every layer's keys for every batch would take longer than attention does. But a cell changes in all
// layers at once, so only the first layer's keys are compared.
type cacheWatch struct {
	graph *Graph                // the last one that was looked at
	stale bool                  // whether that graph's cache has to be read
	cells map[uintptr][]float32 // the rms of that layer's keys by column, for each stream by its address
}

// refresh widens what is known of a flash attention's cache, if that is needed.
func (c *cacheWatch) refresh(a *Attention, seen *kvBounds) {
	f := a.flash()
	g := a.node.graph
	if !seen.keysKnown || !f.k.Type.Decodes() || !f.v.Type.Decodes() {
		seen.keysKnown, seen.valuesKnown = false, false
		return
	}
	var keys [][]float32
	if c.graph != g {
		if c.graph == nil || g.batch.Chunk != c.graph.batch.Chunk+1 {
			c.cells = map[uintptr][]float32{}
		}
		keys, _ = g.readCache(f.k)
		c.graph = g
		c.stale = c.changes(f.k, keys) != len(g.batch.Tokens)*f.k.Ne[2]
	}
	if !c.stale && seen.cachedKeyNorms != nil {
		return
	}
	if keys == nil {
		keys, _ = g.readCache(f.k)
	}
	heads := f.k.Ne[2]
	root := float32(math.Sqrt(float64(f.k.Ne[0])))
	seen.cachedKeyNorms = append(seen.cachedKeyNorms, make([]float32, max(0, heads-len(seen.cachedKeyNorms)))...)
	for _, stream := range keys {
		for i, rms := range stream {
			seen.cachedKeyNorms[i%heads] = max(seen.cachedKeyNorms[i%heads], root*rms)
		}
	}
	_, largest := g.readCache(f.v)
	seen.maxValue = max(seen.maxValue, largest)
	for head := range seen.sums {
		seen.sums[head] = largest * float32(f.v.Ne[1])
	}
}

// changes counts the columns of K that have changed since the last graph.
func (c *cacheWatch) changes(k *ggml.Tensor, keys [][]float32) (changed int) {
	for s, stream := range keys {
		address := k.Data + uintptr(s*k.Nb[3])
		known := c.cells[address]
		known = append(known, make([]float32, max(0, len(stream)-len(known)))...) // a cache starts as zeros
		for i, rms := range stream {
			if known[i] != rms {
				known[i] = rms
				changed++
			}
		}
		c.cells[address] = known
	}
	return changed
}

// readCache returns the rms of K or V for each stream, by cell and then by head,
// and the largest magnitude.
func (g *Graph) readCache(t *ggml.Tensor) (rms [][]float32, largest float32) {
	cells, heads := t.Ne[1], t.Ne[2]
	job := reduce.NewJob(t)
	read := copyOf(t)
	if t.Type.IsFloat() {
		g.hook.reducer.Run(job)
		largest = slices.Max(job.MaxAbs)
	}
	rms = make([][]float32, t.Ne[3])
	for s := range rms {
		rms[s] = make([]float32, cells*heads)
		for head := range heads {
			if t.Type.IsFloat() {
				for cell := range cells {
					rms[s][cell*heads+head] = job.RMS[job.Index(cell, head, s)]
				}
				continue
			}
			values, _ := matrixOf(t, read, [4]int{2: head, 3: s}).Floats(0, cells) // the type decodes
			for cell := range cells {
				magnitude, size, _ := reduce.Column(values[cell*t.Ne[0]:][:t.Ne[0]])
				rms[s][cell*heads+head] = size
				largest = max(largest, magnitude)
			}
		}
	}
	return rms, largest
}
