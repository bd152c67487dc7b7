//go:build cgo

package hook

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// faultsWithText is how many faults have their token's text kept.
const faultsWithText = 3

// A guard is the observer that finds the engine's faults at a matmul, a cast or flash attention, and may replace
// a wrong result by a recomputed one. Otherwise all that follows an overflow would be noise, just when its true
// range is wanted.
type guard struct {
	weights *weightTable
	repair  bool
	// checkAll checks every result. Otherwise only those are checked whose operands
	// could make them go wrong, which needs few more stops than recording inputs does.
	checkAll  bool
	noLogits  bool         // see RecorderOptions
	exactFrom float32      // where a bound reaches this, the exact value is computed
	onFault   func() error // is called when there is a new fault

	faults  []profile.Fault
	tokens  []excerpt
	flushed map[string]int64 // see profile.Run
	// sharedFault is the first fault that made several sequences run again.
	sharedFault *profile.Fault

	// needs has what matmuls have needed beyond their activations' figures, by site.
	needs map[string]need
	// planned is the last graph, unless something has happened since that its plan does not allow for.
	planned *Graph

	chunk  profile.ChunkID
	repeat bool                       // the chunk is running again
	caches map[*ggml.Tensor]*original // those that have lost values in this chunk
}

// A need is what a matmul has needed in earlier graphs, and so is planned for in later ones.
type need struct {
	result bool // its activation alone did not show it to be safe
	// columns is how many may have their running sums computed. A massive first token makes it a few.
	columns int
}

// emptyCopy returns a guard with the same settings that has seen nothing yet.
func (g *guard) emptyCopy() guard {
	return guard{
		weights: g.weights, repair: g.repair, checkAll: g.checkAll, exactFrom: g.exactFrom, needs: map[string]need{},
		flushed: map[string]int64{}, caches: map[*ggml.Tensor]*original{},
	}
}

// Begin implements [Observer].
func (g *guard) Begin(graph *Graph) error {
	b := &graph.batch
	if b.Phase == profile.PhaseWarmup { // its tokens are made up
		return nil
	}
	// Only the driver's own chunks are known to start from an empty cache.
	chunk := profile.ChunkID{Prompt: b.Prompt, Chunk: b.Chunk}
	if (chunk != g.chunk || b.Repeat != g.repeat) && !b.inferred {
		g.chunk = chunk
		g.repeat = b.Repeat
		clear(g.caches)
	}
	g.planned = graph
	head := g.needlessHead(graph)
	if head != nil {
		head.mayBeSkipped = true
	}
	for _, n := range graph.Nodes {
		switch {
		case n.IsMatmul() && n.Src[1].Type.IsFloat():
			g.watchMatmul(g.matmulOf(n))
		case n.cast != nil:
			g.watchCast(n.cast)
		case g.checkAll && n.Attention != nil && n.Attention.IsFlash():
			queries, results := n.measure(n.Src[0]), n.measure(n.Tensor)
			n.Watch(func() error { return g.checkAttention(n, queries, results) })
		}
	}
	// A program's own graph may go on to sample, which makes -inf on purpose.
	if head == nil && (!b.inferred || b.Phase == profile.PhaseEncoder) {
		g.watchLast(graph.Last())
	}
	return nil
}

// needlessHead returns the matmul that makes the logits, if no kind and no reader needs those.
func (g *guard) needlessHead(graph *Graph) *Node {
	if !g.noLogits || g.checkAll || graph.batch.Phase == profile.PhaseEncoder {
		return nil
	}
	head := graph.Last()
	for head != nil && slices.Contains([]string{"SCALE", "UNARY"}, head.Op()) { // a cap on the logits
		head = graph.producer(head.source(0))
	}
	if head == nil || head.Op() != "MUL_MAT" || head.Site.Name != "output" || head != head.firstReader {
		return nil
	}
	made := graph.producer(head.Src[1]) // nil for a copy from another device
	if made == nil || head.Src[1].Type != ggml.F32 || g.needs[head.Site.Name].result {
		return nil
	}
	weight := g.weights.of(head, 0)
	if weight == nil || weight.BadRows > 0 {
		return nil
	}
	return head
}

