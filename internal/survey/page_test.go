//go:build cgo && browser

package survey

import (
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv/browser"
)

// show opens a page, and returns its verdict and its text once it has ended.
func show(t *testing.T, html []byte) (verdict, text string) {
	t.Helper()
	p := browser.Open(t, html)
	p.Wait(t, "document.body.dataset.verdict")
	verdict = browser.Eval[string](t, p, "document.body.dataset.verdict")
	text = browser.Eval[string](t, p, "document.body.innerText")
	return verdict, text
}

func TestBrowserPassesEveryExactCheck(t *testing.T) {
	const version = "</script><b>1"
	verdict, text := show(t, must(Page(version)))
	if verdict != "pass" || strings.Count(text, "\texact\n") != len(exactChecks()) {
		t.Fatalf("the verdict is %q:\n%s", verdict, text)
	}
	for _, want := range []string{"q1_0 · q8_0, 64×6144", "a*b+c\t", version} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	t.Log(text)
}

func TestBrowserDoesNotPassAMutant(t *testing.T) {
	for _, c := range []struct{ name, from, to, verdict, want string }{
		{"NaN", "params.n + i] = y;", "params.n + i] = NAN;", "fail", "is NaN, not"},
		{"syntax", "fn main", "fn 0", "none", "NO VERDICT: line "},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := must(newPage("test"))
			p.BehaviourTests = p.BehaviourTests[:0]
			for _, check := range p.Checks {
				if strings.HasPrefix(check.Name, "RMS norm") {
					p.Checks = []pageCheck{check}
				}
			}
			for i := range p.Shaders {
				p.Shaders[i] = strings.Replace(p.Shaders[i], c.from, c.to, 1)
			}
			verdict, text := show(t, must(p.html()))
			if verdict != c.verdict || !strings.Contains(text, c.want) {
				t.Errorf("the verdict is %q:\n%s", verdict, text)
			}
		})
	}
}
