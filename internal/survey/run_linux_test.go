//go:build cgo

package survey

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/kernels"
)

func TestADriverThatCrashesGivesOneLine(t *testing.T) {
	dir := t.TempDir()
	library := filepath.Join(dir, "driver.so")
	manifest := filepath.Join(dir, "driver.json")
	cc := exec.Command("cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-")
	cc.Stdin = strings.NewReader("#include <stdlib.h>\n" +
		"__attribute__((constructor)) static void crash(void) { abort(); }")
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	text := fmt.Sprintf(`{"file_format_version": "1.0.0", "ICD": {"library_path": %q, "api_version": "1.3.0"}}`,
		library)
	if err := os.WriteFile(manifest, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	_, err := Run(t.Context(), kernels.Options{}, child.Options{Env: []string{"VK_DRIVER_FILES=" + manifest}})
	if err == nil || !strings.HasPrefix(err.Error(), "the adapter's driver crashed (SIGABRT") ||
		strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}
