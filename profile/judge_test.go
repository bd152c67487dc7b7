package profile

import (
	"math"
	"testing"
)

func judge(t *testing.T, w Window, run Run, blocks ...*Block) Judgement {
	return must(measureFile(t, save(t, run, blocks...), w)).Judge(Input, 0)
}

func TestEdgesAreInside(t *testing.T) {
	for _, c := range []struct {
		exponent      int
		edge, outward float32
	}{{0, 65504, 1e30}, {0, 6.103515625e-5, 0}, {-6, 4192256, 1e30}, {-6, 0.00390625, 0}} {
		for v, want := range map[float32]Verdict{
			c.edge: Pass, math.Nextafter32(c.edge, 1): Pass, math.Nextafter32(c.edge, c.outward): Fail,
		} {
			j := judge(t, Prescaled(c.exponent), testRun(1), inputs(0, v))
			least, most := j.Prescales()
			if listed := least <= c.exponent && c.exponent <= most; j.Verdict != want || listed != (want == Pass) {
				t.Errorf("%v at 2^%d: verdict %v and prescales %v to %v, want verdict %v",
					v, c.exponent, j.Verdict, least, most, want)
			}
		}
	}
}

func TestWhatWasNotSeenDoesNotPass(t *testing.T) {
	for name, c := range map[string]struct {
		alter func(*Run)
		want  Verdict
	}{
		"complete":            {func(*Run) {}, Pass},
		"stopped":             {func(r *Run) { r.Stopped = "interrupted" }, Unjudged},
		"tokens left":         {func(r *Run) { r.Tokens-- }, Unjudged},
		"chunks left":         {func(r *Run) { r.ChunksPlanned++ }, Unjudged},
		"gap":                 {func(r *Run) { r.Gaps = []Gap{{Kind: Input}} }, Unjudged},
		"gap in another kind": {func(r *Run) { r.Gaps = []Gap{{Kind: Score}} }, Pass},
	} {
		run := testRun(1)
		c.alter(&run)
		inside := judge(t, Prescaled(0), run, inputs(0, 1))
		outside := judge(t, Prescaled(0), run, inputs(0, 1e5))
		if inside.Verdict != c.want || outside.Verdict != Fail {
			t.Errorf("%s: verdicts %v and %v, want %v and %v", name, inside.Verdict, outside.Verdict, c.want, Fail)
		}
	}
	output := inputs(0, 1)
	output.Kind = Output
	if j := judge(t, Prescaled(0), testRun(1), output); j.Verdict != Unjudged {
		t.Errorf("no input column: verdict %v", j.Verdict)
	}
	nan := inputs(0, 0)
	nan.Nonfinite[0] = 1
	if j := judge(t, Window{High: math.MaxFloat64}, testRun(1), nan); j.Verdict != Fail {
		t.Errorf("NaN: verdict %v", j.Verdict)
	}
}

func TestOnlyProductsWithAWeightAreHeldToTheLowerEdge(t *testing.T) {
	run := testRun(2)
	run.Sites[0].WeightType = ""
	if j := judge(t, Prescaled(0), run, inputs(0, 1e-6)); j.Verdict != Pass || j.Below != 0 {
		t.Errorf("a low column with no weight gave %+v", j)
	}
	if j := judge(t, Prescaled(0), run, inputs(0, 1e5)); j.Verdict != Fail {
		t.Errorf("a high column with no weight gave %+v", j)
	}
	run.Sites[1].Shares = run.Sites[0].Name
	j := judge(t, Prescaled(0), run, inputs(0, 1e-6), inputs(1, 1e-6))
	if j.Below != 1 || j.Smallest.Site.Name != "blk.0.ffn_down" {
		t.Errorf("a low column that a weight shares gave %+v", j)
	}
}
