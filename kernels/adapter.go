// Package kernels multiplies ggml weights by activations on WebGPU, narrowing
// the activations to f16 as a backend would. Each shader stands beside its
// reference in Go.
//
// A matmul is three passes: narrow the activations, dequantize the weights to
// f32, and multiply in tiles. A MUL_MAT runs as a MUL_MAT_ID with one expert,
// so the two cannot differ. Weights are never narrowed.
//
// A driver can crash, and writes to standard error as it likes, so commands
// use an Adapter inside a task of internal/child.
package kernels

import (
	"cmp"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

// DefaultMemory is in bytes. WebGPU does not tell how much memory an adapter
// has, and this leaves a 4 GiB card room for a matmul's buffers.
const DefaultMemory = 2 << 30

// Options choose and set up an adapter. The zero value is the default.
type Options struct {
	// Name is part of the adapter's description. Without it, a GPU is preferred.
	Name string
	// Memory is how many bytes of weights may stay on the adapter. The others
	// are streamed to it for each matmul.
	Memory int
}

// An Adapter is an open WebGPU device. It serves one goroutine at a time.
type Adapter struct {
	device    gpu.Device
	free      int // bytes, of Options.Memory
	maxBuffer int // bytes
}

// On returns the adapter that runs its jobs on d.
func On(d gpu.Device, o Options) *Adapter {
	return &Adapter{device: d, free: cmp.Or(o.Memory, DefaultMemory), maxBuffer: gpu.MaxBuffer}
}

// Info says what the adapter is. Its String names a software adapter as one.
func (a *Adapter) Info() gpu.Info { return a.device.Info() }

// Close frees the adapter and all weights on it.
func (a *Adapter) Close() { a.device.Close() }
