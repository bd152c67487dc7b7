package hook

import (
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// A Sink takes what a Recorder sees. It keeps nothing that it is given.
type Sink interface {
	// Cover is called before any block names a new site.
	Cover(Coverage) error
	Append(*profile.Block) error
}

// RecorderOptions say what a Recorder keeps.
type RecorderOptions struct {
	KeepTokens bool
	// Text gives a token's text for excerpts. With nil there are none.
	Text func(token int32) string
}

// A Recorder is the observer that records columns.
type Recorder struct {
	options RecorderOptions
	sink    Sink
	ledger  ledger
	rows    rows
}

// NewRecorder returns a recorder that writes to sink.
func NewRecorder(sink Sink, o RecorderOptions) *Recorder {
	return &Recorder{options: o, sink: sink, ledger: newLedger()}
}

// Coverage returns what has been seen so far. It is valid until the next graph.
func (r *Recorder) Coverage() Coverage { return r.ledger.coverage(r.options.Text) }

// An activation is what products have in common when they read the same columns.
type activation struct{ tensor, experts *ggml.Tensor }

// Begin implements [Observer].
func (r *Recorder) Begin(g *Graph) error {
	known := r.ledger.size()
	firstReader := map[activation]*Node{}
	for _, n := range g.Nodes {
		if !n.IsProduct() {
			r.noteForeignProduct(n)
			continue
		}
		key := activation{n.Source(1), n.Source(2)}
		if firstReader[key] == nil {
			firstReader[key] = n
		}
		r.watchInput(n, firstReader[key])
	}
	if r.ledger.size() == known {
		return nil
	}
	return r.sink.Cover(r.Coverage())
}

// End implements [Observer].
func (r *Recorder) End(g *Graph) error {
	r.ledger.count(g)
	return nil
}

// watchInput records n's activation when first, which has the same one, runs.
// So the engine stops once for an activation, however many products read it.
func (r *Recorder) watchInput(n, first *Node) {
	site, axis, tokens := r.ledger.product(n, first), n.tokenAxis(), len(n.graph.Batch.Tokens)
	if t := n.Src[1].Type; !t.IsFloat() {
		r.ledger.gap(n.Site.Name, profile.Input, "its activation is "+t.String())
		return
	}
	if columns := n.Src[1].Columns(); n.Site.Weight != "" && columns < tokens {
		r.ledger.gap(n.Site.Name, profile.Input, "the engine computes it for only some of the tokens")
	}
	job := first.measure(first.Src[1])
	first.Watch(func() error {
		var experts []int32
		if first.IsRouted() {
			var err error
			if experts, err = first.Experts(); err != nil {
				return err
			}
		}
		return r.emit(n.graph, site, profile.Input, tap{job, &job.Stats, axis, experts})
	})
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

// A tap is a measured tensor, with what it takes to label its columns.
type tap struct {
	job     *reduce.Job
	stats   *reduce.Stats
	axis    tokenAxis
	experts []int32 // of a routed product
}

func (r *Recorder) emit(g *Graph, site int, kind profile.Kind, t tap) error {
	block := r.rows.fill(g.Batch, t, r.options.KeepTokens)
	if block.Len() == 0 {
		return nil
	}
	block.Site, block.Kind = site, kind
	r.ledger.notePeak(block, g.Batch)
	return r.sink.Append(block)
}
