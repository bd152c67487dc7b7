package profile

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func compareFiles(t testing.TB, before, after string, o DiffOptions) (*Diff, error) {
	a := must(Open(before))
	b := must(Open(after))
	defer a.Close()
	defer b.Close()
	return Compare(t.Context(), a, b, o)
}

// rebatch cuts each chunk's blocks as a run with that -ub would, with the sites
// in a random order and each block's columns shuffled.
func (c corpus) rebatch(width int, r *rand.Rand) corpus {
	out := corpus{chunks: c.chunks}
	for i, blocks := range c.blocks {
		var cut []*Block
		for from := 0; from < c.chunks[i].Tokens; from += width {
			for _, site := range r.Perm(len(blocks)) {
				whole := blocks[site]
				b := &Block{Site: site, Kind: Input, Phase: PhasePrompt, Prompt: whole.Prompt, Chunk: whole.Chunk}
				for _, j := range r.Perm(min(width, whole.Len()-from)) {
					b.Position = append(b.Position, whole.Position[from+j])
					b.MaxAbs = append(b.MaxAbs, whole.MaxAbs[from+j])
				}
				b.RMS, b.Nonfinite = b.MaxAbs, make([]int32, b.Len())
				cut = append(cut, b)
			}
		}
		out.blocks = append(out.blocks, cut)
	}
	return out
}

func TestColumnsArePairedWhateverTheBatches(t *testing.T) {
	// There are enough of them to be sorted on the way, and not only at the end.
	const long = settleCells / corpusSites
	c := newCorpus(2, []int{long, 300}, []int{7})
	before := c.save(t, 0, 0)
	c.blocks[1][2].MaxAbs[100] *= 8
	c.blocks[0][2].MaxAbs[5] /= 1.5
	for _, after := range []corpus{c, c.rebatch(512, rand.New(rand.NewPCG(3, 4)))} {
		d := must(compareFiles(t, before, after.save(t, 0, 0), DiffOptions{Ratio: 2}))
		if len(d.Changes) != corpusSites || d.Extremes {
			t.Fatalf("got %+v, want every site compared by column", d)
		}
		for i, change := range d.Changes {
			want := Change{SiteKind: change.SiteKind, Ratio: 1, Compared: long + 307}
			if i == 2 {
				want.Ratio = 8
				want.Differing = 2
				want.Beyond = 1
				want.Old = change.Old
				want.New = change.New
				if change.New.Position != long+100 || change.New.MaxAbs != 8*change.Old.MaxAbs {
					t.Errorf("the worst pair is %+v and %+v", change.Old, change.New)
				}
			}
			if *change != want {
				t.Errorf("got %+v, want %+v", *change, want)
			}
		}
	}
}

func TestWhatCannotBePairedIsCounted(t *testing.T) {
	run := testRun(4)
	run.Prompts = []Prompt{{SHA256: "a", Tokens: 2}}
	run.Sites[0].Experts = 8
	routed := func(experts []int32, maxAbs ...float32) *Block {
		b := inputs(0, maxAbs...)
		b.Position = []int32{0, 0, 1, 1}
		b.Expert = experts
		return b
	}
	score := func(bound bool, head int32) *Block {
		b := inputs(1, 4, 5)
		b.Kind = Score
		b.Bound = bound
		b.Head = []int32{head, head}
		return b
	}
	nan := inputs(1, 3, 0)
	nan.Nonfinite[0] = 1
	before := save(t, run, routed([]int32{1, 2, 1, 2}, 10, 20, 30, 40), inputs(1, 1, 2), score(false, 0), inputs(2, 1))
	after := save(t, run, routed([]int32{2, 1, 1, 5}, 20, 10, 30, 99), nan, score(true, 1), inputs(3, 1))
	d := must(compareFiles(t, before, after, DiffOptions{Ratio: 2}))
	for i, want := range []Change{
		{Ratio: 1, Compared: 3, Unpaired: [2]int64{1, 1}},
		{Ratio: math.Inf(1), Compared: 1, Differing: 1, Beyond: 1, Nonfinite: [2]int64{0, 1}},
		{Ratio: 1, Mixed: 2},
	} {
		got := *d.Changes[i]
		got.SiteKind = (SiteKind{})
		got.Old = nil
		got.New = nil
		if got != want {
			t.Errorf("change %d is %+v, want %+v", i, got, want)
		}
	}
	if len(d.OnlyOld) != 1 || d.OnlyOld[0].Site.Name != "blk.1.ffn_up" || len(d.OnlyNew) != 1 ||
		d.OnlyNew[0].Site.Name != "blk.1.ffn_down" {
		t.Errorf("only the old has %v, and only the new %v", d.OnlyOld, d.OnlyNew)
	}

	c := newCorpus(1, []int{5, 6, 7})
	d = must(compareFiles(t, c.save(t, 0, 0), c.save(t, 2, 3), DiffOptions{Ratio: 2}))
	if got := d.Changes[0]; got.Compared != 6 || got.Differing != 0 || got.Unpaired != [2]int64{12, 0} {
		t.Errorf("against one shard, got %+v", got)
	}
}

