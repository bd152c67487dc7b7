package cache

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAnAnswerIsKeptOnlyWhileItHolds(t *testing.T) {
	folder, file := t.TempDir(), filepath.Join(t.TempDir(), "model")
	t.Setenv("RANGEPROF_CACHE", folder)
	defer func(d time.Duration) { Settled = d }(Settled)
	Settled = 20 * time.Millisecond
	save := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		time.Sleep(Settled)
	}
	computed := 0
	want := func(step, question string, answer int) {
		t.Helper()
		got, err := Remember(question, []string{file}, func() (int, error) {
			computed++
			return computed, nil
		})
		if got != answer || err != nil {
			t.Fatalf("%s: got %d and %v, want %d", step, got, err, answer)
		}
	}
	save(file, "old")
	if _, err := Remember("q", []string{file}, func() (int, error) { return 9, errors.New("failed") }); err == nil {
		t.Fatal("an error was lost")
	}
	want("after an error", "q", 1)
	want("again", "q", 1)

	notes, _ := filepath.Glob(filepath.Join(folder, "hashes", "*"))
	text, _ := os.ReadFile(notes[0])
	save(notes[0], string(text)+"7")
	want("a damaged note", "q", 2)
	want("another question", "r", 3)
	save(file, "new")
	want("a changed file", "q", 4)
}