// watchLast checks a graph's result, which no matmul reads.
func (g *guard) watchLast(n *Node) {
	if n == nil || !n.Type.IsFloat() || g.checkAll && n.IsMatmul() {
		return
	}
	logits := n.Batch().Phase != profile.PhaseEncoder
	// Logits are large, and a bad weight shows in those of any token.
	lastOnly := logits && !g.checkAll && !n.IsFrozen()
	if !lastOnly {
		n.measure(n.Tensor)
	}
	n.Watch(func() error {
		if lastOnly && countNonfinite(n.resultColumn(n.Columns()-1)) == 0 {
			return nil
		}
		results := n.measure(n.Tensor)
		if lastOnly {
			n.runJobs()
		}
		// Some models pad their logits with -inf, for tokens that are only ever read.
		if logits && !n.IsMatmul() && onlyNegativeInf(results) {
			return nil
		}
		return g.checkFinite(n, results, findTokenAxis(n.Tensor, n.Batch(), false))
	})
}

// End implements [Observer].
func (*guard) End(*Graph) error { return nil }

func (g *guard) checkFinite(n *Node, j *reduce.Job, axis tokenAxis) error {
	if slices.Max(j.Nonfinite) == 0 {
		return nil
	}
	column, count := firstNonfinite(j, axis)
	return g.noteUnexplained(n, axis.token(column), count)
}

// noteUnexplained notes that NaN or inf has reached a node, unless a known fault explains that. A node that is not
// watched made it, and only a [Trace] can tell which.
func (g *guard) noteUnexplained(n *Node, token int, columns int64) error {
	fault := newFault(n, token)
	fault.Cause = profile.CauseUnknown
	fault.Columns *= columns // those of another shard stay 0
	if slices.ContainsFunc(g.faults, func(f profile.Fault) bool { return !f.Repaired && !f.Clamped }) {
		return g.checkContained(n, fault)
	}
	return g.note(n, fault)
}

// firstNonfinite returns the column of the earliest token that has NaN or inf,
// and how many columns do.
func firstNonfinite(j *reduce.Job, axis tokenAxis) (first [4]int, count int64) {
	for i := range j.Tensor.Columns() {
		c := indexOf(i, j.Tensor.Ne)
		if j.Nonfinite[j.At(c)] == 0 {
			continue
		}
		count++
		if count == 1 || axis.token(c) < axis.token(first) {
			first = c
		}
	}
	return first, count
}

func newFault(n *Node, token int) profile.Fault {
	b := n.Batch()
	s := b.PartOf(token)
	if token >= 0 && token < s.First+s.Skip && b.Encoded == nil && b.Phase == profile.PhasePrompt {
		token = -1 // the BOS before a later chunk
	}
	f := profile.Fault{
		Site: n.Label(), Layer: n.layer(), Op: n.Describe(), Device: n.Device(),
		Phase: b.Phase, Prompt: s.Prompt, Position: b.position(token), Expert: profile.None, Columns: 1,
	}
	if s.Foreign {
		f.Columns = 0
	}
	return f
}

// note adds a fault, or counts it with the one that its site already has.
func (g *guard) note(n *Node, f profile.Fault) error {
	if err := g.checkContained(n, f); err != nil || n.Repeated || f.Columns == 0 {
		return err
	}
	for i := range g.faults {
		if known := &g.faults[i]; f.Repeats(*known) {
			if !n.Batch().isReplay() {
				known.Columns += f.Columns
			}
			known.Repaired = known.Repaired && f.Repaired
			return nil
		}
	}
	g.faults = append(g.faults, f)
	if len(g.tokens) < faultsWithText && f.Position != profile.None {
		token := n.Batch().tokenAt(f.Prompt, f.Position)
		g.tokens = append(g.tokens, excerpt{prompt: f.Prompt, position: f.Position, token: token})
	}
	if g.onFault == nil {
		return nil
	}
	return g.onFault()
}

// nearLimit is where a figure becomes a finding, and so must be exact and no bound.
const nearLimit = profile.F16Max / 2
