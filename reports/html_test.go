//go:build browser

package reports

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/testenv/browser"
)

type tab struct {
	*browser.Page
	t *testing.T
}

func (p tab) press(selector, keys string) {
	p.t.Helper()
	browser.Eval[bool](p.t, p.Page, fmt.Sprintf(`document.querySelector(%q).focus(), true`, selector))
	check(p.t, chromedp.Do(p.Context, chromedp.KeyEvent(keys)))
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
		p.want(".cell", "blk.1, token 14: largest 91161, above the window of f16")
		atF16 := p.number(bandTop)
		marked := p.number(outsidePixels)

		p.press("#prescale", strings.Repeat(kb.ArrowRight, 6))
		p.want("#stop, #summary", "2^-6|0 input columns above, 0 below, worst NMSE")
		p.want(".verdict", "fits. 46x of room at the top, 1.3x at the bottom")
		p.want(".inputs .out, .tip.live.out", "")
		top, left := p.number(bandTop), p.number(outsidePixels)
		if top >= atF16 || marked == 0 || left != 0 {
			t.Errorf("the band went from y = %v to %v, and the marked pixels from %v to %v", atF16, top, marked, left)
		}

		// The counts follow their rows when the table is sorted.
		p.press(".inputs th:nth-child(6) button", kb.Enter+kb.Enter)
		p.want(".inputs td:first-child",
			"ffn_down|attn_output|ffn_gate / ffn_up|attn_q / attn_k / attn_v|output.weight")
		p.press("#prescale", kb.ArrowRight)
		p.want(".inputs .below", "1|0|0|0|0")
		p.want(".tip.live.out", "0.00500 at blk.0.ffn_down")
		if p.number(outsidePixels) == 0 {
			t.Error("the heat map of largest inputs hides one that is below")
		}

		p.press(".heat input", kb.ArrowRight)
		p.press("canvas", kb.ArrowUp+kb.Home+strings.Repeat(kb.ArrowRight, 3))
		p.want(".cell", "blk.0, token 3: smallest 0.005, below the window of 2^-7")
		over := p.number(`document.documentElement.scrollWidth - innerWidth`)
		if over > 0 {
			t.Errorf("the page is %v pixels wider than the window", over)
		}
	}
}

func TestBrowserShowsMarkupAsText(t *testing.T) {
	page := reportIn(t, "html", nil, marked().save(t, "p.arrow"), troubled().save(t, "q.arrow"),
		(&sample{}).save(t, "empty.arrow"))
	p := tab{browser.Open(t, []byte(page)), t}
	p.press("#prescale", kb.End)
	p.want("h2", render.Printable(markup))
	p.want(".inputs td", render.Printable(markup))
	p.want(".cell", "NaN or inf")
	p.want(".verdict", "unproven")
	if ran := p.number(`(window.ran ?? 0) + document.images.length`); ran != 0 {
		t.Error("a name was taken for markup")
	}
}
