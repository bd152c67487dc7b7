//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// tightenSums reads V from the cache, for those of the KV heads whose bound on its sums exceeds a limit.
// That bound adds up each cell's largest magnitude. One channel's values of one sign add up to several
// times less.
func (b batchBounds) tightenSums(a *Attention, kvHeads []int, limit float32) error {
	op := a.flash()
	if len(b.parts[0].streams) != 1 || op.v.Ne[3] != 1 { // this is not the whole cache
		return nil
	}
	op.cells = nil // the bound is for every sequence, so it takes every cell
	h := hostAttention{flash: op, node: a.node, reads: map[*ggml.Tensor]readFunc{}}
	for _, head := range kvHeads {
		mayFit := func(k *kvBounds) bool { return k.sums[head] > limit && k.leastSums[head] <= limit }
		if !slices.ContainsFunc(b.parts, mayFit) {
			continue
		}
		values, err := h.head(op.v, [4]int{2: head})
		if err != nil {
			return err
		}
		sum := largestSum(values, op.v.Ne[0])
		if !(sum <= math.MaxFloat32) {
			continue
		}
		for _, k := range b.parts {
			k.sums[head] = min(k.sums[head], sum)
			if !b.batch.inferred { // a program may empty its cache
				k.leastSums[head] = k.sums[head]
			}
		}
	}
	return nil
}

// largestSum returns the largest magnitude that a sum of these rows can have, each with a weight from 0 to 1.
func largestSum(rows []float32, width int) (largest float32) {
	sums, magnitudes := make([]float32, width), make([]float32, width)
	for row := range slices.Chunk(rows, width) {
		for i, v := range row {
			sums[i] += v
			magnitudes[i] += abs(v)
		}
	}
	for i := range sums {
		largest = max(largest, (magnitudes[i]+abs(sums[i]))/2) // the terms of one sign
	}
	return largest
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
