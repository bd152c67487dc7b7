//go:build cgo

package llama_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

// maxima are what the oracle expects of one token's row: the largest magnitude
// of each head or expert.
type maxima map[int32]float64

// expectations returns the rows of every kind but input, by series and position.
func expectations(pass *oracle.Pass, tokens, headSize int) map[series][]maxima {
	want := map[series][]maxima{}
	add := func(kind profile.Kind, site string, position, which int, values []float64) {
		key := series{kind, site}
		for len(want[key]) < tokens {
			want[key] = append(want[key], maxima{})
		}
		want[key][position][int32(which)] = oracle.MaxAbs(values)
	}
	for site, columns := range pass.Products {
		for _, c := range columns {
			add(profile.Output, site, c.Position, c.Expert, c.Output)
			add(profile.BlockSum, site, c.Position, c.Expert, oracle.BlockSums(c.Input))
			add(profile.RunningSum, site, c.Position, c.Expert, []float64{c.RunningSum})
		}
	}
	for site, columns := range pass.NormInputs {
		for position, c := range columns {
			if !strings.HasSuffix(site, "_q_norm") && !strings.HasSuffix(site, "_k_norm") {
				add(profile.NormInput, site, position, profile.None, c)
				continue
			}
			for head := range len(c) / headSize {
				add(profile.NormInput, site, position, head, c[head*headSize:][:headSize])
			}
		}
	}
	for layer, positions := range pass.Attention {
		for position, a := range positions {
			for kind, heads := range map[profile.Kind][][]float64{
				profile.Query:    a.Query,
				profile.Key:      a.Key,
				profile.Value:    a.Value,
				profile.Score:    a.Scores,
				profile.ValueSum: a.ValueSums,
			} {
				for head, values := range heads {
					add(kind, fmt.Sprintf("blk.%d.attn", layer), position, head, values)
				}
			}
		}
	}
	return want
}

// matches reports whether a row has the largest of w, and names its head or
// expert. A bound only has to be one.
func (w maxima) matches(got row, tolerance float64) bool {
	largest := 0.0
	for _, v := range w {
		largest = max(largest, v)
	}
	if got.bound {
		return float64(got.maxAbs) >= largest*(1-tolerance) && got.maxAbs < profile.F16Max/2
	}
	// Near a sum that cancels, the error goes by its terms, which are about 1.
	agrees := func(v float64) bool { return math.Abs(float64(got.maxAbs)-v) <= tolerance*max(v, 1) }
	return got.nonfinite == 0 && agrees(largest) && agrees(w[max(got.expert, got.head)])
}

// checkKinds compares every kind with the oracle, and counts attention's rows that are bounds.
func checkKinds(t *testing.T, r result, spec synth.Spec, tokens []int32, tolerance float64) (bounds int) {
	t.Helper()
	want := expectations(forward(t, spec, tokens), len(tokens), spec.HeadSize)
	for key, positions := range want {
		got := r.rows[key]
		if len(got) != len(positions) {
			t.Errorf("%v: %d rows for %d tokens", key, len(got), len(positions))
			continue
		}
		for i, w := range positions {
			if int(got[i].position) != i || !w.matches(got[i], tolerance) {
				t.Errorf("%v: got %+v, want the largest of %v", key, got[i], w)
				break
			}
			if got[i].bound && key.kind != profile.RunningSum {
				bounds++
			}
		}
	}
	for key := range r.rows {
		if key.kind != profile.Input && want[key] == nil && !strings.Contains(key.site, ".kq") {
			t.Errorf("the profile has %v, which the model does not", key)
		}
	}
	return bounds
}

