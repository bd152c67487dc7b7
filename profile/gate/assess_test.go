package gate

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func assess(t *testing.T, path string, policy Policy) *Assessment {
	t.Helper()
	ok(t, policy.Validate())
	p := must(profile.Open(path))
	defer p.Close()
	return must(CheckPolicy(t.Context(), p, &policy))
}

func columnsOf(kind profile.Kind, site int, maxAbs ...float32) *profile.Block {
	b := inputs(site, maxAbs...)
	b.Kind = kind
	return b
}

// A gateCase is a run of two q4_K sites, ffn_up and ffn_down, with every kind
// recorded. The first has ordinary columns, and the second the block.
type gateCase struct {
	policy string
	block  *profile.Block
	alter  func(*profile.Run)
	want   profile.Verdict
}

func (c gateCase) check(t *testing.T) {
	t.Helper()
	run := testRun(2)
	run.Kinds = profile.Kinds
	if c.alter != nil {
		c.alter(&run)
	}
	path := save(t, run, inputs(0, 1), columnsOf(profile.Output, 0, 1), c.block)
	if a := assess(t, path, must(parsePolicy(t, "format = 1\n"+c.policy))); a.Verdict(true) != c.want {
		t.Errorf("%q on %s %v: verdict %v, want %v; %+v %q %q",
			c.policy, c.block.Kind, c.block.MaxAbs, a.Verdict(true), c.want, a.Findings, a.Unmet, a.Shortfalls)
	}
}

func TestAPolicysEdgesAreInside(t *testing.T) {
	for _, c := range []struct {
		policy        string
		kind          profile.Kind
		edge, outward float32
	}{
		{"", profile.Input, 65504, 1e30},
		{"prescale = '2^-6'", profile.Input, 4192256, 1e30},
		{"prescale = '2^-6'", profile.Input, 0x1p-8, 0},
		{"prescale = '2^-6'\nmargin.top = 4", profile.Input, 1048064, 1e30},
		{"prescale = '2^-6'\nmargin.bottom = 2", profile.Input, 0x1p-7, 0},
		{"prescale = '2^-6'\nkinds = ['all']", profile.Score, 65504, 1e30},
		{"dtype = 'q8_0'", profile.Input, 8319008, 1e30},
		{"dtype = 'q8_0'", profile.Input, 0.00775146484375, 0},
		{"dtype = 'bf16'", profile.Input, 3.3895313892515355e38, math.MaxFloat32},
		{"[[override]]\nrole = '*_down'\nprescale = '2^-6'", profile.Input, 4192256, 1e30},
		{
			"[[override]]\nweight_type = 'Q4_K'\nprescale = '2^-6'\n" +
				"[[override]]\nsite = 'blk.0.ffn_down'\nmargin.top = 2",
			profile.Input, 2096128, 1e30,
		},
		{"[[override]]\nrole = 'ffn_up'\nprescale = '2^-6'", profile.Input, 65504, 1e30},
	} {
		for v, want := range map[float32]profile.Verdict{
			c.edge: profile.Pass, math.Nextafter32(c.edge, 1): profile.Pass,
			math.Nextafter32(c.edge, c.outward): profile.Fail,
		} {
			gateCase{policy: c.policy, block: columnsOf(c.kind, 1, v), want: want}.check(t)
		}
	}
}

func TestKindsJoinTheGate(t *testing.T) {
	nan := columnsOf(profile.NormInput, 1, 1)
	bound := columnsOf(profile.Score, 1, 30000)
	nan.Nonfinite[0], bound.Bound = 1, true
	inputsOnly := func(r *profile.Run) { r.Kinds = []profile.Kind{profile.Input} }
	gap := func(r *profile.Run) { r.Gaps = []profile.Gap{{Kind: profile.Score, Reason: "unread"}} }
	for _, c := range []gateCase{
		{"kinds = ['input']", columnsOf(profile.Output, 1, 7e4), nil, profile.Pass},
		{"kinds = []", columnsOf(profile.Output, 1, 7e4), nil, profile.Pass},
		{"kinds = ['score']", columnsOf(profile.Output, 1, 7e4), nil, profile.Pass},
		{"kinds = ['output']", columnsOf(profile.Output, 1, 7e4), nil, profile.Fail},
		{"kinds = ['output']", inputs(1, 7e4), nil, profile.Fail},
		{"kinds = ['all']", columnsOf(profile.Output, 1, 1e-9), nil, profile.Pass}, // and the model has no attention
		{"kinds = ['all']\ndtype = 'bf16'", columnsOf(profile.Output, 1, 7e4), nil, profile.Pass},
		{"", columnsOf(profile.Output, 1, 65504), nil, profile.Fail}, // clamped
		{"", nan, nil, profile.Fail},
		{"kinds = ['score']", inputs(1, 1), inputsOnly, profile.Unjudged},
		{"kinds = ['score']", inputs(1, 1), gap, profile.Unjudged},
		{"kinds = ['output']", inputs(1, 1), gap, profile.Pass},
		{"kinds = ['score']", bound, nil, profile.Pass},
		{"kinds = ['score']\nmargin.top = 4", bound, nil, profile.Unjudged},
		{"backend = 'vulkan'", inputs(1, 1), inputsOnly, profile.Unjudged},
	} {
		c.check(t)
	}
}

