//go:build cgo

package devices

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/probe"
)

// chooseDevices returns the loaded engine's devices that the setup asks for,
// the CPU first so that later results can be compared with its.
func chooseDevices(s Setup) ([]ggml.Device, error) {
	all := ggml.Devices()
	cpu := ggml.CPU()
	var chosen []ggml.Device
	if len(s.Devices) == 0 {
		chosen, _ = llama.GPUs(nil) // only a name can be wrong
		if s.WithCPU || len(chosen) == 0 {
			chosen = append(chosen, cpu)
		}
	}
	var have []string
	for _, d := range all {
		have = append(have, d.Name())
	}
	for _, name := range s.Devices {
		if name == "none" {
			name = cpu.Name()
		}
		i := slices.IndexFunc(have, func(h string) bool { return strings.EqualFold(h, name) })
		if i < 0 {
			return nil, fmt.Errorf("--device %s: the engine has no such device (it has %s)",
				name, strings.Join(have, ", "))
		}
		if !slices.Contains(chosen, all[i]) {
			chosen = append(chosen, all[i])
		}
	}
	if i := slices.Index(chosen, cpu); i > 0 {
		chosen = slices.Insert(slices.Delete(chosen, i, i+1), 0, cpu)
	}
	return chosen, nil
}

// quantizeByEngine is the [probe.Quantizer] of the loaded engine.
func quantizeByEngine(t gguf.Type, values []float32, k int) ([]byte, []float32, error) {
	own := ggml.Type(t)
	if !own.Is(t.String()) {
		return nil, nil, probe.ErrUnsupported
	}
	data := own.Quantize(values, k)
	dequantized := make([]float32, len(values))
	own.Decode(dequantized, data)
	return data, dequantized, nil
}

// A backend runs each matmul as a graph of one node, on its device alone.
// With no scheduler, nothing can fall back to another device unseen.
type backend struct {
	device  ggml.Device
	backend ggml.Backend
	builder *ggml.Builder
}

func (b *backend) Multiply(p *probe.Matmul) ([]float32, error) {
	t := ggml.Type(p.Type)
	if !t.Is(p.Type.String()) {
		return nil, probe.ErrUnsupported
	}
	graph := b.builder.Reset()
	leaf := b.builder.Leaf
	var node *ggml.Tensor
	if p.Experts == 0 {
		weights := leaf(t, p.K, p.Rows)
		activation := leaf(ggml.F32, p.K, p.Tokens)
		node = b.builder.MulMat(weights, activation)
	} else {
		weights := leaf(t, p.K, p.Rows, p.Experts)
		activation := leaf(ggml.F32, p.K, p.Columns(), p.Tokens)
		ids := leaf(ggml.I32, p.Slots(), p.Tokens)
		node = b.builder.MulMatID(weights, activation, ids)
	}
	if p.F32 {
		node.AccumulateInF32()
	}
	return b.run(graph, node, p.Data, ggml.Raw(p.Activation), ggml.Raw(p.IDs))
}

// Attend builds the node as llama.cpp does: an f16 cache, a mask, and a request for f32.
func (b *backend) Attend(a *probe.Attention) ([]float32, error) {
	const maskPad = 64 // GGML_KQ_MASK_PAD, in the builds that have it
	tokens := len(a.Q) / probe.HeadSize
	padded := (tokens + maskPad - 1) / maskPad * maskPad
	graph := b.builder.Reset()
	leaf := b.builder.Leaf
	q := leaf(ggml.F32, probe.HeadSize, tokens)
	k := leaf(ggml.F16, probe.HeadSize, probe.Keys)
	v := leaf(ggml.F16, probe.HeadSize, probe.Keys)
	mask := leaf(ggml.F16, probe.Keys, padded)
	node := b.builder.FlashAttention(q, k, v, mask, probe.Scale)
	node.AccumulateInF32()
	unmasked := make([]byte, ggml.F16.Bytes(probe.Keys*padded))
	return b.run(graph, node, ggml.Raw(a.Q), f16Bytes(a.K), f16Bytes(a.V), unmasked)
}

func f16Bytes(values []float32) []byte {
	bits := make([]uint16, len(values))
	for i, v := range values {
		bits[i] = float16.Fromfloat32(v).Bits()
	}
	return ggml.Raw(bits)
}

// run computes the node from the data of its sources.
func (b *backend) run(graph ggml.Graph, node *ggml.Tensor, sources ...[]byte) ([]float32, error) {
	if !b.device.Supports(node) {
		return nil, probe.ErrUnsupported
	}
	buffer, err := b.builder.Alloc(b.backend)
	if err != nil {
		return nil, err
	}
	defer buffer.Close()
	for i, data := range sources {
		if len(data) > 0 {
			node.Src[i].Write(0, data)
		}
	}
	// Memory is reused, and what a kernel leaves unwritten must not be taken for its result.
	result := slices.Repeat([]float32{float32(math.NaN())}, node.Ne[0]*node.Columns())
	node.Write(0, ggml.Raw(result))
	graph.Add(node)
	if err := b.backend.Compute(graph); err != nil {
		return nil, err
	}
	copy(ggml.Raw(result), node.Bytes(0, node.Size(), new([]byte)))
	return result, nil
}
