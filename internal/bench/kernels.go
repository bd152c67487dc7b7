//go:build linux && cgo

package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"text/tabwriter"
	"time"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/kernels"
)

var matmulSize = flag.Int("product", 0,
	"the side of the kernels suite's matrices, a multiple of 256 (default: 4096, or 1024 on a software adapter)")

type kernelsJob struct{ Size, Rounds int }

var kernelsTask = child.Register("bench kernels", timeMatmuls)

// benchKernels times the narrowing matmul on square matrices.
func benchKernels(ctx context.Context, b *bench) error {
	return kernelsTask.Run(ctx, kernelsJob{*matmulSize, b.rounds}, child.Options{}, func(r io.Reader) error {
		n, err := io.Copy(os.Stdout, r)
		if err != nil || n > 0 {
			return err
		}
		return io.ErrUnexpectedEOF // the child's own message says why
	})
}

var matmulCases = []struct {
	name      string
	weights   gguf.Type
	narrowing kernels.Narrowing
}{
	{"f16, not narrowed", gguf.F16, kernels.Narrowing{}},
	{"f16 at 2^-6", gguf.F16, kernels.Narrowing{Scale: kernels.Fixed, Prescale: 0x1p-6}},
	{"q4_K at 2^-6", gguf.Q4_K, kernels.Narrowing{Scale: kernels.Fixed, Prescale: 0x1p-6}},
	{"f16 by column maximum", gguf.F16, kernels.Narrowing{Scale: kernels.ColumnMax}},
	{"f16 at 2^-6, f16 sum", gguf.F16, kernels.Narrowing{Scale: kernels.Fixed, Prescale: 0x1p-6, HalfSum: true}},
}

func timeMatmuls(job kernelsJob, out io.Writer) error {
	a, err := kernels.Open(kernels.Options{})
	if err != nil {
		return err
	}
	defer a.Close()
	size := 4096
	repeats := 40
	if a.Info().Software {
		size = 1024
		repeats = 2
	}
	if job.Size > 0 {
		size = job.Size
	}
	r := rand.New(rand.NewPCG(1, 2))
	x := kernels.Activations{Values: make([]float32, size*size)}
	for i := range x.Values {
		x.Values[i] = 2*r.Float32() - 1
	}
	teraflop := 2 * math.Pow(float64(size), 3) / 1e12

	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "\n%s\nmatmul of %d³\tTFLOP/s\tx not narrowed\tTFLOP/s with copies\n", a.Info(), size)
	var base time.Duration
	for i, c := range matmulCases {
		m := kernels.Matrix{Type: c.weights, K: size, Rows: size}
		bytes, err := m.Type.Size([]int64{int64(size), int64(size)})
		if err != nil {
			return err
		}
		for range bytes {
			m.Data = append(m.Data, byte(r.Uint32())&0xb7) // any two make an f16 below 1/2
		}
		device, whole, err := timeMatmul(a, m, x, c.narrowing, repeats, job.Rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		if i == 0 {
			base = device
		}
		fmt.Fprintf(w, "%s\t%.3g\t%.2f\t%.3g\n", c.name,
			teraflop/device.Seconds(), base.Seconds()/device.Seconds(), teraflop/whole.Seconds())
	}
	return w.Flush()
}

// timeMatmul returns the mean time on the adapter, and the best of a whole call.
// The first is a difference of two times, so its best would be too low.
func timeMatmul(
	a *kernels.Adapter, m kernels.Matrix, x kernels.Activations, n kernels.Narrowing, repeats, rounds int,
) (device, whole time.Duration, err error) {
	w, err := a.Upload(m)
	if err != nil {
		return 0, 0, err
	}
	defer w.Release()
	var result []float32
	whole = math.MaxInt64
	for range rounds {
		took, err := w.DeviceTime(x, n, repeats)
		if err != nil {
			return 0, 0, err
		}
		began := time.Now()
		if result, err = w.Multiply(result, x, n); err != nil {
			return 0, 0, err
		}
		device += took / time.Duration(rounds)
		whole = min(whole, time.Since(began))
	}
	return device, whole, checkFirstColumn(m, x, n, result)
}

// checkFirstColumn keeps a wrong result from being given a speed.
func checkFirstColumn(m kernels.Matrix, x kernels.Activations, n kernels.Narrowing, got []float32) error {
	want, err := kernels.Reference(m, kernels.Activations{Values: x.Values[:m.K]}, n)
	if err != nil {
		return err
	}
	score := measure.Columns(got, want, m.Rows, 1)[0].NMSE()
	if !(score < 1e-5) {
		return fmt.Errorf("the result is wrong: its NMSE is %g", score)
	}
	return nil
}