func TestABackendGatesWhatItNarrows(t *testing.T) {
	f16 := func(r *profile.Run) { r.Sites[1].WeightType = "f16" }
	for _, c := range []gateCase{
		{"backend = 'cpu'", inputs(1, 9.1e4), nil, profile.Pass},
		{"backend = 'cpu'", inputs(1, 9.1e4), f16, profile.Fail},
		{"backend = 'cpu'", inputs(1, 1e-5), f16, profile.Fail},
		{"backend = 'cpu'\nprescale = 1", inputs(1, 9.1e4), nil, profile.Fail},
		{"backend = 'vulkan'", inputs(1, 9.1e4), nil, profile.Fail},
		{"backend = 'vulkan'\nprescale = '2^-6'", inputs(1, 9.1e4), nil, profile.Pass},
		{"backend = 'vulkan'", columnsOf(profile.Output, 1, 7e4), nil, profile.Fail},
		{
			"backend = 'vulkan'", columnsOf(profile.Output, 1, 7e4),
			func(r *profile.Run) { r.Sites[1].Precision = "f32" }, profile.Pass,
		},
		{"backend = 'metal'", columnsOf(profile.Output, 1, 7e4), nil, profile.Pass},
		{"backend = 'HIP'", columnsOf(profile.BlockSum, 1, 145894), nil, profile.Fail},
		{"backend = 'cuda'", columnsOf(profile.BlockSum, 1, 145894), f16, profile.Pass},
		{"backend = 'vulkan'", columnsOf(profile.NormInput, 1, 7e4), nil, profile.Pass},
	} {
		c.check(t)
	}
}

func TestEachSiteOfASharedActivationIsHeld(t *testing.T) {
	run := testRun(2)
	run.Kinds = profile.Kinds
	run.Sites[1].Shares = run.Sites[0].Name
	run.Sites[1].WeightType = "f16"
	path := save(t, run, inputs(0, 9.1e4), inputs(1, 9.1e4))
	for _, policy := range []Policy{
		{Backend: "cpu"},
		{Overrides: []Override{{Role: "ffn_up", Rule: RuleOf(profile.Prescaled(-6))}}},
	} {
		failures := assess(t, path, policy).Failures(true)
		if len(failures) != 1 || failures[0].Site.Role != "ffn_down" {
			t.Errorf("%+v gave %+v", policy, failures)
		}
	}
}

func TestWhatIsAllowedBelow(t *testing.T) {
	// At f16 the step is 2^-24, so an rms of 1e-6 costs 2.96e-4, and one of 1e-5 a hundredth
	// of that. The costlier column is not the one with the smaller maximum.
	low := inputs(1, 2e-5, 4e-5, 1, 1)
	low.RMS[0], low.RMS[1] = 1e-5, 1e-6
	for policy, want := range map[string]profile.Verdict{
		"": profile.Fail, "below.share = 0.5": profile.Pass, "below.share = 0.49": profile.Fail,
		"below.nmse = 3.1e-4": profile.Pass, "below.nmse = 2.8e-4": profile.Fail,
		"below = {share = 0.25, nmse = 1}":                   profile.Fail,
		"[[override]]\nrole = 'ffn_down'\nbelow.nmse = 5e-4": profile.Pass,
	} {
		gateCase{policy, low, nil, want}.check(t)
	}
	low.RMS[1] = float32(math.NaN())
	gateCase{"below.nmse = 0.5", low, nil, profile.Fail}.check(t)
}

func TestFaultsTheControlRunAndProvenance(t *testing.T) {
	fault := func(repaired bool) func(*profile.Run) {
		return func(r *profile.Run) { r.Faults = []profile.Fault{{Site: "blk.0.ffn_down", Repaired: repaired}} }
	}
	control := func(c profile.Control) func(*profile.Run) { return func(r *profile.Run) { r.Control = &c } }
	origin := func(r *profile.Run) {
		r.Engine = profile.Engine{
			Build: "b9222", Devices: []profile.Device{{Name: "Vulkan0", Description: "Example GPU"}},
		}
		r.Sites[0].Products = map[string]int64{"Vulkan0": 9, "CPU": 1}
		r.Sites[1].Experts = 4
	}
	b := inputs(1, 1, 1, 1)
	b.Expert = []int32{3, 0, 3}
	for _, c := range []gateCase{
		{"", b, fault(true), profile.Fail},
		{"allow_repaired = true", b, fault(true), profile.Pass},
		{"allow_repaired = true", b, fault(false), profile.Fail},
		{"", b, control(profile.Control{Differing: 3, Worst: 0.05}), profile.Pass},
		{"", b, control(profile.Control{Worst: 0.051}), profile.Fail},
		{"", b, control(profile.Control{Nonfinite: 1}), profile.Fail},
		{"coverage = {tokens = 4, experts = 0.5}\nengine = {build = 'b92*', device = '*gpu'}", b, origin, profile.Pass},
		{"coverage.tokens = 5", b, origin, profile.Fail},
		{"coverage.experts = 0.51", b, origin, profile.Fail},
		{"engine.build = 'b9223'", b, origin, profile.Fail},
		{"engine.build = '*'", b, nil, profile.Fail},
		{"engine.device = 'CPU'", b, origin, profile.Fail},
	} {
		c.check(t)
	}
}

