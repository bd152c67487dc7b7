//go:build cgo

package hook

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// Attention is one layer's attention: a FLASH_ATTN_EXT, or the matmuls KQ and KQV with a softmax between them.
type Attention struct {
	node    *Node
	kq, kqv *Node // nil with flash attention
}

// IsFlash reports whether it is one node, whose scores never exist as a tensor.
func (a *Attention) IsFlash() bool { return a.kq == nil }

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
	// A router's softmax also follows a matmul, but feeds none.
	scores := n.graph.byTensor[n.source(0)]
	kqv := n.reader("MUL_MAT")
	for scores != nil && !scores.IsMatmul() && slices.Contains(beforeSoftmax, scores.Op()) {
		scores = n.graph.byTensor[scores.source(0)]
	}
	if scores == nil || !scores.IsMatmul() || scores.Site.weight != "" {
		return nil
	}
	if kqv == nil || kqv.source(1) != n.Tensor {
		return nil
	}
	scores.isKQ = true
	kqv.isKQV = true
	return &Attention{node: n, kq: scores, kqv: kqv}
}

// beforeSoftmax are the operations that scale, cap and bias scores.
var beforeSoftmax = []string{"SCALE", "UNARY", "ADD", "DIAG_MASK_INF"}

// softmax returns the softmax that a matmul's result goes into, or nil.
func (n *Node) softmax() *Node {
	for ; n != nil; n = n.reader(beforeSoftmax...) {
		if softmax := n.reader("SOFT_MAX"); softmax != nil {
			return softmax
		}
	}
	return nil
}

// kv returns the nodes that read K and V, and which of their sources it is.
func (a *Attention) kv() (key, value kvOperand) {
	if a.IsFlash() {
		return kvOperand{a.node, 1, a.node.Src[1].Ne[0]}, kvOperand{a.node, 2, a.node.Src[2].Ne[0]}
	}
	return kvOperand{a.kq, 0, a.kq.Src[0].Ne[0]}, kvOperand{a.kqv, 0, a.kqv.Src[0].Ne[1]}
}

// A kvOperand is K or V as attention reads it.
type kvOperand struct {
	reader   *Node
	source   int
	headSize int
}

// A kvPath is how this batch's part of K or V gets to attention.
type kvPath struct {
	// current is that part as the model computed it, llama.cpp's Kcur or Vcur: before it is cast, padded or
	// written to the cache, and split into heads if it ever is. It is nil if the batch adds nothing.
	current *ggml.Tensor
	stop    *Node   // where current can be measured, if it can
	writer  *Node   // puts it in the cache, if there is one
	copies  []*Node // all that copy it on its way, the writer too
}

// findPath follows K or V back from attention, through the cache, to where it is computed.
func (o kvOperand) findPath() (path kvPath) {
	g := o.reader.graph
	t := o.reader.source(o.source)
	var chain []*ggml.Tensor
	for {
		chain = append(chain, t)
		n := g.byTensor[t]
		if n != nil && (t.IsView() || slices.Contains([]string{"CPY", "CONT", "PAD"}, t.Op())) {
			path.copies = append(path.copies, n)
			t = n.source(0)
			continue
		}
		// MLA caches V and K's RoPE channels as one tensor, with V first.
		if n != nil && t.Op() == "CONCAT" && t.Ne[0] > o.headSize && n.source(0).Ne[0] == o.headSize {
			t = n.source(0)
			continue
		}
		if n != nil || path.writer != nil {
			break
		}
		path.writer = g.lastWriter(t, o.reader)
		if path.writer == nil {
			return kvPath{}
		}
		path.copies = append(path.copies, path.writer)
		t = path.writer.source(0)
		chain = nil
	}
	path.current = cmp.Or(o.splitIntoHeads(chain), t)
	if path.current.Type.IsFloat() {
		path.stop = g.producer(path.current)
	}
	return path
}

// splitIntoHeads picks, from the views and copies between a producer and the cache, one that is split into heads.
// Only the view nearest to the cache is sure to hold no more than the operand. A fused QKV may be split into
// heads only in a copy of one part.
func (o kvOperand) splitIntoHeads(chain []*ggml.Tensor) *ggml.Tensor {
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
