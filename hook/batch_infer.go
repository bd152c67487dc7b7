//go:build cgo

package hook

import (
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// inferBatch works out the batch from the graph's inputs, before any node runs.
// A wrong guess mislabels columns, and loses none.
func (g *Graph) inferBatch(label func(*Batch)) {
	b := &g.batch
	tokens, positions := g.lookups()
	if !slices.ContainsFunc(g.Nodes, func(n *Node) bool { return g.weightMatmulColumns(n) == len(tokens) }) {
		tokens = nil
	}
	if len(positions) != len(tokens) { // T5 looks up a bias for each pair of positions
		positions = nil
	}
	*b = Batch{Phase: profile.PhasePrompt, Tokens: tokens, inferred: true, streams: 1}
	b.hasTokens = tokens != nil
	caches := false
	for _, n := range g.Nodes {
		columns := g.weightMatmulColumns(n)
		switch {
		case b.Tokens == nil && columns > 0:
			b.Tokens = allNone(columns)
		case !n.Runs():
		case n.Op() == "ROPE" && positions == nil:
			positions = g.indices(n)
		case n.Op() == "FLASH_ATTN_EXT" || n.Op() == "SOFT_MAX":
			b.hasTokens = true
			b.streams = max(b.streams, n.Ne[3])
		case n.ViewSrc != nil && !n.IsView() && n.ViewSrc.Op() == "NONE":
			caches = true
		}
	}
	if b.Tokens == nil {
		b.Tokens = allNone(1)
		b.hasTokens = false
	}
	if !caches || tokens == nil && positions == nil {
		b.Phase = profile.PhaseEncoder
	}
	switch {
	case len(positions) >= len(b.Tokens): // an image's further sections follow
		b.Positions = positions[:len(b.Tokens)]
	case b.Phase == profile.PhaseEncoder:
		b.Positions = make([]int32, len(b.Tokens))
		for i := range b.Positions {
			b.Positions[i] = int32(i)
		}
	default:
		b.Positions = allNone(len(b.Tokens))
	}

	selections := g.selections()
	if b.Phase == profile.PhasePrompt && len(selections) == 0 && b.looksGenerated() {
		b.Phase = profile.PhaseGenerated
	}
	if label != nil {
		label(b)
	}
	g.inferEncoded()
	g.assignSubBatches(selections)
}

func allNone(n int) []int32 { return slices.Repeat([]int32{profile.None}, n) }

// weightMatmulColumns returns how many columns a MUL_MAT with a weight multiplies, and -1 for any other node.
func (g *Graph) weightMatmulColumns(n *Node) int {
	if n.Op() != "MUL_MAT" || !n.Runs() || !g.isWeight(n.source(0)) {
		return -1
	}
	return n.Src[1].Columns()
}

// indices returns the node's second source if that is a list of integers that the
// program has filled in, and else nil.
func (g *Graph) indices(n *Node) []int32 {
	t := n.source(1)
	if t == nil || t.Type != ggml.I32 || t.Columns() != 1 || t.Nb[0] != 4 || g.root(t).Op() != "NONE" {
		return nil
	}
	// The scheduler fills its copy only when that backend's turn comes.
	if name, copied := uncopiedName(t); copied {
		original := g.cgraph.Find(name)
		if original == nil || original.Type != t.Type || original.Ne != t.Ne {
			return nil
		}
		t = original
	}
	if t.Empty() || t.CheckReadable() != nil {
		return nil
	}
	return slices.Clone(ggml.Elements[int32](t.Bytes(0, t.Size(), new([]byte))))
}

// lookups returns the rows that the graph takes from its tables of tokens and of
// positions. Either is nil if there is no such table.
func (g *Graph) lookups() (tokens, positions []int32) {
	for _, n := range g.Nodes {
		if n.Op() != "GET_ROWS" || !n.Runs() {
			continue
		}
		table, ok := g.weightName(n.source(0))
		switch {
		case !ok:
		case positions == nil && strings.Contains(table+n.Src[1].Name(), "pos"):
			positions = g.indices(n)
		case tokens == nil:
			tokens = g.indices(n)
		}
	}
	return tokens, positions
}

// looksGenerated reports whether the batch seems to have one token of each
// sequence. A prompt's tokens follow on, and those of different sequences seldom do.
func (b *Batch) looksGenerated() bool {
	following := 0
	for i := 1; i < len(b.Positions); i++ {
		if b.Positions[i] == b.Positions[i-1]+1 || b.Positions[i] == profile.None {
			following++
		}
	}
	return 2*following < len(b.Positions) && !slices.Contains(b.Positions, 0)
}

// selections finds the nodes that keep only some of the batch's tokens, as
// llama.cpp does before its last layer's FFN, and which tokens they keep.
func (g *Graph) selections() map[*Node][]int32 {
	found := map[*Node][]int32{}
	tokens := len(g.batch.Tokens)
	for _, n := range g.Nodes {
		if n.Op() != "GET_ROWS" || n.Src[0].Ne[1] != tokens || n.Src[0].Columns() != tokens {
			continue
		}
		if g.producer(n.source(0)) == nil {
			continue
		}
		kept := g.indices(n)
		all := len(kept) == tokens && slices.IsSorted(kept)
		if n.Empty() || kept != nil && !all && slices.Min(kept) >= 0 && int(slices.Max(kept)) < tokens {
			found[n] = kept
		}
	}
	return found
}

// assignSubBatches gives each selection, and all that follows from it, a batch of the
// tokens that it keeps.
func (g *Graph) assignSubBatches(selections map[*Node][]int32) {
	for n, kept := range selections {
		part := g.batch
		part.Tokens, part.Positions = nil, nil
		for _, i := range kept {
			part.Tokens = append(part.Tokens, g.batch.Tokens[i])
			part.Positions = append(part.Positions, g.batch.Positions[i])
		}
		var spread func(*Node)
		spread = func(n *Node) {
			if n.subBatch == nil {
				n.subBatch = &part
				for _, reader := range n.readers {
					spread(reader)
				}
			}
		}
		spread(n)
	}
}

// inferEncoded finds the encoder's batch in a graph of an encoder-decoder's decoder.
func (g *Graph) inferEncoded() {
	for _, n := range g.Nodes {
		if n.Op() != "MUL_MAT" || !n.Runs() || g.root(n.source(1)).Op() != "NONE" {
			continue
		}
		if weight, _ := g.weightName(n.source(0)); strings.Contains(weight, "cross_attn_k") {
			encoded := Batch{
				Phase: profile.PhaseEncoder, Prompt: g.batch.Prompt, Chunk: g.batch.Chunk,
				Tokens: allNone(n.Src[1].Columns()), inferred: true,
			}
			if g.batch.Phase == profile.PhaseWarmup {
				encoded.Phase = profile.PhaseWarmup
			}
			g.batch.Encoded = &encoded
			return
		}
	}
}
