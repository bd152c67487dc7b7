//go:build cgo

package llama_test

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

// save runs the job as the command does, and returns its profile's path.
func (g target) save(t *testing.T, job llama.Job, model profile.Model) string {
	t.Helper()
	w := create(t)
	if err := llama.Record(t.Context(), job, profile.Run{Model: model}, w, g.options(t), nil); err != nil {
		t.Fatal(err)
	}
	return w.Path()
}

func measure(t *testing.T, path string) (*profile.Profile, *profile.Ranges) {
	t.Helper()
	p, err := profile.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	ranges, err := p.Measure(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return p, ranges
}

// oracleColumn returns the true values of a column, or nil for a kind that has no channels.
func oracleColumn(pass *oracle.Pass, kind profile.Kind, c *profile.Column) []float64 {
	isIt := func(o oracle.Column) bool { return o.Position == int(c.Position) && o.Expert == int(c.Expert) }
	matmul := pass.Products[c.Site.Name]
	i := slices.IndexFunc(matmul, isIt)
	switch {
	case kind == profile.Input && i >= 0:
		return matmul[i].Input
	case kind == profile.Output && i >= 0:
		return matmul[i].Output
	case kind == profile.BlockSum && i >= 0:
		sums := make([]float64, (len(matmul[i].Input)+31)/32)
		for at, v := range matmul[i].Input {
			sums[at/32] += v
		}
		return sums
	case kind == profile.NormInput && c.Head == profile.None:
		return pass.NormInputs[c.Site.Name][c.Position]
	case c.Site.Role != "attn" || c.Bound:
		return nil
	}
	a := pass.Attention[c.Site.Layer][c.Position]
	heads := map[profile.Kind][][]float64{
		profile.Query: a.Query, profile.Key: a.Key, profile.Value: a.Value, profile.ValueSum: a.ValueSums,
	}[kind]
	if heads == nil {
		return nil
	}
	return heads[max(0, c.Head)]
}

// isChannelOf allows for an element that rounding could make the largest.
func isChannelOf(c profile.Channel, want []float64) bool {
	largest := oracle.MaxAbs(want)
	return c.Width == len(want) && math.Abs(want[c.Index]) >= (1-tolerance)*largest &&
		within(c.OverRMS, largest/rms(want), 2*tolerance)
}

// checkExtremes compares the channel of each largest and smallest column with the oracle.
func checkExtremes(t *testing.T, ranges *profile.Ranges, pass *oracle.Pass) {
	t.Helper()
	checked := map[profile.Kind]int{}
	for _, a := range ranges.Activations {
		columns := []*profile.Column{a.Largest}
		if a.Kind.HasLowerEdge() {
			columns = append(columns, a.Smallest)
		}
		for _, column := range columns {
			want := oracleColumn(pass, a.Kind, column)
			if want == nil {
				continue
			}
			checked[a.Kind]++
			if !isChannelOf(column.Channel, want) {
				t.Errorf("the %s of %s has %+v", a.Kind, column.Site.Name, *column)
			}
		}
	}
	if len(checked) < 7 {
		t.Errorf("only these were checked: %v", checked)
	}
}

func TestEveryExtremeHasTheChannelOfItsOwnColumn(t *testing.T) {
	dense := synth.Dense().WithType(gguf.F16)
	// Lavapipe overflows here, so its channel has to be that of the recomputed column.
	dense.Plants = []synth.Plant{{Kind: profile.Output, Site: "blk.1.ffn_down", Token: " the", Magnitude: 2e5}}
	experts := synth.MoE()
	experts.Plants = []synth.Plant{
		{Kind: profile.Input, Site: "blk.1.ffn_down_exps", Token: " the", Magnitude: 5e4, Expert: 2},
	}
	for _, c := range []struct {
		target
		spec  synth.Spec
		flash string
	}{{pinnedCPU, experts, "off"}, {vulkan, dense, "on"}} {
		t.Run(c.String(), func(t *testing.T) {
			job := c.job(t, c.spec, text)
			job.Flash = c.flash
			job.Ubatch = 32
			_, ranges := measure(t, c.save(t, job, profile.Model{}))
			pass := forward(t, c.spec, c.spec.Tokenize(text))
			plant := c.spec.Plants[0]
			checkExtremes(t, ranges, pass)
			planted := slices.IndexFunc(ranges.Activations, func(a *profile.Activation) bool {
				return a.Kind == plant.Kind && a.First.Name == plant.Site
			})
			if peak := ranges.Activations[planted].Largest; !peak.Channel.IsSpike() {
				t.Errorf("the plant is no spike: %+v", peak.Channel)
			}
			if c.vulkan {
				f := ranges.Run.Faults[0]
				if !isChannelOf(f.Channel, pass.Products[plant.Site][f.Position].Output) {
					t.Errorf("the fault is %+v", f)
				}
			}
		})
	}
}

func TestARunningSumHasTheChannelOfItsRow(t *testing.T) {
	spec := synth.Dense().WithRunningSum(1, " the", 2e5)
	_, ranges := measure(t, pinnedCPU.save(t, pinnedCPU.job(t, spec, text), profile.Model{}))
	i := slices.IndexFunc(ranges.Activations, func(a *profile.Activation) bool {
		return a.Kind == profile.RunningSum && a.First.Name == "blk.1.ffn_down"
	})
	c := ranges.Activations[i].Largest.Channel
	if c != (profile.Channel{Index: synth.RunningSumRow, Width: spec.Width}) {
		t.Errorf("got %+v", c)
	}
}

func TestAWrongChannelIsCaught(t *testing.T) {
	want := []float64{0, -2, 0, 0}
	for c, isRight := range map[profile.Channel]bool{
		{Index: 1, Width: 4, OverRMS: 2}: true, {Index: 2, Width: 4, OverRMS: 2}: false, {}: false,
		{Index: 1, Width: 4, OverRMS: float32(math.NaN())}: false,
	} {
		if isChannelOf(c, want) != isRight {
			t.Errorf("%+v: want %v", c, isRight)
		}
	}
}

func TestAChannelThatAllTokensShareIsTold(t *testing.T) {
	const channel = 40
	spec := synth.Dense().WithValue("blk.1.ffn_norm.weight", channel, 1000)
	_, ranges := measure(t, pinnedCPU.save(t, pinnedCPU.job(t, spec, text), profile.Model{}))
	for _, a := range ranges.Activations {
		c := a.Largest.Channel
		if a.Kind != profile.Input || a.First.Layer > 1 || !strings.HasSuffix(a.First.Name, "ffn_gate") {
			continue
		}
		planted := a.First.Layer == 1
		if c.Common != planted || planted && c.Index != channel {
			t.Errorf("%s has %+v", a.First.Name, c)
		}
	}
}

func TestShardsMergeToTheChannelsAndPositionsOfOneRun(t *testing.T) {
	job := pinnedCPU.job(t, synth.Dense().WithFlatAttention(100), strings.Repeat(text, 4))
	job.Context = 128
	whole, ranges := measure(t, pinnedCPU.save(t, job, profile.Model{}))
	var shards []string
	for index := 1; index <= 2; index++ {
		job.Shard = &profile.Shard{Index: index, Of: 2}
		shards = append(shards, pinnedCPU.save(t, job, profile.Model{}))
	}
	merger, err := profile.NewMerger(shards)
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(merger.Run.Sites, whole.Run.Sites) {
		t.Errorf("merged, the sites are\n%+v\nwant\n%+v", merger.Run.Sites, whole.Run.Sites)
	}

	// Each chunk starts afresh, and all but the first after a BOS that is not recorded.
	rows, err := whole.Regroup(t.Context(), ranges, profile.ByPosition)
	if err != nil {
		t.Fatal(err)
	}
	rows = slices.DeleteFunc(rows, func(r profile.Row) bool { return r.Kind != profile.Query })
	layers := int64(synth.Dense().Layers)
	chunks := int64(whole.Run.ChunksDone)
	if chunks < 2 || len(rows) != 8 || rows[7].Group != "64-127" ||
		rows[0].Columns != layers || rows[1].Columns != chunks*layers {
		t.Errorf("%d chunks have the rows %+v", chunks, rows)
	}
}
