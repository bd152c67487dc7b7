package proof

import (
	"cmp"
	"slices"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// With no limit given, a comparison passes a mean KL divergence within AgreeingKL, and fails one
// above DivergingKL. Between the two it fails a jump above MaxJump. docs/proofs.md has the
// measurements behind them.
const (
	AgreeingKL  = 1e-4
	DivergingKL = 1e-2
	MaxJump     = 100
)

// NodeErrors say how far B's nodes are from A's, in the replayed pack of chunks with the largest jump.
type NodeErrors struct {
	// Nodes are in the order that A runs them.
	Nodes []NodeError `json:"nodes"`
	// Unmatched counts A's nodes that B's graph lacks.
	Unmatched int `json:"unmatched"`
	// Gap says why the nodes cannot show that there is no jump, if they cannot.
	Gap string `json:"gap,omitempty"`
}

// A NodeError is how far one of B's nodes is from A's, at the token where it is furthest.
type NodeError struct {
	Node    string    `json:"node"`
	Layer   int32     `json:"layer"`
	Devices [2]string `json:"devices"` // A's and B's
	// NMSE has all that has built up before the node.
	NMSE measure.Figure `json:"nmse"`
	// Own is the NMSE when A is given B's results for every earlier node. Place is its token.
	Own measure.Figure `json:"own_nmse"`
	measure.Place
	// Rounding is the NMSE that the node's types account for, even after nodes that are exact.
	Rounding float64 `json:"rounding"`
	// Jump is Own over the largest that an earlier node has, or over Rounding if that is more.
	Jump measure.Figure `json:"jump"`
}

// Jumps reports whether the error jumps at the node.
func (n NodeError) Jumps() bool { return !n.Jump.Within(MaxJump) }

// SetJumps works out each node's Jump.
func (e *NodeErrors) SetJumps() {
	var before measure.Figure
	for i := range e.Nodes {
		n := &e.Nodes[i]
		n.Jump = n.Own / max(before, measure.Figure(n.Rounding))
		if !before.Finite() {
			n.Jump = 1 // it was given NaN or inf
		}
		before = max(before, n.Own)
	}
}

// FirstJump returns the first node where the error jumps, or nil. So it does if e is nil.
func (e *NodeErrors) FirstJump() *NodeError {
	if e == nil {
		return nil
	}
	if i := slices.IndexFunc(e.Nodes, NodeError.Jumps); i >= 0 {
		return &e.Nodes[i]
	}
	return nil
}

// Steepest returns the node with the largest Jump, which is the zero value if there are no nodes.
func (e *NodeErrors) Steepest() NodeError {
	if len(e.Nodes) == 0 {
		return NodeError{}
	}
	return slices.MaxFunc(e.Nodes, func(a, b NodeError) int { return cmp.Compare(a.Jump, b.Jump) })
}