func TestOtherTokensAreComparedByExtremes(t *testing.T) {
	c := newCorpus(1, []int{3, 3})
	for _, blocks := range c.blocks {
		copy(blocks[0].MaxAbs, []float32{2, 4, 8})
	}
	before := c.save(t, 0, 0)
	c.blocks[0][0].MaxAbs[1] = 0.5
	c.blocks[1][0].MaxAbs[0] = 16
	for want, edit := range map[string]func(*Run){
		"the prompts differ":    func(r *Run) { r.Prompts[0].SHA256 = "other" },
		"tokenized differently": func(r *Run) { r.Prompts[0].Tokens++ },
		"different chunks":      func(r *Run) { r.Settings.Context = 3 },
		"does not say":          func(r *Run) { r.Prompts = nil },
	} {
		d := must(compareFiles(t, before, c.save(t, 0, 0, edit), DiffOptions{Ratio: 3}))
		got := d.Changes[0]
		if !d.Extremes || !strings.Contains(d.Unlike, want) || got.Ratio != 4 || got.Differing != 2 || got.Beyond != 1 {
			t.Errorf("%s: got %q and %+v", want, d.Unlike, got)
		}
	}
}

func TestReorderedRowsAreRefused(t *testing.T) {
	c := newCorpus(1, []int{3, 3})
	run, blocks := c.run(0, 0)
	slices.Reverse(blocks)
	_, err := compareFiles(t, c.save(t, 0, 0), save(t, run, blocks...), DiffOptions{})
	if err == nil || !strings.Contains(err.Error(), "another order") {
		t.Errorf("got %v", err)
	}
}

func TestAnEarlierFormatLacksNothingThatItCouldNotHave(t *testing.T) {
	run := testRun(2)
	run.Kinds = Kinds
	open := func(format int, blocks ...*Block) *Profile {
		p := must(Open(save(t, run, append(blocks, inputs(0, 1))...)))
		t.Cleanup(func() { p.Close() })
		p.Run.Format = format
		return p
	}
	later := open(2, columnsOf(Cast, 0, 1), columnsOf(RunningSum, 0, 1), columnsOf(NormInput, 1, 1),
		columnsOf(Output, 0, 1))
	for _, c := range []struct {
		format  int
		kinds   []Kind
		lacking int
	}{{1, nil, 1}, {1, []Kind{Cast}, 1}, {2, nil, 4}} {
		forward := must(Compare(t.Context(), open(c.format), later, DiffOptions{Kinds: c.kinds}))
		backward := must(Compare(t.Context(), later, open(c.format), DiffOptions{Kinds: c.kinds}))
		if len(forward.OnlyNew) != c.lacking || len(backward.OnlyOld) != c.lacking {
			t.Errorf("%+v: got %v and %v", c, forward.OnlyNew, backward.OnlyOld)
		}
	}
}
