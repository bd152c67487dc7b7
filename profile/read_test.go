package profile

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

func measureFile(t testing.TB, path string, windows ...Window) (*Ranges, error) {
	p, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	return p.Measure(t.Context(), windows...)
}

// A rewrite is a profile of one record batch, taken apart as another tool would.
type rewrite struct {
	fields  []arrow.Field
	columns []arrow.Array
	facts   string
}

func takeApart(path string) *rewrite {
	r := must(ipc.NewFileReader(bytes.NewReader(must(os.ReadFile(path)))))
	record := must(r.RecordAt(0))
	return &rewrite{r.Schema().Fields(), slices.Clone(record.Columns()), r.Schema().Metadata().Values()[0]}
}

func (r *rewrite) set(f field, typ arrow.DataType, values string) {
	column, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader(values))
	r.fields[f].Type = typ
	r.columns[f] = must(column, err)
}

func (r *rewrite) add(name string, typ arrow.DataType, values string) {
	r.fields = append(r.fields, arrow.Field{Name: name})
	r.columns = append(r.columns, nil)
	r.set(field(len(r.fields)-1), typ, values)
}

func (r *rewrite) save(t *testing.T, options ...ipc.Option) string {
	var metadata arrow.Metadata
	if r.facts != "" {
		metadata = arrow.MetadataFrom(map[string]string{metadataKey: r.facts})
	}
	layout := arrow.NewSchema(r.fields, &metadata)
	file := must(os.Create(filepath.Join(t.TempDir(), "rewritten.arrow")))
	w := must(ipc.NewFileWriter(file, append(options, ipc.WithSchema(layout))...))
	ok(t, errors.Join(w.Write(array.NewRecord(layout, r.columns, -1)), w.Close(), file.Close()))
	return file.Name()
}

var narrowDictionary = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}

func TestARewrittenProfileReads(t *testing.T) {
	run := testRun(2)
	blocks := []*Block{inputs(1, 1, 2), inputs(0, 3)}
	r := takeApart(save(t, run, blocks...))
	r.set(fieldSite, narrowDictionary, `["blk.0.ffn_down", "blk.0.ffn_down", "blk.0.ffn_up"]`)
	r.add("note", arrow.BinaryTypes.String, `["a", "b", "c"]`)
	r.add("nested", arrow.ListOf(arrow.BinaryTypes.String), `[["a"], [], null]`)
	slices.Reverse(r.fields)
	slices.Reverse(r.columns)
	for _, options := range [][]ipc.Option{
		nil, {ipc.WithLZ4()}, {ipc.WithZstd()}, {ipc.WithZstd(), ipc.WithMinSpaceSavings(0.9)},
	} {
		_, rows, err := scanRows(t, r.save(t, options...))
		if err != nil || !slices.Equal(rows, rowsOf(run, blocks...)) {
			t.Errorf("got %v and error %v", rows, err)
		}
	}
}

func TestAnAlteredProfileIsRefusedWithTheReason(t *testing.T) {
	path := save(t, testRun(2), inputs(0, 1, 2), inputs(1, 91000))
	f32 := arrow.PrimitiveTypes.Float32
	for want, alter := range map[string]func(*rewrite){
		"2 rows where the metadata counts 3": func(r *rewrite) {
			for i, c := range r.columns {
				r.columns[i] = array.NewSlice(c, 0, 2)
			}
		},
		`"blk.0.ffn_up" has 3 rows`: func(r *rewrite) {
			r.set(fieldSite, narrowDictionary, `["blk.0.ffn_up", "blk.0.ffn_up", "blk.0.ffn_up"]`)
		},
		`unknown site "x"`: func(r *rewrite) { r.set(fieldSite, narrowDictionary, `["x", "x", "x"]`) },
		"a row has no kind": func(r *rewrite) {
			r.set(fieldKind, narrowDictionary, `["input", "input", null]`)
		},
		"max_abs is NaN": func(r *rewrite) { r.set(fieldMaxAbs, f32, `[1, 2, null]`) },
		"max_abs is -3":  func(r *rewrite) { r.set(fieldMaxAbs, f32, `[1, 2, -3]`) },
		"nonfinite count is null": func(r *rewrite) {
			r.set(fieldNonfinite, arrow.PrimitiveTypes.Int32, `[0, 0, null]`)
		},
		"max_abs is not float32": func(r *rewrite) {
			r.set(fieldMaxAbs, arrow.PrimitiveTypes.Float64, `[1, 2, 3]`)
		},
		"rms is missing":             func(r *rewrite) { r.fields[fieldRMS].Name = "other" },
		"role is not a dictionary":   func(r *rewrite) { r.set(fieldRole, arrow.ListOf(f32), `[[], [], []]`) },
		"without rangeprof's schema": func(r *rewrite) { r.facts = "" },
		"metadata cannot be read":    func(r *rewrite) { r.facts = r.facts[1:] },
		"use a newer rangeprof":      func(r *rewrite) { r.facts = `{"format": 3, "sites": "elsewhere"}` },
	} {
		r := takeApart(path)
		alter(r)
		altered := r.save(t)
		_, measured := measureFile(t, altered)
		_, _, scanned := scanRows(t, altered)
		for _, err := range []error{measured, scanned} {
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), altered) {
				t.Errorf("got %v, want the file's name and %q", err, want)
			}
		}
	}
}

