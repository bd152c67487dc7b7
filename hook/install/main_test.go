package install

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestMain keeps every test from the real release address, and from the engine
// of whoever runs it.
func TestMain(m *testing.M) {
	closed := httptest.NewServer(http.NotFoundHandler())
	defer closed.Close()
	for name, value := range map[string]string{
		"RANGEPROF_RELEASE_API": closed.URL,
		"RANGEPROF_LLAMA":       "",
		searchPathVariable():    "",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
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
