//go:build linux && amd64

package install

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A fakeGitHub serves llama.cpp's releases on loopback. Each archive has a libllama, and a
// file that is named after the archive.
type fakeGitHub struct {
	*httptest.Server
	releases []release
	files    map[string][]byte
	// refuse, if set, gives the status with which to refuse a request, or 0.
	refuse func(http.ResponseWriter, *http.Request) int
}

func serveReleases(t *testing.T, tags ...string) *fakeGitHub {
	t.Helper()
	g := &fakeGitHub{files: map[string][]byte{}}
	g.Server = httptest.NewServer(g)
	t.Cleanup(g.Close)
	t.Setenv("RANGEPROF_RELEASE_API", g.URL)
	for _, tag := range tags {
		r := release{Tag: tag}
		add := func(name, top string, members ...string) {
			archive := tarball(t, top, append(members, name)...)
			g.files["/"+name] = archive
			digest := fmt.Sprintf("sha256:%x", sha256.Sum256(archive))
			r.Assets = append(r.Assets, asset{name + ".tar.gz", int64(len(archive)), digest, g.URL + "/" + name})
		}
		for _, variant := range []string{"cuda-13.5", "cuda-12.8", "rocm-10.0", "vulkan"} {
			name := "llama-" + tag + "-bin-ubuntu-" + variant + "-x64"
			add(name, "llama-"+tag, "libllama.so")
			if strings.HasPrefix(variant, "cuda") {
				add("cudart-"+name, "cudart-"+name)
			}
		}
		g.releases = append(g.releases, r)
		g.files["/releases/tags/"+tag], _ = json.Marshal(r)
	}
	g.files["/releases"], _ = json.Marshal(g.releases)
	return g
}

func (g *fakeGitHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status := 0
	if g.refuse != nil {
		status = g.refuse(w, r)
	}
	switch {
	case status != 0:
		w.WriteHeader(status)
	case g.files[r.URL.Path] == nil:
		http.NotFound(w, r)
	default:
		_, _ = w.Write(g.files[r.URL.Path])
	}
}

// wantArchives checks which archives the engine was unpacked from, by the ends of their names.
func wantArchives(t *testing.T, e Engine, want ...string) {
	t.Helper()
	paths, _ := filepath.Glob(e.Dir + "/*-bin-*")
	var got []string
	for _, path := range paths {
		got = append(got, strings.NewReplacer("llama-", "", "bin-ubuntu-", "", "-x64", "").Replace(filepath.Base(path)))
	}
	if !slices.Equal(got, want) {
		t.Errorf("installed %q, want %q", got, want)
	}
}

func TestVariantSuitsTheMachine(t *testing.T) {
	for name, c := range map[string]struct {
		machine [][]string
		want    []string
	}{
		"no GPU":    {nil, []string{"b10001-vulkan"}},
		"NVIDIA":    {[][]string{nvidiaCard, nvidiaDriver}, []string{"cudart-b10001-cuda-12.8", "b10001-cuda-12.8"}},
		"no driver": {[][]string{card("0x10de", "0x030000", "nouveau")}, []string{"b10001-vulkan"}},
		"ROCm":      {[][]string{amdCard, {"usr/lib64/libamdhip64.so.7"}}, []string{"b10001-rocm-10.0"}},
		"no ROCm":   {[][]string{amdCard}, []string{"b10001-vulkan"}},
	} {
		t.Run(name, func(t *testing.T) {
			emptyCacheAndPath(t)
			onMachine(t, c.machine...)
			serveReleases(t, "b10000", "b10001", "b9222")
			wantArchives(t, find(t, Options{Check: passing}), c.want...)
		})
	}
}

func TestWhatFailsTheCheckIsNotKept(t *testing.T) {
	cache := emptyCacheAndPath(t)
	onMachine(t, nvidiaCard, nvidiaDriver)
	serveReleases(t, "b10001", "b9222")
	var log strings.Builder
	var withGPU []bool
	e := find(t, Options{Log: &log, Check: func(_ context.Context, e Engine, mayUseGPU bool) (bool, error) {
		withGPU = append(withGPU, mayUseGPU)
		if e.Build == "b10001" {
			return false, errors.New("a struct has moved")
		}
		return false, nil
	}})
	wantArchives(t, e, "b9222-vulkan")
	wantText(t, log.String(), "b10001 (vulkan): it fails rangeprof's check: a struct has moved",
		"b9222 (cuda): this llama.cpp has no backend for")
	left, _ := filepath.Glob(cache + "/*/libllama.so")
	if len(left) != 2 || !slices.Equal(withGPU, []bool{true, true, true, false}) { // the folder and its link
		t.Errorf("left %q, after checks with a GPU: %v", left, withGPU)
	}
}

