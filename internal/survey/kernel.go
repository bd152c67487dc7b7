package survey

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/wgsl"
)

// threads is the size of every workgroup in this package.
const threads = 64

// A kernel is a shader with its inputs. It gives a device one job.
type kernel func(gpu.Device) ([]float32, error)

// launch returns the kernel of one pass. The last buffer is its result.
func launch(source string, params []uint32, groups [2]int, buffers ...*gpu.Buffer) kernel {
	pass := gpu.Pass{
		Shader: fmt.Sprintf("const THREADS = %du;\n", threads) + wgsl.Half + source,
		Params: params, Buffers: buffers, Groups: groups,
	}
	return func(d gpu.Device) (result []float32, err error) {
		err = d.Run([]gpu.Pass{pass}, func(data []byte) { result = slices.Clone(gpu.View[float32](data)) })
		return result, err
	}
}

// perInvocation returns the workgroups that give each of n items an invocation.
func perInvocation(n int) [2]int { return [2]int{gpu.Groups(n, threads), 1} }

// random makes inputs. It is seeded, so that a survey can be repeated.
type random struct{ *rand.Rand }

func newRandom() random { return random{rand.New(rand.NewPCG(1, 2))} }

func (r random) bits() float32 { return math.Float32frombits(r.Uint32()) }

func (r random) uniform(n int, low, high float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(low + (high-low)*r.Float64())
	}
	return values
}
