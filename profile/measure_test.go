package profile

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// bySorting is the definition: element ceil(p·n) of the n sorted values above 0.
func bySorting(values []float32) (figures [5]float32) {
	sorted := slices.DeleteFunc(slices.Sorted(slices.Values(values)), func(v float32) bool { return v == 0 })
	if n := len(sorted); n > 0 {
		for i, percent := range []int{0, 1, 50, 99, 100} {
			rank := 1
			for rank*100 < percent*n {
				rank++
			}
			figures[i] = sorted[rank-1]
		}
	}
	return figures
}

func figuresOf(r Row) [5]float32 {
	if r.Largest == nil {
		return [5]float32{}
	}
	return [5]float32{r.Smallest.MaxAbs, r.P1, r.P50, r.P99, r.Largest.MaxAbs}
}

func TestFiguresAgreeWithASort(t *testing.T) {
	ok(t, flag.Set("rapid.seed", "1"))
	value := rapid.OneOf(
		rapid.Float32Range(0, math.MaxFloat32),
		rapid.Map(rapid.Uint32Range(0x3f80_0000, 0x3f80_0004), math.Float32frombits), // neighbours and ties
		rapid.SampledFrom([]float32{0, float32(math.Copysign(0, -1)), math.SmallestNonzeroFloat32, math.MaxFloat32}))
	rapid.Check(t, func(rt *rapid.T) {
		a := rapid.SliceOfN(value, 1, 250).Draw(rt, "layer 0")
		b := rapid.SliceOfN(value, 0, 250).Draw(rt, "layer 1")
		r := must(measureFile(t, save(t, testRun(3), inputs(0, a...), inputs(2, b...))))
		if got, want := figuresOf(r.Rows[0]), bySorting(slices.Concat(a, b)); got != want {
			rt.Fatalf("got %v, want %v", got, want)
		}
	})
}

// Over fewRows, passes take wider digits.
func TestFiguresOfAMillionColumns(t *testing.T) {
	values := noise(rand.New(rand.NewPCG(5, 6)), fewRows+1)
	got := figuresOf(must(measureFile(t, save(t, testRun(1), inputs(0, values...)))).Rows[0])
	want := bySorting(values)
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

// With many roles a pass takes fewer bits, and with many batches several workers count.
func TestFiguresOfALargeProfile(t *testing.T) {
	const roles = 300
	random := rand.New(rand.NewPCG(3, 4))
	run := testRun(roles)
	window := Window{Low: 0.5, High: 60}
	values := make([][]float32, roles)
	var blocks []*Block
	for chunk := range int32(4) {
		for site := range roles {
			run.Sites[site].Role = fmt.Sprint("role", site)
			b := inputs(site, noise(random, 25*(1+site%16))...)
			b.Prompt, values[site], blocks = chunk, append(values[site], b.MaxAbs...), append(blocks, b)
		}
	}
	rows := must(measureFile(t, save(t, run, blocks...), window)).Rows
	for site, all := range values {
		row := rows[site]
		var below, above int64
		for _, v := range all {
			if v < 0.5 {
				below++
			} else if v > 60 {
				above++
			}
		}
		if figuresOf(row) != bySorting(all) || row.Below[0] != below || row.Above[0] != above {
			t.Fatalf("%v: got %v and %+v, want %v, %d below, %d above",
				row.Roles, figuresOf(row), row.Counts, bySorting(all), below, above)
		}
		at := int(row.Largest.Prompt)*len(all)/4 + int(row.Largest.Position)
		if at != slices.Index(all, slices.Max(all)) {
			t.Fatalf("%v: the largest is not column %d", row.Roles, at)
		}
	}
}

func TestZeroAndNonfiniteColumns(t *testing.T) {
	b := inputs(0, 0, 0, 0, 5, 7)
	b.Nonfinite[2], b.Nonfinite[3] = 64, 1
	row := must(measureFile(t, save(t, testRun(1), b), Prescaled(0))).Rows[0]
	if row.Columns != 5 || row.Zero != 2 || row.Nonfinite != 2 || row.Below[0] != 0 ||
		figuresOf(row) != [5]float32{5, 5, 5, 7, 7} {
		t.Errorf("got %+v and %v", row.Counts, figuresOf(row))
	}
}

func TestSharedActivationsAreCountedOnce(t *testing.T) {
	var run Run
	var blocks []*Block
	add := func(layer int, role, shares string, values ...float32) {
		name := func(role string) string { return fmt.Sprintf("blk.%d.%s", layer, role) }
		site := Site{Name: name(role), Role: role, WeightType: role}
		if shares != "" {
			site.Shares = name(shares)
		}
		output := inputs(len(run.Sites), 1)
		output.Kind = Output
		blocks = append(blocks, inputs(len(run.Sites), values...), output)
		run.Sites = append(run.Sites, site)
	}
	add(0, "q", "", 1, 2)
	add(0, "k", "q", 1, 2)
	add(0, "v", "k", 1, 2) // by way of k
	add(1, "k", "", 3, 4)  // the same roles in another order
	add(1, "q", "k", 3, 4)
	add(1, "v", "k", 3, 4)
	add(2, "q", "", 5, 6) // v reads another activation here
	add(2, "k", "q", 5, 6)
	add(2, "v", "", 7, 8)
	add(3, "router", "", 9) // experts have more columns than their router
	add(3, "gate", "router", 9, 9)
	add(3, "up", "router", 9, 9)
	add(4, "q", "", 1, 2) // a claim to share hides no column
	add(4, "k", "q", 1, 91000)

	var got []string
	for _, row := range must(measureFile(t, save(t, run, blocks...))).Rows {
		got = append(got, fmt.Sprintf("%s %v %d %v", row.Kind, row.Roles, row.Columns, row.P99))
	}
	want := []string{
		"input [k q v] 4 4", "input [k q] 2 6", "input [q] 2 2", "input [k] 2 91000", "input [v] 2 8",
		"input [router] 1 9", "input [gate up] 2 9",
		"output [q] 4 1", "output [k] 4 1", "output [v] 3 1", "output [router] 1 1", "output [gate] 1 1",
		"output [up] 1 1",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func BenchmarkMeasure(b *testing.B) {
	w := must(Create(filepath.Join(b.TempDir(), "p.arrow"), testRun(253)))
	appendRows(b, w, 253, benchRows)
	ok(b, w.Seal())
	for b.Loop() {
		must(measureFile(b, w.Path(), Prescaled(0), Prescaled(-6)))
	}
	b.ReportMetric(float64(b.N)*benchRows/b.Elapsed().Seconds(), "rows/s")
}
