package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"golang.org/x/sync/errgroup"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testRun is a finished run with the given number of sites, in two roles.
func testRun(sites int) Run {
	run := Run{
		Model: Model{Name: "test"}, Kinds: []Kind{Input},
		Tokens: 4, TokensPlanned: 4, ChunksDone: 1, ChunksPlanned: 1,
	}
	for i := range sites {
		role := []string{"ffn_up", "ffn_down"}[i%2]
		name := fmt.Sprintf("blk.%d.%s", i/2, role)
		run.Sites = append(run.Sites, Site{Name: name, Role: role, Layer: int32(i / 2), WeightType: "q4_K"})
	}
	return run
}

// inputs is a block of finite columns with the given maxima.
func inputs(site int, maxAbs ...float32) *Block {
	b := &Block{Site: site, Kind: Input, Phase: PhasePrompt, MaxAbs: maxAbs, Nonfinite: make([]int32, len(maxAbs))}
	for i, v := range maxAbs {
		b.Position = append(b.Position, int32(i))
		b.RMS = append(b.RMS, v/4)
	}
	return b
}

func columnsOf(kind Kind, site int, maxAbs ...float32) *Block {
	b := inputs(site, maxAbs...)
	b.Kind = kind
	return b
}

func noise(r *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.ExpFloat64() * 20)
	}
	return values
}

func save(t testing.TB, run Run, blocks ...*Block) string {
	t.Helper()
	w := must(Create(filepath.Join(t.TempDir(), "p.arrow"), run))
	for _, b := range blocks {
		ok(t, w.Append(b))
	}
	ok(t, w.Seal())
	return w.Path()
}

// A fileRow is one row of a profile, with None for null.
type fileRow struct {
	kind, site, role, phase                             string
	layer, expert, head, prompt, chunk, position, token int32
	maxAbs, rms                                         float32
	nonfinite                                           int32
	bound                                               bool
}

func rowsOf(run Run, blocks ...*Block) (rows []fileRow) {
	for _, b := range blocks {
		site := run.Sites[b.Site]
		for i := range b.Len() {
			at := func(values []int32) int32 {
				if values == nil {
					return None
				}
				return values[i]
			}
			rows = append(rows, fileRow{
				string(b.Kind), site.Name, site.Role, string(b.Phase),
				site.Layer, at(b.Expert), at(b.Head), b.Prompt, b.Chunk, b.Position[i], at(b.Token),
				b.MaxAbs[i], b.RMS[i], b.Nonfinite[i], b.Bound,
			})
		}
	}
	return rows
}

func scanRows(t testing.TB, path string) (run Run, rows []fileRow, err error) {
	p, err := Open(path)
	if err != nil {
		return run, nil, err
	}
	defer p.Close()
	err = p.Scan(t.Context(), func(b *Block) error {
		rows = append(rows, rowsOf(p.Run, b)...)
		return nil
	})
	return p.Run, rows, err
}

// arrowRows reads a profile with Arrow Go's own reader.
func arrowRows(t *testing.T, path string) (rows []fileRow) {
	file := must(os.Open(path))
	defer file.Close()
	r := must(ipc.NewFileReader(file))
	for n := range r.NumRecords() {
		rec := must(r.Record(n))
		for i := range int(rec.NumRows()) {
			text := func(c int) string { return rec.Column(c).ValueStr(i) }
			float := func(c int) float32 { return rec.Column(c).(*array.Float32).Value(i) }
			num := func(c int) int32 {
				if rec.Column(c).IsNull(i) {
					return None
				}
				v := rec.Column(c).(*array.Int32).Value(i)
				if v < 0 {
					t.Fatalf("%s holds %d in place of a null", rec.ColumnName(c), v)
				}
				return v
			}
			rows = append(rows, fileRow{
				text(0), text(1), text(2), text(3),
				num(4), num(5), num(6), num(7), num(8), num(9), num(10), float(11), float(12), num(13),
				rec.Column(14).(*array.Boolean).Value(i),
			})
		}
	}
	return rows
}

// mixed has every field in use, nulls among values, and long columns of noise.
func mixed(long int) (Run, []*Block) {
	run := testRun(3)
	run.Sites = append(run.Sites, Site{Name: "output", Role: "output", Layer: None, WeightType: "f16"})
	withExperts := inputs(1, 3, 0, 91000)
	withExperts.Prompt = 2
	withExperts.Chunk = 1
	withExperts.Phase = PhaseGenerated
	withExperts.Expert = []int32{7, None, 0}
	withExperts.Token = []int32{1, 2, 3}
	withExperts.Head = []int32{None, None, 5}
	withExperts.Position[1] = None
	withExperts.Nonfinite[1] = 64
	output := inputs(1, 8)
	output.Kind = Output
	bounded := inputs(2, 100, 200, 300)
	exact := inputs(2, 40000)
	bounded.Kind = Score
	bounded.Bound = true
	exact.Kind = Score
	noisy := inputs(3, noise(rand.New(rand.NewPCG(1, 2)), long)...)
	return run, []*Block{inputs(0, 1, 2), withExperts, output, bounded, exact, noisy, inputs(2), inputs(0, 5)}
}

