package gate

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

// A sampleModel has two layers and a head, and every kind was recorded.
type sampleModel struct {
	run    profile.Run
	blocks []*profile.Block
}

func newSampleModel(weightType string, names ...string) *sampleModel {
	m := &sampleModel{run: testRun(0)}
	m.run.Kinds = profile.Kinds
	m.run.Model.File = "m.gguf"
	m.run.Engine.Build = TestedBuild
	if names == nil {
		names = []string{"blk.0.ffn_up", "blk.0.ffn_down", "blk.1.attn", "blk.1.ffn_up", "blk.1.ffn_down", "output"}
	}
	for i, name := range names {
		site := matmul(weightType)
		site.Name = name
		site.Role = name[strings.LastIndex(name, ".")+1:]
		site.Layer = profile.None
		if _, rest, inLayer := strings.Cut(name, "blk."); inLayer {
			site.Layer = int32(rest[0] - '0')
		}
		if site.Role == "attn" {
			site = profile.Site{Name: name, Role: "attn", Layer: site.Layer, Op: "FLASH_ATTN_EXT"}
		} else {
			m.blocks = append(m.blocks, inputs(i, 1), columnsOf(profile.Output, i, 1))
		}
		m.run.Sites = append(m.run.Sites, site)
	}
	return m
}

func (m *sampleModel) with(kind profile.Kind, name string, value float32) *sampleModel {
	at := slices.IndexFunc(m.run.Sites, func(s profile.Site) bool { return s.Name == name })
	m.blocks = append(m.blocks, columnsOf(kind, at, value))
	return m
}

func (m *sampleModel) edit(change func(*profile.Run)) *sampleModel {
	change(&m.run)
	return m
}

func (m *sampleModel) faulted(f profile.Fault) *sampleModel {
	m.run.Faults = append(m.run.Faults, f)
	return m
}

func (m *sampleModel) verdict(t *testing.T) *ModelVerdict {
	t.Helper()
	return VerdictOn(assess(t, save(t, m.run, m.blocks...), Policy{}))
}

func flagsOf(backends []*Backend) string {
	var flags []string
	for _, b := range backends {
		flags = append(flags, b.Flags[0])
	}
	return strings.Join(flags, " ")
}

func namesOf(sites []*profile.Site) string {
	var names []string
	for _, s := range sites {
		names = append(names, s.Name)
	}
	return strings.Join(names, " ")
}

// standing writes the backends that break, that break on some hardware, that fit and that are unproved.
func standing(v *ModelVerdict) string {
	var some []*Backend
	for _, b := range v.BreaksOnSome {
		some = append(some, b.Backend)
	}
	return strings.Join([]string{flagsOf(v.Breaks), flagsOf(some), flagsOf(v.Fits), flagsOf(v.Unproved)}, "|")
}

