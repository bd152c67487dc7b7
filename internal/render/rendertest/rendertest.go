// Package rendertest is what the tests of all reports share.
package rendertest

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/rangeprof/rangeprof/internal/render"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// Render returns a report in a format.
func Render(t *testing.T, r render.Report, format string) string {
	t.Helper()
	text, err := render.Bytes(r, format)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Golden compares text with the file of that name in testdata.
func Golden(t *testing.T, got, name string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil || got != string(want) {
		t.Errorf("%s differs (%v); go test -update rewrites it. Got:\n%s", path, err, got)
	}
}

// GoldenFormats compares a report in each format with testdata/NAME.FORMAT.
func GoldenFormats(t *testing.T, r render.Report, name string, formats ...string) {
	t.Helper()
	for _, format := range formats {
		Golden(t, Render(t, r, format), name+"."+format)
	}
}
