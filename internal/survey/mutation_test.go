//go:build cgo

package survey

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

// A mutant is a device that changes some text in every shader.
type mutant struct {
	gpu.Device
	edits []string // in pairs: from, to
}

func (m *mutant) Run(passes []gpu.Pass, read func([]byte)) error {
	passes = slices.Clone(passes)
	for i, p := range passes {
		passes[i].Shader = strings.NewReplacer(m.edits...).Replace(p.Shader)
	}
	return m.Device.Run(passes, read)
}

type mutation struct {
	name   string
	edits  []string
	checks []string // how the name of each check that must fail starts
}

const (
	narrowing   = "v = narrow4(v, shift, params.overflow);"
	scalingBack = "sums * bitcast<f32>(u32(127 - shifts[at]) << 23u)"
	prescale    = "var shift = params.prescale;"
)

var bothMatmuls = []string{"dense product at 2^-6, 22", "routed product"}

var mutations = []mutation{
	{
		"no narrowing",
		[]string{narrowing, "v = bitcast<vec4u>(bitcast<vec4f>(v) * bitcast<f32>(u32(127 + shift) << 23u));"},
		append(bothMatmuls, "narrow all"),
	},
	{
		"no scaling back",
		[]string{scalingBack, "sums + f32(shifts[at] * 0)"},
		append(bothMatmuls, "inside both windows"),
	},
	{"scaling twice", []string{narrowing, "v = narrow4(v, 2 * shift, params.overflow);"}, bothMatmuls},
	{"scaling back twice", []string{"127 - shifts[at]", "127 - 2 * shifts[at]"}, bothMatmuls},
	{"2^-5 for 2^-6", []string{prescale, "var shift = params.prescale + 1;"}, bothMatmuls},
	{"2^-7 for 2^-6", []string{prescale, "var shift = params.prescale - 1;"}, bothMatmuls},
	{
		"a clamp for the prescale",
		[]string{
			"shift = clamp(shift, MIN_SHIFT, MAX_SHIFT);", "shift = 0;",
			narrowing, "v = narrow4(v, 0, HALF_MAX);",
		},
		bothMatmuls,
	},
	{
		"a clamp that takes inf",
		[]string{"value, magnitude >= INFINITY", "value, magnitude > INFINITY"},
		[]string{"NaN and inf stay non-finite under"},
	},
	{"ties away from zero", []string{"- 1u + odd", ""}, []string{"narrow all"}},
	{"an f32 accumulator for f16", []string{"if HALF_SUM", "if false"}, []string{"product with an f16"}},
	{"the wrong expert", []string{"tile.first_row + min", "min"}, []string{"routed product"}},
	{
		"a transposed store",
		[]string{"(at - params.first_column) * params.rows + r", "r * tile.columns + column"},
		[]string{"dense product"},
	},
	{
		"a transposed store of the dot",
		[]string{"(first_token + t) * params.rows + id.x", "id.x * params.tokens + first_token + t"},
		[]string{"q1_0 · q8_0, 512×128, tiled"},
	},
	{
		"a dropped weight",
		[]string{
			"4u * id.x + vec4(0u, 1u, 2u, 3u) < vec4(params.k)",
			"4u * id.x + vec4(0u, 1u, 2u, 3u) < vec4(params.k - 1u)",
		},
		append(bothMatmuls, "dequantize q4_K"),
	},
	{
		"a dropped weight of the norm",
		[]string{"y = exact_mul(y, values[i]);", ""},
		[]string{"RMS norm, rows of 1000, fused"},
	},
	{
		"a dropped epsilon",
		[]string{"exact_add(mean, params.epsilon)", "mean"},
		[]string{"RMS norm, rows of 1000, fused"},
	},
	{
		"an fma that rounds twice",
		[]string{exactFMA, "exact_add(exact_mul(bitcast<u32>(a), bitcast<u32>(b)), c)"},
		[]string{"q1_0 · q8_0, 256×2048, plain"},
	},
	{"lost bits forgotten", []string{" | u32(lost.x != 0u)", ""}, []string{"fma, division"}},
	{
		"levels rounded to even",
		[]string{"trunc(x) + select(0.0, sign(x), abs(x - trunc(x)) >= 0.5)", "round(x)"},
		[]string{"quantize"},
	},
	{"the maximum left in", []string{" - largest)", ")"}, []string{"softmax"}},
	{"a turn the wrong way", []string{"- values[second] * sin", "+ values[second] * sin"}, []string{"RoPE"}},
	{"a gate a little off", []string{"(1.0 + exp", "(1.001 + exp"}, []string{"SwiGLU"}},
}

