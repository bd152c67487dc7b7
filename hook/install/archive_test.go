package install

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// tarball packs members as the release workflow does: "name", which holds its
// own name, or "name -> target".
func tarball(t *testing.T, top string, members ...string) []byte {
	t.Helper()
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	w := tar.NewWriter(zipped)
	must(t, w.WriteHeader(&tar.Header{Name: top + "/", Typeflag: tar.TypeDir, Mode: 0o755}))
	for _, member := range members {
		name, target, link := strings.Cut(member, " -> ")
		if link {
			header := &tar.Header{Name: top + "/" + name, Typeflag: tar.TypeSymlink, Linkname: target}
			must(t, w.WriteHeader(header))
			continue
		}
		must(t, w.WriteHeader(&tar.Header{Name: top + "/" + name, Mode: 0o755, Size: int64(len(name))}))
		fmt.Fprint(w, name)
	}
	must(t, w.Close())
	must(t, zipped.Close())
	return out.Bytes()
}

// releaseListing takes an asset's name, size and digest, and the server's host.
const releaseListing = `{"tag_name": "b9222",
	"assets": [{"name": %q, "size": %d, "digest": %s, "browser_download_url": "http://%s/asset"}]}`

// publish lists archive on loopback, serves sent in its place, and counts
// the downloads.
func publish(t *testing.T, archive, sent []byte, digest string) *atomic.Int32 {
	t.Helper()
	var downloads atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("/releases/tags/b9222", func(w http.ResponseWriter, r *http.Request) {
		name := "llama-b9222-bin-" + archiveNames[[2]string{platform, general}][0] + ".tar.gz"
		fmt.Fprintf(w, releaseListing, name, len(archive), digest, r.Host)
	})
	mux.HandleFunc("/asset", func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(sent)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv("RANGEPROF_RELEASE_API", server.URL)
	return &downloads
}

func digestOf(archive []byte) string { return fmt.Sprintf(`"sha256:%x"`, sha256.Sum256(archive)) }

func TestArchiveInstallsOnceForManyRuns(t *testing.T) {
	cache := emptyCacheAndPath(t)
	archive := tarball(t, "llama-b9222",
		"libllama.so -> libllama.so.0", "libllama.so.0", "libggml-cpu-x64.so", "llama-cli")
	downloads := publish(t, archive, archive, digestOf(archive))
	var runs sync.WaitGroup
	var logs [4]strings.Builder
	var progress atomic.Int64
	for i := range logs {
		runs.Go(func() {
			o := Options{Log: &logs[i], Progress: func(_ string, done, _ int64) { progress.Store(done) }}
			e, err := Find(t.Context(), o)
			text, _ := os.ReadFile(e.Library)
			if err != nil || string(text) != "libllama.so.0" || e.Build != "b9222" {
				t.Errorf("got %+v with %q, %v", e, text, err)
			}
		})
	}
	runs.Wait()
	e := find(t, Options{Offline: true})
	if downloads.Load() != 1 || progress.Load() != int64(len(archive)) {
		t.Errorf("%d downloads, progress to %d of %d", downloads.Load(), progress.Load(), len(archive))
	}
	allLogs := logs[0].String() + logs[1].String() + logs[2].String() + logs[3].String()
	wantText(t, allLogs, "Downloading llama-b9222-bin-", cache)
	if entries, _ := os.ReadDir(e.Dir); len(entries) != 4 || programsIn(e.Dir) == nil {
		t.Errorf("installed %v, want the four members with their modes", entries)
	}

	// As a cache cleaner might.
	must(t, os.Remove(e.Library+".0"))
	find(t, Options{})
	if downloads.Load() != 2 {
		t.Error("a copy without its library was not installed again")
	}
}

func TestBadArchiveLeavesNoEngine(t *testing.T) {
	good := tarball(t, "llama-b9222", "libllama.so")
	refused := func(want string, archive, sent []byte, digest string) {
		t.Helper()
		cache := emptyCacheAndPath(t)
		publish(t, archive, sent, digest)
		_, err := Find(t.Context(), Options{})
		wantText(t, err, want)
		left, _ := filepath.Glob(cache + "/*")
		for _, path := range left {
			if filepath.Ext(path) != ".lock" && filepath.Ext(path) != ".rangeprof-partial" {
				t.Errorf("%s: left %q", want, path)
			}
		}
	}
	refused("not the published", good, bytes.Repeat([]byte("x"), len(good)), digestOf(good))
	refused("cut off at 20 of", good, good[:20], digestOf(good))
	refused("more than", good[:20], good, digestOf(good[:20]))
	refused("no published SHA-256", good, good, "null")
	for member, want := range map[string]string{
		"README":               "not usable",
		"../beside":            "escapes",
		"libllama.so -> ../up": "leads out",
	} {
		archive := tarball(t, "llama-b9222", member)
		refused(want, archive, archive, digestOf(archive))
	}
	_, err := Install(t.Context(), Options{}, 9223)
	wantText(t, err, "b9223", "404")
}

func TestNewestRelease(t *testing.T) {
	listing := func(tag string, names ...string) release {
		r := release{Tag: tag}
		for _, name := range names {
			r.Assets = append(r.Assets, asset{Name: strings.Replace(name, ":", "llama-"+tag+"-bin-", 1) + ".tar.gz"})
		}
		return r
	}
	releases := []release{
		listing("v1.0.0"),
		listing("b10004", ":ubuntu-x64", ":ubuntu-arm64", ":ubuntu-cuda-12.8-x64"), // still uploading
		listing("b10003", ":ubuntu-vulkan-x64", ":macos-arm64", ":ubuntu-cuda-13.5-arm64",
			"cudart-:ubuntu-cuda-13.5-arm64"),
		listing("b9999", ":ubuntu-vulkan-x64", ":ubuntu-rocm-10.0-x64", ":ubuntu-cuda-12.8-x64",
			"cudart-:ubuntu-cuda-12.8-x64"),
	}
	for key, want := range map[[2]string]int{
		{"linux/amd64", "vulkan"}: 10003, {"linux/amd64", cuda}: 9999, {"linux/amd64", rocm}: 9999,
		{"linux/arm64", "vulkan"}: 10004, {"linux/arm64", cuda}: 10003, {"linux/arm64", rocm}: 0,
		{"darwin/arm64", "metal"}: 10003, {"freebsd/amd64", "vulkan"}: 0,
	} {
		if got, err := newestRelease(releases, key[0], key[1]); got != want || (err == nil) != (want > 0) {
			t.Errorf("%s: got %d, %v; want %d", key, got, err, want)
		}
	}
}
