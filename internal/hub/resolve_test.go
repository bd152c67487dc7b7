package hub

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

const repoFolder = "/.cache/huggingface/hub/models--o--m"

// wantModel checks that ref resolves to a file with the content of name.
func wantModel(t *testing.T, ref string, o Options, name string) string {
	t.Helper()
	path, err := Resolve(t.Context(), ref, o)
	if text, _ := os.ReadFile(path); err != nil || string(text) != content(name) {
		t.Errorf("%s: got %q with %q, %v; want %s", ref, path, text, err, name)
	}
	return path
}

func wantError(t *testing.T, ref string, o Options, want string) {
	t.Helper()
	_, err := Resolve(t.Context(), ref, o)
	if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, token) {
		t.Errorf("%s: got %v, want %q and no token", ref, err, want)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
}

func TestDownloadThenReuse(t *testing.T) {
	const name = "my model #1-Q4_K_M.gguf"
	h := serve(t, "README.md", "m-Q8_0.gguf", name, "tiny.gguf")
	var log strings.Builder
	var progress string
	path := wantModel(t, "o/m", Options{Log: &log, Progress: func(file string, done, total int64) {
		progress = fmt.Sprint(file, " ", done, total)
	}}, name)
	link, _ := os.Readlink(path)
	if path != h.home+repoFolder+"/snapshots/"+commit+"/"+name || link != "../../blobs/"+digest(name) {
		t.Errorf("stored as %s -> %s", path, link)
	}
	if progress != name+" 28 28" || !strings.Contains(log.String(), h.home+repoFolder) {
		t.Errorf("progress %q, log %q", progress, &log)
	}
	wantModel(t, "o/m:tiny", Options{}, "tiny.gguf")

	h.requests.Store(0)
	t.Setenv("LLAMA_CACHE", t.TempDir())
	for _, ref := range []string{"o/m", "o/m:q4_k_m", "o/m:latest"} {
		wantModel(t, ref, Options{}, name)
	}
	wantError(t, "o/m:Q8_0", Options{Offline: true}, "--offline")
	if h.requests.Load() != 0 {
		t.Errorf("%d requests, want none", h.requests.Load())
	}
}

func TestLlamaCppFindsTheDownload(t *testing.T) {
	server := filepath.Join(testenv.Engine(t, testenv.Pinned).Dir, "..", "bin", "llama-server")
	serve(t, "m-Q5_K_S.gguf")
	wantModel(t, "o/m", Options{}, "m-Q5_K_S.gguf")
	output, err := exec.Command(server, "--cache-list").CombinedOutput()
	if err != nil || !strings.Contains(string(output), "o/m:Q5_K_S") {
		t.Errorf("llama.cpp lists %s, %v", output, err)
	}
}

func TestCachedQuantIsNotTakenForTheDefault(t *testing.T) {
	h := serve(t, "m-Q2_K.gguf", "m-Q8_0.gguf")
	wantModel(t, "o/m:Q2_K", Options{}, "m-Q2_K.gguf")
	wantModel(t, "o/m", Options{Offline: true}, "m-Q2_K.gguf")
	wantModel(t, "o/m", Options{}, "m-Q8_0.gguf")
	wantModel(t, "o/m", Options{}, "m-Q8_0.gguf")
	if h.downloads.Load() != 2 {
		t.Errorf("%d downloads, want 2", h.downloads.Load())
	}
	h.server.Close()
	var log strings.Builder
	wantModel(t, "o/m", Options{Log: &log}, "m-Q8_0.gguf")
	if !strings.Contains(log.String(), "Using the cached") {
		t.Errorf("with the hub down, the log is %q", &log)
	}
}

func TestSplitModelForManyRuns(t *testing.T) {
	const first, second = "big/m-Q6_K-00001-of-00002.gguf", "big/m-Q6_K-00002-of-00002.gguf"
	h := serve(t, second, first)
	var runs sync.WaitGroup
	for range 4 {
		runs.Go(func() { wantModel(t, "o/m:Q6_K", Options{}, first) })
	}
	runs.Wait()
	if err := os.Remove(h.home + repoFolder + "/blobs/" + digest(second)); err != nil || h.downloads.Load() != 2 {
		t.Fatalf("%d downloads, %v; want each shard once", h.downloads.Load(), err)
	}
	wantError(t, "o/m:Q6_K", Options{Offline: true}, "missing or incomplete")
	path := wantModel(t, "o/m:Q6_K", Options{}, first)
	text, _ := os.ReadFile(filepath.Join(path, "../..", second))
	if string(text) != content(second) || h.downloads.Load() != 3 {
		t.Errorf("the second shard is %q after %d downloads", text, h.downloads.Load())
	}
}

