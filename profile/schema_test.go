package profile

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/apache/arrow/go/v17/arrow"
)

// withLaterField runs f as a later rangeprof would, whose schema has one more field.
// The field's values are in *later, since Block has no place for them.
func withLaterField(later *[]int32, f func()) {
	original := schema
	defer func() { schema = original }()
	schema = append(slices.Clip(schema), intPerRow("later", func(*Block) *[]int32 { return later }).optional())
	f()
}

// saveSpool returns the spool that a run would leave if it were killed after the blocks.
func saveSpool(t *testing.T, run Run, blocks ...*Block) string {
	path := filepath.Join(t.TempDir(), "killed.spool")
	synctest.Test(t, func(t *testing.T) {
		w := must(Create(filepath.Join(t.TempDir(), "p.arrow"), run))
		defer w.Discard()
		for _, b := range blocks {
			ok(t, w.Append(b))
		}
		idle()
		ok(t, os.WriteFile(path, must(os.ReadFile(w.Path()+spoolSuffix)), 0o666))
	})
	return path
}

func TestFilesThatLackALaterFieldOpen(t *testing.T) {
	run, blocks := mixed(5)
	sealed := save(t, run, blocks...)
	ownColumn := takeApart(save(t, testRun(1), inputs(0, 1)))
	ownColumn.add("later", arrow.PrimitiveTypes.Int32, "[7]")
	for _, path := range []string{
		sealed, takeApart(sealed).save(t), ownColumn.save(t), saveSpool(t, run, blocks...),
		"testdata/format-1.arrow", "testdata/format-2.arrow", "../cmd/rangeprof/testdata/format-1/unsealed.bin",
	} {
		_, want, err := scanRows(t, path)
		ok(t, err)
		var later []int32
		withLaterField(&later, func() {
			_, got, err := scanRows(t, path)
			if err != nil || !slices.Equal(got, want) || later != nil {
				t.Errorf("%s: got %d of %d rows, later values %v and error %v", path, len(got), len(want), later, err)
			}
		})
	}
	withLaterField(new([]int32), func() {
		p := must(Open(sealed))
		defer p.Close()
		if p.rewritten {
			t.Error("an earlier file would have every field decoded")
		}
	})
}

func TestALaterFieldIsSavedAndUnderTheDigest(t *testing.T) {
	want := []int32{5, None, 0}
	later := want
	var sealed string
	withLaterField(&later, func() {
		block := inputs(0, 1, 2, 3)
		sealed = save(t, testRun(1), block)
		encoded := must(block.AppendBinary(nil))
		for _, path := range []string{saveSpool(t, testRun(1), block), sealed, takeApart(sealed).save(t)} {
			later = nil
			_, _, err := scanRows(t, path)
			if err != nil || !slices.Equal(later, want) {
				t.Errorf("%s: got %v and error %v", path, later, err)
			}
		}
		later = nil
		must(decodeBlock(encoded, 1))
		if !slices.Equal(later, want) {
			t.Errorf("the binary form gave %v", later)
		}

		last := len(schema) - 1
		r := takeApart(sealed)
		r.reorder(last, []int{1, 0, 2})
		wantRefused(t, "moved values", r.save(t), "rows do not match its digest")
		r.fields[last].Name = "other"
		wantRefused(t, "a dropped column", r.save(t), "later is missing")
	})
	wantRefused(t, "an earlier rangeprof", sealed, "use a newer rangeprof")
}

func TestABlockSurvivesItsBinaryForm(t *testing.T) {
	run, blocks := mixed(5)
	for _, want := range blocks {
		if want.Len() == 0 {
			continue
		}
		encoded := must(want.AppendBinary(nil))
		got, err := decodeBlock(encoded, len(run.Sites))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and error %v, want %+v", got, err, want)
		}
		if _, err := decodeBlock(encoded, want.Site); err == nil {
			t.Error("a block of an unknown site was accepted")
		}
		for size := range encoded {
			if _, err := decodeBlock(encoded[:size], len(run.Sites)); err == nil {
				t.Errorf("%d of %d bytes were accepted", size, len(encoded))
			}
		}
	}
}

func decodeBlock(data []byte, sites int) (*Block, error) {
	b := new(Block)
	return b, b.Decode(data, sites)
}
