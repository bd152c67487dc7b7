//go:build cgo

package hook

import (
	"cmp"
	"sort"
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
	// Sequences, if set, shares the Tokens out among several chunks that are in the cache together. It
	// overrides Position and Skip. Prompt and Chunk are then those of the cache's first chunk.
	Sequences []Sequence
	// Encoded is the encoder's batch, for a graph of an encoder-decoder's decoder.
	Encoded *Batch
	// Positions, if set, has each token's position, or None where that is not
	// known. It is for a batch whose sequences are not known, and overrides Position.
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

// A Sequence is one chunk's part of a batch.
type Sequence struct {
	profile.ChunkID
	ID int32 // the engine's, counted from 0
	// Position is that of the part's first token, and Start that of the first token in its context.
	Position, Start int32
	// The part is Len of the batch's Tokens, from First on. Skip is as in a Batch.
	First, Len, Skip int
	// Foreign says that another shard records the chunk. It runs only so that the batch is the same in both.
	Foreign bool
}

// Parts yields the batch's Sequences, or else all of it as one, whose Start is not known.
func (b *Batch) Parts(yield func(int, Sequence) bool) {
	for i := range max(1, len(b.Sequences)) {
		if !yield(i, b.part(i)) {
			return
		}
	}
}

func (b *Batch) part(i int) Sequence {
	if b.Sequences != nil {
		return b.Sequences[i]
	}
	id := profile.ChunkID{Prompt: b.Prompt, Chunk: b.Chunk}
	return Sequence{ChunkID: id, Position: b.Position, Len: len(b.Tokens), Skip: b.Skip}
}

// partIndex returns which part has the batch's i'th token. For -1 that is the first.
func (b *Batch) partIndex(i int) int {
	return sort.Search(len(b.Sequences), func(s int) bool { return i < b.Sequences[s].First+b.Sequences[s].Len })
}

// PartOf returns the part that has the batch's i'th token.
func (b *Batch) PartOf(i int) Sequence { return b.part(b.partIndex(i)) }

// PositionOf returns the position of one of the part's tokens, given by its index in the batch.
func (s Sequence) PositionOf(i int) int32 { return s.Position + int32(i-s.First) }

// Recorded returns how many of the batch's tokens are not skipped.
func (b *Batch) Recorded() (tokens int) {
	for _, s := range b.Parts {
		tokens += max(0, s.Len-s.Skip)
	}
	return tokens
}

// isReplay reports whether the batch runs only to fill the cache, as when its chunks have to run again.
func (b *Batch) isReplay() bool { return len(b.Tokens) > 0 && b.Recorded() == 0 }

// Unskipped returns the indices of those tokens. It is never nil.
func (b *Batch) Unskipped() []int {
	indices := []int{}
	for _, s := range b.Parts {
		for i := s.Skip; i < s.Len; i++ {
			indices = append(indices, s.First+i)
		}
	}
	return indices
}

// tokenAt returns the token at a position of a prompt, or None if that does not tell.
func (b *Batch) tokenAt(prompt, position int32) int32 {
	if b.Positions != nil || b.isImage {
		return profile.None
	}
	for _, s := range b.Parts {
		if i := int(position - s.Position); s.Prompt == prompt && i >= s.Skip && i < s.Len {
			return b.Tokens[s.First+i]
		}
	}
	return profile.None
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
	if b.Sequences == nil {
		return b.Position + int32(i)
	}
	return b.PartOf(i).PositionOf(i)
}

// Place returns the prompt and the position of the batch's i'th token. For -1 the position is None.
func (b *Batch) Place(i int) (prompt, position int32) { return b.PartOf(i).Prompt, b.position(i) }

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
