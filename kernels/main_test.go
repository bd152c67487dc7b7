//go:build cgo

package kernels

import (
	"log"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv/adapter"
)

// shared is opened once, so that each shader is compiled once.
var shared *Adapter

func TestMain(m *testing.M) {
	adapter.Restart()
	var err error
	if shared, err = Open(Options{}); err != nil {
		log.Fatal(err)
	}
	defer shared.Close()
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(3, 4)) }

func uniform(r *rand.Rand, n int, magnitude float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(magnitude * (2*r.Float64() - 1))
	}
	return values
}

func multiply(a *Adapter, m Matrix, x Activations, n Narrowing) []float32 {
	w := must(a.Upload(m))
	defer w.Release()
	return must(w.Multiply(nil, x, n))
}

// wantSame fails unless the values are equal, where any NaN equals any other.
func wantSame(t testing.TB, name string, got, want []float32) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %d values, want %d", name, len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] && (!math.IsNaN(float64(got[i])) || !math.IsNaN(float64(want[i]))) {
			t.Fatalf("%s: value %d is %g, want %g", name, i, got[i], want[i])
		}
	}
}

func nmse(got, want []float32) float64 {
	var off, size float64
	for i, w := range want {
		d := float64(got[i]) - float64(w)
		off += d * d
		size += float64(w) * float64(w)
	}
	return off / size
}

func TestOpenByName(t *testing.T) {
	info := shared.Info()
	if info.Name == "" || info.API == "" || info.API == "vulkan" && !strings.ContainsAny(info.Driver, "0123456789") {
		t.Errorf("%+v lacks a name or a driver's version", info)
	}
	a := must(Open(Options{Name: strings.ToUpper(info.Name)}))
	defer a.Close()
	if a.Info() != info {
		t.Errorf("opened %s, want %s", a.Info(), info)
	}
	_, err := Open(Options{Name: "abacus"})
	if err == nil || !strings.Contains(err.Error(), info.Name) {
		t.Errorf("got %v, want a list of the adapters", err)
	}
}
