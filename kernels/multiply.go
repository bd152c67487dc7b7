package kernels

import (
	_ "embed"
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/wgsl"
)

//go:embed multiply.wgsl
var multiplySource string

// step is how many values of k multiply.wgsl takes at a time.
const step = 16

func padded(k int) int { return gpu.Groups(k, step) * step }

// A tiling is the shape of multiply.wgsl's workgroup.
type tiling struct{ rowThreads, columnThreads, blocks int }

// tilings have 128 rows, and 8, 32 and 128 columns. The last is the fast one,
// and takes all 16 KiB of workgroup memory that WebGPU promises.
var tilings = []tiling{{32, 2, 1}, {32, 8, 1}, {16, 16, 2}}

func (t tiling) rows() int    { return 4 * t.blocks * t.rowThreads }
func (t tiling) columns() int { return 4 * t.blocks * t.columnThreads }

// tilingFor returns the widest tiling that so many columns fill by more than half.
func tilingFor(columns int) tiling {
	best := tilings[0]
	for _, t := range tilings {
		if 2*columns > t.columns() {
			best = t
		}
	}
	return best
}

// multiplyPass multiplies a piece by the narrowed columns. Those of its expert e
// run from starts[e] to starts[e+1]. The result has p.rows values for each.
func (n Narrowing) multiplyPass(p piece, k int, starts []int, weights, narrowed, shifts *gpu.Buffer) gpu.Pass {
	columns := starts[p.experts] - starts[0]
	used := 0
	for e := range p.experts {
		used += min(starts[e+1]-starts[e], 1)
	}
	t := tilingFor(columns / used)
	var tiles []uint32
	for e := range p.experts {
		for first := starts[e]; first < starts[e+1]; first += t.columns() {
			tiles = append(tiles, gpu.Words(e*p.rows, first, min(t.columns(), starts[e+1]-first))...)
		}
	}
	header := fmt.Sprintf("const ROW_THREADS = %du;\nconst COLUMN_THREADS = %du;\n"+
		"const BLOCKS = %du;\nconst HALF_SUM = %t;\n",
		t.rowThreads, t.columnThreads, t.blocks, n.HalfSum)
	const tileWords = 3
	return gpu.Pass{
		Shader:  header + wgsl.Half + multiplySource,
		Params:  append(gpu.Words(p.rows, padded(k)/4, starts[0]), math.Float32bits(n.overflow())),
		Buffers: []*gpu.Buffer{weights, narrowed, shifts, gpu.Input(tiles), gpu.Output(columns * p.rows)},
		Groups:  [2]int{gpu.Groups(p.rows, t.rows()), len(tiles) / tileWords},
	}
}

// dot is the reference for multiply.wgsl. Where the shader rounds to f32, it
// keeps a float64.
func (n Narrowing) dot(row, narrowed []float32, shift int) float32 {
	var sum float64
	for start := 0; start < len(row); start += step {
		for i := start; i < min(start+step, len(row)); i++ {
			sum += float64(row[i]) * float64(narrowed[i])
		}
		if n.HalfSum {
			sum = float64(n.round(sum))
		}
	}
	return float32(math.Ldexp(sum, -shift))
}
