package profile

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// rangeOf names the range of a position in the context, up to 63.
func rangeOf(position int32) string {
	ends := []int32{0, 1, 3, 7, 15, 31, 63}
	names := []string{"0", "1", "2-3", "4-7", "8-15", "16-31", "32-63"}
	return names[slices.IndexFunc(ends, func(end int32) bool { return position <= end })]
}

func TestRegroupedFiguresAgreeWithASort(t *testing.T) {
	ok(t, flag.Set("rapid.seed", "1"))
	run := testRun(4)
	run.Sites[1].Op = "MUL_MAT_ID"
	run.Sites[1].WeightType = "f16"
	run.Sites[3].Layer = None
	number := func(n int32) string {
		if n == None {
			return ""
		}
		return fmt.Sprint(n)
	}
	rapid.Check(t, func(rt *rapid.T) {
		by := rapid.SampledFrom(Bys).Draw(rt, "by")
		want := map[string][]float32{}
		var blocks []*Block
		for range rapid.IntRange(1, 6).Draw(rt, "blocks") {
			b := inputs(rapid.IntRange(0, 3).Draw(rt, "site"),
				rapid.SliceOfN(rapid.Float32Range(0, 1e6), 1, 60).Draw(rt, "maxima")...)
			b.Prompt, b.Expert = rapid.Int32Range(0, 2).Draw(rt,
				"prompt"), rapid.SliceOfN(rapid.Int32Range(None, 2), b.Len(), b.Len()).Draw(rt, "experts")
			blocks = append(blocks, b)
			for i, s := 0, run.Sites[b.Site]; i < b.Len(); i++ {
				group := map[By]string{
					ByLayer: number(s.Layer), BySite: s.Name, ByExpert: number(b.Expert[i]), ByPrompt: number(b.Prompt),
					ByOp: s.Op, ByWeightType: s.WeightType, ByPosition: rangeOf(b.Position[i]),
				}[by]
				want[group] = append(want[group], b.MaxAbs[i])
			}
		}
		p := must(Open(save(t, run, blocks...)))
		defer p.Close()
		rows := must(p.Regroup(t.Context(), must(p.Measure(t.Context())), by))
		for _, row := range rows {
			values := want[row.Group]
			if len(rows) != len(want) || row.Columns != int64(len(values)) || figuresOf(row) != bySorting(values) {
				rt.Fatalf("%d rows by %s; %q has %v, want %v",
					len(rows), by, row.Group, figuresOf(row), bySorting(values))
			}
		}
	})
}

func TestRegroupingCountsASharedActivationOnceInARow(t *testing.T) {
	run := testRun(2)
	run.Sites[1].Shares = run.Sites[0].Name
	run.Sites[1].WeightType = "q6_K"
	p := must(Open(save(t, run, inputs(0, 1, 2), inputs(1, 1, 2))))
	defer p.Close()
	for by, want := range map[By]int{ByLayer: 1, ByPrompt: 1, BySite: 2, ByWeightType: 2} {
		rows := must(p.Regroup(t.Context(), must(p.Measure(t.Context())), by))
		if len(rows) != want || rows[want-1].Columns != 2 {
			t.Errorf("by %s: got %+v, want %d rows of 2 columns", by, rows, want)
		}
	}
}
