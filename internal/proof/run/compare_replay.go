//go:build cgo

package run

import (
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// following says what A takes from B in a replay, once it has been compared. B is never changed.
type following int

const (
	followNothing following = iota
	// followRoutes takes the experts that B picks. A near tie may go either way, and the
	// results of two experts would look like a fault.
	followRoutes
	// followResults takes those and every result, so that a node's error is its own.
	followResults
)

// A nodeReplay is A's observer of one pack. It compares each result with B's as it is computed.
type nodeReplay struct {
	*sideA
	follows  following
	rerouted bool

	batch     runRequest
	fromB     resultReader
	own       []float32
	nodes     []proof.NodeError // with the error as Own, whatever A follows
	typical   map[string]measure.Typical
	unmatched map[string]bool
	logits    packRun
}

func (a *sideA) replayPack(c *packRun, follows following) (*nodeReplay, error) {
	r := &nodeReplay{sideA: a, follows: follows, typical: map[string]measure.Typical{}, unmatched: map[string]bool{}}
	p := r.pass()
	p.Observers = []hook.Observer{r}
	for _, st := range c.steps {
		r.batch = st.request()
		if err := r.session.Follow(st.Batch, st.fresh, p); err != nil {
			return nil, err
		}
		if follows == followResults { // A's logits are B's
			continue
		}
		st.base = r.session
		err := r.comparePositions(st, func(_ int, p measure.Position) {
			if r.counts(p) {
				r.logits.add(p)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Begin implements [hook.Observer].
func (r *nodeReplay) Begin(g *hook.Graph) error {
	results := g.Results()
	ask := resultsRequest{Run: r.batch}
	for _, own := range results {
		ask.Keys = append(ask.Keys, own.Key)
	}
	b, err := r.ask(request{Results: &ask})
	r.fromB = resultReader{link: r.link, early: map[string]*sentResult{}}
	for _, own := range results {
		if b.Keys[own.Key] {
			own.Node.Watch(func() error { return r.compare(own) })
		} else {
			r.unmatched[own.Name] = true
		}
	}
	return err
}

// End implements [hook.Observer]. It lets B finish its graph.
func (r *nodeReplay) End(*hook.Graph) error {
	_, err := r.ask(request{})
	return err
}

func (r *nodeReplay) compare(own *hook.Result) error {
	other, err := r.fromB.read(own.Key)
	if err != nil {
		return err
	}
	r.own = own.Values(r.own)
	if other.Routes != nil && r.follows >= followRoutes {
		own.Reroute(other.Routes)
		r.rerouted = true
	}
	if !r.sameModel() { // one may be the other, mended by fix
		measure.RemovePowerOfTwo(other.values, r.own)
	}
	typical := r.typical[own.Name]
	column, nmse := typical.WorstColumn(other.values, r.own, own.Width, r.session.Settings.Threads)
	r.typical[own.Name] = typical
	if r.follows == followResults && nmse.Finite() {
		own.Replace(other.values)
	}
	r.keepWorst(proof.NodeError{
		Node: own.Name, Layer: own.Layer, Devices: [2]string{own.Device, other.Device}, Own: nmse,
		Place:    placeAt(own.Place(column)),
		Rounding: r.rounding(own, other),
	})
	return nil
}

// keepWorst keeps a node's error over all the pack's batches, since each hands its own on in the cache.
func (r *nodeReplay) keepWorst(e proof.NodeError) {
	i := slices.IndexFunc(r.nodes, func(known proof.NodeError) bool { return known.Node == e.Node })
	switch {
	case i < 0:
		r.nodes = append(r.nodes, e)
	case e.Own > r.nodes[i].Own:
		r.nodes[i] = e
	}
}

// The NMSE between two healthy kernels: with an f16 accumulator, and with activations in 8 bits.
const floatRounding, quantizedRounding = 1e-5, 1e-4

// rounding returns the NMSE that a node's types account for.
func (r *nodeReplay) rounding(own *hook.Result, other *sentResult) float64 {
	bits := min(own.Stored.Bits(), other.Bits)
	switch {
	case bits >= 16:
		return floatRounding
	case r.sameModel() && !own.IsAttention:
		return quantizedRounding
	}
	// Each side has rounded the weights or the cache for itself. A bit less doubles that error.
	return max(quantizedRounding, math.Pow(4, -bits))
}

func (r *nodeReplay) errors() *proof.NodeErrors {
	e := &proof.NodeErrors{Nodes: r.nodes, Unmatched: len(r.unmatched)}
	e.SetJumps()
	if len(e.Nodes) <= e.Unmatched {
		e.Gap = fmt.Sprintf("B's graph has only %d of A's %d nodes", len(e.Nodes), len(e.Nodes)+e.Unmatched)
	}
	return e
}
