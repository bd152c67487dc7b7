package testenv

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// Binary builds rangeprof, for a test outside its own package, and gives its path.
func Binary(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rangeprof")
	const command = "github.com/rangeprof/rangeprof/cmd/rangeprof"
	build := exec.CommandContext(t.Context(), "go", "build", "-o", path, command)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return path
}
