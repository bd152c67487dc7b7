//go:build browser

package render

import (
	"math"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv/browser"
)

type plotted struct{ Report }

func (plotted) Fill(d *Document) {
	d.Plot(Plot{Title: "error", Points: []Point{
		{Label: "token_embd"}, {Label: "<script>throw 1</script>", Value: 1e-12},
		{Label: "enc.blk.11.ffn_down", Value: math.Inf(1), Marked: true}, {Label: "output", Value: 0.3},
	}})
}

func TestBrowserShowsAPlotOnAnyScreen(t *testing.T) {
	html, err := Bytes(plotted{}, "html")
	if err != nil {
		t.Fatal(err)
	}
	page := browser.Open(t, html)
	each := func(selector, property string) []float64 {
		return browser.Eval[[]float64](t, page,
			`[...document.querySelectorAll("`+selector+`")].map((e) => e.getBoundingClientRect().`+property+`)`)
	}
	for _, width := range []int64{390, 1280} {
		page.Resize(t, width)
		if beyond := page.Overflow(t, "svg text, svg circle"); beyond > 0 {
			t.Errorf("at %d, the plot reaches %g beyond the screen", width, beyond)
		}
		if height := each("svg text", "height")[0]; !(height >= 12 && height <= 18) {
			t.Errorf("at %d, its text is %g high", width, height)
		}
		if tops := each("svg circle", "top"); !(tops[0] > tops[1] && tops[1] > tops[3] && tops[3] > tops[2]) {
			t.Errorf("at %d, the points are at %v", width, tops)
		}
	}
}
