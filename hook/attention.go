//go:build cgo

package hook

import (
	"math"
	"math/bits"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// Attention is one layer's attention: a FLASH_ATTN_EXT, or two products with a
// softmax between them.
type Attention struct {
	node            *Node
	scores, weighed *Node // the two products; nil with flash attention
}

// IsFlash reports whether it is one node, whose scores never exist as a tensor.
func (a *Attention) IsFlash() bool { return a.scores == nil }

func findAttention(n *Node) *Attention {
	if !n.Runs() {
		return nil
	}
	if n.Op() == "FLASH_ATTN_EXT" {
		return &Attention{node: n}
	}
	if n.Op() != "SOFT_MAX" {
		return nil
	}
	// A router's softmax also follows a product, but feeds none.
	scores := n.graph.byTensor[n.Source(0)]
	weighed := n.reader("MUL_MAT")
	for scores != nil && !scores.IsProduct() && slices.Contains(beforeSoftmax, scores.Op()) {
		scores = n.graph.byTensor[scores.Source(0)]
	}
	if scores == nil || !scores.IsProduct() || scores.Site.Weight != "" {
		return nil
	}
	if weighed == nil || weighed.Source(1) != n.Tensor {
		return nil
	}
	scores.makesScores = true
	weighed.weighsValues = true
	return &Attention{node: n, scores: scores, weighed: weighed}
}

// beforeSoftmax are the operations that scale, cap and bias scores.
var beforeSoftmax = []string{"SCALE", "UNARY", "ADD", "DIAG_MASK_INF"}

// softmax returns the softmax that a product's result goes into, or nil.
func (n *Node) softmax() *Node {
	for ; n != nil; n = n.reader(beforeSoftmax...) {
		if softmax := n.reader("SOFT_MAX"); softmax != nil {
			return softmax
		}
	}
	return nil
}

// operands returns the nodes that read K and V, and which of their sources it is.
func (a *Attention) operands() (key, value operand) {
	if a.IsFlash() {
		return operand{a.node, 1, a.node.Src[1].Ne[0]}, operand{a.node, 2, a.node.Src[2].Ne[0]}
	}
	return operand{a.scores, 0, a.scores.Src[0].Ne[0]}, operand{a.weighed, 0, a.weighed.Src[0].Ne[1]}
}

// An operand is K or V as attention reads it.
type operand struct {
	reader   *Node
	source   int
	headSize int
}

// An operandPath is how this batch's part of K or V gets to attention.
type operandPath struct {
	// fresh is that part as the model computed it: before it is cast, padded or
	// written to the cache, and with its heads apart if it ever has them so. It is
	// nil if the batch adds nothing.
	fresh  *ggml.Tensor
	writer *Node   // puts it in the cache, if there is one
	copies []*Node // all that copy it on its way, the writer too
}

// producer returns the node at which fresh can be measured, or nil.
func (p operandPath) producer(g *Graph) *Node {
	if p.fresh == nil || !p.fresh.Type.IsFloat() {
		return nil
	}
	return g.producer(p.fresh)
}

func (o operand) trace() (path operandPath) {
	g := o.reader.graph
	t := o.reader.Source(o.source)
	var chain []*ggml.Tensor
	for {
		chain = append(chain, t)
		n := g.byTensor[t]
		if n != nil && (t.IsView() || slices.Contains([]string{"CPY", "CONT", "PAD"}, t.Op())) {
			path.copies = append(path.copies, n)
			t = n.Source(0)
			continue
		}
		// Latent attention caches V and K's turned channels as one, with V first.
		if n != nil && t.Op() == "CONCAT" && t.Ne[0] > o.headSize && n.Source(0).Ne[0] == o.headSize {
			t = n.Source(0)
			continue
		}
		if n != nil || path.writer != nil {
			break
		}
		path.writer = g.lastWriter(t, o.reader)
		if path.writer == nil {
			return operandPath{}
		}
		path.copies = append(path.copies, path.writer)
		t = path.writer.Source(0)
		chain = nil
	}
	path.fresh = o.withHeadsApart(chain)
	if path.fresh == nil {
		path.fresh = t
	}
	return path
}

// withHeadsApart picks from the views and copies between a producer and the cache.
// Only the view nearest to the cache is sure to hold no more than the operand. A
// fused QKV may have its heads apart only in a copy of one part.
func (o operand) withHeadsApart(chain []*ggml.Tensor) *ggml.Tensor {
	for _, root := range slices.Backward(chain) {
		for _, t := range chain {
			p := o.reader.graph.producer(t)
			if p == nil || p.Tensor != root || t.Type != ggml.F32 {
				continue
			}
			if t.Ne[0] == o.headSize && t.Nb[1] <= t.Nb[2] && t.Ne[2] == len(p.Batch().Tokens) {
				return t
			}
		}
	}
	return nil
}

// lastWriter returns the last node before the given one that writes to a cache.
func (g *Graph) lastWriter(cache *ggml.Tensor, before *Node) *Node {
	for _, n := range slices.Backward(g.Nodes[:before.index]) {
		if n.ViewSrc == cache && !n.IsView() && n.Runs() {
			return n
		}
	}
	return nil
}

// flash has the operands and parameters of FLASH_ATTN_EXT. Q is
// [size, tokens, heads, streams], K and V are [size, cells, KV heads, streams],
// and the result is [size, heads, tokens, streams].
type flash struct {
	q, k, v      *ggml.Tensor
	mask, sinks  *ggml.Tensor // either may be nil
	cells        *ggml.Tensor // if not nil, the cell of K and V that each mask entry is for
	scale, alibi float32
	softcap      float32
}

func (a *Attention) flash() flash {
	n := a.node
	return flash{
		q: n.Src[0], k: n.Src[1], v: n.Src[2], mask: n.Src[3], sinks: n.Src[4], cells: n.Src[5],
		scale: n.FloatParam(0), alibi: n.FloatParam(1), softcap: n.FloatParam(2),
	}
}

// kvHead returns the KV head that a head reads.
func (f flash) kvHead(head int) int { return head / (f.q.Ne[2] / f.k.Ne[2]) }

// slope returns what ALiBi multiplies a head's mask by.
func (f flash) slope(head int) float32 {
	if f.alibi <= 0 {
		return 1
	}
	whole := 1 << (bits.Len(uint(f.q.Ne[2])) - 1) // the largest power of two among the heads
	power := float64(head + 1)
	if head >= whole {
		power = float64(head-whole) + 0.5
	}
	return float32(math.Exp2(-float64(f.alibi) / float64(whole) * power))
}
