package hub

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/download"
)

func TestMain(m *testing.M) {
	download.FirstWait = time.Millisecond
	m.Run()
}

const (
	commit = "0123456789abcdef0123456789abcdef01234567"
	token  = "hf_notARealTokenButLongEnoughToLookLikeOne"
)

// A fakeHub serves the repository o/m on loopback: one file a page, and the
// contents from a second server, as the hub does from its storage.
type fakeHub struct {
	home                string
	files               []string
	gated, masked       bool
	send                func(w http.ResponseWriter, content string)
	requests, downloads atomic.Int32
	server              *httptest.Server
}

func content(name string) string { return "GGUF " + name }
func digest(name string) string  { return fmt.Sprintf("%x", sha256.Sum256([]byte(content(name)))) }

// serve also gives the test a home of its own, so that no real cache, token or
// address is in reach.
func serve(t *testing.T, files ...string) *fakeHub {
	t.Helper()
	h := &fakeHub{home: t.TempDir(), files: files}
	h.send = func(w http.ResponseWriter, content string) { fmt.Fprint(w, content) }
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token followed a redirect to another server")
		}
		h.downloads.Add(1)
		h.send(w, content(r.URL.Path[1:]))
	}))
	t.Cleanup(storage.Close)

	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "Invalid credentials: "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	})
	mux.HandleFunc("/api/models/o/m/refs", func(w http.ResponseWriter, _ *http.Request) {
		const refs = `{"branches": [{"name": "dev", "targetCommit": %q}, {"name": "main", "targetCommit": %q}]}`
		fmt.Fprintf(w, refs, strings.Repeat("f", 40), commit)
	})
	mux.HandleFunc("/api/models/o/m/tree/"+commit, h.tree)
	mux.HandleFunc("/o/m/resolve/"+commit+"/", func(w http.ResponseWriter, r *http.Request) {
		if h.gated && r.Header.Get("Authorization") != "Bearer "+token {
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, name, _ := strings.Cut(r.URL.EscapedPath(), commit)
		http.Redirect(w, r, storage.URL+name+"?signature="+token, http.StatusFound)
	})
	h.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.requests.Add(1)
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(h.server.Close)

	for _, name := range []string{
		"LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME",
		"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "MODEL_ENDPOINT",
		"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("HOME", h.home)
	t.Setenv("HF_ENDPOINT", h.server.URL)
	return h
}

func (h *fakeHub) tree(w http.ResponseWriter, r *http.Request) {
	page, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	if page+1 < len(h.files) {
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?cursor=%d>; rel="next"`, r.Host, r.URL.Path, page+1))
	}
	name := h.files[page]
	item := map[string]any{"type": "file", "path": name, "size": len(content(name)), "oid": commit}
	switch {
	case name == "tiny.gguf":
		item["oid"] = "d037256e37e98b03927c0214f364c040e8e1303e" // printf 'GGUF tiny.gguf' | git hash-object --stdin
	case h.masked:
		item["lfs"] = map[string]any{"oid": strings.Repeat("*", 64)}
	default:
		item["lfs"] = map[string]any{"oid": digest(name)}
	}
	_ = json.NewEncoder(w).Encode([]any{map[string]any{"type": "directory", "path": "Q4_K_M.gguf"}, item})
}