func TestACauseStandsBeforeItsEffects(t *testing.T) {
	run := testRun(3)
	run.Faults = []profile.Fault{
		{Site: "blk.0.ffn_down", Clamped: true, Kind: profile.Output},
		{Site: "blk.1.ffn_up", Kind: profile.Input},
	}
	var blocks []*profile.Block
	for _, kind := range []profile.Kind{profile.ValueSum, profile.Score, profile.Value, profile.Key, profile.Query} {
		blocks = append(blocks, columnsOf(kind, 2, 7e4))
	}
	blocks = append(blocks, columnsOf(profile.Output, 1, 65504), columnsOf(profile.Output, 0, 7e4),
		columnsOf(profile.BlockSum, 0, 7e4), inputs(0, 4e4))
	var got []string
	for _, f := range assess(t, save(t, run, blocks...), Policy{}).Findings {
		got = append(got, fmt.Sprint(f.Problem, " ", f.Kind))
	}
	want := []string{
		"clamped output", "near input", "above block_sum", "above output",
		"nonfinite input", "above query", "above key", "above value", "above score", "above value_sum",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestNoiseAfterAFaultPredictsNothing(t *testing.T) {
	for repaired, want := range map[bool]int{true: 2, false: 1} {
		run := testRun(4)
		run.Faults = []profile.Fault{{Site: "blk.0.ffn_down", Repaired: repaired}}
		metal := must(FindBackend("metal"))
		a := assess(t, save(t, run, inputs(1, 9e4), inputs(2, 9e4)), Policy{})
		if got := metal.Predict(a.Ranges); len(got) != want {
			t.Errorf("repaired %v: got %d predictions, want %d", repaired, len(got), want)
		}
	}
}

func TestCrossedMarginsStillHoldTheTop(t *testing.T) {
	const policy = "window = [1, 100]\nmargin = {top = 20, bottom = 20}\nbelow.share = 1"
	gateCase{policy: policy, block: inputs(1, 5), want: profile.Pass}.check(t)
	gateCase{policy: policy, block: inputs(1, 6), want: profile.Fail}.check(t)
}

func TestOnlyAWholeRunCanCoverTooLittle(t *testing.T) {
	shard := func(r *profile.Run) { r.Shards = []profile.Shard{{Index: 1, Of: 2}} }
	gateCase{policy: "coverage.tokens = 8", block: inputs(1, 1), want: profile.Fail}.check(t)
	gateCase{policy: "coverage.tokens = 8", block: inputs(1, 1), alter: shard, want: profile.Unjudged}.check(t)
}

func TestFindingsAreTheWorstOfEachSiteInGraphOrder(t *testing.T) {
	nan := inputs(2, 1, 1, 1)
	nan.Nonfinite[1], nan.Nonfinite[2] = 1, 9
	path := save(t, testRun(5),
		inputs(4, 32751, 2e-4), inputs(3, 40000, 1e-4), nan, inputs(1, 7e4, 9e4, 9e4, 1e-5, 1e-6))
	var got []string
	for _, f := range assess(t, path, Policy{}).Findings {
		got = append(got, fmt.Sprint(f.Problem, " ", f.Site.Name, " ", f.Position, f.Columns, f.Gates))
	}
	want := []string{
		"above blk.0.ffn_down 1 3 true", "below blk.0.ffn_down 4 2 true", "nonfinite blk.1.ffn_up 1 2 true",
		"near blk.1.ffn_down 0 0 false", "near blk.1.ffn_down 1 0 false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestAnOverrideTakesTheHeadAsReportsShowIt(t *testing.T) {
	head := func(r *profile.Run) { r.Sites[1].Name, r.Sites[1].Role = "output", "output" }
	for match, want := range map[string]profile.Verdict{
		"site = 'output.weight'": profile.Pass,
		"role = 'output.weight'": profile.Pass,
		"site = 'output'":        profile.Pass,
		"site = '*.weight'":      profile.Fail,
	} {
		policy := "[[override]]\nprescale = '2^-6'\n" + match
		gateCase{policy: policy, block: inputs(1, 9e4), alter: head, want: want}.check(t)
	}
}