func TestWhereAModelBreaks(t *testing.T) {
	const all = "cpu arm cuda vulkan metal webgpu"
	q8 := func() *sampleModel { return newSampleModel("q8_0") }
	kernel := profile.Fault{Site: "blk.0.ffn_up", Device: "Vulkan0", Cause: profile.CauseKernel, Repaired: true}
	control := q8()
	control.run.Control = &profile.Control{Nonfinite: 1}
	nan := q8()
	nan.blocks[0].Nonfinite[0] = 1
	for name, c := range map[string]struct {
		model *sampleModel
		want  string
	}{
		"healthy":           {q8(), "||" + all + "|"},
		"a large norm":      {q8().with(profile.NormInput, "blk.1.attn", 1e6), "||" + all + "|"},
		"a result":          {q8().with(profile.Output, "blk.0.ffn_down", 7e4), "vulkan|cuda webgpu|cpu arm metal|"},
		"a tiny value":      {q8().with(profile.Value, "blk.1.attn", 1e-9), all + "|||"},
		"an old CPU's path": {q8().with(profile.Query, "blk.1.attn", 7e4), "cuda vulkan metal webgpu|cpu arm||"},
		"stopped":           {q8().edit(func(r *profile.Run) { r.Stopped = "interrupted" }), "|||" + all},
		"a kernel's fault":  {q8().faulted(kernel), "||cpu arm cuda metal webgpu|vulkan"},
		"NaN and no fault":  {nan, "|||" + all},
		"a failed control":  {control, "|||" + all},
		"no scores": {q8().edit(func(r *profile.Run) {
			r.Kinds = slices.DeleteFunc(slices.Clone(r.Kinds), func(k profile.Kind) bool { return k == profile.Score })
		}), "||cpu metal|arm cuda vulkan webgpu"},
	} {
		if got := standing(c.model.verdict(t)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAConditionThatAnotherIncludesIsLeftOut(t *testing.T) {
	m := newSampleModel("f16").edit(func(r *profile.Run) { r.Sites[1].SourceType = "f16" })
	arm := m.with(profile.Output, "blk.0.ffn_down", 7e4).verdict(t).BreaksOnSome[0]
	if len(arm.Rows) != 1 || arm.Rows[0].Only != armF16 || arm.Rows[0].IsOld() {
		t.Errorf("%s has %d rows, and the first is %+v", arm.Name, len(arm.Rows), arm.Rows[0])
	}
}

func TestANaNWeightBreaksEverywhereAndNothingElseIsOffered(t *testing.T) {
	m := newSampleModel("f16").with(profile.Input, "blk.0.ffn_down", 9e4)
	m.run.NonfiniteWeights = []profile.NonfiniteWeight{{Name: "blk.1.ffn_up.weight", Type: "f16", Rows: 1}}
	if v := m.verdict(t); !v.Everywhere || v.Fits != nil || v.Remedies != nil {
		t.Errorf("got %+v", v)
	}
}

func TestACauseIsListedOnceWithItsTotal(t *testing.T) {
	m := newSampleModel("f16")
	for site, value := range map[string]float32{"blk.0.ffn_down": 7e4, "blk.1.ffn_down": 9e4} {
		m.with(profile.Output, site, value).with(profile.RunningSum, site, value)
	}
	var got []string
	for _, c := range m.with(profile.RunningSum, "output", 8e4).verdict(t).Causes {
		got = append(got, fmt.Sprint(c.Kind, " ", c.First.MaxAbs, " ", c.Worst.MaxAbs, " ", namesOf(c.Sites)))
	}
	want := []string{"output 70000 90000 blk.0.ffn_down blk.1.ffn_down", "running_sum 80000 80000 output"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNoiseStartsAtTheFaultsPlaceInTheGraph(t *testing.T) {
	names := []string{"enc.blk.0.ffn_up", "enc.blk.1.ffn_up", "dec.blk.0.ffn_up", "dec.blk.1.ffn_up", "output"}
	for name, c := range map[string]struct {
		fault    profile.Fault
		firstNaN int // a site's index, or 0 for none
		sound    int
	}{
		"an encoder's site": {fault: profile.Fault{Site: names[0]}, sound: 1},
		"a decoder's site":  {fault: profile.Fault{Site: names[2]}, sound: 3},
		"the head":          {fault: profile.Fault{Site: "output", Layer: profile.None}, sound: 5},
		"an encoder's node": {fault: profile.Fault{Site: "node", Phase: profile.PhaseEncoder}, sound: 1},
		"a decoder's node":  {fault: profile.Fault{Site: "node", Phase: profile.PhasePrompt}, sound: 3},
		"in no layer":       {fault: profile.Fault{Site: "result_norm", Layer: profile.None}, firstNaN: 2, sound: 2},
	} {
		m := newSampleModel("f32", names...).faulted(c.fault)
		if c.firstNaN > 0 {
			m.blocks[2*c.firstNaN].Nonfinite[0] = 1
		}
		for _, site := range names {
			m.with(profile.Input, site, 9e4)
		}
		metal := must(FindBackend("metal"))
		if got := metal.Predict(assess(t, save(t, m.run, m.blocks...), Policy{}).Ranges); len(got) != c.sound {
			t.Errorf("%s: %d predictions, want %d", name, len(got), c.sound)
		}
	}
}

func TestAResultThatBecameInfIsStillACause(t *testing.T) {
	v := newSampleModel("f16").faulted(profile.Fault{
		Site: "blk.0.ffn_down", Device: "CUDA0", Cause: profile.CauseOverflow, Kind: profile.Output, Value: 2e5,
	}).verdict(t)
	if got := standing(v); got != "cuda vulkan|arm webgpu||cpu metal" || v.Remedies == nil {
		t.Errorf("got %q, and %d remedies", got, len(v.Remedies))
	}
}

func describe(r Remedy) string {
	parts := slices.Concat([]string{string(r.How), r.WeightType}, r.Settings[:min(1, len(r.Settings))])
	if len(r.Calls) > 1 {
		parts = append(parts, "source")
	}
	if r.Partial {
		parts = append(parts, "only "+namesOf(r.Sites))
	}
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ") + ": " + flagsOf(r.Backends)
}

func TestRemediesFollowTheTable(t *testing.T) {
	const noF16 = "env GGML_VK_DISABLE_F16=1: vulkan"
	newest := func(r *profile.Run) { r.Engine = profile.Engine{GGMLVersion: "1.1.0"} }
	attached := func(r *profile.Run) {
		r.Program = &profile.Program{Name: "app"}
		r.Model.File = ""
	}
	adapted := func(r *profile.Run) { r.Model.Adapters = []string{"adapter"} }
	stopped := func(r *profile.Run) { r.Stopped = "interrupted" }
	withImage := func(r *profile.Run) {
		r.Images = make([]profile.Image, 1)
		r.Slices = []profile.Slice{{Tokens: 1}}
	}
	input := func(site string) *sampleModel {
		return newSampleModel("f32", site, "output").with(profile.Input, site, 9e4)
	}
	const narrowers = "vulkan metal webgpu"
	for name, c := range map[string]struct {
		model *sampleModel
		want  []string
	}{
		"a result": {newSampleModel("f16").edit(newest).with(profile.Output, "blk.0.ffn_down", 7e4), []string{
			"fix: cuda vulkan webgpu", "flag -ub 4: vulkan webgpu", noF16, "quantize bf16: cuda vulkan",
			"patch: cuda vulkan", "prescale: cuda vulkan webgpu",
		}},
		"an input, which an f32 accumulator does not help": {input("blk.0.ffn_up").edit(newest), []string{
			"fix: " + narrowers, "flag -ub 4: vulkan webgpu", "flag -ub 16: metal", noF16,
			"quantize bf16: vulkan metal", "patch source: " + narrowers, "prescale: " + narrowers,
		}},
		"an encoder, which -ub does not reach": {input("enc.blk.0.ffn_up"), []string{
			"fix: " + narrowers, noF16, "quantize bf16: vulkan metal", "prescale: " + narrowers,
		}},
		"an image encoder": {input("v.blk.0.ffn_up"), []string{noF16, "prescale: " + narrowers}},
		"an adapter": {input("blk.0.ffn_up.lora_a"), []string{
			"flag -ub 4: vulkan webgpu", "flag -ub 8: metal", noF16, "prescale: " + narrowers,
		}},
		"no file": {input("enc.blk.0.ffn_up").edit(attached), []string{noF16, "prescale: " + narrowers}},
		"a router, which llama-quantize leaves": {input("enc.blk.0.ffn_gate_inp"), []string{
			"fix: " + narrowers, noF16, "prescale: " + narrowers,
		}},
		"a query": {newSampleModel("f32").edit(newest).with(profile.Query, "blk.1.attn", 7e4), []string{
			"fix: cuda " + narrowers, "flag -ub 1: vulkan",
		}},
		"the model under an adapter, which fix refuses": {input("enc.blk.0.ffn_up").edit(adapted), []string{
			noF16, "quantize bf16: vulkan metal", "prescale: " + narrowers,
		}},
		"an image's token, which fix does not see": {input("enc.blk.0.ffn_up").edit(withImage), []string{
			noF16, "quantize bf16: vulkan metal", "prescale: " + narrowers,
		}},
		"a run that stopped, and may need another prescale": {input("enc.blk.0.ffn_up").edit(stopped), []string{
			"fix: " + narrowers, noF16, "quantize bf16: vulkan metal",
		}},
		"the logits, which fix keeps": {newSampleModel("q8_0").with(profile.Output, "output", 7e4), []string{
			"flag -ub 4: vulkan webgpu", noF16, "quantize bf16: cuda vulkan", "patch: cuda vulkan",
			"prescale: cuda vulkan webgpu",
		}},
		"a score": {newSampleModel("f32").with(profile.Score, "blk.1.attn", 7e4), nil},
		"a sum over V": {newSampleModel("f32").edit(newest).with(profile.ValueSum, "blk.1.attn", 1e6), []string{
			"fix: cuda vulkan webgpu", "flag -fa off: cuda vulkan webgpu", noF16,
		}},
		"a key, which only the CPU keeps in f32": {newSampleModel("f32").with(profile.Key, "blk.1.attn", 7e4), []string{
			"fix: cpu arm cuda " + narrowers, "flag -fa off: cpu arm",
		}},
	} {
		var got []string
		for _, r := range c.model.verdict(t).Remedies {
			got = append(got, describe(r))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s:\ngot  %q\nwant %q", name, got, c.want)
		}
	}
}

func TestEveryMatmulThatSharesAnInputIsListed(t *testing.T) {
	m := newSampleModel("f32", "blk.0.ffn_gate", "blk.0.ffn_up", "output")
	m.run.Sites[1].Shares = "blk.0.ffn_gate"
	v := m.with(profile.Input, "blk.0.ffn_gate", 9e4).with(profile.Input, "blk.0.ffn_up", 9e4).verdict(t)
	if len(v.Causes) != 1 || len(v.Causes[0].Sites) != 1 || v.Remedies == nil {
		t.Fatalf("got %+v, want one tensor", v.Causes)
	}
	for _, r := range v.Remedies {
		if got := namesOf(r.Sites); got != "blk.0.ffn_gate blk.0.ffn_up" {
			t.Errorf("%s is for %s", r.How, got)
		}
	}
}

// The gate is the independent judge: it must agree with the verdict, and pass once a remedy that
// changes the profile's sites is applied.
func TestTheGateAgreesWithVerdictsAndRemedies(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 0))
	types := []string{"f32", "f16", "bf16", "q8_0", "q4_1", "q4_K", "iq1_m"}
	kinds := []profile.Kind{profile.Input, profile.Output, profile.BlockSum}
	applied := 0
	for range 25 {
		m := newSampleModel(types[random.IntN(len(types))])
		plant := func(site string, leastExponent, mostExponent float64) {
			value := math.Pow(10, leastExponent+(mostExponent-leastExponent)*random.Float64())
			m.with(kinds[random.IntN(len(kinds))], site, float32(value))
		}
		plant("blk.0.ffn_down", 4, 7.5)
		plant("blk.1.ffn_up", -6, 6)
		v := m.verdict(t)
		path := save(t, m.run, m.blocks...)
		for i := range Backends {
			b := &Backends[i]
			passes := assess(t, path, Policy{Backend: b.Flags[0]}).Verdict(true) == profile.Pass
			if passes != slices.Contains(v.Fits, b) {
				t.Errorf("%s passes: %v, and the verdict is %s", b.Name, passes, standing(v))
			}
		}
		for _, r := range v.Remedies {
			if r.Partial || r.How != ByQuantize && r.How != ByPatch {
				continue
			}
			applied++
			path := save(t, withRemedyApplied(m.run, r), m.blocks...)
			for _, b := range r.Backends {
				if assess(t, path, Policy{Backend: b.Flags[0]}).Verdict(true) != profile.Pass {
					t.Errorf("%s still fails after %s", b.Name, describe(r))
				}
			}
		}
	}
	if applied < 10 {
		t.Errorf("only %d remedies were applied", applied)
	}
}

func withRemedyApplied(run profile.Run, r Remedy) profile.Run {
	run.Sites = slices.Clone(run.Sites)
	for i := range run.Sites {
		site := &run.Sites[i]
		switch {
		case !slices.ContainsFunc(r.Sites, func(s *profile.Site) bool { return s.Name == site.Name }):
		case r.How == ByQuantize:
			site.WeightType = r.WeightType
		default:
			site.Precision = "f32"
		}
	}
	return run
}
