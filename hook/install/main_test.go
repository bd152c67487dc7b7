package install

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/download"
	"github.com/rangeprof/rangeprof/internal/machine"
)

// TestMain keeps every test from the real release address, and from the engine
// of whoever runs it.
func TestMain(m *testing.M) {
	closed := httptest.NewServer(http.NotFoundHandler())
	defer closed.Close()
	for name, value := range map[string]string{
		"RANGEPROF_RELEASE_API": closed.URL,
		"RANGEPROF_LLAMA":       "",
		"GITHUB_TOKEN":          "",
		"VK_DRIVER_FILES":       "",
		"VK_ICD_FILENAMES":      "",
		pluginVariable:          "",
		searchPathVariable():    "",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	download.FirstWait = time.Millisecond
	machine.Root = os.DevNull // no GPU and no library, until a test calls onMachine
	m.Run()
}

// emptyCacheAndPath gives the test an empty cache, which it returns, and an empty PATH.
func emptyCacheAndPath(t *testing.T) string {
	t.Helper()
	cache := t.TempDir()
	t.Setenv("RANGEPROF_CACHE", cache)
	t.Setenv("PATH", t.TempDir())
	return cache
}

// tree makes a folder of files: "path", "path = content" or "path -> target".
func tree(t *testing.T, files ...string) string {
	t.Helper()
	root := resolved(t.TempDir())
	for _, file := range files {
		name, target, link := strings.Cut(file, " -> ")
		name, content, _ := strings.Cut(name, " = ")
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		if link {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(content), 0o777))
		}
	}
	return root
}

// onMachine gives the test a machine that has these files, in tree's form, and a C library.
func onMachine(t *testing.T, files ...[]string) {
	t.Helper()
	before := machine.Root
	machine.Root = tree(t, append(slices.Concat(files...), "lib64/libc.so.6")...)
	t.Cleanup(func() { machine.Root = before })
}

// card gives what sysfs has for a PCI device. Its driver may be "".
func card(vendor, class, driver string) []string {
	dir := "sys/bus/pci/devices/0000:01:00." + vendor
	files := []string{dir + "/vendor = " + vendor + "\n", dir + "/class = " + class + "\n"}
	if driver != "" {
		files = append(files, dir+"/driver -> ../../drivers/"+driver, dir+"/drm/renderD128/dev")
	}
	return files
}

var (
	nvidiaCard   = card("0x10de", "0x030200", "nvidia")
	nvidiaDriver = []string{"dev/nvidiactl", "etc/ld.so.cache = \x00/opt/nvidia/libcuda.so.1\x00"}
	amdCard      = append(card("0x1002", "0x030000", "amdgpu"), "dev/kfd", "dev/dri/renderD128")
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(got); !strings.Contains(text, part) {
			t.Errorf("got %q, want %q in it", text, part)
		}
	}
}

func find(t *testing.T, o Options) Engine {
	t.Helper()
	e, err := Find(t.Context(), o)
	must(t, err)
	return e
}

// passing is a Check that every engine passes, on a GPU.
func passing(context.Context, Engine, bool) (bool, error) { return true, nil }
