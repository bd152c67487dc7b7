//go:build cgo

package hook

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// A cast is a node that puts values into a type with less range than theirs.
// After it their true size is gone, so it is measured at its source.
type cast struct {
	*Node
	input *ggml.Tensor

	// Kind is Cast, or else Key or Value with the attention that reads them.
	kind      profile.Kind
	attention *Node
	// measured has the batch's values when stop has run. For K and V that is where
	// they are recorded, so the engine need not stop again.
	measured *ggml.Tensor
	stop     *Node
	// cache is the tensor that keeps these values for later graphs, if any does.
	cache *ggml.Tensor
}

// isNarrow reports whether a type has less range than f32. BF16 has the same.
func isNarrow(t ggml.Type) bool { return t != ggml.F32 && t != ggml.BF16 && t.Decodes() }

// findCasts gives the graph's casts their descriptions. Those of masks are left
// out: their large values and their -inf only hide things.
func (g *Graph) findCasts() {
	for _, n := range g.Nodes {
		source := n.castSource()
		if source == nil || n.isMask() {
			continue
		}
		n.cast = &cast{Node: n, input: source, kind: profile.Cast, measured: source, stop: n}
		if n.Op() == "SET_ROWS" && n.Storage().Op() == "NONE" {
			n.cast.cache = n.ViewSrc
		}
	}
	for _, n := range g.Nodes {
		if n.Attention != nil {
			key, value := n.Attention.kv()
			key.claimCasts(n, profile.Key)
			value.claimCasts(n, profile.Value)
		}
	}
}

// castSource returns the tensor that the node narrows, or nil.
func (n *Node) castSource() *ggml.Tensor {
	var source *ggml.Tensor
	switch n.Op() {
	case "CPY", "DUP", "CONT", "SET_ROWS":
		source = n.Src[0]
	case "IM2COL", "IM2COL_3D":
		source = n.Src[1]
	default:
		return nil
	}
	if !n.Runs() || !isNarrow(n.Type) || source.Type != ggml.F32 && source.Type != ggml.BF16 {
		return nil
	}
	return source
}

func (c *cast) makesPatches() bool { return c.Op() == "IM2COL" || c.Op() == "IM2COL_3D" }

// tokenAxis is that of the measured tensor. A convolution's input has none.
func (c *cast) tokenAxis() tokenAxis {
	if c.makesPatches() {
		return tokenAxis{}
	}
	return findTokenAxis(c.measured, c.stop.Batch(), false)
}

// maskSources says which source of an operation is its mask.
var maskSources = map[string]int{"FLASH_ATTN_EXT": 3, "SOFT_MAX": 1, "LIGHTNING_INDEXER": 3}

// isMask reports whether the node's result is put to no other use than as a mask.
func (n *Node) isMask() bool {
	return len(n.readers) > 0 && !slices.ContainsFunc(n.readers, func(reader *Node) bool {
		if i, takesMask := maskSources[reader.Op()]; takesMask {
			return reader.source(i) != n.Tensor
		}
		// MiniMax M3 widens its mask again, to gather from it.
		passesOn := reader.Type == n.Type && !reader.IsMatmul() || reader.Op() == "GET_ROWS" || reader.Op() == "CPY"
		return !passesOn || !reader.isMask()
	})
}

// claimCasts marks the casts on the way to K or V as theirs.
func (o kvOperand) claimCasts(attention *Node, kind profile.Kind) {
	path := o.findPath()
	for _, n := range path.copies {
		c := n.cast
		if c == nil || c.attention != nil || path.stop == nil {
			continue
		}
		c.kind = kind
		c.attention = attention
		c.measured = path.current
		c.stop = path.stop
		if path.writer != nil {
			c.cache = path.writer.ViewSrc
		}
	}
}
