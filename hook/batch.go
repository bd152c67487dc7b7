//go:build cgo

package hook

import (
	"cmp"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A Batch says which tokens a graph works on.
type Batch struct {
	Phase  profile.Phase
	Prompt int32
	Chunk  int32
	// Position is that of the first token. The others follow on.
	Position int32
	Tokens   []int32
	// Skip counts leading tokens that are only context, and are not recorded.
	Skip int
	// Encoded is the encoder's batch, for a graph of an encoder-decoder's decoder.
	Encoded *Batch
	// Positions, if set, has each token's position, or None where that is not
	// known. It is for a batch of several sequences, and overrides Position.
	Positions []int32
	// Repeat says that the tokens have run before, and run again only for the head
	// that follows pooling. The nodes before that head are [Node.Repeated].
	Repeat bool

	inferred  bool // it was worked out from the graph, and Tokens may be None
	hasTokens bool // of such a batch: the graph looks up tokens, or has attention
	streams   int  // of such a batch: how many caches attention splits it among

	// isImage says that the tokens are an image encoder's patches. All have the Position of their slice.
	isImage    bool
	firstPatch int32 // how many the slice's earlier graphs had
}

// Len returns how many tokens the batch has. That is 0 for a graph that works
// on something else, such as a convolution or a shift of the cache.
func (b *Batch) Len() int {
	if b.inferred && !b.hasTokens {
		return 0
	}
	return len(b.Tokens)
}

// tokenAt returns the token at a position, or None if that does not tell.
func (b *Batch) tokenAt(position int32) int32 {
	if b.Positions != nil || b.isImage {
		return profile.None
	}
	return b.Tokens[position-b.Position]
}

// position returns the position of the batch's i'th token, or None for -1.
func (b *Batch) position(i int) int32 {
	if b.isImage {
		return b.Position
	}
	if i < 0 {
		return profile.None
	}
	if b.Positions != nil {
		return b.Positions[i]
	}
	return b.Position + int32(i)
}

// Batch returns the tokens that the node works on. That is the graph's batch,
// except for the matmuls that make cross-attention's K and V, and where a
// program has dropped the tokens whose logits it does not want.
func (n *Node) Batch() *Batch {
	b := cmp.Or(n.subBatch, &n.graph.batch)
	if b.Encoded == nil || n.Site == nil {
		return b
	}
	if strings.Contains(n.Site.Role, "cross_attn_k") || strings.Contains(n.Site.Role, "cross_attn_v") {
		return b.Encoded
	}
	return b
}

// IsPooledHead reports whether the node is a matmul whose weight [FollowsPooling].
func (n *Node) IsPooledHead() bool { return n.IsMatmul() && FollowsPooling(n.Site.weight) }

// markRepeated marks all of a graph but the head that follows pooling. It goes by
// what each node reads, since Vulkan changes their order.
func (g *Graph) markRepeated() {
	head := map[*Node]bool{}
	for _, n := range g.Nodes {
		if n.IsPooledHead() {
			head[n] = true
			// Pooling by the mean is itself a matmul.
			pooling := g.byTensor[n.source(1)]
			if pooling != nil && pooling.IsMatmul() && pooling.Site.weight == "" {
				head[pooling] = true
			}
		}
		for _, reader := range n.readers {
			head[reader] = head[reader] || head[n]
		}
	}
	for _, n := range g.Nodes {
		n.Repeated = !head[n]
	}
}
