package plan

import (
	"math"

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
}

func (t *Tensor) floatParam(i int) float32 { return math.Float32frombits(uint32(t.Params[i])) }

// isVector reports whether the tensor has one column.
func (t *Tensor) isVector() bool { return t.Ne[1]*t.Ne[2]*t.Ne[3] == 1 }

// hasColumnsOf reports whether two tensors differ at most in the length of a column.
func (t *Tensor) hasColumnsOf(other *Tensor) bool { return [3]int(t.Ne[1:]) == [3]int(other.Ne[1:]) }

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
