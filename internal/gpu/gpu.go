// Package gpu runs compute shaders. A job is plain data, so that a browser can
// run the very same one, and only the webgpu files know the WebGPU library.
package gpu

import (
	"fmt"
	"unsafe"
)

// What every WebGPU device allows, from the specification's table of limits.
// Nothing here asks for more.
const (
	MaxBuffer = 128 << 20 // bytes in one storage binding
	MaxGroups = 65535     // workgroups along one axis
)

// A Device runs jobs, one at a time.
type Device interface {
	Info() Info
	// Run runs the passes in order. It then shows read the bytes of the last
	// pass's last buffer, which are valid until read returns.
	Run(passes []Pass, read func([]byte)) error
	// Keep puts a buffer on the device, where it stays from job to job.
	Keep(*Buffer) error
	// Release ends what Keep began.
	Release(*Buffer)
	Close()
}

// Info says what an adapter is.
type Info struct {
	Name     string `json:"name"`
	Driver   string `json:"driver"`
	API      string `json:"api"`      // vulkan, metal or d3d12
	Software bool   `json:"software"` // it runs on the CPU
}

func (i Info) String() string {
	s := fmt.Sprintf("%s, %s, %s", i.Name, i.Driver, i.API)
	if i.Software {
		s += ", a software adapter"
	}
	return s
}

// A Pass is one dispatch of a shader's main. Binding 0 is a uniform that holds
// Params, and the Buffers follow from binding 1.
type Pass struct {
	Shader  string
	Params  []uint32
	Buffers []*Buffer
	Groups  [2]int
}

// A Buffer is storage that starts as Data, or else as Size bytes of zeros.
type Buffer struct {
	Data []byte
	Size int
}

// Input returns a buffer that starts as values.
func Input[T float32 | uint32 | byte](values []T) *Buffer {
	data := View[byte](values)
	return &Buffer{Data: data, Size: len(data)}
}

// Output returns a buffer of n 32-bit words.
func Output(n int) *Buffer { return &Buffer{Size: 4 * n} }

// View returns the same memory as another type. Every WebGPU host is
// little-endian, as its devices are.
func View[To, From float32 | uint32 | byte](from []From) []To {
	n := len(from) * int(unsafe.Sizeof(from[0])) / int(unsafe.Sizeof(To(0)))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), n)
}

// Words returns whole numbers as a pass's Params. Negative ones suit an i32.
func Words(values ...int) []uint32 {
	words := make([]uint32, len(values))
	for i, v := range values {
		words[i] = uint32(v)
	}
	return words
}

// Groups returns how many groups of a size it takes to cover n.
func Groups(n, size int) int { return (n + size - 1) / size }