func TestFlatCache(t *testing.T) {
	h := serve(t, "README.md")
	dir := t.TempDir()
	t.Setenv("LLAMA_CACHE", dir)
	write(t, dir+"/o_m_m-Q8_0.gguf", content("m-Q8_0.gguf"))
	write(t, dir+"/o_m_Q5_0_m-Q5_0.gguf", content("Q5_0/m-Q5_0.gguf"))
	write(t, dir+"/manifest=o=m=latest.json", `{"ggufFile": {"rfilename": "Q5_0/m-Q5_0.gguf"}}`)
	write(t, dir+"/o_m_v2_m-F16.gguf", "from the repository o/m_v2")
	write(t, dir+"/o_m_m-Q2_K.gguf.downloadInProgress", "half")
	wantModel(t, "o/m:Q8_0", Options{}, "m-Q8_0.gguf")
	wantModel(t, "o/m:Q5_0", Options{}, "Q5_0/m-Q5_0.gguf")
	wantModel(t, "o/m", Options{}, "Q5_0/m-Q5_0.gguf")
	wantError(t, "o/m:F16", Options{Offline: true}, "--offline")
	wantError(t, "o/m:Q2_K", Options{Offline: true}, "--offline")
	if h.requests.Load() != 0 {
		t.Errorf("%d requests, want none", h.requests.Load())
	}
}

func TestRefusals(t *testing.T) {
	h := serve(t, "m-Q8_0.gguf", "mmproj-F32.gguf", "m-F16-00001-of-00002.gguf", "../m-Q2_K.gguf")
	for _, ref := range []string{"", "m", "o/m/x", "o/..", "o/m:", "o--x/m"} {
		wantError(t, ref, Options{}, "owner/repo")
	}
	wantError(t, "o/typo", Options{}, "no such repository")
	wantError(t, "o/m:Q2_K", Options{}, "no Q2_K; it has F16, Q8_0")
	wantError(t, "o/m:F16", Options{}, `lacks the shard "m-F16-00002-of-00002.gguf"`)
	h.gated = true
	wantError(t, "o/m", Options{}, "is gated")
	h.masked = true
	wantError(t, "o/m", Options{}, "gated")

	h.masked = false
	t.Setenv("HF_TOKEN", token+"\n")
	wantError(t, "o/typo", Options{}, "did not accept HF_TOKEN")
	wantModel(t, "o/m", Options{}, "m-Q8_0.gguf")

	t.Setenv("MODEL_ENDPOINT", "me:"+token+"@no-scheme")
	wantError(t, "o/m:F16", Options{}, "MODEL_ENDPOINT")

	serve(t, "model.safetensors")
	wantError(t, "o/m", Options{}, "no GGUF")
}

func TestBadDownloadLeavesNoModel(t *testing.T) {
	for want, send := range map[string]func(http.ResponseWriter, string){
		"cut off at 5 of 16": func(w http.ResponseWriter, content string) {
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			fmt.Fprint(w, content[:5])
		},
		"not the published": func(w http.ResponseWriter, content string) { fmt.Fprint(w, strings.ToUpper(content)) },
		"503":               func(w http.ResponseWriter, _ string) { w.WriteHeader(http.StatusServiceUnavailable) },
		"EOF":               func(http.ResponseWriter, string) { panic(http.ErrAbortHandler) },
	} {
		h := serve(t, "m-Q8_0.gguf")
		h.send = send
		wantError(t, "o/m", Options{}, want)
		_ = filepath.WalkDir(h.home+repoFolder, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && !entry.IsDir() && filepath.Ext(path) != ".rangeprof-partial" {
				t.Errorf("%s: left %s", want, path)
			}
			return nil
		})
	}
}
