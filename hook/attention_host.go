//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// An AttentionColumn is one head of one token of flash attention, recomputed.
type AttentionColumn struct {
	Column int // its index among the columns of the node's result
	// Query, Key and Value are the largest finite magnitudes that it read, and Finite says that it read no NaN
	// or inf. K and V count as a whole.
	Query, Key, Value float32
	Finite            bool
	Result            []float32 // nil unless it was asked for

	maxScore, scoreRMS float32 // of Q·K, where the mask lets it through
	// maxProb is the softmax's largest probability. The sum over V gives that cell a weight of 1, so the sum is
	// the result divided by maxProb.
	maxProb      float32
	earlyMaxProb float32 // the largest probability among the first earlyCells
	peak         float32 // the most that the sum over V holds on its way, or 0 if that fits f16
}

// recompute computes columns of flash attention's result in f32, from Q, K and V as the engine has them,
// and calls f with each. Without results it stops at the softmax, and does not read V.
func (a *Attention) recompute(columns []int, results bool, f func(AttentionColumn)) error {
	return a.recomputeOnHost(columns, hostAttention{results: results, peaks: results}, f)
}

// RecomputeWith recomputes columns of flash attention's result in f32, after alter has changed each column of Q.
func (a *Attention) RecomputeWith(columns []int, alter func(query []float32), f func(AttentionColumn)) error {
	return a.recomputeOnHost(columns, hostAttention{results: true, alter: alter}, f)
}

func (a *Attention) recomputeOnHost(columns []int, h hostAttention, f func(AttentionColumn)) error {
	h.flash = a.flash()
	h.node = a.node
	h.reads = map[*ggml.Tensor]readFunc{}
	groups := map[[4]int][]int{}
	for _, c := range columns {
		index := indexOf(c, a.node.Ne)
		plane := [4]int{2: h.kvHead(index[1]), 3: index[3]}
		groups[plane] = append(groups[plane], c)
	}
	for i := range h.k.Ne[2] * h.q.Ne[3] {
		plane := [4]int{2: i % h.k.Ne[2], 3: i / h.k.Ne[2]}
		if len(groups[plane]) > 0 {
			if err := h.recomputeHead(plane, groups[plane], f); err != nil {
				return err
			}
		}
	}
	return nil
}

// hostAttention computes attention on the CPU, a KV head at a time.
type hostAttention struct {
	flash
	node    *Node
	results bool
	peaks   bool
	values  []float32             // V of the current KV head, if it is needed
	alter   func(query []float32) // may be nil
	reads   map[*ggml.Tensor]readFunc
}

func (h *hostAttention) matrix(t *ggml.Tensor, column [4]int) Matrix {
	if h.reads[t] == nil {
		h.reads[t] = copyOf(t)
	}
	plane := [4]int{2: column[2] % t.Ne[2], 3: column[3] % t.Ne[3]}
	return h.node.withOriginal(t, matrixOf(t, h.reads[t], plane))
}

func (h *hostAttention) column(t *ggml.Tensor, column [4]int) []float32 {
	if t == nil { // there may be no mask, and no sinks
		return nil
	}
	values, _ := h.matrix(t, column).Floats(column[1], 1) // Q, the mask and the sinks are floats in memory
	return values
}

// head returns one KV head of K or V, a row for each entry of the mask.
func (h *hostAttention) head(t *ggml.Tensor, plane [4]int) ([]float32, error) {
	stream := plane[3]
	plane[3] /= h.q.Ne[3] / t.Ne[3]
	m := h.matrix(t, plane)
	values, err := m.Floats(0, m.Rows)
	if err != nil || h.cells == nil {
		return values, err
	}
	var picked []float32
	cells := h.cells.Bytes(stream*h.cells.Nb[1], 4*h.cells.Ne[0], new([]byte))
	for _, cell := range ggml.Elements[int32](cells) {
		row := max(0, int(cell)) // the mask hides padding, which is -1
		picked = append(picked, values[row*m.Width:][:m.Width]...)
	}
	return picked, nil
}

func (h *hostAttention) recomputeHead(plane [4]int, columns []int, f func(AttentionColumn)) error {
	k, err := h.head(h.k, plane)
	if err != nil {
		return err
	}
	if h.results || h.peaks {
		if h.values, err = h.head(h.v, plane); err != nil {
			return err
		}
	}
	var common AttentionColumn
	var badKeys, badValues int32
	common.Key, _, badKeys = reduce.Column(k)
	common.Value, _, badValues = reduce.Column(h.values)
	common.Finite = badKeys+badValues == 0
	keys := floatMatrix(k, h.k.Ne[0])
	values := floatMatrix(transposed(h.values, h.v.Ne[0]), keys.Rows)
	for part := range slices.Chunk(columns, max(1, recomputeValues/2/keys.Rows)) {
		computed, err := h.attend(part, common, keys, values)
		if err != nil {
			return err
		}
		for _, column := range computed {
			f(column)
		}
	}
	return nil
}

