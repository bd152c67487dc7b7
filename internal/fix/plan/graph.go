package plan

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A Graph is one of the engine's, without its values. Each tensor stands after its sources.
type Graph []Tensor

// Absent stands for a source that a tensor does not have.
const Absent = -1

// Leaf is the Op of a tensor that no node computes.
const Leaf = "NONE"

// A Tensor is a node or a leaf of a Graph.
type Tensor struct {
	// Op is as ggml_op_desc gives it, which says which UNARY or GLU it is.
	Op      string
	Ne, Nb  [4]int
	Params  [16]int32
	Sources [10]int // indices into the Graph
	// Overwrites is the tensor that a node writes into, or Absent if it has memory of its own.
	Overwrites int

	// Weight names a leaf that is a weight.
	Weight string
	// Address tells another leaf from the rest, in every graph. It is 0 for an input.
	Address uint64

	// Site is the node's name in a profile, and Recorded has the tensor behind each kind there.
	Site     string
	Recorded map[profile.Kind]int

	// epsilon is what a new file has shown of the node, in [Plan.NoteEpsilons].
	epsilon epsilonSource
}

func (t *Tensor) floatParam(i int) float32 { return math.Float32frombits(uint32(t.Params[i])) }

func (t *Tensor) isView() bool {
	return t.Op == "VIEW" || t.Op == "RESHAPE" || t.Op == "PERMUTE" || t.Op == "TRANSPOSE"
}

func (t *Tensor) isNorm() bool { return t.Op == "RMS_NORM" || t.Op == "NORM" }

// isVector reports whether the tensor has one column.
func (t *Tensor) isVector() bool { return t.Ne[1]*t.Ne[2]*t.Ne[3] == 1 }

// hasColumnsOf reports whether two tensors differ at most in the length of a column.
func (t *Tensor) hasColumnsOf(other *Tensor) bool { return [3]int(t.Ne[1:]) == [3]int(other.Ne[1:]) }

// HasNodesOf reports whether two graphs compute the same from the same, whatever their tokens.
func (g Graph) HasNodesOf(other Graph) bool {
	return slices.EqualFunc(g, other, func(a, b Tensor) bool {
		return a.Op == b.Op && a.Weight == b.Weight && a.Sources == b.Sources
	})
}

// storageOf returns the tensor that has the memory of the i'th.
func (g Graph) storageOf(i int) *Tensor {
	t := &g[i]
	switch {
	case t.Overwrites != Absent:
		return g.storageOf(t.Overwrites)
	case t.isView():
		return g.storageOf(t.Sources[0])
	}
	return t
}

// readers returns, for each tensor, the nodes that have it as a source.
func (g Graph) readers() [][]int {
	readers := make([][]int, len(g))
	for i := range g {
		for _, source := range g[i].Sources {
			if source != Absent {
				readers[source] = append(readers[source], i)
			}
		}
	}
	return readers
}
