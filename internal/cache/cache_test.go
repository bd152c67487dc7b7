package cache

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAResultIsKeptUntilItsFileChanges(t *testing.T) {
	folder := t.TempDir()
	file := filepath.Join(t.TempDir(), "model")
	t.Setenv("RANGEPROF_CACHE", folder)
	defer func(d time.Duration) { MinAge = d }(MinAge)
	MinAge = 20 * time.Millisecond
	save := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		time.Sleep(MinAge)
	}
	computed := 0
	want := func(step, key string, result int) {
		t.Helper()
		got, err := Memoize(key, []string{file}, func() (int, error) {
			computed++
			return computed, nil
		})
		if got != result || err != nil {
			t.Fatalf("%s: got %d and %v, want %d", step, got, err, result)
		}
	}
	save(file, "old")
	if _, err := Memoize("q", []string{file}, func() (int, error) { return 9, errors.New("failed") }); err == nil {
		t.Fatal("an error was lost")
	}
	want("after an error", "q", 1)
	want("again", "q", 1)

	entries, _ := filepath.Glob(filepath.Join(folder, "hashes", "*"))
	text, _ := os.ReadFile(entries[0])
	save(entries[0], string(text)+"7")
	want("a damaged entry", "q", 2)
	want("another key", "r", 3)
	save(file, "new")
	want("a changed file", "q", 4)
}
