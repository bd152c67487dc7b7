package profile

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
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
	run := Run{Model: Model{Name: "test"}, Kinds: []Kind{Input}, Tokens: 4, TokensPlanned: 4, ChunksDone: 1, ChunksPlanned: 1}
	for i := range sites {
		role := []string{"ffn_up", "ffn_down"}[i%2]
		run.Sites = append(run.Sites, Site{Name: fmt.Sprintf("blk.%d.%s", i/2, role), Role: role, Layer: int32(i / 2), WeightType: "q4_K"})
	}
	return run
}

// inputs is a block of finite columns with the given maxima.
func inputs(site int, maxAbs ...float32) *Block {
	b := &Block{Site: site, Kind: Input, Phase: PhasePrompt, MaxAbs: maxAbs, Nonfinite: make([]int32, len(maxAbs))}
	for i, v := range maxAbs {
		b.Position, b.RMS = append(b.Position, int32(i)), append(b.RMS, v/4)
	}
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
				b.MaxAbs[i], b.RMS[i], b.Nonfinite[i],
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
			})
		}
	}
	return rows
}

// mixed has every field in use, nulls among values, and long columns of noise.
func mixed(long int) (Run, []*Block) {
	run := testRun(3)
	run.Sites = append(run.Sites, Site{Name: "output", Role: "output", Layer: None, WeightType: "f16"})
	routed := inputs(1, 3, 0, 91000)
	routed.Prompt, routed.Chunk, routed.Phase = 2, 1, PhaseGenerated
	routed.Expert, routed.Token, routed.Head = []int32{7, None, 0}, []int32{1, 2, 3}, []int32{None, None, 5}
	routed.Position[1], routed.Nonfinite[1] = None, 64
	output := inputs(1, 8)
	output.Kind = Output
	return run, []*Block{inputs(0, 1, 2), routed, output, inputs(3, noise(rand.New(rand.NewPCG(1, 2)), long)...), inputs(2), inputs(0, 5)}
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
	if want := (map[Kind]int64{Input: 3, Output: 1}); !reflect.DeepEqual(got.Sites[1].Columns, want) || got.Format != 1 {
		t.Errorf("format %d and columns %v, want 1 and %v", got.Format, got.Sites[1].Columns, want)
	}
	if run.Sites[1].Columns != nil {
		t.Error("the Writer changed its caller's sites")
	}
	if left := must(os.ReadDir(filepath.Dir(path))); len(left) != 1 {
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
