//go:build cgo

package hook

import (
	"math"
	"slices"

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
	// matmuls are read, where they lie, if that can be done.
	Weights *Weights
	// Repair puts true values in the place of those that the engine got wrong.
	Repair bool
	// LowestEdge, if set, is the least limit that the profile will be held to.
	// Bounds that reach it are computed, as those near 65504 always are.
	LowestEdge float64
}

// A Recorder is the observer that records columns, and the faults of the engine.
type Recorder struct {
	options RecorderOptions
	ledger  ledger
	guard   guard
	out     output
	keys    map[string]*keyNorms // by site
	cache   cacheWatch
	traced  bool
}

// NewRecorder returns a recorder that writes to sink.
func NewRecorder(sink Sink, o RecorderOptions) *Recorder {
	isLeftOut := func(k profile.Kind) bool { return !k.RecordedWith(o.Kinds) }
	o.Kinds = slices.DeleteFunc(slices.Clone(profile.Kinds), isLeftOut)
	r := &Recorder{options: o, ledger: newLedger(), out: newOutput(sink, o.KeepTokens)}
	r.keys = map[string]*keyNorms{}
	settings := guard{weights: newWeightTable(o.Weights), repair: o.Repair, always: r.records(profile.Output)}
	settings.computeFrom = nearLimit
	if o.LowestEdge != 0 {
		settings.computeFrom = float32(min(nearLimit, o.LowestEdge))
	}
	r.guard = settings.fresh()
	r.guard.found = func() error { return sink.Cover(r.Coverage()) }
	return r
}

func (r *Recorder) records(kind profile.Kind) bool { return slices.Contains(r.options.Kinds, kind) }

// Coverage returns what has been seen so far. It is valid until the next graph.
func (r *Recorder) Coverage() Coverage {
	_ = r.out.wait() // End reports it
	c := r.ledger.Coverage
	c.Faults = r.guard.faults
	c.Excerpts = r.out.excerpts(r.options.Text, r.guard.tokens)
	c.Flushed = r.guard.flushed
	return c
}

// Read reports whether any graph so far has read the weight.
func (r *Recorder) Read(weight string) bool { return r.ledger.weights[weight] }

// Begin implements [Observer].
func (r *Recorder) Begin(g *Graph) error {
	// The guard watches first, so that what is recorded is what it has repaired.
	if err := r.guard.Begin(g); err != nil {
		return err
	}
	known := r.ledger.size()
	if known == 0 && r.options.Weights != nil {
		r.options.Weights.report(&r.ledger)
	}
	for _, n := range g.Nodes {
		switch {
		case n.Repeated:
		case n.IsProduct():
			r.watchProduct(n)
		case n.Attention != nil:
			r.watchAttention(n.Attention)
		case n.isNorm():
			r.watchNorm(n)
		case n.isMultiplier():
			r.watchMultiplier(n)
		case n.cast != nil:
			r.watchCast(n.cast)
		default:
			r.noteUnknown(n)
		}
	}
	if r.ledger.size() == known {
		return nil
	}
	r.ledger.noteRead(g)
	return r.out.sink.Cover(r.Coverage())
}

// End implements [Observer].
func (r *Recorder) End(g *Graph) error {
	r.ledger.count(g)
	return r.out.wait()
}

// watchProduct records n's activation when the first product that has the same
// one runs, so that it is reduced once however many read it.
func (r *Recorder) watchProduct(n *Node) {
	site := r.ledger.site(n)
	axis := n.tokenAxis()
	gap := func(reason string) {
		for _, kind := range []profile.Kind{profile.Input, profile.BlockSum, profile.Output, profile.RunningSum} {
			if r.records(kind) {
				r.ledger.gap(n.Site.Name, kind, reason)
			}
		}
	}
	r.noteWeightRange(n, site, n.weightSource())
	if t := n.Src[1-n.weightSource()].Type; !t.IsFloat() {
		gap("its activation is " + t.String())
		return
	}
	var input *reduce.Job
	if n.weightSource() == 1 {
		input = n.measure(n.Src[0])
	} else {
		input = n.measureInput()
		// Only a driver that chose the batch can have asked for all of it.
		perToken := n.Site.Weight != "" && !FollowsPooling(n.Site.Weight)
		if perToken && !n.Batch().inferred && n.lacksTokens() && n.graph.endsShort() {
			gap("the engine computes it for only some of the tokens")
		}
	}
	input.WithSums = r.records(profile.BlockSum)
	r.record(n.first, n, site, profile.Input, input, axis)
	if n.Site.Weight != "" {
		r.watchZeros(n.first, n.Source(1-n.weightSource()), site, input)
	}
	if input.WithSums {
		r.record(n.first, n, site, profile.BlockSum, input, axis)
	}
	// Attention's scores are a kind of their own, which leaves out masked ones.
	if r.records(profile.Output) && !n.makesScores {
		r.record(n, n, site, profile.Output, n.measure(n.Tensor), axis)
	}
	if r.records(profile.RunningSum) && !n.makesScores && !n.weighsValues {
		r.watchRunningSums(n, site, axis)
	}
}

