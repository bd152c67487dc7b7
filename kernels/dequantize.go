package kernels

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/wgsl"
)

//go:embed dequantize.wgsl
var dequantizeSource string

const q5K, q6K gguf.Type = 13, 14

// decoders are the references for dequantize.wgsl. Each returns weight i of a block.
var decoders = map[gguf.Type]func(block []byte, i int) float32{
	gguf.F32: func(b []byte, _ int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(b)) },
	gguf.F16: func(b []byte, _ int) float32 { return halfAt(b, 0) },
	gguf.BF16: func(b []byte, _ int) float32 {
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(b)) << 16)
	},
	gguf.Q4_0: func(b []byte, i int) float32 { return float32(nibble(b[2:], i, 16)-8) * halfAt(b, 0) },
	gguf.Q8_0: func(b []byte, i int) float32 { return float32(int8(b[2+i])) * halfAt(b, 0) },
	gguf.Q4_K: func(b []byte, i int) float32 { return scaleGroup(b, i/32, nibble(b[16:], i, 32)) },
	q5K: func(b []byte, i int) float32 {
		return scaleGroup(b, i/32, nibble(b[48:], i, 32)+16*int(b[16+i%32]>>(i/32)&1))
	},
	q6K: func(b []byte, i int) float32 {
		high := int(b[128+i/128*32+i%32] >> (i % 128 / 32 * 2) & 3)
		return halfAt(b, 208) * float32(int8(b[192+i/16])) * float32(nibble(b, i, 64)+16*high-32)
	},
}

// Types lists the types of weight that an adapter reads. Give it any other as F32.
func Types() []gguf.Type { return slices.Sorted(maps.Keys(decoders)) }

func halfAt(b []byte, at int) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(b[at:])).Float32()
}

// nibble returns value i, where each run of bytes holds that many values in its
// low halves and the next as many in its high halves.
func nibble(b []byte, i, run int) int {
	return int(b[i/(2*run)*run+i%run] >> (i / run % 2 * 4) & 15)
}

func scaleGroup(b []byte, group, level int) float32 {
	packed := b[4+group%4:]
	step := packed[0] & 63
	drop := packed[4] & 63
	if group >= 4 {
		step = packed[8]&15 | packed[0]>>6<<4
		drop = packed[8]>>4 | packed[4]>>6<<4
	}
	return halfAt(b, 0)*float32(step)*float32(level) - halfAt(b, 2)*float32(drop)
}

// Dequantize returns the weights as f32, computed on the host.
func (m Matrix) Dequantize() ([]float32, error) {
	if err := m.validate(); err != nil {
		return nil, err
	}
	elements, size := m.Type.Block()
	decode := decoders[m.Type]
	values := make([]float32, 0, m.K*m.Rows*m.experts())
	for block := range slices.Chunk(m.Data, int(size)) {
		for i := range int(elements) {
			values = append(values, decode(block, i))
		}
	}
	return values, nil
}

// Dequantize returns the weights as f32, as a matmul on the adapter reads them.
func (w *Weights) Dequantize() (values []float32, err error) {
	k := w.matrix.K
	for _, p := range w.pieces {
		pass, _ := w.matrix.dequantizePass(p.packed)
		err := w.adapter.device.Run([]gpu.Pass{pass}, func(result []byte) {
			for row := range slices.Chunk(gpu.View[float32](result), padded(k)) {
				values = append(values, row[:k]...)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

// dequantizePass expands whole rows of m. It also returns the buffer that it fills.
func (m Matrix) dequantizePass(packed *gpu.Buffer) (p gpu.Pass, weights *gpu.Buffer) {
	const threads = 64
	rows := packed.Size / m.rowBytes()
	stride := padded(m.K) / 4
	weights = gpu.Output(rows * padded(m.K))
	header := fmt.Sprintf("const THREADS = %du;\n", threads) +
		fmt.Sprintf("fn read(row: u32, i: u32) -> vec4u { return read_%s(row, i); }\n", m.Type)
	return gpu.Pass{
		Shader:  header + wgsl.Half + wgsl.Packed + dequantizeSource,
		Params:  gpu.Words(m.K, stride, m.rowBytes()),
		Buffers: []*gpu.Buffer{packed, weights},
		Groups:  [2]int{gpu.Groups(stride, threads), rows},
	}, weights
}
