package survey

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/wgsl"
)

var (
	//go:embed dot.wgsl
	dotSource string
	//go:embed dot_plain.wgsl
	dotPlainSource string
	//go:embed dot_tiled.wgsl
	dotTiledSource string
)

// The blocks of ggml-common.h: an f16 scale, then sign bits or levels.
const (
	q1Len, q1Bytes = 128, 18
	q8Len, q8Bytes = 32, 34
)

// The ways to multiply and add, as WGSL of the floats a and b and the bits c.
const (
	exactFMA   = "exact_fma(bitcast<u32>(a), bitcast<u32>(b), c)"
	operators  = "bitcast<u32>(a * b + bitcast<f32>(c))"
	builtinFMA = "bitcast<u32>(fma(a, b, bitcast<f32>(c)))"
)

// A dot is Q1_0 rows and Q8_0 columns.
type dot struct {
	rows, k, tokens  int
	weights, columns []byte
}

func newDot(rows, k, tokens int) dot {
	r := newRandom()
	blocks := func(n, size int) (data []byte) {
		for _, d := range r.uniform(n, 0.001, 0.1) {
			data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(d).Bits())
			for range size - 2 {
				data = append(data, byte(r.Uint32()))
			}
		}
		return data
	}
	return dot{rows, k, tokens, blocks(rows*k/q1Len, q1Bytes), blocks(tokens*k/q8Len, q8Bytes)}
}

// reference sums in the order that dot.wgsl gives.
func (p dot) reference(multiplyAdd func(a, b, c float32) float32) (result []float32) {
	scale := func(block []byte) float32 { return float16.Frombits(binary.LittleEndian.Uint16(block)).Float32() }
	for column := range slices.Chunk(p.columns, p.k/q8Len*q8Bytes) {
		for row := range slices.Chunk(p.weights, p.k/q1Len*q1Bytes) {
			var sum float32
			for start := 0; start < p.k; start += q8Len {
				w := row[start/q1Len*q1Bytes:]
				x := column[start/q8Len*q8Bytes:]
				total := 0
				for i := range q8Len {
					bit := start%q1Len + i
					total += (2*int(w[2+bit/8]>>(bit%8)&1) - 1) * int(int8(x[2+i]))
				}
				sum = multiplyAdd(scale(w)*scale(x), float32(total), sum)
			}
			result = append(result, sum)
		}
	}
	return result
}

func (p dot) kernel(main, multiplyAdd string, tokensPerGroup int) kernel {
	header := fmt.Sprintf("const TOKENS = %du;\n", tokensPerGroup) +
		fmt.Sprintf("fn multiply_add(a: f32, b: f32, c: u32) -> u32 { return %s; }\n", multiplyAdd)
	return launch(header+wgsl.Packed+exactSource+dotSource+main, gpu.Words(p.k/q8Len, p.rows, p.tokens, len(p.weights)),
		[2]int{gpu.Groups(p.rows, threads), gpu.Groups(p.tokens, tokensPerGroup)},
		gpu.Input(slices.Concat(p.weights, p.columns)), gpu.Output(p.rows*p.tokens))
}

// dotChecks tests the plain kernel on one token, and the tiled one on several.
func dotChecks(rows, k, tokens int) []exactCheck {
	const tileTokens = 4
	one, several := newDot(rows, k, 1), newDot(rows, k, tokens)
	name := fmt.Sprintf("q1_0 · q8_0, %d×%d", rows, k)
	return []exactCheck{
		{name: name + ", plain", run: one.kernel(dotPlainSource, exactFMA, 1), want: one.reference(fma32)},
		{
			name: fmt.Sprintf("%s, tiled, %d tokens", name, tokens),
			run:  several.kernel(dotTiledSource, exactFMA, tileTokens),
			want: several.reference(fma32),
		},
	}
}

// fusingTest shows what becomes of the dot product with WGSL's own arithmetic.
func fusingTest(name, multiplyAdd string) behaviourTest {
	p := newDot(256, 2048, 1)
	return behaviourTest{name, p.kernel(dotPlainSource, multiplyAdd, 1), []behaviour{
		{"fused", p.reference(fma32)},
		{"not fused", p.reference(func(a, b, c float32) float32 { return float32(a*b) + c })},
	}}
}
