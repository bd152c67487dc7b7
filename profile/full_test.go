//go:build unix

package profile

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// diskSize is in bytes. It must be above the size of the log that go test keeps of
// opened files, since the limit holds for that too.
const diskSize = 16 << 20

// limitFiles makes writes past diskSize fail, as on a full disk.
func limitFiles(t *testing.T) {
	var limit syscall.Rlimit
	ok(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	t.Cleanup(func() { ok(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) })
	ok(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: diskSize, Max: limit.Max}))
}

// wantStranded checks that err names a spool, which alone is left and has rows.
func wantStranded(t *testing.T, w *Writer, err error) {
	t.Helper()
	w.Discard()
	spool := w.Path() + ".spool"
	if !errors.Is(err, syscall.EFBIG) || !strings.Contains(err.Error(), spool) {
		t.Fatalf("got %v, want the cause and the spool's name", err)
	}
	left := must(os.ReadDir(filepath.Dir(spool)))
	if len(left) != 1 {
		t.Errorf("the folder holds %v, want the spool alone", left)
	}
	_, rows, err := scanRows(t, spool)
	if err != nil || len(rows) == 0 {
		t.Errorf("the spool gave %d rows and error %v", len(rows), err)
	}
}

func TestDiskFillsDuringTheRun(t *testing.T) {
	limitFiles(t)
	w := must(Create(filepath.Join(t.TempDir(), "p.arrow"), testRun(1)))
	block := inputs(0, noise(rand.New(rand.NewPCG(1, 2)), batchRows)...)
	var err error
	for i := 0; i < 100 && err == nil; i++ {
		err = w.Append(block)
	}
	wantStranded(t, w, err)
}

func TestDiskFillsWhileSealing(t *testing.T) {
	limitFiles(t)
	run := testRun(1)
	run.Version = strings.Repeat("x", diskSize) // compressed in the spool, but not in the profile
	w := must(Create(filepath.Join(t.TempDir(), "p.arrow"), run))
	ok(t, w.Append(inputs(0, 1)))
	wantStranded(t, w, w.Seal())
}
