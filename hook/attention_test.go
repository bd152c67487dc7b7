//go:build cgo

package hook

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/testenv/loaded"
)

// The heads are no power of two, which gives ALiBi its second series of slopes.
const headSize, heads, kvHeads, tokens, cells = 64, 6, 2, 9, 2 * earlyCells

// An attentionCase is a FLASH_ATTN_EXT that has run, with its operands' values.
type attentionCase struct {
	node           *Node
	q, k, v, sinks []float32
}

func runAttention(t *testing.T, d ggml.Device, alibi, softcap float32, withSinks bool) attentionCase {
	t.Helper()
	backend, err := d.Open(1)
	err = errors.Join(err, ggml.LoadStandalone())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(backend.Close)
	b := ggml.NewBuilder(16)
	t.Cleanup(b.Close)
	graph := b.Reset()
	q := b.Leaf(ggml.F32, headSize, tokens, heads)
	mask := b.Leaf(ggml.F16, cells, 64)
	sinks := b.Leaf(ggml.F32, heads)
	k, v := b.Leaf(ggml.F16, headSize, cells, kvHeads), b.Leaf(ggml.F16, headSize, cells, kvHeads)
	result := b.FlashAttention(q, k, v, mask, 0.125)
	result.AccumulateInF32()
	result.SetFloatParam(1, alibi)
	result.SetFloatParam(2, softcap)
	if withSinks {
		result.Src[4] = sinks
	}
	graph.Add(result)
	buffer, err := b.Alloc(backend)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(buffer.Close)

	random := rand.New(rand.NewPCG(1, 2))
	normal := func(int) float32 { return float32(2 * random.NormFloat64()) }
	c := attentionCase{q: fill(q, normal), k: fill(k, normal), v: fill(v, normal)}
	c.sinks = fill(sinks, func(head int) float32 { return float32(3 * head) })
	fill(mask, func(i int) float32 {
		distance := 40 + i/cells - i%cells
		if distance >= 0 {
			return -min(alibi, 1) * float32(distance)
		}
		return float32(math.Inf(-1))
	})
	if err := backend.Compute(graph); err != nil {
		t.Fatal(err)
	}
	h := New(Options{Threads: 2})
	t.Cleanup(h.Close)
	c.node = newGraph(h, Batch{Tokens: make([]int32, tokens)}, graph.Nodes()).Nodes[0]
	return c
}

// fill writes values that f16 holds exactly, and returns them.
func fill(t *ggml.Tensor, value func(i int) float32) []float32 {
	values := make([]float32, t.Columns()*t.Ne[0])
	halves := make([]uint16, len(values))
	for i := range values {
		half := float16.Fromfloat32(value(i))
		values[i], halves[i] = half.Float32(), half.Bits()
	}
	if t.Type == ggml.F32 {
		t.Write(0, ggml.Raw(values))
	} else {
		t.Write(0, ggml.Raw(halves))
	}
	return values
}

// largestScore is the test's own Q·K over the cells that a column's token sees.
func (c attentionCase) largestScore(column int) (largest float64) {
	head, token := column%heads, column/heads
	for cell := range 41 + token {
		q := c.q[(head*tokens+token)*headSize:]
		k := c.k[(head/(heads/kvHeads)*cells+cell)*headSize:]
		var score float64
		for i := range headSize {
			score += float64(q[i]) * float64(k[i])
		}
		largest = max(largest, math.Abs(score))
	}
	return largest
}

func agree(a, b, tolerance float64) bool { return math.Abs(a-b) <= tolerance }

func TestAttentionIsRecomputedAsGGMLDoesIt(t *testing.T) {
	gpu := loaded.GPU(t)
	columns := make([]int, heads*tokens)
	for i := range columns {
		columns[i] = i
	}
	for _, variant := range []struct {
		alibi, softcap float32
		sinks          bool
	}{{}, {alibi: 8}, {softcap: 5}, {sinks: true}} {
		t.Run(fmt.Sprintf("%+v", variant), func(t *testing.T) {
			// The CPU's own flash attention is the independent reference for the result.
			cpu := runAttention(t, ggml.CPU(), variant.alibi, variant.softcap, variant.sinks)
			probs := map[int]float64{}
			early := map[int]float32{}
			err := cpu.node.Attention.recompute(columns, true, func(a AttentionColumn) {
				early[a.Column] = a.earlyMaxProb
				probs[a.Column] = float64(a.maxProb)
				same := func(a, b float32) bool { return agree(float64(a), float64(b), 0.03) }
				want := cpu.node.resultColumn(a.Column)
				score := cpu.largestScore(a.Column)
				if !slices.EqualFunc(a.Result, want, same) || !agree(float64(a.maxScore), score, 1e-3) {
					t.Fatalf("got %+v, want score %g and %v", a, score, want)
				}
			})
			if err != nil || len(probs) != len(columns) {
				t.Fatalf("%d columns: %v", len(probs), err)
			}

			device := runAttention(t, gpu, variant.alibi, variant.softcap, variant.sinks)
			onDevice := 0
			err = device.node.Attention.recomputeScores(columns[5:], func(a AttentionColumn) {
				if a.Query == 0 { // the host would have filled it in
					onDevice++
				}
				if want := early[a.Column]; !(abs(a.earlyMaxProb-want) <= want/100) {
					t.Fatalf("got %+v, want an early share of %g", a, want)
				}
				score := device.largestScore(a.Column)
				if !agree(float64(a.maxScore), score, 0.1) || !agree(float64(a.maxProb)/probs[a.Column], 1, 0.01) {
					t.Fatalf("got %+v, want score %g and share %g", a, score, probs[a.Column])
				}
			})
			if err != nil || onDevice != len(columns[5:]) {
				t.Errorf("%d columns on the device: %v", onDevice, err)
			}
		})
	}
}

// Older builds copy each part out of a fused QKV, and only then split it into heads.
func TestAPartOfAFusedMatmulIsNotTakenForAllOfIt(t *testing.T) {
	loaded.GPU(t)
	if err := ggml.LoadStandalone(); err != nil {
		t.Fatal(err)
	}
	b := ggml.NewBuilder(32)
	t.Cleanup(b.Close)
	graph := b.Reset()
	view := func(of *ggml.Tensor, ne, nb [4]int) *ggml.Tensor {
		v := b.Transpose(of)
		v.Ne, v.Nb = ne, nb
		return v
	}
	const width = headSize * heads
	fused := b.Square(b.Leaf(ggml.F32, 3*width, tokens))
	part := b.Cast(view(fused, [4]int{width, tokens, 1, 1}, fused.Nb), ggml.F32)
	apart := view(part, [4]int{headSize, heads, tokens, 1}, [4]int{4, 4 * headSize, 4 * width, part.Size()})
	permuted := view(apart, [4]int{headSize, tokens, heads, 1}, [4]int{4, 4 * width, 4 * headSize, part.Size()})
	kv := b.Cast(permuted, ggml.F16)
	result := b.FlashAttention(b.Leaf(ggml.F32, headSize, tokens, heads), kv, kv, nil, 1)
	graph.Add(result)

	g := newGraph(&Hook{}, Batch{Tokens: make([]int32, tokens)}, graph.Nodes())
	key, _ := g.byTensor[result].Attention.kv()
	if got := key.findPath().current; got != apart {
		t.Errorf("K is taken to be a %s of %v", got.Op(), got.Ne)
	}
}
