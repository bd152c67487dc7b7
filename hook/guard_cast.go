//go:build cgo

package hook

import (
	"cmp"
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// A castCheck is the guard's watch on one cast. If the narrow type loses values,
// it keeps the originals, and what reads them is recomputed from those.
//
// No NaN need follow such a loss: a key of inf can drop its token from attention,
// and a value that is flushed to zero looks like a true zero.
type castCheck struct {
	*cast
	guard    *guard
	original *original // nil while nothing is lost
	restores bool      // whether every reader will be recomputed
}

func (g *guard) watchCast(c *cast) {
	check := &castCheck{cast: c, guard: g}
	if g.caches[c.cache] != nil { // an earlier batch lost values, which are still read
		check.startOriginal()
		c.Watch(check.saveOriginal)
	}
	sources := c.stop.measure(c.measured)
	var patches *reduce.Job
	if c.makesPatches() {
		patches = c.measure(c.Tensor)
	}
	c.stop.Watch(func() error { return check.run(sources, patches) })
}

func (c *castCheck) run(sources, patches *reduce.Job) error {
	axis := c.tokenAxis()
	overflows := c.overflows(sources)
	tiny := tokensWith(sources, axis, isTiny)
	// A patch can be lost though its row of the image has larger values elsewhere.
	lostPatch := patches != nil && slices.Min(patches.MaxAbs) < profile.F16Min
	if len(overflows) == 0 && tiny == nil && !lostPatch {
		return nil
	}
	if c.IsFrozen() {
		return ErrRunAgain
	}
	if c.original == nil {
		c.startOriginal()
		if c.stop == c.Node {
			_ = c.saveOriginal() // it cannot fail
		} else {
			c.Watch(c.saveOriginal)
		}
	}
	about := cmp.Or(c.attention, c.Node)
	if c.restores {
		for _, token := range tiny {
			c.guard.countFlush(about, token)
		}
	}
	var errs []error
	for i, at := range overflows {
		c.original.overflowed = true
		f := newFault(about, axis.token(at))
		f.Op = c.Describe()
		f.Device = c.Device()
		f.Cause = profile.CauseOverflow
		f.Kind = c.kind
		f.Value = sources.MaxAbs[sources.At(at)]
		if i == 0 { // a fault describes only its first column
			f.Channel = channelOf(readColumn(c.measured, at))
		}
		f.InputsFinite = true
		f.InputMax = f.Value
		f.Repaired = c.restores
		errs = append(errs, c.guard.note(about, f))
	}
	return errors.Join(errs...)
}

// overflows returns the columns that the cast turns into NaN or inf, in the order
// of their tokens. A quantized type holds more than f16, so ggml is asked.
func (c *castCheck) overflows(sources *reduce.Job) (columns [][4]int) {
	if slices.Max(sources.MaxAbs) <= profile.F16Max {
		return nil
	}
	column := columnsOf(c.measured, nil, c.measured.Columns())
	for i := range c.measured.Columns() {
		at := indexOf(i, c.measured.Ne)
		index := sources.At(at)
		if sources.MaxAbs[index] <= profile.F16Max || sources.Nonfinite[index] > 0 && c.kind != profile.Cast {
			continue // what came in bad is no fault of the cast
		}
		if !canStore(c.Type, column(at)) {
			columns = append(columns, at)
		}
	}
	axis := c.tokenAxis()
	slices.SortStableFunc(columns, func(a, b [4]int) int { return axis.token(a) - axis.token(b) })
	return columns
}

// canStore reports whether a type can store values with no more NaN or inf than they have.
func canStore(t ggml.Type, values []float32) bool {
	padding := (t.BlockLen() - len(values)%t.BlockLen()) % t.BlockLen()
	values = append(values, make([]float32, padding)...)
	before := countNonfinite(values)
	stored, ok := t.Encode(values)
	if !ok {
		return false
	}
	t.Decode(values, stored)
	return countNonfinite(values) <= before
}

// startOriginal starts an original, and gives it to the nodes that read the cast's result.
func (c *castCheck) startOriginal() {
	g, storage := c.guard, c.Storage()
	g.planned = nil
	if c.cache != nil && g.caches[c.cache] == nil {
		g.caches[c.cache] = &original{}
	}
	c.original = &original{}
	if storage == c.cache {
		c.original = g.caches[c.cache]
	}
	c.restores = g.repair
	for _, n := range c.graph.Nodes[c.index+1:] {
		if !n.Runs() || n.IsView() || n.ViewSrc == storage {
			continue // the last writes to it
		}
		for i, t := range n.Src {
			if t != nil && n.source(i).Storage() == storage {
				c.giveOriginalTo(n, i)
			}
		}
	}
}

func (c *castCheck) giveOriginalTo(reader *Node, source int) {
	if reader.originals == nil {
		reader.originals = map[*ggml.Tensor]originalView{}
	}
	reader.originals[reader.Src[source]] = originalView{c.original, reader.source(source).Start()}
	recomputable := reader.IsMatmul() || reader.Op() == "FLASH_ATTN_EXT"
	if !recomputable || !c.guard.repair {
		c.restores = false
		reader.noteMayFlush()
		return
	}
	reader.needsRestoring = true
	reader.watchFirst(func() error { return c.guard.restore(reader) })
}

// saveOriginal runs after the cast. With no repair, nothing would read what is saved of a cache, while a
// convolution's input is still measured from it.
func (c *castCheck) saveOriginal() error {
	if c.guard.repair || c.cache == nil {
		c.saveInput(c.original)
	}
	return nil
}

// restore recomputes a matmul or flash attention from the originals of its
// sources, once, and puts that in the place of the engine's result.
func (g *guard) restore(n *Node) error {
	if !n.needsRestoring {
		return nil
	}
	n.needsRestoring = false
	results := make([]float32, n.Ne[0]*n.Columns())
	all := Indices(n.Columns())
	var err error
	if n.IsMatmul() {
		err = n.recompute(all, g.weights.files, func(r matmulColumn) { copy(results[r.index*n.Ne[0]:], r.result) })
	} else {
		err = n.Attention.recompute(all, true, func(a AttentionColumn) { copy(results[a.Column*n.Ne[0]:], a.Result) })
	}
	if err != nil {
		return err
	}
	n.ReplaceAll(results)
	n.runJobs()
	n.restored = true
	return nil
}

// readsOverflow reports whether the node's result is still made from a cast's inf.
// The cast's fault explains whatever is wrong with it.
func (n *Node) readsOverflow() bool {
	for _, view := range n.originals {
		if view.overflowed && !n.restored {
			return true
		}
	}
	return false
}