func TestFailedDownloadDoesNotSettleForLess(t *testing.T) {
	emptyCacheAndPath(t)
	onMachine(t, nvidiaCard, nvidiaDriver)
	g := serveReleases(t, "b10001", "b9222")
	refuseAll := func(prefix string) {
		g.refuse = func(_ http.ResponseWriter, r *http.Request) int {
			if strings.HasPrefix(r.URL.Path, prefix) {
				return http.StatusBadGateway
			}
			return 0
		}
	}
	refuseAll("/cudart-")
	_, err := Find(t.Context(), Options{Check: passing})
	wantText(t, err, "502")
	refuseAll("/llama-") // that one has arrived
	wantArchives(t, find(t, Options{Check: passing}), "cudart-b10001-cuda-12.8", "b10001-cuda-12.8")
}

func TestManagedCopyChangesOnlyWhenAsked(t *testing.T) {
	emptyCacheAndPath(t)
	onMachine(t, nvidiaCard, nvidiaDriver)
	// As the first release left its cache.
	t.Setenv("RANGEPROF_CACHE", tree(t,
		"llama.cpp-b9222 -> llama.cpp-b9222.try-A", "llama.cpp-b9222.try-A/libllama.so", "llama.cpp-b9222.lock"))
	serveReleases(t, "b10001", "b10000", "b9222")
	online := Options{Check: passing}
	offline := Options{Check: passing, Offline: true}
	failing := Options{Check: func(context.Context, Engine, bool) (bool, error) { return false, errors.New("no") }}
	for _, step := range []struct {
		o                       Options
		build, variant          string
		wantFolder, wantFailure string
	}{
		{online, "", "", "b9222", ""},
		{failing, "latest", "", "b9222", "still llama.cpp b9222"},
		{offline, "latest", "", "b9222", "--offline"},
		{online, "b9999", "", "b9222", "no such release"},
		{online, "newest", "", "b9222", "give latest"},
		{online, "b100", "", "b9222", "from b5649 on"},
		{online, "", "sycl", "b9222", "no variant"},
		{online, "latest", "", "b10001-cuda", ""},
		{online, "", "vulkan", "b10001", ""},
		{online, "10000", "", "b10000-cuda", ""},
		{failing, "b10000", "", "b10000-cuda", ""},
		{failing, "b10001", "", "b10000-cuda", "fails rangeprof's check"},
		{offline, "b9222", "", "b9222", ""},
	} {
		_, err := Manage(t.Context(), step.o, step.build, step.variant)
		if (err == nil) != (step.wantFailure == "") || !strings.Contains(fmt.Sprint(err), step.wantFailure) {
			t.Errorf("%q %q: got %v, want %q", step.build, step.variant, err, step.wantFailure)
		}
		if got := filepath.Base(find(t, online).Dir); got != "llama.cpp-"+step.wantFolder {
			t.Errorf("after %q %q the managed copy is %s, want %s", step.build, step.variant, got, step.wantFolder)
		}
	}
}

func TestDeletedCopyComesBackTheSame(t *testing.T) {
	emptyCacheAndPath(t)
	t.Setenv("RANGEPROF_CACHE", tree(t, recordName+" = llama.cpp-b10000-rocm\n", "llama.cpp-b9222/libllama.so"))
	serveReleases(t, "b10001", "b10000")
	wantArchives(t, find(t, Options{Check: passing}), "b10000-rocm-10.0")
}

func TestGitHubToken(t *testing.T) {
	const token = "ghs_notARealToken"
	g := serveReleases(t, "b9222")
	g.refuse = func(w http.ResponseWriter, r *http.Request) int {
		isAPI := strings.HasPrefix(r.URL.Path, "/releases")
		if isAPI == (r.Header.Get("Authorization") == "Bearer "+token) {
			return 0
		}
		w.Header().Set("Retry-After", "3000")
		return http.StatusForbidden
	}
	emptyCacheAndPath(t)
	t.Setenv("GITHUB_TOKEN", token)
	for _, issuer := range []string{"", g.URL[:len(g.URL)-1]} {
		t.Setenv("GITHUB_API_URL", issuer)
		_, err := Find(t.Context(), Options{})
		wantText(t, err, "wait of 50m0s", "set GITHUB_TOKEN")
	}
	t.Setenv("GITHUB_API_URL", g.URL+"/api/v3")
	find(t, Options{})

	// The releases are public, so an expired token need not stop anyone.
	g.refuse = func(_ http.ResponseWriter, r *http.Request) int {
		if r.Header.Get("Authorization") != "" {
			return http.StatusUnauthorized
		}
		return 0
	}
	emptyCacheAndPath(t)
	var log strings.Builder
	find(t, Options{Log: &log})
	if !strings.Contains(log.String(), "did not accept GITHUB_TOKEN") || strings.Contains(log.String(), token) {
		t.Errorf("the log is %q", &log)
	}
}
