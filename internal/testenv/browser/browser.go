//go:build browser

// Package browser shows a page to a test in headless Chromium, which must be on
// PATH. A test that uses it carries the browser tag and has Browser in its name,
// which is how make test-browser finds it.
package browser

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

// pageTimeout is how long a page may stay open. A software adapter on a busy
// machine takes tens of seconds to compile its shaders.
const pageTimeout = 4 * time.Minute

// A Page is an open tab.
type Page struct {
	// Context is for running chromedp's actions on it.
	Context context.Context

	mu       sync.Mutex
	problems []string
}

// Open serves html on the loopback address, where a browser offers WebGPU, and
// loads it. The test fails if the page throws or asks for any other address.
func Open(t testing.TB, html []byte) *Page {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html") // as from a file, the page must name its encoding
		_, _ = w.Write(html)                        // a page that does not arrive fails to load
	}))
	t.Cleanup(server.Close)
	address := server.URL + "/"

	// t.Context would end the browser before it can be closed.
	ctx, cancel := context.WithTimeout(context.Background(), pageTimeout)
	t.Cleanup(cancel)
	// chromedp adds --no-sandbox for root alone.
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]),
		chromedp.Flag("enable-unsafe-webgpu", true), // allows the software adapter
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	p := &Page{Context: ctx}
	if err := chromedp.Listen(ctx, func(event any) { p.noteProblem(event, address) }); err != nil {
		t.Fatalf("cannot start Chromium: %v; install it, as with apt-get install chromium", err)
	}
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, problem := range p.problems {
			t.Error(problem)
		}
	})
	if err := chromedp.Do(ctx, chromedp.Navigate(address)); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *Page) noteProblem(event any, address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		details := e.ExceptionDetails
		p.problems = append(p.problems, "the page threw: "+details.Text+" "+details.Exception.Description)
	case *network.EventRequestWillBeSent:
		// The browser asks for an icon by itself.
		url := e.Request.URL
		inline := strings.HasPrefix(url, "data:") || strings.HasPrefix(url, "blob:")
		if url != address && url != address+"favicon.ico" && !inline {
			p.problems = append(p.problems, "the page asked for "+url)
		}
	}
}

// Eval returns the value of a JavaScript expression, once any promise settles.
func Eval[T any](t testing.TB, p *Page, expression string) T {
	t.Helper()
	value, err := chromedp.Run(p.Context, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// Wait returns once a JavaScript expression is true.
func (p *Page) Wait(t testing.TB, expression string) {
	t.Helper()
	poll := chromedp.Poll[chromedp.Void](expression,
		chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(0))
	if _, err := chromedp.Run(p.Context, poll); err != nil {
		t.Fatalf("waiting for %s: %v", expression, err)
	}
}
