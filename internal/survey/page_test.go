//go:build cgo && browser

package survey

import (
	"regexp"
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

// mutantPage returns a page that runs one check twice, with an edit to its shader.
func mutantPage(from, to string) []byte {
	p := must(newPage("test"))
	p.BehaviourTests = p.BehaviourTests[:0]
	for _, check := range p.Checks {
		if strings.HasPrefix(check.Name, "RMS norm") {
			check.Name = "a|b `@c`"
			p.Checks = []pageCheck{check, check}
		}
	}
	for i := range p.Shaders {
		p.Shaders[i] = strings.Replace(p.Shaders[i], from, to, 1)
	}
	return must(p.html())
}

const store, storeNaN = "params.n + i] = y;", "params.n + i] = NAN;"

func TestBrowserDoesNotPassAMutant(t *testing.T) {
	for _, c := range []struct{ name, from, to, verdict, want string }{
		{"NaN", store, storeNaN, "fail", "is NaN, not"},
		{"syntax", "fn main", "fn 0", "none", "NO VERDICT: line "},
	} {
		t.Run(c.name, func(t *testing.T) {
			verdict, text := show(t, mutantPage(c.from, c.to))
			if verdict != c.verdict || !strings.Contains(text, c.want) {
				t.Errorf("the verdict is %q:\n%s", verdict, text)
			}
		})
	}
}

// loseDevice destroys the device as the second job starts.
const loseDevice = `<script>
let jobs = 0;
const create = GPUDevice.prototype.createCommandEncoder;
GPUDevice.prototype.createCommandEncoder = function () {
	if (++jobs === 2) this.destroy();
	return create.call(this);
};
</script>`

func TestBrowserGivesNoVerdictIfTheDeviceIsLostBeforeAnyFailure(t *testing.T) {
	verdict, text := show(t, append(mutantPage(store, store), loseDevice...))
	if verdict != "none" || strings.Count(text, "\texact\n") != 1 {
		t.Errorf("the verdict is %q:\n%s", verdict, text)
	}
}

func TestBrowserCopiesAFailureThatOutlivesTheDevice(t *testing.T) {
	p := browser.Open(t, append(mutantPage(store, storeNaN), loseDevice...))
	p.Resize(t, browser.Phone)
	p.Wait(t, "document.body.dataset.verdict")
	p.Tap(t, "#copy")
	p.Wait(t, `document.getElementById("copied").textContent`)
	markdown := p.Clipboard(t)
	release := browser.Eval[string](t, p, `navigator.userAgent.match(/Chrome\/(\d+)/)[1]`)
	for _, want := range []string{
		"\\A\\*\\*FAIL\\*\\*: `1 of 1 checks differ, and 1 more did not run; then .+`\n\n- adapter: `.+`\n",
		"\n- browser: `.*Chrom(e|ium)[ /]" + release + ".*`\n- rangeprof: `test`\n",
		regexp.QuoteMeta("\n\n| check | values | result |\n| --- | --- | --- |\n| `a\\|b '@c'` | ") + ".* is NaN, not",
	} {
		if !regexp.MustCompile(want).MatchString(markdown) {
			t.Errorf("nothing matches %s in:\n%s", want, markdown)
		}
	}
	over := p.Overflow(t, "html")
	if over > 0 {
		t.Errorf("the page is %v pixels too wide", over)
	}
}
