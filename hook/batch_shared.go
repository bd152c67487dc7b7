//go:build cgo

package hook

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A graph of several sequences is recorded only if that gives each of them what it would get alone.
var (
	// ErrRunAgain means that a graph was not recorded. Call [Recorder.Undo].
	ErrRunAgain = errors.New("the batch has to run again")
	// ErrSpoiled means that a fault in one sequence may reach the others. Attention multiplies the cells
	// of other sequences by zero, which keeps their NaN.
	ErrSpoiled = fmt.Errorf("%w, with each sequence alone", ErrRunAgain)
	// ErrInseparable means that no graph of the model can be recorded by sequence.
	ErrInseparable = fmt.Errorf("%w", ErrSpoiled)
)

// checkSeparable refuses a graph that multiplies the tokens of different sequences by each other
// outside attention, as the indexer of sparse attention does. Its mask comes only later.
func (g *Graph) checkSeparable() error {
	for _, n := range g.Nodes {
		readsCache := n.IsMatmul() && !n.isAttention() && g.lastWriter(n.source(0).Storage(), n) != nil
		if readsCache || n.isMatmulLike() {
			return fmt.Errorf("%w: %s reads several sequences", ErrInseparable, n.Label())
		}
	}
	return nil
}

// checkContained returns ErrSpoiled for a fault at a node of a graph of several sequences, unless
// it is repaired and is sure to be one sequence's own. Without flash attention, a score is computed
// for the cells of every sequence.
func (g *guard) checkContained(n *Node, f profile.Fault) error {
	if n.IsFrozen() { // it can be neither repaired nor traced
		return ErrRunAgain
	}
	if n.graph.batch.Sequences == nil || f.Repaired && !n.isAttention() {
		return nil
	}
	if g.sharedFault == nil && !n.isAttention() && f.Columns > 0 {
		g.sharedFault = &f
	}
	return ErrSpoiled
}

// allFaults returns the faults, and one that only a batch of several sequences had. That batch
// was wider than any of them alone, and so may have met another kernel.
func (g *guard) allFaults() []profile.Fault {
	unrepaired := func(f profile.Fault) bool { return !f.Repaired }
	if g.sharedFault == nil || slices.ContainsFunc(g.faults, unrepaired) {
		return g.faults
	}
	return append(slices.Clone(g.faults), *g.sharedFault)
}
