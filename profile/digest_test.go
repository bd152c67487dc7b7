package profile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// reorder gives row i of a column the value that row order[i] had.
func (r *rewrite) reorder(f int, order []int) {
	var rows []arrow.Array
	for _, i := range order {
		rows = append(rows, array.NewSlice(r.columns[f], int64(i), int64(i+1)))
	}
	r.columns[f] = must(array.Concatenate(rows, memory.DefaultAllocator))
}

func wantRefused(t *testing.T, what, path, want string) {
	t.Helper()
	_, measured := measureFile(t, path)
	_, _, scanned := scanRows(t, path)
	for _, err := range []error{measured, scanned} {
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want the file's name and %q", what, err, want)
		}
	}
}

func TestRowsInAnyOrderMatchTheDigest(t *testing.T) {
	run, blocks := mixed(40)
	// Any negative number is saved as a null.
	blocks[0].Position[0] = -7
	blocks[0].Chunk = -2
	r := takeApart(save(t, run, blocks...))
	order := rand.New(rand.NewPCG(1, 2)).Perm(r.columns[0].Len())
	for f := range r.columns {
		r.reorder(f, order)
	}
	must(measureFile(t, r.save(t, ipc.WithLZ4())))
}

func TestValuesSwappedBetweenRowsAreRefused(t *testing.T) {
	// The two rows differ in every field.
	other := &Block{
		Site: 3, Kind: Score, Phase: PhaseGenerated, Prompt: 1, Chunk: 1, Bound: true,
		Position: []int32{1}, Token: []int32{1}, Expert: []int32{1}, Head: []int32{1},
		MaxAbs: []float32{91000}, RMS: []float32{1}, Nonfinite: []int32{1},
	}
	path := save(t, testRun(4), inputs(0, 2), other)
	for f, column := range schema[:fieldBound+1] { // TestALaterFieldIsSavedAndUnderTheDigest has the rest
		r := takeApart(path)
		r.reorder(f, []int{1, 0})
		wantRefused(t, column.name, r.save(t), "edited")
	}
}

// The hashes are summed, so changes that mirror each other are the likeliest to cancel.
func TestNoSwapOfNeighboringValuesKeepsTheHash(t *testing.T) {
	const rows = 300
	b := newBatch()
	var hasher rowHasher
	block := inputs(0, make([]float32, rows)...)
	for i := range rows {
		block.MaxAbs[i] = float32(i)
		block.Nonfinite[i] = int32(i)
	}
	b.add(block, &writtenSite{}, 0, rows)
	seen := map[uint64]bool{hasher.sumBatch(b): true}
	for i := range rows {
		for j := range i {
			for _, values := range [][]int32{b.values[fieldMaxAbs], b.values[fieldNonfinite]} {
				swap := func() { values[i], values[j] = values[j], values[i] }
				swap()
				seen[hasher.sumBatch(b)] = true
				swap()
			}
		}
	}
	want := 1 + rows*(rows-1)
	if len(seen) != want {
		t.Errorf("%d tables have %d hashes", want, len(seen))
	}
}

func TestAnyBitFlippedAfterARewriteIsRefusedOrHarmless(t *testing.T) {
	run, blocks := mixed(2)
	path := takeApart(save(t, run, blocks...)).save(t)
	wantRun, wantRows, err := scanRows(t, path)
	ok(t, err)
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer file.Close()
	for at, b := range must(os.ReadFile(path)) {
		must(file.WriteAt([]byte{b ^ 1<<(at%7)}, int64(at)))
		run, rows, err := scanRows(t, path)
		if err == nil && (!slices.Equal(rows, wantRows) || fmt.Sprint(run) != fmt.Sprint(wantRun)) {
			t.Errorf("a bit of byte %d changed the profile unnoticed", at)
		}
		must(file.WriteAt([]byte{b}, int64(at)))
	}
}

