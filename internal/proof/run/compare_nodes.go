//go:build cgo

package run

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// A chunkRun is a chunk as both sides have run it.
type chunkRun struct {
	steps     []step
	positions int
	kl        float64 // summed over the positions, or +Inf if one is not finite
	differs   bool
	agreeing  int // steps, before the first whose logits differ
}

func (c *chunkRun) add(p measure.Position) {
	c.positions++
	c.differs = c.differs || !p.Identical
	if p.Finite && p.BaseFinite {
		c.kl += p.KL
	} else {
		c.kl = math.Inf(1)
	}
}

// leastReproduced is the share of the run's KL divergence that a replay must have too. Its
// stops undo fusion, and with that a fused kernel's fault.
var leastReproduced = 0.25

// nodeErrors replays the chunks whose logits differ, the furthest apart first, until the error
// jumps in one. Where no verdict depends on it, the first is enough.
func (a *sideA) nodeErrors(decides bool) (*proof.NodeErrors, error) {
	chunks := slices.SortedStableFunc(slices.Values(a.differing), func(x, y *chunkRun) int {
		return cmp.Compare(y.kl/float64(y.positions), x.kl/float64(x.positions))
	})
	if !decides {
		chunks = chunks[:1]
	}
	var steepest *proof.NodeErrors
	var inRun, inReplay float64
	for _, c := range chunks {
		r := &nodeReplay{sideA: a, followsRoutes: true}
		if err := r.replayChunk(c); err != nil {
			return nil, err
		}
		found := r.errors()
		if found.FirstJump() != nil || found.Gap != "" {
			return found, nil
		}
		if steepest == nil || found.Steepest().Jump > steepest.Steepest().Jump {
			steepest = found
		}
		if r.rerouted { // which has taken away some of the divergence
			r = &nodeReplay{sideA: a}
			if err := r.replayChunk(c); err != nil {
				return nil, err
			}
		}
		inRun += c.kl
		inReplay += r.logits.kl
	}
	if inReplay < leastReproduced*inRun {
		steepest.Gap = "run node by node, the logits do not differ as they did, " +
			"so the cause is a fused kernel or one whose result varies"
	}
	return steepest, nil
}

// A nodeReplay is A's observer of one chunk. It compares each result with B's as it is computed.
type nodeReplay struct {
	*sideA
	// followsRoutes gives A the experts that B picks. A near tie may go either way, and
	// the results of two experts would look like a fault.
	followsRoutes, rerouted bool

	batch     runRequest
	fromB     resultReader
	own       []float32
	nodes     []proof.NodeError
	unmatched map[string]bool
	logits    chunkRun
}

func (r *nodeReplay) replayChunk(c *chunkRun) error {
	r.unmatched = map[string]bool{}
	p := r.pass()
	p.Observers = []hook.Observer{r}
	for _, st := range c.steps {
		r.batch = st.request()
		if err := r.session.Follow(st.Batch, st.fresh, p); err != nil {
			return err
		}
		st.base = r.session
		err := r.comparePositions(st, func(_ int, p measure.Position) {
			if r.counts(p) {
				r.logits.add(p)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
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
	if other.Routes != nil && r.followsRoutes {
		own.Reroute(other.Routes)
		r.rerouted = true
	}
	if !r.sameModel() { // one may be the other, mended by fix
		measure.RemovePowerOfTwo(other.values, r.own)
	}
	column, nmse := measure.WorstColumn(other.values, r.own, own.Width, r.session.Settings.Threads)
	r.keepWorst(proof.NodeError{
		Node: own.Name, Layer: own.Layer, Devices: [2]string{own.Node.Device(), other.Device}, NMSE: nmse,
		Place:    measure.Place{Prompt: r.batch.Batch.Prompt, Position: own.Position(column)},
		Rounding: r.rounding(own, other),
	})
	return nil
}

// keepWorst keeps a node's error over all the chunk's batches, since each hands its own on in the cache.
func (r *nodeReplay) keepWorst(e proof.NodeError) {
	i := slices.IndexFunc(r.nodes, func(known proof.NodeError) bool { return known.Node == e.Node })
	switch {
	case i < 0:
		r.nodes = append(r.nodes, e)
	case e.NMSE > r.nodes[i].NMSE:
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
