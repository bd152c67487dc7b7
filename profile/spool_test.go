package profile

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// idle lets a Writer's timer fire and its background writes finish.
func idle() {
	time.Sleep(spoolEvery)
	synctest.Wait()
}

func TestASpoolCutAtAnyByteIsAPartialProfile(t *testing.T) {
	run, blocks := mixed(5)
	var spool []byte
	synctest.Test(t, func(t *testing.T) {
		now := run
		now.Sites = nil
		w := must(Create(filepath.Join(t.TempDir(), "p.arrow"), now))
		defer w.Discard()
		for i, b := range blocks {
			now.Sites = run.Sites[:max(len(now.Sites), b.Site+1)]
			now.Prompts = append(now.Prompts, Prompt{Tokens: i})
			ok(t, w.Update(now))
			ok(t, w.Append(b))
			if i%3 == 2 {
				idle()
			}
		}
		idle()
		now.Prompts[1].Tokens = 99
		ok(t, w.Update(now))
		idle()
		spool = must(os.ReadFile(w.Path() + ".spool"))
		run.Prompts = now.Prompts
	})

	path := filepath.Join(t.TempDir(), "cut.spool")
	want := rowsOf(run, blocks...)
	ok(t, os.WriteFile(path, spool, 0o666))
	whole, rows, err := scanRows(t, path)
	if err != nil || !slices.Equal(rows, want) || !reflect.DeepEqual(whole.Prompts, run.Prompts) {
		t.Fatalf("the whole spool gave %v, prompts %v and error %v", rows, whole.Prompts, err)
	}
	for size := len(spool); size > 0; size-- {
		ok(t, os.Truncate(path, int64(size)))
		got, rows, err := scanRows(t, path)
		if err != nil || !slices.Equal(rows, want[:len(rows)]) || len(got.Shortfalls(Input)) == 0 {
			t.Fatalf("cut at %d: rows %v, shortfalls %q, error %v", size, rows, got.Shortfalls(Input), err)
		}
	}
}

func TestUpdatesHardlyGrowTheSpool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := testRun(10)
		for i := range 20_000 {
			run.Prompts = append(run.Prompts, Prompt{Tokens: i * i})
		}
		w := must(Create(filepath.Join(t.TempDir(), "p.arrow"), run))
		defer w.Discard()
		idle()
		first := must(os.Stat(w.Path() + ".spool")).Size()
		for run.Tokens = range int64(10_000) {
			ok(t, w.Update(run))
			time.Sleep(time.Millisecond)
		}
		idle()
		last := must(os.Stat(w.Path() + ".spool")).Size()
		if last > first+first/4 {
			t.Errorf("10 seconds of updates took the spool from %d bytes to %d", first, last)
		}
	})
}
