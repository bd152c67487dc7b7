//go:build cgo

package attach

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyAChangeToTheLibrarysSourceIsNoticed(t *testing.T) {
	files := []struct {
		name, text string
		noticed    bool
	}{
		{"go.mod", "module m\ngo 1.26", true},
		{"cmd/librangeprof/main.go", `package main; import _ "m/direct"`, true},
		{"cmd/librangeprof/shim/graphs.c", "", true},
		{"cmd/librangeprof/shim/shim.h", "", true},
		{"direct/direct.go", `package direct; import "C"; import _ "m/internal/indirect"`, true},
		{"direct/call.c", "", true},
		{"direct/call.h", "", true},
		{"internal/indirect/table.go", "package indirect\nimport _ \"embed\"\n//go:embed data/t\nvar T string", true},
		{"internal/indirect/data/t", "", true},
		{"internal/indirect/column.s", "", true},

		{"internal/indirect/table_test.go", `package indirect; import _ "m/internal/other"`, false},
		{"internal/indirect/notes.md", "", false},
		{"internal/other/other.go", "package other", false},
		{"cmd/rangeprof/main.go", `package main; import _ "m/direct"`, false},
	}
	source := t.TempDir()
	built := time.Now()
	setModified := func(name string, offset time.Duration) {
		if err := os.Chtimes(filepath.Join(source, name), time.Time{}, built.Add(offset)); err != nil {
			t.Fatal(err)
		}
	}
	for _, f := range files {
		path := filepath.Join(source, f.name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(f.text), 0o666))
		if err != nil {
			t.Fatal(err)
		}
		setModified(f.name, -time.Hour)
	}
	for _, f := range files {
		setModified(f.name, time.Hour)
		if changed, err := sourceChanged(t.Context(), source, built); err != nil || changed != f.noticed {
			t.Errorf("%s: got %t and %v, want %t", f.name, changed, err, f.noticed)
		}
		setModified(f.name, -time.Hour)
	}
}