// watchRunningSums records a bound on each column's running sum, or the sum itself
// where that comes near the limit.
func (r *Recorder) watchRunningSums(n *Node, site siteRef, axis tokenAxis) {
	if !n.Src[1].Type.IsFloat() || !r.guard.matmulOf(n).isBounded() {
		r.ledger.gap(site.name, profile.RunningSum, "the matrix that it multiplies by cannot be read")
		return
	}
	m := n.matmul
	results := n.measure(n.Tensor)
	n.Watch(func() error {
		computed, err := m.nearSums()
		if err != nil {
			return err
		}
		t := newTap(n.Batch(), axis, results)
		t.stats = &reduce.Stats{}
		t.stats.Resize(n.Columns())
		t.bounds = slices.Repeat([]bool{true}, n.Columns())
		reach := m.reach()
		for c := range t.bounds {
			t.stats.MaxAbs[c] = min(reach*m.inputs.RMS[m.inputIndex(c)], math.MaxFloat32)
		}
		for c, sum := range computed {
			t.stats.MaxAbs[c] = sum.value
			t.bounds[c] = sum.bound
		}
		return r.emit(n, site, profile.RunningSum, t)
	})
}

// noteWeightRange gives a site the range of its weight, which is the node's i'th source.
func (r *Recorder) noteWeightRange(n *Node, site siteRef, i int) {
	s := &r.ledger.Sites[site.index]
	if s.Weights != nil {
		return
	}
	name, isWeight := n.graph.weightName(n.Source(i))
	if !isWeight {
		return
	}
	stats := r.guard.weights.of(n, i)
	if stats == nil {
		r.ledger.gap(site.name, profile.Weight,
			"its weight is in no file that rangeprof knows, and cannot be read back")
		return
	}
	s.Weights = &stats.WeightRange
	r.ledger.noteWeight(name, s.Shape, stats)
}

// watchZeros makes a gap of t's columns of zeros, if the engine may have flushed them.
func (r *Recorder) watchZeros(stop *Node, t *ggml.Tensor, site siteRef, job *reduce.Job) {
	g := stop.graph
	stop.Watch(func() error {
		isZero := func(magnitude float32) bool { return magnitude == 0 }
		if g.mayFlush && countTokens(job, tokenAxis{}, isZero) > 0 && g.followsFlush(t) {
			r.ledger.gap(site.name, profile.Input,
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
	job := c.measure(c.source)
	c.Watch(func() error {
		if slices.Max(job.Nonfinite) > 0 && onlyHides(job) { // a mask's -inf is no finding
			clear(job.Nonfinite)
		}
		return nil
	})
	r.record(c.Node, c.Node, r.ledger.site(c.Node), profile.Cast, job, c.tokenAxis())
}

func (n *Node) lacksTokens() bool { return n.Src[1].Columns() < len(n.Batch().Tokens) }

// endsShort reports whether tokens may be missing at the model's last product.
// Those that an engine drops stay dropped, while a branch that compresses
// several into one column, as DeepSeek's indexer does, loses none.
func (g *Graph) endsShort() bool {
	for _, n := range slices.Backward(g.Nodes) {
		if n.IsProduct() && n.Site.Weight != "" && !FollowsPooling(n.Site.Weight) {
			return n.IsRouted() || n.lacksTokens()
		}
	}
	return false
}

// record emits the rows of a job that is done at the node stop. They are about
// the node of, which gives them their tokens.
func (r *Recorder) record(stop, of *Node, site siteRef, kind profile.Kind, job *reduce.Job, axis tokenAxis) {
	stop.Watch(func() error {
		t := newTap(of.Batch(), axis, job)
		t.worstOnly = !of.IsProduct()
		if kind == profile.BlockSum {
			t.stats = &job.Sums
		}
		if !of.IsProduct() || kind == profile.Key || kind == profile.Value {
			return r.out.emit(site, kind, t)
		}
		return r.emit(stop, site, kind, t)
	})
}

// emit sends the rows of a matmul that has just run, with their experts if it has any.
func (r *Recorder) emit(matmul *Node, site siteRef, kind profile.Kind, t tap) error {
	if matmul.IsRouted() {
		experts, err := matmul.Experts()
		if err != nil {
			return err
		}
		t = t.routed(experts)
	}
	return r.out.emit(site, kind, t)
}

// watchNorm reads a norm's input at another node, since the norm may run in place.
func (r *Recorder) watchNorm(n *Node) {
	if !r.records(profile.NormInput) {
		return
	}
	site := r.ledger.site(n)
	x := n.Source(0)
	stop := n.graph.cheapestStop(x)
	if stop == nil {
		stop = n
		x = n.Src[0]
		if x.Data == n.Data {
			r.ledger.gap(n.Site.Name, profile.NormInput, "the norm overwrites its input, which no node computes")
			return
		}
	}
	r.record(stop, n, site, profile.NormInput, stop.measure(x), findTokenAxis(x, n.Batch(), false))
}
