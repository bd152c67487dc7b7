//go:build browser

package browser

import (
	"strings"
	"testing"
)

func TestBrowserSeesExceptionsAndRequests(t *testing.T) {
	p := Open(t, []byte(`<!doctype html><title>two faults</title>`+
		`<img src="/picture"><script>throw new Error("planted")</script>`))
	p.Wait(t, `document.images[0].complete`)
	title := Eval[string](t, p, `Promise.resolve(document.title)`)
	if title != "two faults" {
		t.Errorf("the title is %q", title)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := strings.Join(p.problems, "\n")
	if !strings.Contains(seen, "/picture") || !strings.Contains(seen, "planted") {
		t.Errorf("saw only %q", seen)
	}
	p.problems = nil
}
