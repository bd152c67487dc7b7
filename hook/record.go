//go:build cgo

package hook

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// A Sink takes what a Recorder sees, one call at a time. It keeps nothing that
// it is given.
type Sink interface {
	// Cover is called before any block names a new site, and when a fault is found.
	Cover(Coverage) error
	Append(*profile.Block) error
}

// RecorderOptions say what a Recorder keeps.
type RecorderOptions struct {
	// Kinds are recorded besides those that always are, such as input.
	Kinds      []profile.Kind
	KeepTokens bool
	// Text gives a token's text for excerpts. With nil there are none.
	Text func(token int32) string
	// Weights is the reading of the model's files. With nil, only the weights of
	// matmuls are read, in place, if that can be done.
	Weights *Weights
	// Repair puts true values in the place of those that the engine got wrong.
	Repair bool
	// LowestEdge, if set, is the least limit that the profile will be checked against.
	// Bounds that reach it are computed, as those near 65504 always are.
	LowestEdge float64
	// NoLogits says that nothing reads the graphs' logits. The head is then computed only if a kind needs it.
	NoLogits bool
}

// A Recorder is the observer that records columns, and the faults of the engine.
type Recorder struct {
	options  RecorderOptions
	coverage coverageBuilder
	guard    guard
	out      rowWriter
	kv       map[string][]*kvBounds // by site, and then by the sequence's ID
	contexts map[int]siteContext    // by the site's index
	cache    cacheWatch
	traced   bool
	before   *checkpoint // set during a graph that may have to run again
}

// NewRecorder returns a recorder that writes to sink.
func NewRecorder(sink Sink, o RecorderOptions) *Recorder {
	isLeftOut := func(k profile.Kind) bool { return !k.RecordedWith(o.Kinds) }
	o.Kinds = slices.DeleteFunc(slices.Clone(profile.Kinds), isLeftOut)
	r := &Recorder{options: o, kv: map[string][]*kvBounds{}, contexts: map[int]siteContext{}}
	r.coverage = coverageBuilder{index: map[string]int{}, weights: map[string]bool{}}
	r.out = rowWriter{sink: sink, rows: blockBuilder{keepTokens: o.KeepTokens}, peaks: map[peakKey]excerpt{}}
	settings := guard{weights: newWeightTable(o.Weights), repair: o.Repair, checkAll: r.records(profile.Output)}
	settings.exactFrom = nearLimit
	if o.LowestEdge != 0 {
		settings.exactFrom = float32(min(nearLimit, o.LowestEdge))
	}
	r.guard = settings.emptyCopy()
	r.guard.noLogits = o.NoLogits
	r.guard.onFault = func() error { return sink.Cover(r.Coverage()) }
	return r
}

func (r *Recorder) records(kind profile.Kind) bool { return slices.Contains(r.options.Kinds, kind) }

// Coverage returns what has been seen so far. It is valid until the next graph.
func (r *Recorder) Coverage() Coverage {
	_ = r.out.wait() // End reports it
	c := r.coverage.Coverage
	c.Faults = r.guard.allFaults()
	c.Excerpts = r.out.excerpts(r.options.Text, r.guard.tokens)
	c.Flushed = r.guard.flushed
	return c
}

// Read reports whether any graph so far has read the weight.
func (r *Recorder) Read(weight string) bool { return r.coverage.weights[weight] }

// Begin implements [Observer].
func (r *Recorder) Begin(g *Graph) error {
	if g.batch.Sequences != nil {
		if err := g.checkSeparable(); err != nil {
			return err
		}
	}
	r.holdIfTentative(g)
	// The guard watches first, so that what is recorded is what it has repaired.
	if err := r.guard.Begin(g); err != nil {
		return err
	}
	known := r.coverage.size()
	if known == 0 && r.options.Weights != nil {
		r.options.Weights.report(&r.coverage)
	}
	for _, n := range g.Nodes {
		switch {
		case n.Repeated:
		case n.IsMatmul():
			r.watchMatmul(n)
		case n.Attention != nil:
			r.watchAttention(n.Attention)
		case n.isNorm():
			r.watchNorm(n)
		case n.isMatmulLike():
			r.watchMatmulLike(n)
		case n.cast != nil:
			r.watchCast(n.cast)
		default:
			r.noteUnknown(n)
		}
	}
	if r.coverage.size() == known {
		return nil
	}
	r.coverage.noteRead(g)
	return r.out.sink.Cover(r.Coverage())
}

