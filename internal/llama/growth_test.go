//go:build cgo

package llama_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

func TestAFlatSumOverVIsEstimatedToOverflow(t *testing.T) {
	const value = 7
	small := synth.Dense()
	small.Layers = 2
	small.TrainedContext = 32768
	for _, c := range []struct {
		target
		flash string
	}{{pinnedCPU, "off"}, {pinnedCPU, "on"}, {vulkan, "on"}} {
		t.Run(c.String()+"-"+c.flash, func(t *testing.T) {
			job := c.job(t, small.WithFlatAttention(value), strings.Repeat(text, 5))
			job.Flash = c.flash
			job.Ubatch = 100
			_, ranges := measure(t, c.save(t, job, profile.Model{TrainedContext: small.TrainedContext}))
			// The second layer has ordinary attention, whose bounds grow too.
			got := ranges.Estimates()
			if len(got) != 1 || got[0].Site.Name != "blk.0.attn" ||
				!within(float32(got[0].Tokens), profile.F16Max/value, 0.2) {
				t.Errorf("after %d tokens, got %+v", ranges.Run.Tokens, got)
			}
		})
	}
}

func TestARecurrentStateThatNeverDecaysIsEstimatedToOverflow(t *testing.T) {
	const trained = 1 << 30
	spec := synth.Recurrent().Edited("blk.0.ssm_a", func(rates []float32) { clear(rates) })
	job := pinnedCPU.job(t, spec, strings.Repeat(" the", 1100))
	job.Ubatch = 128
	_, ranges := measure(t, pinnedCPU.save(t, job, profile.Model{TrainedContext: trained}))
	var found []profile.Growing
	for _, e := range ranges.Estimates() {
		if e.Site.Layer != 0 {
			t.Errorf("a layer that decays has %+v", e)
		}
		// Every token adds the same, so any one sample gives the length.
		isOfIt := func(g profile.GrowthSample) bool { return g.Of == e.Last.Of }
		first := e.Site.Growth[slices.IndexFunc(e.Site.Growth, isOfIt)]
		want := profile.F16Max / float64(first.MaxAbs) * float64(first.Tokens)
		if !within(float32(e.Tokens), want, 0.2) {
			t.Errorf("got %+v, want about %g tokens", e, want)
		}
		found = append(found, e.Last.Of)
	}
	slices.Sort(found)
	if !slices.Equal(found, []profile.Growing{profile.GrowingState, profile.GrowingStateOutput}) {
		t.Errorf("estimates for %v", found)
	}
}

func TestADeltaNetsStateIsSampled(t *testing.T) {
	job := pinnedCPU.job(t, synth.Hybrid(), strings.Repeat(text, 2))
	r := pinnedCPU.record(t, job)
	i := slices.IndexFunc(r.Sites, func(s profile.Site) bool { return s.Op == "GATED_DELTA_NET" })
	isState := func(g profile.GrowthSample) bool {
		return g.Of == profile.GrowingState && g.Tokens == int(r.Tokens) && g.MaxAbs > 0
	}
	if i < 0 || !slices.ContainsFunc(r.Sites[i].Growth, isState) {
		t.Errorf("the sites are %+v", r.Sites)
	}
}
