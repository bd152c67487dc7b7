//go:build cgo && unix

package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/rangeprof/rangeprof/internal/render"
)

// A bar shows progress on a terminal, and nothing elsewhere. It appears at its
// first step and leaves no trace.
type bar struct {
	title  string
	option progressbar.Option
	shown  *progressbar.ProgressBar
}

// tokenBar returns a bar that counts tokens.
func tokenBar() *bar { return &bar{title: "tokens", option: progressbar.OptionShowCount()} }

// byteBar returns a bar that counts bytes.
func byteBar(title string) *bar { return &bar{title: title, option: progressbar.OptionShowBytes(true)} }

// set ignores errors, since a terminal that has gone must not end the work.
func (b *bar) set(done, total int64) {
	if total <= 0 || b.shown == nil && !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	if b.shown == nil {
		b.shown = progressbar.NewOptions64(total, b.option,
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(render.Printable(b.title)),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(),
			progressbar.OptionSetRenderBlankState(true), progressbar.OptionSetWidth(30))
	}
	if total != b.shown.GetMax64() {
		b.shown.ChangeMax64(total)
	}
	_ = b.shown.Set64(done)
}

func (b *bar) clear() {
	if b.shown != nil {
		_ = b.shown.Clear()
	}
}

// downloadProgress shows a bar for each file on a terminal, and lines in a log.
func downloadProgress() func(file string, done, total int64) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return progressLines(os.Stderr, time.Now)
	}
	b := &bar{}
	return func(file string, done, total int64) {
		if file != b.title {
			b = byteBar(file)
		}
		b.set(done, total)
	}
}

// progressInterval is long enough that a quick download adds nothing to a log.
const progressInterval = 10 * time.Second

func progressLines(log io.Writer, now func() time.Time) func(file string, done, total int64) {
	var last time.Time
	return func(file string, done, total int64) {
		if last.IsZero() {
			last = now()
		}
		if now().Sub(last) >= progressInterval {
			last = now()
			fmt.Fprintf(log, "%s: %d of %d MB\n", render.Printable(file), done/1e6, total/1e6)
		}
	}
}
