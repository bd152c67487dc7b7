package profile

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// A corpus is made-up columns for some prompts, which can be saved as a single
// run or as shards.
type corpus struct {
	chunks []PlannedChunk
	blocks [][]*Block // by chunk
}

const corpusSites = 4

func newCorpus(seed uint64, prompts ...[]int) corpus {
	var c corpus
	r := rand.New(rand.NewPCG(seed, 1))
	for prompt, lengths := range prompts {
		position := int32(0)
		for chunk, n := range lengths {
			var blocks []*Block
			for site := range corpusSites {
				b := inputs(site, noise(r, n)...)
				b.Prompt = int32(prompt)
				b.Chunk = int32(chunk)
				for i := range b.Position {
					b.Position[i] += position
				}
				blocks = append(blocks, b)
			}
			c.chunks = append(c.chunks, PlannedChunk{ChunkID{int32(prompt), int32(chunk)}, n})
			c.blocks = append(c.blocks, blocks)
			position += int32(n)
		}
	}
	return c
}

// run returns the facts and blocks of a shard, or of everything if of is 0.
func (c corpus) run(index, of int) (Run, []*Block) {
	run := testRun(corpusSites)
	from := 0
	to := len(c.chunks)
	if of > 0 {
		shard := Shard{Index: index, Of: of}
		from, to, _ = c.take(&shard) // no test asks for too many
		run.Shards = []Shard{shard}
		run.Settings.Flags = []string{"--shard", shard.String()}
	}
	run.Tokens = 0
	run.ChunksDone = to - from
	run.ChunksPlanned = to - from
	for _, chunk := range c.chunks {
		if int(chunk.Prompt) == len(run.Prompts) {
			run.Prompts = append(run.Prompts, Prompt{SHA256: fmt.Sprint(chunk.Prompt)})
		}
		run.Prompts[chunk.Prompt].Tokens += chunk.Tokens
	}
	for _, chunk := range c.chunks[from:to] {
		run.Tokens += int64(chunk.Tokens)
	}
	run.TokensPlanned = run.Tokens
	run.Reduction.Host = run.Tokens * corpusSites
	for i := range run.Sites {
		run.Sites[i].Products = map[string]int64{"CPU": int64(to - from)}
	}
	return run, slices.Concat(c.blocks[from:to]...)
}

func (c corpus) save(t testing.TB, index, of int, edits ...func(*Run)) string {
	run, blocks := c.run(index, of)
	for _, edit := range edits {
		edit(&run)
	}
	return save(t, run, blocks...)
}

func mergeFiles(t testing.TB, paths ...string) (string, error) {
	m, err := NewMerger(paths)
	if err != nil {
		return "", err
	}
	w := must(Create(filepath.Join(t.TempDir(), "merged.arrow"), m.Run))
	defer w.Discard()
	return w.Path(), m.Write(t.Context(), w)
}

func TestMergedShardsAreASingleRun(t *testing.T) {
	ok(t, flag.Set("rapid.seed", "1"))
	defer func(checks string) { ok(t, flag.Set("rapid.checks", checks)) }(flag.Lookup("rapid.checks").Value.String())
	ok(t, flag.Set("rapid.checks", "20"))
	rapid.Check(t, func(rt *rapid.T) {
		c := newCorpus(1, rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(1, 40), 1, 3), 1, 4).Draw(rt, "chunks")...)
		of := rapid.IntRange(1, len(c.chunks)).Draw(rt, "shards")
		var paths []string
		for index := range of {
			paths = append(paths, c.save(t, index+1, of))
		}
		// Any of them may have been merged beforehand.
		paths = rapid.Permutation(paths).Draw(rt, "order")
		early := rapid.IntRange(0, of).Draw(rt, "early")
		if early > 0 {
			paths = append(paths[early:], must(mergeFiles(t, paths[:early]...)))
		}
		gotRun, got, gotErr := scanRows(t, must(mergeFiles(t, paths...)))
		wantRun, want, wantErr := scanRows(t, c.save(t, 0, 0))
		if gotErr != nil || wantErr != nil || !slices.Equal(got, want) || !reflect.DeepEqual(gotRun, wantRun) {
			rt.Fatalf("got %d rows (%v) of\n%+v\nwant %d (%v) of\n%+v",
				len(got), gotErr, gotRun, len(want), wantErr, wantRun)
		}
	})
}