// barriers gives the comment of each barrier, and a check that needs it.
var barriers = map[string]string{
	"the maximum is complete":         "product scaled by each column",
	"the step is loaded":              "dense product at 2^-6, 22",
	"the step is used up":             "dense product at 2^-6, 22",
	"the blocks are unpacked":         "q1_0 · q8_0, 64×6144, tiled",
	"the blocks are used up":          "q1_0 · q8_0, 64×6144, tiled",
	"each invocation's sum is stored": "RMS norm, rows of 1000, fused",
	"the sums are halved":             "RMS norm, rows of 1000, fused",
	"the maxima are stored":           "softmax",
	"the exponentials are summed":     "softmax",
}

func TestEachMutantFailsItsChecks(t *testing.T) {
	checks := map[string]check{}
	for _, c := range allChecks(boundsOf(must(measureBuiltins(device)))) {
		checks[must(c.evaluate(device)).Name] = c
	}
	all := slices.Clone(mutations)
	// lavapipe runs invocations in a fixed order. On a GPU a race can be won by luck.
	if device.Info().Software {
		for comment, name := range barriers {
			removal := []string{"workgroupBarrier(); // " + comment, ""}
			all = append(all, mutation{"no barrier where " + comment, removal, []string{name}})
		}
	}
	for _, m := range all {
		t.Run(m.name, func(t *testing.T) {
			for _, prefix := range m.checks {
				wantFailure(t, m, prefix, checks)
			}
		})
	}
}

// wantFailure runs the checks whose names start with prefix on a mutant.
func wantFailure(t *testing.T, m mutation, prefix string, checks map[string]check) {
	t.Helper()
	ran := 0
	for name, c := range checks {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		ran++
		d := &mutant{Device: device, edits: m.edits}
		if r := must(c.evaluate(d)); r.Wrong == 0 {
			t.Errorf("%s passes", name)
		}
	}
	if ran == 0 {
		t.Errorf("no check is called %s", prefix)
	}
}

// withNaN is a device whose results each have a number turned to NaN.
type withNaN struct{ gpu.Device }

func (s withNaN) Run(passes []gpu.Pass, read func([]byte)) error {
	return s.Device.Run(passes, func(data []byte) {
		values := slices.Clone(gpu.View[float32](data))
		values[slices.IndexFunc(values, func(v float32) bool { return !math.IsNaN(float64(v)) })] = float32(math.NaN())
		read(gpu.View[byte](values))
	})
}

func TestOneNaNFailsEveryCheck(t *testing.T) {
	r := must(survey(withNaN{device}))
	for _, c := range r.Checks {
		if c.Wrong == 0 {
			t.Errorf("%s passes", c.Name)
		}
	}
	for _, a := range r.Accuracies {
		if !math.IsNaN(float64(a.Error)) {
			t.Errorf("%+v hides the NaN", a)
		}
	}
}

// An adapter with a rough exp gets a tolerance to match, but only so far.
func TestTolerancesFollowTheMeasurements(t *testing.T) {
	for factor, passes := range map[string]bool{"1.001": true, "1.1": false} {
		d := &mutant{Device: device, edits: []string{
			"return exp(x)", "return " + factor + " * exp(x)",
			"+ exp(-x)", "+ " + factor + " * exp(-x)",
		}}
		r := must(swigluCheck(1000, boundsOf(must(measureBuiltins(d)))).evaluate(d))
		if (r.Wrong == 0) != passes || r.Error < 5e-4 {
			t.Errorf("with exp times %s: %+v", factor, r)
		}
	}
}
