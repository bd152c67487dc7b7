//go:build architectures

package architectures

import (
	"path/filepath"
	"testing"
)

// A process loads one engine, so the package's own tests run in another.
func TestEveryWeightTypeIsRescaled(t *testing.T) {
	libraries := filepath.Join(newestBuild(t), "bin")
	run(t, "go", "test", "-count", "1", "../../internal/fix/rescale", "-engine", libraries)
}
