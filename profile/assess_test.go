package profile

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

func assess(t *testing.T, path string, policy Policy) *Assessment {
	t.Helper()
	ok(t, policy.Validate())
	p := must(Open(path))
	defer p.Close()
	return must(p.Assess(t.Context(), &policy))
}

func columnsOf(kind Kind, site int, maxAbs ...float32) *Block {
	b := inputs(site, maxAbs...)
	b.Kind = kind
	return b
}

// A gateCase is a run of two q4_K sites, ffn_up and ffn_down, with every kind
// recorded. The first has ordinary columns, and the second the block.
type gateCase struct {
	policy string
	block  *Block
	alter  func(*Run)
	want   Verdict
}

func (c gateCase) check(t *testing.T) {
	t.Helper()
	run := testRun(2)
	if run.Kinds = Kinds; c.alter != nil {
		c.alter(&run)
	}
	path := save(t, run, inputs(0, 1), columnsOf(Output, 0, 1), c.block)
	if a := assess(t, path, must(parsePolicy(t, "format = 1\n"+c.policy))); a.Verdict(true) != c.want {
		t.Errorf("%q on %s %v: verdict %v, want %v; %+v %q %q", c.policy, c.block.Kind, c.block.MaxAbs, a.Verdict(true), c.want, a.Findings, a.Unmet, a.Shortfalls)
	}
}

func TestAPolicysEdgesAreInside(t *testing.T) {
	for _, c := range []struct {
		policy        string
		kind          Kind
		edge, outward float32
	}{
		{"", Input, 65504, 1e30},
		{"prescale = '2^-6'", Input, 4192256, 1e30},
		{"prescale = '2^-6'", Input, 0x1p-8, 0},
		{"prescale = '2^-6'\nmargin.top = 4", Input, 1048064, 1e30},
		{"prescale = '2^-6'\nmargin.bottom = 2", Input, 0x1p-7, 0},
		{"prescale = '2^-6'\nkinds = ['all']", Score, 65504, 1e30},
		{"dtype = 'q8_0'", Input, 8319008, 1e30},
		{"dtype = 'q8_0'", Input, 0.00775146484375, 0},
		{"dtype = 'bf16'", Input, 3.3895313892515355e38, math.MaxFloat32},
		{"[[override]]\nrole = '*_down'\nprescale = '2^-6'", Input, 4192256, 1e30},
		{"[[override]]\nweight_type = 'Q4_K'\nprescale = '2^-6'\n[[override]]\nsite = 'blk.0.ffn_down'\nmargin.top = 2", Input, 2096128, 1e30},
		{"[[override]]\nrole = 'ffn_up'\nprescale = '2^-6'", Input, 65504, 1e30},
	} {
		for v, want := range map[float32]Verdict{c.edge: Pass, math.Nextafter32(c.edge, 1): Pass, math.Nextafter32(c.edge, c.outward): Fail} {
			gateCase{policy: c.policy, block: columnsOf(c.kind, 1, v), want: want}.check(t)
		}
	}
}

func TestKindsJoinTheGate(t *testing.T) {
	nan, bound := columnsOf(NormInput, 1, 1), columnsOf(Score, 1, 30000)
	nan.Nonfinite[0], bound.Bound = 1, true
	inputsOnly := func(r *Run) { r.Kinds = []Kind{Input} }
	gap := func(r *Run) { r.Gaps = []Gap{{Kind: Score, Reason: "unread"}} }
	for _, c := range []gateCase{
		{"", columnsOf(Output, 1, 7e4), nil, Pass},
		{"kinds = ['score']", columnsOf(Output, 1, 7e4), nil, Pass},
		{"kinds = ['output']", columnsOf(Output, 1, 7e4), nil, Fail},
		{"kinds = ['output']", inputs(1, 7e4), nil, Fail},
		{"kinds = ['all']", columnsOf(Output, 1, 1e-9), nil, Pass}, // and the model has no attention
		{"kinds = ['all']\ndtype = 'bf16'", columnsOf(Output, 1, 7e4), nil, Pass},
		{"", columnsOf(Output, 1, 65504), nil, Fail}, // clamped
		{"", nan, nil, Fail},
		{"kinds = ['score']", inputs(1, 1), inputsOnly, Unjudged},
		{"kinds = ['score']", inputs(1, 1), gap, Unjudged},
		{"kinds = ['output']", inputs(1, 1), gap, Pass},
		{"kinds = ['score']", bound, nil, Pass},
		{"kinds = ['score']\nmargin.top = 4", bound, nil, Unjudged},
		{"backend = 'vulkan'", inputs(1, 1), inputsOnly, Unjudged},
	} {
		c.check(t)
	}
}

func TestABackendGatesWhatItNarrows(t *testing.T) {
	f16 := func(r *Run) { r.Sites[1].WeightType = "f16" }
	for _, c := range []gateCase{
		{"backend = 'cpu'", inputs(1, 9.1e4), nil, Pass},
		{"backend = 'cpu'", inputs(1, 9.1e4), f16, Fail},
		{"backend = 'cpu'", inputs(1, 1e-5), f16, Fail},
		{"backend = 'cpu'\nprescale = 1", inputs(1, 9.1e4), nil, Fail},
		{"backend = 'vulkan'", inputs(1, 9.1e4), nil, Fail},
		{"backend = 'vulkan'\nprescale = '2^-6'", inputs(1, 9.1e4), nil, Pass},
		{"backend = 'vulkan'", columnsOf(Output, 1, 7e4), nil, Fail},
		{"backend = 'vulkan'", columnsOf(Output, 1, 7e4), func(r *Run) { r.Sites[1].Precision = "f32" }, Pass},
		{"backend = 'metal'", columnsOf(Output, 1, 7e4), nil, Pass},
		{"backend = 'HIP'", columnsOf(BlockSum, 1, 145894), nil, Fail},
		{"backend = 'cuda'", columnsOf(BlockSum, 1, 145894), f16, Pass},
		{"backend = 'vulkan'", columnsOf(NormInput, 1, 7e4), nil, Pass},
	} {
		c.check(t)
	}
}