// attend computes some columns of one KV head. Common has what they share.
func (h *hostAttention) attend(columns []int, common AttentionColumn, keys, values Matrix) ([]AttentionColumn, error) {
	hook := h.node.graph.hook
	computed := make([]AttentionColumn, len(columns))
	masks := make([][]float32, len(columns))
	var queries []float32
	for i, c := range columns {
		index := indexOf(c, h.node.Ne)
		index[1], index[2] = index[2], index[1] // Q has tokens before heads
		q := h.column(h.q, index)
		largest, _, nonfinite := reduce.Column(q)
		if h.alter != nil {
			h.alter(q)
		}
		queries = append(queries, q...)
		computed[i] = common
		computed[i].Column = c
		computed[i].Query = largest
		computed[i].Finite = common.Finite && nonfinite == 0
		masks[i] = h.column(h.mask, index)
	}
	sinks := h.column(h.sinks, [4]int{})
	weights, err := hook.F32().multiply(keys, queries)
	if err != nil {
		return nil, err
	}
	hook.reducer.Parallel(len(columns), 8, func(from, to int) {
		for i := from; i < to; i++ {
			h.softmax(&computed[i], weights[i*keys.Rows:][:keys.Rows], masks[i], sinks)
		}
	})
	if !h.results {
		return computed, nil
	}
	results, err := hook.F32().multiply(values, weights)
	for i := 0; i < len(computed) && err == nil; i++ {
		computed[i].Result = results[i*values.Rows:][:values.Rows]
	}
	return computed, err
}

// WatchSoftmax is [Node.Watch] for attention that is not flash. F is given the
// softmax recomputed in f32, and the largest score of each of its columns.
// If the scores are no node's result, f is never called.
func (a *Attention) WatchSoftmax(f func(weights, largest []float32) error) {
	n := a.node
	producer := n.graph.producer(n.source(0))
	if producer == nil {
		return
	}
	var weights []float32
	producer.Watch(func() error { // the softmax may overwrite its source
		weights = Values(n.source(0), nil)
		return nil
	})
	n.Watch(func() error {
		defer func() { weights = nil }()
		// Its shape is Q's in all but the first dimension.
		h := hostAttention{node: n, reads: map[*ggml.Tensor]readFunc{}, flash: flash{
			q: n.Tensor, mask: n.Src[1], sinks: n.Src[2], scale: n.FloatParam(0), alibi: n.FloatParam(1),
		}}
		sinks := h.column(h.sinks, [4]int{})
		largest := make([]float32, n.Columns())
		for c := range largest {
			index := indexOf(c, n.Ne)
			computed := AttentionColumn{Column: index[2]}
			h.softmax(&computed, weights[c*n.Ne[0]:][:n.Ne[0]], h.column(h.mask, index), sinks)
			largest[c] = computed.maxScore
		}
		return f(weights, largest)
	})
}

// negligibleLogit is how far below the largest logit a probability is lost in f32.
const negligibleLogit = -30

// softmax turns a column's scores into probabilities, and describes both in a.
func (h *hostAttention) softmax(a *AttentionColumn, scores, mask, sinks []float32) {
	head := a.Column % h.q.Ne[2]
	hidden := func(i int) bool { return mask != nil && mask[i] < -math.MaxFloat32 }
	for i := range scores {
		if hidden(i) {
			scores[i] = 0
		}
	}
	a.maxScore, a.scoreRMS, _ = reduce.Column(scores)

	slope := h.slope(head)
	largest := float32(-math.MaxFloat32)
	for i := range scores {
		scores[i] *= h.scale
		if h.softcap != 0 {
			scores[i] = h.softcap * float32(math.Tanh(float64(scores[i]/h.softcap)))
		}
		if mask != nil {
			scores[i] += slope * mask[i]
		}
		largest = max(largest, scores[i])
	}
	if h.peaks && a.Value*float32(len(scores)) > profile.F16Max {
		a.peak = peakOf(scores, h.values, a.Value)
	}
	var sum float64
	for i, logit := range scores {
		scores[i] = 0
		if !(logit-largest < negligibleLogit) {
			scores[i] = float32(math.Exp(float64(logit - largest)))
			sum += float64(scores[i])
		}
	}
	if sinks != nil {
		sum += math.Exp(float64(sinks[head] - largest))
	}
	a.maxProb = float32(1 / max(sum, 1)) // the sum is 0 if the mask hides everything
	for i := range scores {
		scores[i] *= a.maxProb
	}
	a.earlyMaxProb = slices.Max(scores[:min(earlyCells, len(scores))])
}

func transposed(rows []float32, width int) []float32 {
	columns := make([]float32, len(rows))
	height := len(rows) / width
	for i, v := range rows {
		columns[i%width*height+i/width] = v
	}
	return columns
}
