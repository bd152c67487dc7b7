//go:build browser

package reports

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/testenv/browser"
	"github.com/rangeprof/rangeprof/profile"
)

type tab struct {
	*browser.Page
	t *testing.T
}

func (p tab) press(selector, keys string) {
	p.t.Helper()
	browser.Eval[bool](p.t, p.Page, fmt.Sprintf(`document.querySelector(%q).focus(), true`, selector))
	p.Do(p.t, chromedp.KeyEvent(keys))
}

// want looks for text in what the elements that match a selector say, joined by bars.
func (p tab) want(selector, text string) {
	p.t.Helper()
	got := browser.Eval[string](p.t, p.Page,
		fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.textContent).join("|")`, selector))
	if !strings.Contains(got, text) || text == "" && got != "" {
		p.t.Errorf("%s says %q, want %q", selector, got, text)
	}
}

func (p tab) wantInView(selectors ...string) {
	p.t.Helper()
	for _, selector := range selectors {
		over := p.Overflow(p.t, selector)
		if over > 0 {
			p.t.Errorf("%s is %v pixels beyond a screen of %v", selector, over, p.number("innerWidth"))
		}
	}
}

// choose picks a role as a keyboard does, by typing its name.
func (p tab) choose(role string) { p.press("select", role) }

func (p tab) number(expression string) float64 { return browser.Eval[float64](p.t, p.Page, expression) }

// outsidePixels counts the heat map's pixels that have the colour of a cell outside the window.
const outsidePixels = `(() => {
	const canvas = document.querySelector("canvas");
	const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
	return pixels.filter((red, i) => i % 4 === 0 && red > 200 && pixels[i + 2] < 70).length;
})()`

func TestBrowserMovesTheWindowFromTheKeyboard(t *testing.T) {
	for _, layers := range []int{2, 94} {
		path := newSample(layers).plant("blk.1.ffn_down", 14, 91161).
			plant("blk.0.ffn_down", 3, 0.005).save(t, "p.arrow")
		p := tab{browser.Open(t, []byte(reportIn(t, "html", nil, path))), t}
		const bandTop = `document.querySelector(".band.live").getBBox().y`
		p.want("#stop, #summary", "f16|1 input column above, 0 below")
		p.want(".inputs .above", "0|0|0|1|0")
		p.want(".tip.live.out", "91161 at blk.1.ffn_down")
		p.want(".cell", "blk.1.ffn_down, token 14: largest 91161, above the window of f16")
		atF16 := p.number(bandTop)
		marked := p.number(outsidePixels)

		p.press("#prescale", strings.Repeat(kb.ArrowRight, 6))
		p.want("#stop, #summary", "2^-6|0 input columns above, 0 below, worst NMSE")
		p.want(".at-stop", "fits. 46x of room at the top, 1.3x at the bottom")
		p.want(".inputs .out, .tip.live.out", "")
		top, left := p.number(bandTop), p.number(outsidePixels)
		if top >= atF16 || marked == 0 || left != 0 {
			t.Errorf("the band went from y = %v to %v, and the marked pixels from %v to %v", atF16, top, marked, left)
		}

		// The counts follow their rows when the table is sorted.
		p.press(".inputs th:nth-child(5) button", kb.Enter+kb.Enter)
		p.want(".inputs td:first-child",
			"ffn_down|attn_output|ffn_gate / ffn_up|attn_q / attn_k / attn_v|output.weight")
		p.press("#prescale", kb.ArrowRight)
		p.want(".inputs .below", "1|0|0|0|0")
		p.want(".tip.live.out", "0.00500 at blk.0.ffn_down")
		if p.number(outsidePixels) == 0 {
			t.Error("the heat map of largest inputs hides one that is below")
		}

		p.press(".heat input", kb.ArrowRight)
		p.press("canvas", kb.End)
		p.want(".cell", "blk.0.ffn_down, token 19: smallest")
		p.press("canvas", kb.ArrowUp+kb.Home+strings.Repeat(kb.ArrowRight, 3))
		p.want(".cell", "blk.0.ffn_down, token 3: smallest 0.005, below the window of 2^-7")
	}
}

func TestBrowserShowsMarkupAsText(t *testing.T) {
	page := reportIn(t, "html", nil, marked().save(t, "p.arrow"), troubled().save(t, "q.arrow"),
		(&sample{}).save(t, "empty.arrow"))
	p := tab{browser.Open(t, []byte(page)), t}
	p.press("#prescale", kb.End)
	p.want("h2", render.Printable(markup))
	p.want("option", render.Printable(markup))
	p.want(".overview a", render.Printable(markup)[:40])
	p.want(".inputs td", render.Printable(markup))
	p.want(".cell", "NaN or inf")
	p.want(".at-stop", "unproven")
	p.Resize(t, browser.Phone)
	p.wantInView("html")
	if ran := p.number(`(window.ran ?? 0) + document.images.length`); ran != 0 {
		t.Error("a name was taken for markup")
	}
}

// hottest returns the top left corner of the heat map's pixels that have the shade of its
// maximum, and how many they are.
func (p tab) hottest() (x, y, count float64) {
	found := browser.Eval[[3]float64](p.t, p.Page, `(() => {
		const canvas = document.querySelector("canvas");
		const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
		const hot = [];
		for (let i = 0; i < pixels.length; i += 4) {
			if (pixels[i] === 7 && pixels[i + 1] === 31 && pixels[i + 2] === 69) hot.push(i / 4);
		}
		return [(hot[0] ?? 0) % canvas.width, Math.floor((hot[0] ?? 0) / canvas.width), hot.length];
	})()`)
	return found[0], found[1], found[2]
}

func TestBrowserKeepsTheMaximumAndAnswersATap(t *testing.T) {
	// The peak is each time the first token of a prompt, where real models have theirs.
	for _, c := range []struct {
		prompts, tokens, peak int
		want                  string
	}{
		{5, 50, 3, "blk.1.ffn_down, prompt 3, token 0: largest 9000, inside"},
		{7, 101, 4, "blk.1.ffn_down, prompt 4, tokens 0 to 2: largest 9000, inside"},
		{700, 2, 400, "blk.1.ffn_down, prompts 399 to 401: largest 9000 in prompt 400, inside"},
	} {
		s := manyPrompts(3, c.prompts, c.tokens)
		s.input("blk.1.ffn_down", c.peak).MaxAbs[0] = 9000
		p := tab{browser.Open(t, []byte(reportIn(t, "html", nil, s.save(t, "p.arrow")))), t}
		for _, width := range []int64{browser.Phone, browser.Desktop} {
			p.Resize(t, width)
			x, y, count := p.hottest()
			if count < 3*26 || count > 8*26 {
				t.Fatalf("at %d pixels, %v of them show the maximum", width, count)
			}
			p.TapAt(t, "canvas", 100, 12)
			p.want(".cell", "blk.0.")
			p.TapAt(t, "canvas", x-2, y+5) // a finger misses by a little
			p.want(".cell", c.want)
		}
	}
}

func TestBrowserShowsTheChosenRole(t *testing.T) {
	s := faulty().plant("blk.0.attn_output", 5, 777)
	s.run.Faults = nil
	p := tab{browser.Open(t, []byte(reportIn(t, "html", nil, s.save(t, "p.arrow")))), t}
	p.want(".view text.note", "91161 blk.1.ffn_down")

	p.choose("attn_output")
	p.want(".view text.note", "777 blk.0.attn_output")
	p.want(".cell", "blk.0.attn_output, token 5: largest 777, inside the window of f16")
	p.want(".view .out", "")
	if p.number(outsidePixels) > 0 {
		t.Error("the heat map still marks another role's column")
	}
	p.press("#prescale", kb.End)
	p.want(".view .bottom.out", "0.250 at blk.0.attn_output")

	// The slider does not move a result's window.
	p.press("select", kb.Home)
	p.choose("result")
	p.want(".view .out", "68706 at blk.1.ffn_down")
	p.want(".cell", "blk.1.ffn_down, token 14: largest 68706, above the window of f16")
}

func TestBrowserFitsAPhoneAndADesktop(t *testing.T) {
	large := newSample(94).plant("blk.93.ffn_down", 14, 91161).save(t, "large.arrow")
	paths := []string{faulty().save(t, "faulty.arrow"), large, troubled().save(t, "troubled.arrow")}
	for _, page := range []string{
		reportIn(t, "html", nil, paths[0]),
		reportWith(t, "html", Options{ShowAll: true, By: profile.BySite}, paths...),
	} {
		p := tab{browser.Open(t, []byte(page)), t}
		for _, width := range []int64{browser.Desktop, browser.Phone} {
			p.Resize(t, width)
			p.wantInView("html", ".verdict *, .overview td:nth-child(2)", ".windows td", ".view > svg", ".view .tip",
				".view text", "canvas", "td.max", ".kinds td", ".findings td")
			plot := p.number(`document.querySelector(".view > svg").clientWidth`)
			if plot < float64(width)/2 {
				t.Errorf("the plot has %v of %d pixels", plot, width)
			}
		}
	}
}

func TestBrowserStartsAtAWindowThatIsNoPrescale(t *testing.T) {
	path := newSample(2).plant("blk.1.ffn_down", 14, 500).save(t, "p.arrow")
	p := tab{browser.Open(t, []byte(reportIn(t, "html", &profile.Window{Low: 0.01, High: 448}, path))), t}
	p.want(".windows td", "f16|[6.1e-5, 65504]|fits|")
	p.want(".windows td", "2^-6|[3.9e-3, 4.19e6]|fits|")
	p.want(".windows td", "[0.01, 448]|exceeded|")
	p.want(".inputs .above", "0|0|0|1|0")
	p.want(".view .out", "500 at blk.1.ffn_down")
	p.want(".cell", "largest 500, above")
}

// breaksOnVulkan has a result that overflows an f16 accumulator, and inputs that fit.
func breaksOnVulkan() *sample {
	s := newSample(2)
	s.run.Model.Name = "breaks"
	s.run.Kinds = profile.Kinds
	for i := range s.run.Sites {
		s.run.Sites[i].Op = "MUL_MAT"
		s.run.Sites[i].WeightType = "f16"
	}
	s.record("blk.1.ffn_down", profile.Output, 129320)
	return s
}

func TestBrowserOpensWithTheVerdictAndCopiesARemedy(t *testing.T) {
	paths := []string{newSample(1).save(t, "other.arrow"), breaksOnVulkan().save(t, "breaks.arrow")}
	text := reportIn(t, "text", nil, paths[1])
	for first, paths := range map[string][]string{"BREAKS on ": paths[1:], "Of 2 profiles": paths} {
		p := tab{browser.Open(t, []byte(reportIn(t, "html", nil, paths...))), t}
		p.Resize(t, browser.Phone)
		top := browser.Eval[string](t, p.Page, `document.body.innerText.split(/\n+/).slice(0, 10).join("\n")`)
		if !regexp.MustCompile(`(?s)\A` + first + `.*Vulkan.*blk.1.ffn_down.*rangeprof fix `).MatchString(top) {
			t.Errorf("the page opens with:\n%s", top)
		}
		p.wantInView("html", ".verdict *")

		remedy := p.number(`[...document.querySelectorAll("dt")].findIndex((e) => /requantize/.test(e.textContent))`)
		quantize := fmt.Sprintf(".verdict dd:nth-of-type(%v) button", remedy+1)
		p.Tap(t, quantize)
		p.Wait(t, fmt.Sprintf(`document.querySelector(%q).textContent !== "Copy"`, quantize))
		command := p.Clipboard(t)
		if !strings.HasPrefix(command, "llama-quantize ") || !strings.Contains(text, "  "+command+"\n") {
			t.Errorf("it copied %q, and the text says:\n%s", command, text)
		}
		if len(paths) > 1 {
			p.want(".overview td", "breaks Q4_K_M|BREAKS on ")
			p.Tap(t, ".overview tr:last-child a")
			p.Wait(t, "location.hash")
			p.want(":target h2", "example-0.6B")
			p.want(":target .verdict", "NOT PROVED")
		}
	}
}