func TestRowsComeBackAsWritten(t *testing.T) {
	run, blocks := mixed(2*batchRows + 17)
	path := save(t, run, blocks...)
	want := rowsOf(run, blocks...)

	got, rows, err := scanRows(t, path)
	ok(t, err)
	if !reflect.DeepEqual(rows, want) {
		t.Error("Scan gave other rows than were written")
	}
	if !reflect.DeepEqual(arrowRows(t, path), want) {
		t.Error("Arrow Go's reader gave other rows than were written")
	}
	counts := map[Kind]int64{Input: 3, Output: 1}
	if !reflect.DeepEqual(got.Sites[1].Columns, counts) || got.Format != 2 {
		t.Errorf("format %d and columns %v, want 2 and %v", got.Format, got.Sites[1].Columns, counts)
	}
	if run.Sites[1].Columns != nil {
		t.Error("the Writer changed its caller's sites")
	}
	left := must(os.ReadDir(filepath.Dir(path)))
	if len(left) != 1 {
		t.Errorf("the folder holds %v, want the profile alone", left)
	}
}

func TestProfileOfNothing(t *testing.T) {
	path := save(t, Run{})
	_, rows, err := scanRows(t, path)
	if err != nil || len(rows) > 0 || len(arrowRows(t, path)) > 0 {
		t.Errorf("got %d rows and error %v, want neither", len(rows), err)
	}
}

func TestBadBlocksAndFactsAreRefused(t *testing.T) {
	run := testRun(2)
	w := must(Create(filepath.Join(t.TempDir(), "p.arrow"), run))
	short := inputs(0, 1, 2)
	unknown := inputs(0, 1)
	short.Expert = []int32{1}
	unknown.Kind = "bias"
	twice := testRun(4)
	twice.Sites[3].Name = twice.Sites[0].Name
	for name, err := range map[string]error{
		"NaN":           w.Append(inputs(0, float32(math.NaN()))),
		"inf":           w.Append(inputs(0, float32(math.Inf(1)))),
		"negative":      w.Append(inputs(0, -1)),
		"unknown site":  w.Append(inputs(2, 1)),
		"unknown kind":  w.Append(unknown),
		"uneven slices": w.Append(short),
		"fewer sites":   w.Update(testRun(1)),
		"repeated name": w.Update(twice),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	// None of that may spoil the profile.
	ok(t, w.Update(testRun(4)))
	ok(t, w.Append(inputs(3, 7)))
	ok(t, w.Seal())
	got := arrowRows(t, w.Path())
	want := rowsOf(testRun(4), inputs(3, 7))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if w.Append(inputs(0, 1)) == nil {
		t.Error("a block was accepted after Seal")
	}
}

func wantFile(t *testing.T, path, content string) {
	t.Helper()
	got := must(os.ReadFile(path))
	if !strings.HasPrefix(string(got), content) {
		t.Errorf("%s starts with %.8q, want %q", path, got, content)
	}
}

func TestNothingIsReplacedUnasked(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "p.arrow")
	late := must(Create(path, Run{}))
	ok(t, os.WriteFile(path, []byte("mine"), 0o666))
	err := late.Seal()
	if !errors.Is(err, fs.ErrExist) {
		t.Errorf("Seal over a file gave %v", err)
	}
	_, err = Create(path, Run{})
	if !errors.Is(err, fs.ErrExist) {
		t.Errorf("Create over a file gave %v", err)
	}
	if _, err := Create(dir, Run{}, Replace); err == nil {
		t.Error("Create would replace a folder")
	}
	wantFile(t, path, "mine")
	left := must(filepath.Glob(filepath.Join(dir, "*")))
	if !slices.Equal(left, []string{path, path + ".spool"}) {
		t.Errorf("the folder holds %v, want the profile and the spool that could not be sealed", left)
	}
}

