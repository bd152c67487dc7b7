//go:build cgo

package hook

import (
	"fmt"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// IsMatmul reports whether the node is a MUL_MAT or a MUL_MAT_ID that runs.
func (n *Node) IsMatmul() bool { return (n.Op() == "MUL_MAT" || n.IsMulMatID()) && n.Runs() }

// IsMulMatID reports whether the node is a MUL_MAT_ID.
func (n *Node) IsMulMatID() bool { return n.Op() == "MUL_MAT_ID" }

// isAttention reports whether a matmul is one of attention's two. Their sums are the
// kinds Score and ValueSum.
func (n *Node) isAttention() bool { return n.isKQV || n.isKQ }

// weightSource returns which of a matmul's sources is its weight, or would be.
// That is the first, except in a convolution, which multiplies patches by it.
func (n *Node) weightSource() int {
	if n.graph.root(n.source(0)).Op() != "NONE" && n.graph.isWeight(n.source(1)) {
		return 1
	}
	return 0
}

// tokenAxis returns the token dimension of a matmul's result, which is also
// that of its activation.
func (n *Node) tokenAxis() tokenAxis {
	switch {
	case n.weightSource() == 1:
	case !n.IsMulMatID():
		return findTokenAxis(n.Src[1], n.Batch(), n.Site.weight == "" || n.Src[0].Ne[2] > 1)
	case n.Ne[2] == len(n.Batch().Tokens):
		return tokenAxis{dim: 2, per: 1}
	}
	return tokenAxis{}
}

// experts returns a MUL_MAT_ID's expert for each column of its result: a token's slots, then the next token's.
// Slot s reads the token's activation column s modulo Ne[1]. For a MUL_MAT it returns nil.
func (n *Node) experts() ([]int32, error) {
	if !n.IsMulMatID() {
		return nil, nil
	}
	ids := n.Src[2]
	count := n.Src[0].Ne[2]
	var staging []byte
	data := ggml.Elements[int32](ids.Bytes(0, ids.Size(), &staging))
	experts := make([]int32, 0, ids.Ne[0]*ids.Ne[1])
	for token := range ids.Ne[1] {
		for slot := range ids.Ne[0] {
			id := data[(token*ids.Nb[1]+slot*ids.Nb[0])/4]
			if id < 0 || int(id) >= count {
				return nil, fmt.Errorf("the engine routed a token of %s to expert %d of %d", n.Label(), id, count)
			}
			experts = append(experts, id)
		}
	}
	return experts, nil
}

// inputOf returns the activation's column that a column of the result is made of.
func (n *Node) inputOf(column int) [4]int {
	index := indexOf(column, n.Ne)
	index[1] %= n.Src[1].Ne[1]
	return index
}

// groupByMatrix sorts a matmul's columns by the matrix of its first source that
// each is made with: an expert, or one that heads share.
func (n *Node) groupByMatrix(columns []int) (groups map[[4]int][]int, order [][4]int, err error) {
	experts, err := n.experts()
	if err != nil {
		return nil, nil, err
	}
	groups = map[[4]int][]int{}
	for _, c := range columns {
		var plane [4]int
		if experts != nil {
			plane[2] = int(experts[c])
		} else {
			index := indexOf(c, n.Ne)
			plane[2] = index[2] / (n.Ne[2] / n.Src[0].Ne[2])
			plane[3] = index[3] / (n.Ne[3] / n.Src[0].Ne[3])
		}
		if groups[plane] == nil {
			order = append(order, plane)
		}
		groups[plane] = append(groups[plane], c)
	}
	return groups, order, nil
}
