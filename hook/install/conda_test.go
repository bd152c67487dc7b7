package install

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// The one test that uses the real conda-forge, or its package cache.
func TestCondaForge(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("RANGEPROF_CACHE", cache)
	var log strings.Builder
	o := Options{Log: &log, CondaOnly: true}
	if build, err := o.source().newest(t.Context(), general); err != nil || build < Pinned {
		t.Errorf("the newest is %d, %v", build, err)
	}
	e, err := Install(t.Context(), o, Pinned)
	must(t, err)
	wantText(t, log.String(), "llama.cpp=9222", "conda-forge", cache)

	bin := filepath.Join(filepath.Dir(e.Dir), "bin")
	if output, err := exec.Command(filepath.Join(bin, "llama-server"), "--version").CombinedOutput(); err != nil {
		t.Errorf("the installed engine does not run: %v\n%s", err, output)
	}
	if firstLibrary(e.PluginDirs(), "ggml-vulkan") == "" || e.Env() != nil {
		t.Errorf("backends in %q, settings %q; want Vulkan, and none", e.PluginDirs(), e.Env())
	}
	// The package's own files say build 1, at a commit that is not llama.cpp's.
	t.Setenv("PATH", bin)
	found := find(t, Options{Offline: true})
	if found.Source != "PATH" || found.Build != "b9222" || found.Commit != "" {
		t.Errorf("on PATH it is %+v", found)
	}
}

// fakeConda puts a conda on PATH that makes a prefix with a library and then runs script.
func fakeConda(t *testing.T, script string) {
	t.Helper()
	t.Setenv("PATH", tree(t, `conda = #!/bin/sh
PATH=/usr/bin:/bin
mkdir -p "$4/lib" && echo "$@" >"$4/lib/libllama.so"
`+script))
}

func TestMicromambaIsFetchedWhenOnlyCondaWillDo(t *testing.T) {
	emptyCacheAndPath(t)
	const program = "#!/bin/sh\nPATH=/usr/bin:/bin\nmkdir -p \"$4/lib\" && touch \"$4/lib/libllama.so\"\n"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/asset" {
			fmt.Fprint(w, program)
			return
		}
		name := "micromamba-" + condaPlatforms[platform]
		fmt.Fprintf(w, releaseListing, name, len(program), digestOf([]byte(program)), r.Host)
	}))
	defer server.Close()
	t.Setenv("RANGEPROF_RELEASE_API", server.URL)
	var log strings.Builder
	_, err := Install(t.Context(), Options{Log: &log, CondaOnly: true}, Pinned)
	must(t, err)
	wantText(t, log.String(), "Downloading micromamba-", "from conda-forge, with micromamba")
}

func TestCondaGivesTheNewestThatItCanSolveFor(t *testing.T) {
	for offered, want := range map[string]string{"cuda": "llama.cpp=12767=cuda*", "none": "llama.cpp=12767=cpu*"} {
		emptyCacheAndPath(t)
		onMachine(t, nvidiaCard, nvidiaDriver)
		t.Setenv("PATH", tree(t, `conda = #!/bin/sh
PATH=/usr/bin:/bin
case "$*" in
*=cpu*--dry-run* | *=`+offered+`*--dry-run*)
	echo '{"actions": {"LINK": [{"name": "mkl", "version": "2026"}, {"name": "llama.cpp", "version": "12767"}]}}' ;;
*--dry-run*) exit 1 ;;
*) mkdir -p "$4/lib" && echo "$@" >"$4/lib/libllama.so" ;;
esac`))
		var log strings.Builder
		args, err := os.ReadFile(find(t, Options{Log: &log, Check: passing}).Library)
		must(t, err)
		wantText(t, string(args), want)
		if told := strings.Contains(log.String(), "(cuda): conda-forge has no"); told != (offered == "none") {
			t.Errorf("with %s, the log is %q", offered, &log)
		}
	}
}

func TestCondaFailure(t *testing.T) {
	cache := emptyCacheAndPath(t)
	fakeConda(t, "echo No space left on device >&2; exit 1")
	_, err := Find(t.Context(), Options{})
	wantText(t, err, "conda failed", "No space left on device")

	fakeConda(t, "exec sleep 60")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err = Find(ctx, Options{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("interrupted: got %v", err)
	}
	if left, _ := filepath.Glob(cache + "/*.try-*"); left != nil {
		t.Errorf("left %q", left)
	}
}

func TestKilledHalfWay(t *testing.T) {
	if os.Getenv("RANGEPROF_TEST_INSTALLER") != "" {
		find(t, Options{})
		return
	}
	cache := emptyCacheAndPath(t)
	fakeConda(t, "kill -9 $PPID")
	self, err := os.Executable()
	must(t, err)
	installer := exec.Command(self, "-test.run=^TestKilledHalfWay$")
	installer.Env = append(os.Environ(), "RANGEPROF_TEST_INSTALLER=1")
	wantText(t, installer.Run(), "killed")
	halves, _ := filepath.Glob(cache + "/*.try-*/lib/libllama.so")
	if len(halves) != 1 {
		t.Fatalf("the killed run left %q, want half an install", halves)
	}
	_, err = Find(t.Context(), Options{Offline: true})
	wantText(t, err, "--offline")

	fakeConda(t, "")
	e := find(t, Options{})
	args, err := os.ReadFile(e.Library)
	must(t, err)
	// The prefix is still where conda made it.
	prefix := filepath.Base(filepath.Dir(resolved(e.Dir)))
	wantText(t, string(args), prefix+" --override-channels --channel conda-forge llama.cpp=9222")
	if isFile(halves[0]) {
		t.Error("the killed run's folder is still there")
	}
}
