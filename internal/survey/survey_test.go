//go:build cgo

package survey

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/testenv/loaded"
	"github.com/rangeprof/rangeprof/kernels"
)

func TestTheAdapterPasses(t *testing.T) {
	r := must(Run(t.Context(), kernels.Options{}, child.Options{}))
	if r.Failure() != "" || len(r.Checks) != len(allChecks(nil)) || r.Adapter != device.Info().String() {
		t.Errorf("%s\n%+v", r.Failure(), r)
	}
	for _, a := range r.Accuracies {
		// No f32 function is exact, and WGSL's widest limit is 2^-11.
		if !(a.Error > 1e-8 && a.Error < 0x1p-11) {
			t.Errorf("%+v", a)
		}
	}
}

func TestSizesBelowOnAndOffTheWorkgroup(t *testing.T) {
	bounds := boundsOf(must(measureBuiltins(device)))
	for _, n := range []int{1, threads - 1, threads, threads + 1, 3*threads + 5} {
		checks := []check{
			arithmeticCheck(n), normCheck(n, false), normCheck(n, true), quantizeCheck(n),
			softmaxCheck(n, bounds), ropeCheck(n, bounds), swigluCheck(n, bounds),
		}
		// A tile has 4 tokens, and 512 values of each.
		for _, c := range slices.Concat(dotChecks(n, 128, 3), dotChecks(n, 512, 4), dotChecks(n, 640, 5)) {
			checks = append(checks, c)
		}
		for _, c := range checks {
			if r := must(c.evaluate(device)); r.Wrong > 0 || r.Values == 0 {
				t.Errorf("at %d: %+v", n, r)
			}
		}
	}
}

func TestBehavioursCanBeToldApart(t *testing.T) {
	const separate = "exact_add(exact_mul(bitcast<u32>(a), bitcast<u32>(b)), c)"
	for multiplyAdd, want := range map[string]string{
		exactFMA:              "fused",
		separate:              "not fused",
		"bitcast<u32>(a * b)": "neither fused nor not fused",
	} {
		if got := must(fusingTest("", multiplyAdd).observe(device)).Observed; got != want {
			t.Errorf("%s is %s, want %s", multiplyAdd, got, want)
		}
	}
	for _, c := range behaviourTests() {
		if slices.Equal(c.behaviours[0].gives, c.behaviours[1].gives) {
			t.Errorf("%s cannot tell its behaviours apart", c.name)
		}
	}
}

func TestFMAReferenceAgainstBigNumbers(t *testing.T) {
	const precision = 1024 // bits, enough for any such sum
	twiceRounded := 0
	for o := range slices.Chunk(operands(20000), 3) {
		a := float64(o[0])
		b := float64(o[1])
		c := float64(o[2])
		if math.IsNaN(a*b+c) || math.IsInf(a*b+c, 0) {
			continue
		}
		sum := new(big.Float).SetPrec(precision).Mul(big.NewFloat(a), big.NewFloat(b))
		want, _ := sum.Add(sum, big.NewFloat(c)).Float32()
		if got := fma32(o[0], o[1], o[2]); math.Float32bits(got) != math.Float32bits(want) {
			t.Fatalf("fma of %x is %x, want %x", o, got, want)
		}
		if float32(math.FMA(a, b, c)) != want {
			twiceRounded++
		}
	}
	if twiceRounded == 0 {
		t.Error("no operands would catch a sum that is rounded twice")
	}
}

func TestNormReferenceAgainstFloat64(t *testing.T) {
	for _, magnitude := range []float64{1, 1e-3} { // at the second, epsilon is most of the root
		row := newRandom().uniform(300, -magnitude, magnitude)
		sum := 0.0
		for _, x := range row {
			sum += float64(x) * float64(x)
		}
		for i, got := range rmsNorm(row) {
			if want := float64(row[i]) / math.Sqrt(sum/300+1e-6); !(math.Abs(float64(got)/want-1) < 4*ulp) {
				t.Fatalf("value %d is %g, want %g", i, got, want)
			}
		}
	}
}

func TestDotReferenceAgainstGGMLsDequantization(t *testing.T) {
	loaded.GPU(t)
	const q1, k = 41, 384
	p := newDot(5, k, 2)
	weights := make([]float32, p.rows*k)
	columns := make([]float32, p.tokens*k)
	ggml.Type(q1).Decode(weights, p.weights)
	ggml.Type(gguf.Q8_0).Decode(columns, p.columns)
	m := kernels.Floats(weights, k, p.rows, 1)
	want := must(kernels.Reference(m, kernels.Activations{Values: columns}, kernels.Narrowing{}))
	for i, got := range p.reference(fma32) {
		if !(math.Abs(float64(got-want[i])) < 1e-5) { // the sums are about 4
			t.Errorf("value %d is %g, want %g", i, got, want[i])
		}
	}
}

func TestQuantizeReferenceAgainstGGML(t *testing.T) {
	loaded.GPU(t)
	if err := ggml.LoadStandalone(); err != nil {
		t.Fatal(err)
	}
	for block := range slices.Chunk(quantizeInputs(100), q8Len) {
		data := ggml.Type(gguf.Q8_0).Quantize(block, q8Len)
		want := []float32{float16.Frombits(binary.LittleEndian.Uint16(data)).Float32()}
		for _, level := range data[2:] {
			want = append(want, float32(int8(level)))
		}
		if got := quantize(block); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestEveryKernelCanBeRecordedForThePage(t *testing.T) {
	p := must(newPage("test"))
	if len(p.Checks) != len(exactChecks()) || len(p.BehaviourTests) != len(behaviourTests()) {
		t.Fatalf("the page has %d checks and %d controls", len(p.Checks), len(p.BehaviourTests))
	}
	for _, c := range p.Checks {
		for i, word := range slices.Sorted(slices.Values(c.Job.order)) {
			if int(word) != i {
				t.Fatalf("%s: word %d of the output has no expected value", c.Name, i)
			}
		}
	}
}
