//go:build browser

package browser

import (
	"fmt"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/chromedp"
)

// The widths of screens, in CSS pixels.
const (
	Phone   = 390
	Desktop = 1280
)

const screenHeight = 844

// Do runs chromedp's actions on the page.
func (p *Page) Do(t testing.TB, actions ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	if err := chromedp.Do(p.Context, actions...); err != nil {
		t.Fatal(err)
	}
}

// Resize puts the page on a touch screen of that width, and lets it redraw.
func (p *Page) Resize(t testing.TB, width int64) {
	t.Helper()
	p.Do(t, chromedp.EmulateViewport(width, screenHeight, chromedp.EmulateTouch))
	Eval[bool](t, p, `new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))`)
}

// Tap touches the middle of the first element that matches a selector.
func (p *Page) Tap(t testing.TB, selector string) {
	t.Helper()
	size := Eval[[2]float64](t, p, fmt.Sprintf(`((e) => [e.offsetWidth, e.offsetHeight])(document.querySelector(%q))`,
		selector))
	p.TapAt(t, selector, size[0]/2, size[1]/2)
}

// TapAt touches a point that is measured from an element's top left corner.
func (p *Page) TapAt(t testing.TB, selector string, x, y float64) {
	t.Helper()
	corner := Eval[[2]float64](t, p, fmt.Sprintf(`((e) => {
		e.scrollIntoView({block: "center"});
		return [e.getBoundingClientRect().x, e.getBoundingClientRect().y];
	})(document.querySelector(%q))`, selector))
	p.Do(t, chromedp.TapXY(corner[0]+x, corner[1]+y))
}

// Overflow returns by how many pixels the shown elements that match a selector, with
// their contents, reach beyond the sides of the screen. One of them must be shown.
func (p *Page) Overflow(t testing.TB, selector string) float64 {
	t.Helper()
	return Eval[float64](t, p, fmt.Sprintf(`[...document.querySelectorAll(%q)]
		.filter((e) => e.checkVisibility())
		.map((e) => {
			const {left, right} = e.getBoundingClientRect();
			const contents = e instanceof HTMLElement ? e.scrollWidth : 0;
			return Math.max(0, -left, Math.max(right, left + contents) - innerWidth);
		})
		.reduce((a, b) => Math.max(a, b))`, selector))
}

// Clipboard returns the text that the page copied.
func (p *Page) Clipboard(t testing.TB) string {
	t.Helper()
	_, err := cdp.Call(p.Context, chromedp.FromContext(p.Context).Browser, browser.SetPermission,
		browser.SetPermissionParams{
			Permission: &browser.PermissionDescriptor{Name: "clipboard-read"},
			Setting:    browser.PermissionSettingGranted,
		})
	if err != nil {
		t.Fatal(err)
	}
	return Eval[string](t, p, `navigator.clipboard.readText()`)
}
