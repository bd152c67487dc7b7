package download

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const content = "0123456789abcdefghij"

func TestMain(m *testing.M) {
	FirstWait = time.Millisecond
	m.Run()
}

// A trial is a download of content from a server that gives each request the next of its
// answers, and then repeats the last.
type trial struct {
	client *Client
	path   string
	log    strings.Builder

	mutex  sync.Mutex
	ranges []string // each request's Range header
}

func newTrial(t *testing.T, answers ...http.HandlerFunc) *trial {
	t.Helper()
	tr := &trial{path: filepath.Join(t.TempDir(), "f")}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tr.mutex.Lock()
		answer := answers[min(len(tr.ranges), len(answers)-1)]
		tr.ranges = append(tr.ranges, r.Header.Get("Range"))
		tr.mutex.Unlock()
		answer(w, r)
	}))
	t.Cleanup(server.Close)
	var err error
	if tr.client, err = NewClient(server.URL, "", &tr.log); err != nil {
		t.Fatal(err)
	}
	return tr
}

func (tr *trial) save(ctx context.Context) error {
	return tr.client.Save(ctx, File{
		URL: tr.client.URL("f") + "?signature=secret", Size: int64(len(content)),
		NewHash: sha256.New, Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(content))),
	}, tr.path)
}

func (tr *trial) wantFiles(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	paths, _ := filepath.Glob(tr.path + "*")
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		got = append(got, filepath.Base(path)+" "+string(text))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the files are %q, want %q", got, want)
	}
}

// whole serves text as net/http does, with ranges.
func whole(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
	}
}

// cut is whole, but breaks off after n bytes.
func cut(text string, n int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		full := httptest.NewRecorder()
		whole(text)(full, r)
		w.Header()["Content-Length"] = full.Header()["Content-Length"]
		w.Header()["Content-Range"] = full.Header()["Content-Range"]
		w.WriteHeader(full.Code)
		_, _ = w.Write(full.Body.Next(n))
	}
}

// status answers with code, and with headers as pairs of name and value.
func status(code int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
	}
}

func TestRetryAndResume(t *testing.T) {
	type answers = []http.HandlerFunc
	good := whole(content)
	noRanges := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) }
	for name, c := range map[string]struct {
		answers answers
		ranges  string
	}{
		"busy":         {answers{status(503), status(429), good}, ",,"},
		"cut and busy": {answers{cut(content, 8), status(502), good}, ",8-,8-"},
		"cut often":    {answers{cut(content, 3)}, ",3-,6-,9-,12-,15-,18-"},
		"no ranges":    {answers{cut(content, 8), noRanges}, ",8-"},
		"refused":      {answers{cut(content, 8), status(416), good}, ",8-,"},
		"other range":  {answers{cut(content, 8), status(206, "Content-Range", "bytes 4-19/20"), good}, ",8-,"},
		"changed":      {answers{cut(strings.ToUpper(content), 15), good}, ",15-,"},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrial(t, c.answers...)
			err := tr.save(t.Context())
			ranges := strings.ReplaceAll(strings.Join(tr.ranges, ","), "bytes=", "")
			if err != nil || ranges != c.ranges {
				t.Errorf("got %v after the requests %q, want %q", err, ranges, c.ranges)
			}
			tr.wantFiles(t, "f "+content)
		})
	}
}

func TestNextRunResumes(t *testing.T) {
	busy := slices.Repeat([]http.HandlerFunc{status(503)}, maxTries)
	tr := newTrial(t, slices.Concat([]http.HandlerFunc{cut(content, 8)}, busy, []http.HandlerFunc{whole(content)})...)
	if err := tr.save(t.Context()); !strings.Contains(fmt.Sprint(err), "503") {
		t.Errorf("got %v", err)
	}
	tr.wantFiles(t, "f.rangeprof-partial 01234567")
	if err := tr.save(t.Context()); err != nil || tr.ranges[len(tr.ranges)-1] != "bytes=8-" {
		t.Errorf("got %v after %q", err, tr.ranges)
	}
	tr.wantFiles(t, "f "+content)
}

func TestLastingFailures(t *testing.T) {
	const date = "Sat, 01 Jan 2000 00:00:00 GMT" // 946684800
	for want, answer := range map[string]http.HandlerFunc{
		"404":               status(404),
		"403":               status(403, "X-RateLimit-Remaining", "59", "X-RateLimit-Reset", "99946684800"),
		"not the published": whole(strings.ToUpper(content)),
		"more than the 20":  whole(content + "k"),
		"wait of 1h0m0s":    status(429, "Retry-After", "3600"),
		"wait of 2h0m0s":    status(503, "Date", date, "Retry-After", "Sat, 01 Jan 2000 02:00:00 GMT"),
		"wait of 10m0s":     status(403, "Date", date, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "946685400"),
	} {
		tr := newTrial(t, answer)
		if err := tr.save(t.Context()); !strings.Contains(fmt.Sprint(err), want) || len(tr.ranges) != 1 {
			t.Errorf("got %v after %d requests, want %q after one", err, len(tr.ranges), want)
		}
		tr.wantFiles(t)
	}
}

// An interrupter ends a download at the first line of its log.
type interrupter struct {
	line   string
	cancel func()
}

func (i *interrupter) Write(p []byte) (int, error) {
	i.line = string(p)
	i.cancel()
	return len(p), nil
}

func TestRetryAfterSetsThePause(t *testing.T) {
	tr := newTrial(t, status(403, "Retry-After", "90"))
	ctx, cancel := context.WithCancel(t.Context())
	log := &interrupter{cancel: cancel}
	tr.client.log = log
	if err := tr.save(ctx); !errors.Is(err, context.Canceled) || !strings.Contains(log.line, "again in 1m30s") {
		t.Errorf("got %v after %q", err, log.line)
	}
}

func TestJSONIsRetriedUnlessItIsWrong(t *testing.T) {
	tr := newTrial(t, status(500), cut("[1, 2]", 3), whole("[1, 2]"), whole("<html>"))
	var numbers []int
	if _, err := tr.client.JSON(t.Context(), tr.client.URL("n"), &numbers); err != nil || len(numbers) != 2 {
		t.Errorf("got %v, %v", numbers, err)
	}
	if _, err := tr.client.JSON(t.Context(), tr.client.URL("n"), &numbers); err == nil || len(tr.ranges) != 4 {
		t.Errorf("got %v after %d requests", err, len(tr.ranges))
	}
}

func TestStalledServer(t *testing.T) {
	defer func(d time.Duration) { stallTimeout = d }(stallTimeout)
	stallTimeout = 50 * time.Millisecond
	tr := newTrial(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "half")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	err := tr.save(t.Context())
	if !errors.Is(err, errStalled) || strings.Contains(fmt.Sprint(err, &tr.log), "secret") {
		t.Errorf("got %v after %q", err, &tr.log)
	}
}
