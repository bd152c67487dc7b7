package survey

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/survey/result"
	"github.com/rangeprof/rangeprof/kernels"
)

// A behaviourTest finds which of the things that WGSL allows an adapter does.
type behaviourTest struct {
	name       string
	run        kernel
	behaviours []behaviour
}

type behaviour struct {
	name  string
	gives []float32
}

func (c behaviourTest) observe(d gpu.Device) (result.Behaviour, error) {
	got, err := c.run(d)
	if err != nil {
		return result.Behaviour{}, fmt.Errorf("%s: %w", c.name, err)
	}
	for _, b := range c.behaviours {
		if slices.Equal(got, b.gives) {
			return result.Behaviour{Name: c.name, Observed: b.name}, nil
		}
	}
	neither := fmt.Sprintf("neither %s nor %s", c.behaviours[0].name, c.behaviours[1].name)
	return result.Behaviour{Name: c.name, Observed: neither}, nil
}

func behaviourTests() []behaviourTest {
	subnormal := func(name string, x, y float32) behaviourTest {
		return behaviourTest{name, apply("x * y", []float32{x}, []float32{y}), []behaviour{
			{"kept", []float32{x * y}}, {"flushed", []float32{0}},
		}}
	}
	xs := newRandom().uniform(threads, 1, 1000)
	return []behaviourTest{
		fusingTest("a*b+c", operators),
		fusingTest("fma(a, b, c)", builtinFMA),
		subnormal("subnormal operands", 0x1p-130, 0x1p30),
		subnormal("subnormal results", 0x1p-100, 0x1p-30),
		{"f16 round trip by pack2x16float", apply("unpack2x16float(pack2x16float(vec2(x, y))).x", xs, xs), []behaviour{
			{"rounded to nearest", kernels.Narrowing{Scale: kernels.Fixed}.Column(xs)}, {"removed by the compiler", xs},
		}},
	}
}