func TestEachSiteOfASharedActivationIsHeld(t *testing.T) {
	run := testRun(2)
	run.Kinds, run.Sites[1].Shares, run.Sites[1].WeightType = Kinds, run.Sites[0].Name, "f16"
	path := save(t, run, inputs(0, 9.1e4), inputs(1, 9.1e4))
	for _, policy := range []Policy{{Backend: "cpu"}, {Overrides: []Override{{Role: "ffn_up", Limits: LimitsOf(Prescaled(-6))}}}} {
		if failures := assess(t, path, policy).Failures(true); len(failures) != 1 || failures[0].Site.Role != "ffn_down" {
			t.Errorf("%+v gave %+v", policy, failures)
		}
	}
}

func TestWhatIsAllowedBelow(t *testing.T) {
	// At f16 the step is 2^-24, so an rms of 1e-6 costs 2.96e-4, and one of 1e-5 a hundredth
	// of that. The costlier column is not the one with the smaller maximum.
	low := inputs(1, 2e-5, 4e-5, 1, 1)
	low.RMS[0], low.RMS[1] = 1e-5, 1e-6
	for policy, want := range map[string]Verdict{
		"": Fail, "below.share = 0.5": Pass, "below.share = 0.49": Fail, "below.nmse = 3.1e-4": Pass, "below.nmse = 2.8e-4": Fail,
		"below = {share = 0.25, nmse = 1}": Fail, "[[override]]\nrole = 'ffn_down'\nbelow.nmse = 5e-4": Pass,
	} {
		gateCase{policy, low, nil, want}.check(t)
	}
	low.RMS[1] = float32(math.NaN())
	gateCase{"below.nmse = 0.5", low, nil, Fail}.check(t)
}

func TestFaultsTheControlRunAndProvenance(t *testing.T) {
	fault := func(repaired bool) func(*Run) {
		return func(r *Run) { r.Faults = []Fault{{Site: "blk.0.ffn_down", Repaired: repaired}} }
	}
	control := func(c Control) func(*Run) { return func(r *Run) { r.Control = &c } }
	origin := func(r *Run) {
		r.Engine = Engine{Build: "b9222", Devices: []Device{{"Vulkan0", "Example GPU"}}}
		r.Sites[0].Products, r.Sites[1].Experts = map[string]int64{"Vulkan0": 9, "CPU": 1}, 4
	}
	b := inputs(1, 1, 1, 1)
	b.Expert = []int32{3, 0, 3}
	for _, c := range []gateCase{
		{"", b, fault(true), Fail},
		{"allow_repaired = true", b, fault(true), Pass},
		{"allow_repaired = true", b, fault(false), Fail},
		{"", b, control(Control{Differing: 3, Worst: 0.05}), Pass},
		{"", b, control(Control{Worst: 0.051}), Fail},
		{"", b, control(Control{Nonfinite: 1}), Fail},
		{"coverage = {tokens = 4, experts = 0.5}\nengine = {build = 'b92*', device = '*gpu'}", b, origin, Pass},
		{"coverage.tokens = 5", b, origin, Fail},
		{"coverage.experts = 0.51", b, origin, Fail},
		{"engine.build = 'b9223'", b, origin, Fail},
		{"engine.build = '*'", b, nil, Fail},
		{"engine.device = 'CPU'", b, origin, Fail},
	} {
		c.check(t)
	}
}

func TestACauseStandsBeforeItsEffects(t *testing.T) {
	run := testRun(3)
	run.Faults = []Fault{{Site: "blk.0.ffn_down", Clamped: true, Kind: Output}, {Site: "blk.1.ffn_up", Kind: Input}}
	var blocks []*Block
	for _, kind := range []Kind{ValueSum, Score, Value, Key, Query} {
		blocks = append(blocks, columnsOf(kind, 2, 7e4))
	}
	blocks = append(blocks, columnsOf(Output, 1, 65504), columnsOf(Output, 0, 7e4), columnsOf(BlockSum, 0, 7e4), inputs(0, 4e4))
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
		run.Faults = []Fault{{Site: "blk.0.ffn_down", Repaired: repaired}}
		if got := assess(t, save(t, run, inputs(1, 9e4), inputs(2, 9e4)), Policy{}).Predict(must(FindBackend("metal"))); len(got) != want {
			t.Errorf("repaired %v: got %d predictions, want %d", repaired, len(got), want)
		}
	}
}

func TestCrossedMarginsStillHoldTheTop(t *testing.T) {
	const policy = "window = [1, 100]\nmargin = {top = 20, bottom = 20}\nbelow.share = 1"
	gateCase{policy: policy, block: inputs(1, 5), want: Pass}.check(t)
	gateCase{policy: policy, block: inputs(1, 6), want: Fail}.check(t)
}

func TestOnlyAWholeRunCanCoverTooLittle(t *testing.T) {
	shard := func(r *Run) { r.Shards = []Shard{{Index: 1, Of: 2}} }
	gateCase{policy: "coverage.tokens = 8", block: inputs(1, 1), want: Fail}.check(t)
	gateCase{policy: "coverage.tokens = 8", block: inputs(1, 1), alter: shard, want: Unjudged}.check(t)
}