// End implements [Observer].
func (r *Recorder) End(g *Graph) error {
	r.coverage.count(g)
	_ = r.out.wait() // its error stays
	r.out.flush()
	r.out.holds = false
	r.before = nil
	return r.out.err
}

// watchZeros makes a gap of t's columns of zeros, if the engine may have flushed them.
func (r *Recorder) watchZeros(stop *Node, t *ggml.Tensor, site siteRef, job *reduce.Job) {
	g := stop.graph
	stop.Watch(func() error {
		isZero := func(magnitude float32) bool { return magnitude == 0 }
		if g.mayFlush && tokensWith(job, tokenAxis{}, isZero) != nil && g.followsFlush(t) {
			r.coverage.gap(site.name, profile.Input,
				"it has columns of zeros that the engine may have flushed, whose true size is unknown")
		}
		return nil
	})
}

// watchCast records what a cast reads. K and V are kinds of their own.
func (r *Recorder) watchCast(c *cast) {
	if c.kind != profile.Cast {
		return
	}
	job := c.measure(c.input)
	c.Watch(func() error {
		if slices.Max(job.Nonfinite) > 0 && onlyNegativeInf(job) { // a mask's -inf is no finding
			clear(job.Nonfinite)
		}
		return nil
	})
	r.record(c.Node, c.Node, r.coverage.site(c.Node), profile.Cast, job, c.tokenAxis())
}

// record emits the rows of a job when the engine stops at stop. The rows describe the node of, and have its tokens.
func (r *Recorder) record(stop, of *Node, site siteRef, kind profile.Kind, job *reduce.Job, axis tokenAxis) {
	keepExtremes(job, kind, axis, !of.IsMatmul())
	stop.Watch(func() error {
		t := newMeasurement(of.Batch(), axis, job)
		t.worstOnly = !of.IsMatmul()
		switch {
		case kind == profile.BlockSum:
			t.stats = &job.Sums
			t.channel = func(i int) profile.Channel { return channelOf(blockSumsOf(stop.columnOf(job, i))) }
		case kind == profile.Score: // its elements are cells of the cache
		case kind == profile.Value, kind == profile.Input && strings.Contains(of.Site.Name, ".v_rotation"):
			t.channel = func(i int) profile.Channel { return channelWithMedian(stop.columnOf(job, i)) }
		default:
			t.channel = channelsOf(stop, job)
		}
		if !of.IsMatmul() || kind == profile.Key || kind == profile.Value {
			return r.emit(site, kind, t)
		}
		return r.emitMatmul(stop, site, kind, t)
	})
}

// emit sends a measurement's rows. The engine must still be at the stop that it was made at.
func (r *Recorder) emit(site siteRef, kind profile.Kind, t measurement) error {
	if t.batch.Sequences != nil && t.axis.dim == 0 && !t.isPooled() {
		return fmt.Errorf("%w: the columns of %s belong to no single token", ErrInseparable, site.name)
	}
	if err := r.noteExtremes(site, kind, t); err != nil {
		return err
	}
	r.out.emit(site, kind, t)
	return nil
}

// watchNorm reads a norm's input at another node, since the norm may run in place.
func (r *Recorder) watchNorm(n *Node) {
	if !r.records(profile.NormInput) {
		return
	}
	site := r.coverage.site(n)
	x := n.source(0)
	stop := n.graph.cheapestStop(x)
	if stop == nil {
		stop = n
		x = n.Src[0]
		if x.Data == n.Data && x.Data != 0 {
			r.coverage.gap(n.Site.Name, profile.NormInput, "the norm overwrites its input, which no node computes")
			return
		}
	}
	// The result has the same shape, and is in order where the input may be a permuted view.
	r.record(stop, n, site, profile.NormInput, stop.measure(x), findTokenAxis(n.Tensor, n.Batch(), false))
}

// noteUnknown makes a gap of an operation that rangeprof has never heard of, or
// whose code is the program's own. It may multiply, as some forks' fused ones do.
func (r *Recorder) noteUnknown(n *Node) {
	if n.Runs() && !IsPlainOp(n.Op()) {
		reason := fmt.Sprintf("the engine runs the operation %s, which rangeprof does not know and cannot read", n.Op())
		r.coverage.gap("", profile.Input, reason)
	}
}