func TestShardsTakeEvenShares(t *testing.T) {
	c := newCorpus(1, []int{100, 100}, slices.Repeat([]int{10}, 20))
	for index, want := range [][2]int{{0, 1}, {1, 2}, {2, 12}, {12, 22}} {
		from, to, err := c.take(&Shard{Index: index + 1, Of: 4})
		if err != nil || [2]int{from, to} != want {
			t.Errorf("shard %d/4 is chunks %d to %d (%v), want %v", index+1, from, to, err, want)
		}
	}
	if _, _, err := c.take(&Shard{Index: 1, Of: 23}); err == nil {
		t.Error("23 shards were made of 22 chunks")
	}
	for text, valid := range map[string]bool{
		"1/1": true, "2/8": true, "0/8": false, "9/8": false, "2": false, "a/b": false, "-1/-1": false,
	} {
		s, err := ParseShard(text)
		if valid != (err == nil && s.String() == text) {
			t.Errorf("ParseShard(%q) = %v, %v", text, s, err)
		}
	}
}

func TestMergeRefusesWhatIsNotOneRun(t *testing.T) {
	c := newCorpus(1, []int{5, 5}, []int{5})
	first := c.save(t, 1, 3)
	whole := c.save(t, 0, 0)
	second := func(edit func(*Run)) []string { return []string{first, c.save(t, 2, 3, edit)} }
	secondShard := must(readFacts(c.save(t, 2, 3))).Shards
	for want, paths := range map[string][]string{
		"both hold shard 1/3":      {first, c.save(t, 2, 3), first},
		"both hold shard 2/3":      {must(mergeFiles(t, first, c.save(t, 2, 3))), c.save(t, 2, 3)},
		"would count twice":        {whole, c.save(t, 0, 0)},
		"number of shards (1, not": {first, whole},
		"number of shards (2, not": {first, c.save(t, 2, 2)},
		"another chunking;":        {first, newCorpus(1, []int{4, 6}, []int{5}).save(t, 2, 3)},
		"another chunking (-c 9":   second(func(r *Run) { r.Settings.Context = 9 }),
		"another model":            second(func(r *Run) { r.Model.Fingerprint = "other" }),
		"another corpus":           second(func(r *Run) { slices.Reverse(r.Prompts) }),
		"another engine":           second(func(r *Run) { r.Engine.Hash = "other" }),
		"another environment":      second(func(r *Run) { r.Engine.Env = map[string]string{"GGML_X": "1"} }),
		"another set of devices":   second(func(r *Run) { r.Engine.Devices = []Device{{Name: "CUDA0"}} }),
		"another set of flags":     second(func(r *Run) { r.Settings.Flags = []string{"--lora", "a.gguf"} }),
		`another "kinds"`:          second(func(r *Run) { r.Kinds = Kinds }),
		"has another weight":       second(func(r *Run) { r.Sites[0].WeightType = "f16" }),
		"planned 3 chunks":         second(func(r *Run) { r.ChunksPlanned = 3 }),
		"chunks in common":         {first, c.save(t, 1, 3, func(r *Run) { r.Shards[0].Index = 2 })},
		"which is another shard's": {first, c.save(t, 3, 3, func(r *Run) { r.Shards = secondShard })},
	} {
		_, err := mergeFiles(t, paths...)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	moreCores := second(func(r *Run) {
		r.Settings.Threads = 3
		r.Settings.Flags = []string{"-t", "3"}
	})
	if _, err := mergeFiles(t, moreCores...); err != nil {
		t.Errorf("a machine with more cores is refused: %v", err)
	}
}

func TestMergeHidesNothing(t *testing.T) {
	c := newCorpus(1, []int{5, 5, 5})
	shortfalls := func(paths ...string) string {
		run := must(readFacts(must(mergeFiles(t, paths...))))
		return strings.Join(run.Shortfalls(Input), "; ")
	}
	first := c.save(t, 1, 3)
	third := c.save(t, 3, 3)
	empty, _ := c.run(2, 3)
	second := func(edit func(*Run)) string { return c.save(t, 2, 3, edit) }
	withGap := second(func(r *Run) { r.Gaps = []Gap{{"x", Input, "unread"}} })
	surplus := c.save(t, 3, 3, func(r *Run) { r.Tokens++ })
	for want, paths := range map[string][]string{
		"it has 1 of 3 shards, and lacks 2, 3": {first},
		"it has 2 of 3 shards, and lacks 2":    {third, first},
		"shard 2/3: interrupted":               {first, third, second(func(r *Run) { r.Stopped = "interrupted" })},
		"shard 2/3 has no column":              {first, third, save(t, empty)},
		"x: unread":                            {first, third, withGap},
		// One shard's surplus does not make up for what another lacks.
		"shard 2/3: it ended early": {first, second(func(r *Run) { r.Tokens-- }), surplus},
	} {
		got := shortfalls(paths...)
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMergeCarriesFaultsAndControls(t *testing.T) {
	c := newCorpus(1, []int{5, 5})
	c.blocks[1][0].MaxAbs[2] = 1e5
	fault := func(site string, position int32, repaired bool) Fault {
		return Fault{Site: site, Cause: CauseOverflow, Position: position, Columns: 1, Repaired: repaired}
	}
	run := must(readFacts(must(mergeFiles(t,
		c.save(t, 2, 2, func(r *Run) {
			r.Faults = []Fault{fault("b", 6, true), fault("a", 8, false)}
			r.Control = &Control{Tokens: 5, Nonfinite: 1, Position: 9}
			r.Unused = []string{"y", "z"}
			r.Excerpts = []Excerpt{{Position: 7, Text: "peak"}, {Position: 99, Text: "no peak"}}
		}),
		c.save(t, 1, 2, func(r *Run) {
			r.Faults = []Fault{fault("a", 3, true)}
			r.Control = &Control{Tokens: 5, Worst: 0.5, Position: 1}
			r.Unused = []string{"x", "y"}
		})))))
	both := fault("a", 3, false)
	both.Columns = 2
	got := []any{run.Faults, *run.Control, run.Unused, run.Excerpts}
	want := []any{
		[]Fault{both, fault("b", 6, true)},
		Control{Tokens: 10, Nonfinite: 1, Worst: 0.5, Position: 9},
		[]string{"y"},
		[]Excerpt{{Position: 7, Text: "peak"}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAPartThatIsAddedAgainCountsOnce(t *testing.T) {
	after := func(n int64) *Run {
		return &Run{
			Tokens: n, WarmupTokens: n, Reduction: Reduction{Host: n},
			Sites:      []Site{{Name: "a", Role: "a", Products: map[string]int64{"CPU": n}, Widths: [2]int{2, int(n)}}},
			Faults:     []Fault{{Site: "a", Columns: n}},
			Gaps:       []Gap{{Site: "a"}},
			Uncomputed: map[string]int64{"a": n},
		}
	}
	var sum Run
	add := func(part, before *Run) {
		sum.AddProgress(part, before)
		sum.AddCoverage(part, before)
	}
	first := after(3)
	add(first, &Run{})
	add(after(4), &Run{})
	add(after(5), first)
	want := after(9)
	want.Sites[0].Widths[1] = 5
	if !reflect.DeepEqual(&sum, want) || !reflect.DeepEqual(first, after(3)) {
		t.Errorf("got %+v, and the first part is now %+v", sum, first)
	}

	add(new(first.WithPrefix("b.")), &Run{})
	if len(sum.Sites) != 2 || sum.Faults[1].Site != "b.a" || sum.Gaps[1].Site != "b.a" || sum.Uncomputed["b.a"] != 3 {
		t.Errorf("with another model, got %+v", sum)
	}
}

// take returns a shard's share of the chunks, when each runs alone.
func (c corpus) take(s *Shard) (from, to int, err error) {
	err = s.Take(slices.Collect(slices.Chunk(PlannedPack(c.chunks), 1)))
	from = slices.IndexFunc(c.chunks, func(chunk PlannedChunk) bool { return s.Has(chunk.ChunkID) })
	return from, from + s.Chunks, err
}