func TestEveryKindAgreesWithTheOracle(t *testing.T) {
	for _, g := range targets {
		for _, spec := range []synth.Spec{synth.Dense(), synth.MoE()} {
			for _, flash := range []string{"on", "off"} {
				t.Run(fmt.Sprintf("%s/%s/flash-%s", g, spec.Name, flash), func(t *testing.T) {
					// Two batches, the first long enough for rows to be built on the side.
					job := g.job(t, spec, strings.Repeat(text, 3))
					job.Flash = flash
					job.Ubatch = 64
					r := g.record(t, job)
					bounds := checkKinds(t, r, spec, spec.Tokenize(job.Prompts[0].Text), 3*tolerance)
					if (bounds > 0) != (flash == "on") || len(r.Gaps)+len(r.Faults)+len(r.Unused) > 0 {
						t.Errorf("%d bounds, gaps %v, faults %v, unused %v", bounds, r.Gaps, r.Faults, r.Unused)
					}
				})
			}
		}
	}
}

func planted(plants ...synth.Plant) synth.Spec {
	spec := synth.Dense()
	spec.Plants = plants
	return spec
}

// Both magnitudes are under half the limit, so a device computes them itself,
// while the bounds on them are over it.
func TestLooseBoundIsComputed(t *testing.T) {
	for _, kind := range []profile.Kind{profile.Score, profile.ValueSum} {
		plant := synth.Plant{Kind: kind, Site: "blk.1.attn", Token: " the", Magnitude: 3.25e4}
		if kind == profile.ValueSum {
			plant.Repeats = 3
		}
		spec := planted(plant)
		prompt := strings.Repeat(text, 3)
		tokens := spec.Tokenize(prompt)
		for _, g := range targets {
			job := g.job(t, spec, prompt)
			job.Flash = "on"
			job.Ubatch = 50
			r := g.record(t, job)
			checkKinds(t, r, spec, tokens, 3*tolerance)
			rows := r.rows[series{kind, "blk.1.attn"}]
			peak := slices.MaxFunc(rows, func(a, b row) int { return int(a.maxAbs - b.maxAbs) })
			if !within(peak.maxAbs, 3.25e4, tolerance) || peak.bound && kind == profile.ValueSum || len(r.Faults) > 0 {
				t.Errorf("%s: the largest %s is %+v, with faults %v", g, kind, peak, r.Faults)
			}
		}
	}
}

// A bound from the result and the number of cells reaches the limit here, and so does one from each
// cell's largest value. No single channel of V adds up to it.
func TestALargeVInALongContextNeedsNoScores(t *testing.T) {
	spec := synth.Dense().Scaled("blk.1.attn_v.weight", 60).Scaled("blk.1.attn_output.weight", 1.0/60)
	prompt := strings.Repeat(text, 6)
	tokens := spec.Tokenize(prompt)
	job := pinnedCPU.job(t, spec, prompt)
	job.Flash = "on"
	r := pinnedCPU.record(t, job)
	checkKinds(t, r, spec, tokens, 3*tolerance)
	isLarge := func(r row) bool { return r.maxAbs*float32(len(tokens)) > profile.F16Max/2 }
	if !slices.ContainsFunc(r.inputs("blk.1.attn_output"), isLarge) {
		t.Error("no result is large enough to tell")
	}
	if slices.ContainsFunc(r.rows[series{profile.ValueSum, "blk.1.attn"}], func(r row) bool { return !r.bound }) {
		t.Error("a sum over V was computed")
	}
}

func TestFewerKindsAreRecorded(t *testing.T) {
	job := pinnedCPU.job(t, synth.Dense(), text)
	job.Kinds = []profile.Kind{profile.Score}
	r := pinnedCPU.record(t, job)
	want := []profile.Kind{profile.Input, profile.Score}
	for key := range r.rows {
		if !slices.Contains(want, key.kind) {
			t.Errorf("the profile has %v", key)
		}
	}
	if !slices.Equal(r.Kinds, want) || len(r.rows[series{profile.Score, "blk.0.attn"}]) != int(r.Tokens) {
		t.Errorf("recorded %v", r.Kinds)
	}
}
