//go:build cgo

package hook

import (
	"fmt"
	"slices"
	"strings"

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
	// Kinds are recorded besides input, which always is.
	Kinds      []profile.Kind
	KeepTokens bool
	// Text gives a token's text for excerpts. With nil there are none.
	Text func(token int32) string
	// Files let the cause of a fault be worked out, and Repair puts it right.
	Files  Files
	Repair bool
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
	r := &Recorder{options: o, ledger: newLedger(), out: newOutput(sink, o.KeepTokens), keys: map[string]*keyNorms{}}
	r.guard = newGuard(o, r.records(profile.Output), func() error { return sink.Cover(r.Coverage()) })
	return r
}

func (r *Recorder) records(kind profile.Kind) bool { return slices.Contains(r.options.Kinds, kind) }

// Coverage returns what has been seen so far. It is valid until the next graph.
func (r *Recorder) Coverage() Coverage {
	_ = r.out.wait() // End reports it
	c := r.ledger.Coverage
	c.Faults, c.Excerpts = r.guard.faults, r.out.excerpts(r.options.Text, r.guard.tokens)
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
	for _, n := range g.Nodes {
		switch {
		case n.IsProduct():
			r.watchProduct(n)
		case n.Attention != nil:
			r.watchAttention(n.Attention)
		case n.Site != nil && r.records(profile.NormInput):
			r.watchNorm(n)
		default:
			r.noteForeignProduct(n)
		}
	}
	if r.ledger.size() == known {
		return nil
	}
	r.ledger.noteWeights(g)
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
	site, axis := r.ledger.site(n), n.tokenAxis()
	gap := func(reason string) {
		for _, kind := range []profile.Kind{profile.Input, profile.BlockSum, profile.Output} {
			if kind == profile.Input || r.records(kind) {
				r.ledger.gap(n.Site.Name, kind, reason)
			}
		}
	}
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
		if b := n.Batch(); n.Site.Weight != "" && !FollowsPooling(n.Site.Weight) && !b.inferred && n.lacksTokens() && n.graph.endsShort() {
			gap("the engine computes it for only some of the tokens")
		}
	}
	input.WithSums = r.records(profile.BlockSum)
	r.record(n.first, n, site, profile.Input, input, axis)
	if input.WithSums {
		r.record(n.first, n, site, profile.BlockSum, input, axis)
	}
	// Attention's scores are a kind of their own, which leaves out masked ones.
	if softmax := n.softmax(); r.records(profile.Output) && (softmax == nil || softmax.Attention == nil) {
		r.record(n, n, site, profile.Output, n.measure(n.Tensor), axis)
	}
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
	stop.Watch(func() (err error) {
		t := newTap(of.Batch(), axis, job)
		if kind == profile.BlockSum {
			t.stats = &job.Sums
		}
		if stop.IsRouted() && (kind == profile.Input || kind == profile.BlockSum || kind == profile.Output) {
			experts, err := stop.Experts()
			if err != nil {
				return err
			}
			t = t.routed(experts)
		}
		return r.out.emit(site, kind, t)
	})
}

// watchNorm reads a norm's input at another node, since the norm may run in place.
func (r *Recorder) watchNorm(n *Node) {
	site, x := r.ledger.site(n), n.Source(0)
	stop := n.graph.cheapestStop(x)
	if stop == nil {
		if stop, x = n, n.Src[0]; x.Data == n.Data {
			r.ledger.gap(n.Site.Name, profile.NormInput, "the norm overwrites its input, which no node computes")
			return
		}
	}
	r.record(stop, n, site, profile.NormInput, stop.measure(x), findTokenAxis(x, n.Batch(), false))
}

// noteForeignProduct makes a gap of a node that multiplies by a weight in a way
// that the hook does not know, as some forks' fused operations do.
func (r *Recorder) noteForeignProduct(n *Node) {
	op := n.Op()
	if !n.Runs() || n.IsView() || op == "GET_ROWS" {
		return
	}
	foreign := strings.Contains(op, "MUL_MAT")
	for _, t := range n.Src {
		foreign = foreign || t != nil && !t.Type.IsFloat() && t.Type.BlockLen() > 1 && t.Buffer.HoldsWeights()
	}
	if foreign {
		r.ledger.gap("", profile.Input, fmt.Sprintf("the engine's %s operation multiplies by weights, and rangeprof cannot read it", op))
	}
}
