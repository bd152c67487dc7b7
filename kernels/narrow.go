package kernels

import (
	_ "embed"
	"errors"
	"fmt"
	"math"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/wgsl"
)

// A Scale says how activations are scaled before they are narrowed.
type Scale int

// A scale from a maximum is the power of two that takes the largest finite
// magnitude into [2^14, 2^15).
const (
	Unnarrowed Scale = iota // activations stay f32
	Fixed                   // by the prescale alone
	TensorMax               // from the maximum of all columns
	ColumnMax               // from each column's own maximum
)

// A Narrowing says what a matmul does to its activations and its sums. The
// zero value does everything in f32.
type Narrowing struct {
	Scale Scale
	// Prescale is a power of two, or 0 for none. After a scale from a maximum it
	// applies as well, which leaves an f16 accumulator room.
	Prescale float64
	// Clamp makes an overflow ±65504 in place of inf. NaN and inf stay as they are.
	Clamp bool
	// HalfSum makes the accumulator f16. As in a GPU's matrix units, it is
	// rounded after every 16 products.
	HalfSum bool
}

// The exponents that a scale is limited to. Undoing either takes a normal f32, and
// half.wgsl gives the reason for the upper one.
const minShift, maxShift = -126, 100

// f16Max is the largest finite f16, whose bits come just before inf's.
var f16Max = float16.Frombits(float16.Inf(1).Bits() - 1).Float32()

//go:embed narrow.wgsl
var narrowSource string

func (n Narrowing) validate() error {
	fraction, _ := math.Frexp(n.Prescale)
	switch {
	case n.Scale < Unnarrowed || n.Scale > ColumnMax:
		return fmt.Errorf("%d is not a Scale", n.Scale)
	case n.Prescale == 0:
		return nil
	case fraction != 0.5 || n.exponent() < minShift || n.exponent() > maxShift:
		return fmt.Errorf("the prescale %g is not a power of two from 2^%d to 2^%d", n.Prescale, minShift, maxShift)
	case n.Scale == Unnarrowed:
		return errors.New("a prescale needs a Scale that narrows, such as Fixed")
	}
	return nil
}

func (n Narrowing) exponent() int {
	if n.Prescale == 0 {
		return 0
	}
	return math.Ilogb(n.Prescale)
}

// overflow returns the magnitude that a value past f16's range becomes.
func (n Narrowing) overflow() float32 {
	if n.Clamp {
		return f16Max
	}
	return float32(math.Inf(1))
}

// tensorMax returns the largest finite magnitude, if the scale needs it. The
// host finds it, since the adapter may see only some columns at a time.
func (n Narrowing) tensorMax(values []float32) float32 {
	if n.Scale != TensorMax {
		return 0
	}
	return maxAbs(values)
}

func maxAbs(values []float32) (largest float32) {
	for _, v := range values {
		v = float32(math.Abs(float64(v)))
		if v > largest && v <= math.MaxFloat32 {
			largest = v
		}
	}
	return largest
}

// narrowPass narrows the columns of k values that sources lists. It also
// returns the buffers that it fills.
func (n Narrowing) narrowPass(
	values []float32, k int, sources []uint32, tensorMax float32,
) (p gpu.Pass, shifts, narrowed *gpu.Buffer) {
	shifts = gpu.Output(len(sources))
	narrowed = gpu.Output(len(sources) * padded(k))
	params := gpu.Words(k, padded(k)/4, int(n.Scale), n.exponent())
	return gpu.Pass{
		Shader:  narrowShader,
		Params:  append(params, math.Float32bits(tensorMax), math.Float32bits(n.overflow())),
		Buffers: []*gpu.Buffer{gpu.Input(values), gpu.Input(sources), shifts, narrowed},
		Groups:  [2]int{len(sources), 1},
	}, shifts, narrowed
}

var narrowShader = fmt.Sprintf("const UNNARROWED = %du;\nconst TENSOR_MAX = %du;\nconst COLUMN_MAX = %du;\n"+
	"const MIN_SHIFT = %di;\nconst MAX_SHIFT = %di;\n",
	Unnarrowed, TensorMax, ColumnMax, minShift, maxShift) + wgsl.Half + narrowSource

// Narrow returns one column as a matmul reads it: scaled and narrowed.
func (a *Adapter) Narrow(column []float32, n Narrowing) (narrowed []float32, err error) {
	if err := n.validate(); err != nil {
		return nil, err
	}
	if len(column) == 0 || len(column) > maxK {
		return nil, fmt.Errorf("a column has from 1 to %d values, not %d", maxK, len(column))
	}
	pass, _, _ := n.narrowPass(column, len(column), []uint32{0}, n.tensorMax(column))
	err = a.device.Run([]gpu.Pass{pass}, func(result []byte) {
		narrowed = append(narrowed, gpu.View[float32](result)[:len(column)]...)
	})
	return narrowed, err
}

// Column returns what Adapter.Narrow should, computed on the host.
func (n Narrowing) Column(column []float32) []float32 {
	narrowed, _ := n.narrowColumn(column, n.tensorMax(column))
	return narrowed
}

// narrowColumn is the reference for narrow.wgsl. It returns the column as the
// matmul reads it, and the exponent that it was scaled by.
func (n Narrowing) narrowColumn(column []float32, tensorMax float32) (narrowed []float32, shift int) {
	const top = 14 // the exponent that a maximum is given
	shift = n.exponent()
	switch n.Scale {
	case Unnarrowed:
		return column, 0
	case TensorMax:
		shift += top - math.Ilogb(max(float64(tensorMax), 0x1p-127))
	case ColumnMax:
		shift += top - math.Ilogb(max(float64(maxAbs(column)), 0x1p-127))
	}
	shift = min(max(shift, minShift), maxShift)
	narrowed = make([]float32, len(column))
	for i, v := range column {
		narrowed[i] = n.round(math.Ldexp(float64(v), shift))
	}
	return narrowed, shift
}

// round returns the f16 nearest v.
func (n Narrowing) round(v float64) float32 {
	half := float16.Fromfloat32(float32(v))
	if half.IsInf(0) && !math.IsInf(v, 0) {
		return float32(math.Copysign(float64(n.overflow()), v))
	}
	return half.Float32()
}