func TestForeignFilesAreRefused(t *testing.T) {
	dir := t.TempDir()
	whole := string(must(os.ReadFile(save(t, testRun(1), inputs(0, 1)))))
	for content, want := range map[string]string{
		"":                                     "empty",
		"GGUF\x03":                             "is a model",
		"a,b\n":                                "not a profile",
		"ARROW1":                               "cut short",
		whole[:len(whole)-1]:                   "cut short",
		"ARROW1\x00\x00\xff\xff\xff\x7fARROW1": "longer than the file",
		spoolMagic + "Bxxxxxxxx":               "no frame starts",
	} {
		path := filepath.Join(dir, "p")
		ok(t, os.WriteFile(path, []byte(content), 0o666))
		_, err := Open(path)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.10q gave %v, want %q", content, err, want)
		}
	}
	_, err := Open(dir)
	if err == nil || !strings.Contains(err.Error(), "folder") {
		t.Errorf("a folder gave %v", err)
	}
}

// Padding and unused metadata can change unnoticed, but then the rows must not.
func TestDamageIsRefusedOrHarmless(t *testing.T) {
	run, blocks := mixed(5)
	path := save(t, run, blocks...)
	wantRun, wantRows, err := scanRows(t, path)
	ok(t, err)
	whole := must(os.ReadFile(path))
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer file.Close()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for at, b := range whole {
		must(file.WriteAt([]byte{b ^ byte(0x7f<<(at%2))}, int64(at)))
		run, rows, err := scanRows(t, path)
		if err == nil && (!slices.Equal(rows, wantRows) || !reflect.DeepEqual(run, wantRun)) {
			t.Errorf("damage at byte %d changed the profile unnoticed", at)
		}
		must(file.WriteAt([]byte{b}, int64(at)))
	}
	runtime.ReadMemStats(&after)
	if after.Sys-before.Sys > 128<<20 {
		t.Errorf("a damaged length made the reader take %d MiB", (after.Sys-before.Sys)>>20)
	}
}

// Format 1 has no digest, so only its checksums can show damage.
func TestAFormat1ProfileWithABadChecksumIsRefused(t *testing.T) {
	const original = "testdata/format-1.arrow"
	p := must(Open(original))
	defer p.Close()
	content := must(os.ReadFile(original))
	last := p.batches[len(p.batches)-1]
	content[last.Offset+last.Length-1] ^= 1
	path := filepath.Join(t.TempDir(), "damaged.arrow")
	ok(t, os.WriteFile(path, content, 0o666))
	wantRefused(t, "a flipped bit", path, "fails its checksum")
}

// BenchmarkReadThreeColumns gives the reason for arrowfile's Decoder. Both readers use one core.
func BenchmarkReadThreeColumns(b *testing.B) {
	w := must(Create(filepath.Join(b.TempDir(), "p.arrow"), testRun(253)))
	appendRows(b, w, 253, benchRows)
	ok(b, w.Seal())
	p := must(Open(w.Path()))
	defer p.Close()
	b.Run("ours", func(b *testing.B) {
		for b.Loop() {
			must(p.sweep(b.Context(), pass{fields: []field{fieldMaxAbs}, workers: 1}))
		}
		b.ReportMetric(float64(b.N)*benchRows/b.Elapsed().Seconds(), "rows/s")
	})
	b.Run("ArrowGo", func(b *testing.B) {
		for b.Loop() {
			r := must(ipc.NewFileReader(p.file))
			for i := range r.NumRecords() {
				must(r.Record(i))
			}
		}
		b.ReportMetric(float64(b.N)*benchRows/b.Elapsed().Seconds(), "rows/s")
	})
}

func TestReadingStopsWhenAsked(t *testing.T) {
	p := must(Open(save(t, testRun(1), inputs(0, math.MaxFloat32))))
	defer p.Close()
	enough := errors.New("enough")
	err := p.Scan(t.Context(), func(*Block) error { return enough })
	if !errors.Is(err, enough) {
		t.Errorf("Scan gave %v, want its visitor's error", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = p.Measure(ctx)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("Measure gave %v, want it cancelled", err)
	}
}