func TestOnlyAProfileIsReplaced(t *testing.T) {
	earlier := save(t, testRun(1), inputs(0, 1))
	whole := string(must(os.ReadFile(earlier)))
	foreign := takeApart(earlier)
	foreign.facts = ""
	for content, replaced := range map[string]bool{
		whole: true, whole[:len(whole)-100]: true, "": true,
		string(must(os.ReadFile("testdata/format-1.arrow"))): true,
		string(must(os.ReadFile(foreign.save(t)))):           false,
		string(must(os.ReadFile(spoolOf(t, "F", "{}")))):     false,
		"GGUF\x03": false, "format = 1\n": false, "ARROW1": false,
	} {
		path := filepath.Join(t.TempDir(), "p.arrow")
		ok(t, os.WriteFile(path, []byte(content), 0o600))
		w, err := Create(path, Run{Tokens: 7}, Replace)
		if (err == nil) != replaced {
			t.Errorf("%.20q gave %v", content, err)
		}
		wantFile(t, path, content)
		if err != nil {
			continue
		}
		spool := must(os.Stat(path + ".spool"))
		ok(t, w.Seal())
		sealed := must(os.Stat(path))
		if must(readFacts(path)).Tokens != 7 || sealed.Mode() != 0o600 || spool.Mode() != 0o600 {
			t.Errorf("%.20q was not replaced, or the modes are %v and %v", content, sealed.Mode(), spool.Mode())
		}
	}
}

func TestAFileThatTakesTheNameDuringARunIsKept(t *testing.T) {
	path := save(t, Run{})
	w := must(Create(path, testRun(1), Replace))
	ok(t, w.Append(inputs(0, 1)))
	ok(t, os.WriteFile(path, []byte("mine"), 0o666))
	err := w.Seal()
	if err == nil || !strings.Contains(err.Error(), path+".spool") {
		t.Errorf("got %v, want the spool's name", err)
	}
	wantFile(t, path, "mine")
	_, rows, err := scanRows(t, path+".spool")
	if err != nil || len(rows) != 1 {
		t.Errorf("the spool has %v (%v)", rows, err)
	}
}

func TestRunsThatStartTogetherGetFreshNames(t *testing.T) {
	const runs = 12
	dir := t.TempDir()
	path := filepath.Join(dir, "p.arrow")
	ok(t, os.WriteFile(path, []byte("mine"), 0o666))
	var group errgroup.Group
	for i := range runs {
		group.Go(func() error {
			w := must(Create(path, Run{Tokens: int64(i)}, FreshName))
			name := w.Path()
			if err := w.Seal(); err != nil {
				return err
			}
			run, _, err := scanRows(t, name)
			if err == nil && run.Tokens != int64(i) {
				err = fmt.Errorf("%s holds run %d, want %d", name, run.Tokens, i)
			}
			return err
		})
	}
	ok(t, group.Wait())

	overtaken := must(Create(path, Run{}, FreshName))
	taken := overtaken.Path()
	ok(t, os.WriteFile(taken, []byte("mine"), 0o666))
	ok(t, overtaken.Seal())
	wantFile(t, path, "mine")
	wantFile(t, taken, "mine")
	wantFile(t, overtaken.Path(), "ARROW1")
	left := must(os.ReadDir(dir))
	if len(left) != runs+3 {
		t.Errorf("the folder holds %d files, want %d", len(left), runs+3)
	}
}

// appendRows appends about the given rows as a GPU run does: 2048 tokens at a site.
func appendRows(b *testing.B, w *Writer, sites, rows int) {
	const width = 2048
	r := rand.New(rand.NewPCG(1, 2))
	values := noise(r, 1<<20)
	block := inputs(0, values[:width]...)
	for i := range rows / width {
		from := r.IntN(len(values) - 2*width)
		block.Site = i % sites
		block.Chunk = int32(i / sites)
		block.MaxAbs = values[from:][:width]
		block.RMS = values[from+width:][:width]
		ok(b, w.Append(block))
	}
}

const benchRows = 12 << 20

func BenchmarkWriteAndSeal(b *testing.B) {
	var sealing time.Duration
	for b.Loop() {
		w := must(Create(filepath.Join(b.TempDir(), "p.arrow"), testRun(253)))
		appendRows(b, w, 253, benchRows)
		start := time.Now()
		ok(b, w.Seal())
		sealing += time.Since(start)
	}
	b.ReportMetric(float64(b.N)*benchRows/b.Elapsed().Seconds(), "rows/s")
	b.ReportMetric(sealing.Seconds()/float64(b.N), "s/seal")
}

func BenchmarkUpdate(b *testing.B) {
	run := testRun(3000)
	run.Prompts = make([]Prompt, 100_000)
	w := must(Create(filepath.Join(b.TempDir(), "p.arrow"), run))
	defer w.Discard()
	for b.Loop() {
		run.Tokens++
		ok(b, w.Update(run))
	}
}
