//go:build cgo

package devices

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/kernels"
)

// blockScales says where a block keeps its f16 scales, and the most that each
// can be multiplied by, from ggml-common.h.
var blockScales = map[string][]struct {
	offset int
	most   float32
}{
	"q4_0": {{0, 8}}, "q8_0": {{0, 128}}, "q6_K": {{208, 128 * 32}},
	"q4_K": {{0, 63 * 15}, {2, 2 * 63}}, "q5_K": {{0, 63 * 31}, {2, 2 * 63}},
}

// quantizeWithoutEngine is the [probe.Quantizer] for when there is no engine. The values are
// random anyway, so for a quantized type it draws blocks that are no larger.
func quantizeWithoutEngine(t gguf.Type, values []float32, k int) (data []byte, dequantized []float32, err error) {
	le := binary.LittleEndian
	scales := blockScales[t.String()]
	switch {
	case t == gguf.F32:
		data = kernels.Floats(values, k, len(values)/k, 0).Data
	case t == gguf.F16:
		data = f16Bytes(values)
	case t == gguf.BF16:
		for _, v := range values {
			data = le.AppendUint16(data, uint16(math.Float32bits(v)>>16))
		}
	case scales != nil:
		elements, size := t.Block()
		data = make([]byte, int64(len(values))/elements*size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
		bound := slices.Max(values)
		for block := range slices.Chunk(data, int(size)) {
			for _, s := range scales {
				le.PutUint16(block[s.offset:], float16.Fromfloat32(bound/s.most).Bits())
			}
		}
	default:
		return nil, nil, probe.ErrUnsupported
	}
	dequantized, err = kernels.Matrix{Type: t, K: k, Rows: len(values) / k, Data: data}.Dequantize()
	return data, dequantized, err
}