// Each edited file keeps a checksum on every batch, and each checksum holds.
func TestValidChecksumsDoNotStandInForTheDigest(t *testing.T) {
	run := testRun(2)
	run.Sites[1].Name = "blk.1.ffn_up"
	failing := save(t, run, inputs(0, 91000), inputs(1, 1))
	passing := save(t, run, inputs(0, 9), inputs(1, 1))
	p := must(Open(failing))
	defer p.Close()
	if p.rewritten {
		t.Error("a file as it was written would have every field decoded")
	}
	for what, content := range map[string][]byte{
		"another file's batch": bytes.ReplaceAll(must(os.ReadFile(passing)),
			[]byte(takeApart(passing).facts), []byte(takeApart(failing).facts)),
		"two names of a dictionary exchanged": bytes.Replace(must(os.ReadFile(failing)),
			[]byte("blk.0.ffn_upblk.1.ffn_up"), []byte("blk.1.ffn_upblk.0.ffn_up"), 1),
		"two columns' names exchanged": []byte(strings.NewReplacer("layer\x00", "token\x00", "token\x00", "layer\x00").
			Replace(string(must(os.ReadFile(failing))))),
	} {
		path := filepath.Join(t.TempDir(), "edited.arrow")
		ok(t, os.WriteFile(path, content, 0o666))
		wantRefused(t, what, path, "rows do not match its digest")
	}
}

func TestEditedFactsAreRefused(t *testing.T) {
	run := testRun(2)
	run.Gaps = []Gap{{Kind: Input, Reason: "<é\xff\"\\"}}
	run.Faults = []Fault{{Site: "blk.0.ffn_up"}, {Site: "blk.0.ffn_down"}}
	run.Seconds = 1e-7
	weights := inputs(0, 1)
	weights.Kind = Weight
	path := save(t, run, inputs(0, 1), weights)
	withEdit := func(edit func(facts map[string]any)) string {
		r := takeApart(path)
		var facts map[string]any
		ok(t, json.Unmarshal([]byte(r.facts), &facts))
		edit(facts)
		text := must(json.MarshalIndent(facts, " ", "\t"))
		r.facts = strings.NewReplacer("é", `\u00e9`, "1e-7", "0.10E-06").Replace(string(text))
		return r.save(t)
	}
	must(measureFile(t, withEdit(func(map[string]any) {})))
	for what, edit := range map[string]func(map[string]any){
		"no gap":         func(f map[string]any) { delete(f, "gaps") },
		"a fault less":   func(f map[string]any) { f["faults"] = f["faults"].([]any)[1:] },
		"faults swapped": func(f map[string]any) { slices.Reverse(f["faults"].([]any)) },
		"more tokens":    func(f map[string]any) { f["tokens"] = 5 },
		"keys swapped":   func(f map[string]any) { f["tokens"], f["chunks_done"] = f["chunks_done"], f["tokens"] },
		"a weight type":  func(f map[string]any) { f["sites"].([]any)[1].(map[string]any)["weight_type"] = "bf16" },
		"an unknown key": func(f map[string]any) { f["later"] = []any{} },
		"format 1":       func(f map[string]any) { f["format"] = 1 },
		"format 1 and no digest": func(f map[string]any) {
			f["format"] = 1
			f["digest"] = nil
		},
		"no digest":    func(f map[string]any) { delete(f, "digest") },
		"empty digest": func(f map[string]any) { f["digest"] = map[string]any{} },
	} {
		wantRefused(t, what, withEdit(edit), "digest")
	}
}

// The file stands for users' own, so a failure here is never mended by changing it.
func TestASavedDigestStillHolds(t *testing.T) {
	const path = "testdata/format-2.arrow"
	must(measureFile(t, path))
	must(measureFile(t, takeApart(path).save(t)))
}

func BenchmarkHashRows(b *testing.B) {
	var hasher rowHasher
	rows := newBatch()
	rows.add(inputs(0, noise(rand.New(rand.NewPCG(1, 2)), batchRows)...), &writtenSite{}, 0, batchRows)
	for b.Loop() {
		hasher.sumBatch(rows)
	}
	b.ReportMetric(float64(b.N)*batchRows/b.Elapsed().Seconds(), "rows/s")
}
