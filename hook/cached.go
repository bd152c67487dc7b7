//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// A cacheWatch finds out when a program has changed its cache out of the hook's
// sight: by restoring, copying or shifting it, or in a batch that was not watched.
// The bounds on flash attention then have to be taken from the cache itself.
//
// Reading every layer's keys for every batch would take longer than attention
// does. But a cell changes in all layers at once, so one layer is the witness.
type cacheWatch struct {
	graph *Graph // the last one that was looked at
	stale bool   // whether that graph's cache has to be read
	// cells holds the witness's rms by column, for each stream by its address.
	cells map[uintptr][]float32
}

// refresh widens what is known of a flash attention's cache, if that is needed.
func (c *cacheWatch) refresh(a *Attention, seen *keyNorms) {
	f := a.flash()
	g := a.node.graph
	if !seen.keysKnown || !f.k.Type.Decodes() || !f.v.Type.Decodes() {
		seen.keysKnown, seen.valuesKnown = false, false
		return
	}
	var keys [][]float32
	if c.graph != g {
		if c.graph == nil || g.Batch.Chunk != c.graph.Batch.Chunk+1 {
			c.cells = map[uintptr][]float32{}
		}
		keys, _ = g.readCache(f.k)
		c.graph = g
		c.stale = c.changes(f.k, keys) != len(g.Batch.Tokens)*f.k.Ne[2]
	}
	if !c.stale && seen.cached != nil {
		return
	}
	if keys == nil {
		keys, _ = g.readCache(f.k)
	}
	heads := f.k.Ne[2]
	root := float32(math.Sqrt(float64(f.k.Ne[0])))
	seen.cached = append(seen.cached, make([]float32, max(0, heads-len(seen.cached)))...)
	for _, stream := range keys {
		for i, rms := range stream {
			seen.cached[i%heads] = max(seen.cached[i%heads], root*rms)
		}
	}
	_, largest := g.readCache(f.v)
	seen.value = max(seen.value, largest)
	for head := range seen.sums {
		seen.sums[head] = largest * float32(f.v.Ne[1])
	}
}

// changes counts the witness's columns that are not as they last were.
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
