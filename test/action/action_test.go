//go:build linux

// Package action tests the script behind action.yml. Its Go is a script that writes down how it
// was called, since a real build from empty caches takes minutes.
package action

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// recordingGo builds a rangeprof that prints the build's settings, and its own arguments.
const recordingGo = `#!/bin/sh
case "$1 $2" in
"env GOHOSTOS") echo linux ;;
env*) echo local ;;
*) printf '#!/bin/sh\necho "%s" "$@"\n' "$0 $GOOS $GOTOOLCHAIN $GOFLAGS $GOPATH $GOMODCACHE $GOCACHE" >"$6"
	chmod +x "$6" ;;
esac
`

// oldGo does not know GOTOOLCHAIN, and builds nothing.
const oldGo = "#!/bin/sh\n"

// goFolder gives a folder whose go/bin/go is the script.
func goFolder(t *testing.T, script string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.MkdirAll(dir+"/go/bin", 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(dir+"/go/bin/go", []byte(script), 0o777); err != nil {
		t.Fatal(err)
	}
	return dir
}

// runAction runs it in a job that has Go settings of its own. The output has the action's folder as WORK.
func runAction(t *testing.T, jobsGo, downloads string) (string, error) {
	t.Helper()
	root, _ := filepath.Abs("../..")
	temp := t.TempDir()
	cmd := exec.CommandContext(t.Context(), root+"/.ci/action")
	cmd.Dir = t.TempDir()
	cmd.Env = []string{
		"PATH=" + goFolder(t, jobsGo) + "/go/bin:" + os.Getenv("PATH"), "GO_DOWNLOAD_BASE_URL=" + downloads,
		"GOOS=plan9", "GOTOOLCHAIN=local", "GOFLAGS=-mod=vendor", "GOMODCACHE=/jobs", "GOCACHE=/jobs",
		"GITHUB_ACTION_PATH=" + root, "RUNNER_TEMP=" + temp, "RUNNER_OS=Linux", "RUNNER_ARCH=X64",
		"PROFILES=a b.arrow", "POLICY=p.toml", "ARGS=", "JUNIT=",
	}
	output, err := cmd.CombinedOutput()
	return strings.ReplaceAll(string(output), temp+"/rangeprof-action", "WORK"), err
}

func TestJobsGoIsLeftAlone(t *testing.T) {
	const want = " linux auto -modcacherw WORK/path WORK/modules WORK/cache check --policy p.toml -- a b.arrow\n"
	if output, err := runAction(t, recordingGo, "file:///nowhere"); err != nil || !strings.HasSuffix(output, want) {
		t.Errorf("got %q, %v", output, err)
	}
	// setup-go changes PATH and GOTOOLCHAIN for the rest of the job.
	if text, err := os.ReadFile("../../action.yml"); err != nil || strings.Contains(string(text), "uses:") {
		t.Errorf("the action uses another, or %v", err)
	}
}

func TestGoIsFetchedIfTheJobsWillNotDo(t *testing.T) {
	archive, err := exec.Command("tar", "-czC", goFolder(t, recordingGo), "go").Output()
	if err != nil {
		t.Fatal(err)
	}
	for want, sent := range map[string][]byte{"WORK/go/bin/go linux": archive, "published SHA-256": archive[1:]} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, ".linux-amd64.tar.gz.sha256") {
				fmt.Fprintf(w, "%x", sha256.Sum256(archive))
				return
			}
			_, _ = w.Write(sent)
		}))
		output, err := runAction(t, oldGo, server.URL)
		server.Close()
		if !strings.Contains(output, want) || (err == nil) != (len(sent) == len(archive)) {
			t.Errorf("got %q, %v; want %q", output, err, want)
		}
	}
}
