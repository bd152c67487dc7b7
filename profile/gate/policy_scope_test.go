package gate

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

const bareCheck = "kinds = ['input']\nbackend = 'all'"

func TestTheTableOfGates(t *testing.T) {
	const eighth = "prescale = '2^-3'\n"
	const override = "[[override]]\nrole = 'ffn_down'\n"
	for _, c := range []struct {
		policy string
		kind   profile.Kind
		edge   float32
	}{
		{bareCheck, profile.Input, 65504},
		{bareCheck, profile.BlockSum, 65504},
		{bareCheck, profile.RunningSum, 65504},
		{bareCheck, profile.Key, 65504},
		{bareCheck, profile.Score, 65504},
		{bareCheck, profile.ValueSum, 65504},
		{"", profile.BlockSum, 65504},
		{"window = [0, 1e9]", profile.RunningSum, 65504},
		{eighth, profile.BlockSum, 524032},
		{eighth, profile.Output, 524032},
		{eighth, profile.RunningSum, 524032},
		{eighth + "dtype = 'q8_0'", profile.Output, 524032},
		{eighth + "margin.top = 2", profile.Output, 262016},
		{"prescale = 4", profile.Output, 16376},
		{override + eighth, profile.Output, 524032},
		{eighth + override + "prescale = 1", profile.BlockSum, 65504},
		{eighth + override + "kind = 'output'\nprescale = '2^-1'", profile.Output, 131008},
		{eighth + "backend = 'vulkan'", profile.Output, 524032},
		{eighth + "backend = 'cuda'", profile.BlockSum, 524032},
		{eighth + "backend = 'all'", profile.Key, 65504},
		{eighth + "backend = 'all'", profile.Value, 65504},
		{eighth + "backend = 'all'", profile.Query, 65504},
		{eighth + "backend = 'all'", profile.Score, 65504},
		{eighth + "backend = 'all'", profile.ValueSum, 65504},
		{eighth + "kinds = ['output']", profile.Output, 65504},
	} {
		above := math.Nextafter32(c.edge, math.MaxFloat32)
		gateCase{policy: c.policy, block: columnsOf(c.kind, 1, c.edge-1), want: profile.Pass}.check(t)
		gateCase{policy: c.policy, block: columnsOf(c.kind, 1, above), want: profile.Fail}.check(t)
	}
}

func TestWhatAGateLeavesAlone(t *testing.T) {
	f16 := func(r *profile.Run) { r.Sites[1].WeightType = "f16" }
	inputsOnly := func(r *profile.Run) { r.Kinds = []profile.Kind{profile.Input} }
	bound := columnsOf(profile.RunningSum, 1, 30000)
	bound.Bound = true
	for _, c := range []gateCase{
		{bareCheck, columnsOf(profile.NormInput, 1, 7e4), nil, profile.Pass},
		{bareCheck, columnsOf(profile.BlockSum, 1, 7e4), f16, profile.Pass},
		{"", columnsOf(profile.BlockSum, 1, 7e4), f16, profile.Pass},
		{"", columnsOf(profile.Score, 1, 7e4), nil, profile.Pass},
		{"dtype = 'bf16'", columnsOf(profile.Output, 1, 7e4), nil, profile.Pass},
		{"kinds = ['input']", columnsOf(profile.BlockSum, 1, 7e4), nil, profile.Pass},
		{"backend = 'metal'\nprescale = '2^-1'", columnsOf(profile.Output, 1, 7e6), nil, profile.Pass},
		{bareCheck, inputs(1, 1), inputsOnly, profile.Unjudged},
		{"prescale = '2^-6'", inputs(1, 1), inputsOnly, profile.Unjudged},
		{"kinds = ['input']", inputs(1, 1), inputsOnly, profile.Pass},
		{"prescale = 2", bound, nil, profile.Pass},
		{"prescale = 4", bound, nil, profile.Unjudged},
	} {
		c.check(t)
	}
}

func TestARunComputesTheSumsThatItsPrescaleNeeds(t *testing.T) {
	for text, want := range map[string]float64{
		"prescale = '2^-6'": 65504, "prescale = 8": 8188, "prescale = 8\nkinds = ['input']": math.Inf(1),
		"[[override]]\nrole = 'ffn_up'\nprescale = 8": 8188,
	} {
		policy := must(parsePolicy(t, "format = 1\n"+text))
		if got := policy.LowestBoundedEdge(); min(got, 65504) != min(want, 65504) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestAFailureNamesItsBackends(t *testing.T) {
	run := testRun(2)
	run.Kinds = profile.Kinds
	for want, block := range map[*[]string]*profile.Block{
		{"CUDA/HIP", "Vulkan", "Metal", "WebGPU"}: inputs(1, 7e4),
		{"CUDA/HIP", "Vulkan", "WebGPU"}:          columnsOf(profile.Output, 1, 7e4),
	} {
		failures := assess(t, save(t, run, inputs(0, 1), block), DefaultPolicy()).Failures(true)
		if len(failures) != 1 || !slices.Equal(failures[0].Backends, *want) {
			t.Errorf("%s: got %+v, want %q", block.Kind, failures, *want)
		}
	}
}

func TestTheGatePassesJustThePrescalesThatFit(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 1))
	magnitude := func() float32 { return float32(math.Exp2(random.Float64() * 22)) }
	for range 12 {
		run := testRun(2)
		run.Kinds = profile.Kinds
		run.Sites[1].WeightType = []string{"q4_1", "f16", "bf16"}[random.IntN(3)]
		path := save(t, run, inputs(0, 0.01), inputs(1, magnitude()/16),
			columnsOf(profile.BlockSum, 1, magnitude()), columnsOf(profile.Output, 1, magnitude()))
		for _, backend := range []string{"", "cpu", "vulkan", "metal"} {
			policy := Policy{Backend: backend}
			fit := FitOf(policy.backendsFor(profile.Output), assess(t, path, policy).Ranges)
			least, most := fit.Prescales()
			for _, exponent := range []int{least - 1, least, most, most + 1} {
				policy.Rule = RuleOf(profile.Prescaled(exponent))
				passes := assess(t, path, policy).Verdict(true) == profile.Pass
				if passes != (least <= exponent && exponent <= most) {
					t.Errorf("on %q, 2^%d to 2^%d fit, and 2^%d passes: %v", backend, most, least, exponent, passes)
				}
			}
		}
	}
}
