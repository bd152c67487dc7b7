// Package report says what "probe" found, and its backend, sweep and replay.
package report

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// A Probe is what a probe of kernels found. It has one of the three tables.
type Probe struct {
	Windows *probe.Table[probe.Kernel, probe.Window]
	Sweep   *probe.Table[probe.Case, probe.Score]
	Replays *probe.Table[probe.Replay, probe.Score]

	Expect    *profile.Window // what the windows must cover, if anything
	ExpectNaN bool            // whether a NaN must come out of every kernel
	Named     probe.Named     // what must have run for them to pass
	Limit     float64         // the NMSE above which a result is wrong; a replay has its own
	Engine    *profile.Engine // nil if none took part
	Version   string
}

// Outcome returns the verdict, and unless that is Pass, a line that says why.
func (p *Probe) Outcome() (profile.Verdict, string) {
	switch {
	case p.Windows != nil:
		return p.judgeWindows()
	case p.Sweep != nil:
		return probe.JudgeSweep(p.Sweep)
	}
	return probe.JudgeReplays(p.Replays)
}

func (p *Probe) judgeWindows() (profile.Verdict, string) {
	verdict, reason := probe.JudgeWindows(p.Windows, p.Expect, p.Named)
	if ofNaN, why := probe.JudgeNaN(p.Windows, p.Named); p.ExpectNaN && ofNaN > verdict {
		return ofNaN, why
	}
	return verdict, reason
}

func (p *Probe) gated() bool { return p.Expect != nil || p.ExpectNaN || p.Replays != nil }

func (p *Probe) targets() []probe.Target {
	switch {
	case p.Windows != nil:
		return p.Windows.Targets
	case p.Sweep != nil:
		return p.Sweep.Targets
	}
	return p.Replays.Targets
}

// Fill implements [render.Report].
func (p *Probe) Fill(d *render.Document) {
	w := probeWording{Probe: p, quote: d.Quote}
	var t render.Table
	var legend string
	switch {
	case p.Windows != nil:
		t, legend = w.windows()
	case p.Sweep != nil:
		t, legend = w.sweep()
	default:
		t, legend = w.replays()
	}
	if p.Windows != nil {
		d.Paragraph(w.windowSentences()...)
	}
	d.List(w.devices()...)
	d.Table(t)
	d.Paragraph(append([]string{legend}, w.causes...)...)
	d.Paragraph(w.provenance())
	verdict, reason := p.Outcome()
	switch {
	case verdict != profile.Pass:
		d.Paragraph(d.Strong(words.Verdict(verdict)) + ": " + d.Quote(reason))
	case p.Expect != nil:
		d.Paragraph(d.Strong("PASS") + ": every kernel that ran covers the window of " +
			p.Expect.Name() + p.aboutNaN() + p.unsupported())
		if !p.showsPrescale() {
			d.Paragraph("No kernel has the ceiling of " + p.Expect.Name() + ", so none is shown to have that prescale.")
		}
	case p.ExpectNaN:
		d.Paragraph(d.Strong("PASS") + ": a NaN comes out of every kernel that ran" + p.unsupported())
	case p.gated():
		d.Paragraph(d.Strong("PASS") + ": every matmul that ran is within its limit")
	}
}

// aboutNaN keeps a pass of the windows from being taken for one on NaN.
func (p *Probe) aboutNaN() string {
	if verdict, reason := probe.JudgeNaN(p.Windows, probe.Named{}); verdict == profile.Fail {
		return "; " + reason + ", which --expect-nan fails"
	}
	return ", and keeps a NaN"
}

// showsPrescale reports whether some kernel ends where the expected prescale does.
// A kernel that never narrows to f16 covers the window with no prescale at all.
func (p *Probe) showsPrescale() bool {
	all := slices.Concat(p.Windows.Results...)
	return p.Expect.Prescale == 1 || slices.ContainsFunc(all, func(w probe.Window) bool {
		return w.Ceiling.Found && w.Ceiling.At == p.Expect.High
	})
}

// unsupported says how many kernels a pass does not speak for, if any.
func (p *Probe) unsupported() string {
	all := slices.Concat(p.Windows.Results...)
	absent := 0
	for _, w := range all {
		if w.Outcome == probe.Unsupported {
			absent++
		}
	}
	return words.If(absent > 0, fmt.Sprintf("; unsupported and not probed: %d of %d", absent, len(all)))
}

type probeWording struct {
	*Probe
	quote  words.Quote
	causes []string // of the failures that were shown
}

// devices lists the devices that were probed, with our kernel's narrowings on one line.
func (w *probeWording) devices() (lines []string) {
	var narrowings []string
	var adapter string
	for _, c := range w.targets() {
		if c.WebGPU {
			narrowings = append(narrowings, w.quote(c.Name))
			adapter = c.Description
		} else {
			lines = append(lines, fmt.Sprintf("%s: ggml on %s", w.quote(c.Name), w.quote(c.Description)))
		}
	}
	if narrowings != nil {
		lines = append(lines,
			fmt.Sprintf("%s: our WebGPU kernel on %s", strings.Join(narrowings, ", "), w.quote(adapter)))
	}
	return lines
}

func (w *probeWording) provenance() string {
	phrases := []string{"rangeprof " + w.quote(w.Version)}
	if e := w.Engine; e != nil {
		phrases = append(phrases, w.quote.Engine(*e)...)
		phrases = append(phrases, w.quote.Environment(*e)...)
	}
	return strings.Join(phrases, " · ")
}

// cell writes a score, and keeps the cause of a failure for the legend.
func (w *probeWording) cell(s probe.Score, limit float64) string {
	cause := "Failed: " + w.quote(s.Cause)
	if s.Outcome == probe.Failed && !slices.Contains(w.causes, cause) {
		w.causes = append(w.causes, cause)
	}
	switch s.Outcome {
	case probe.Holds:
		return words.NMSE(s.NMSE, limit)
	case probe.Wrong:
		return words.NMSE(s.NMSE, limit) + " wrong"
	}
	return outcomeWord(s.Outcome)
}

// opName gives a matmul the name that ggml does.
func opName(op probe.Op) string {
	switch op {
	case probe.MulMat:
		return "MUL_MAT"
	case probe.MulMatID:
		return "MUL_MAT_ID"
	}
	return string(op)
}

func outcomeWord(o probe.Outcome) string {
	if o == probe.Nonfinite {
		return "NaN/inf"
	}
	return string(o)
}

// windows has a row for the kernels that came out alike.
func (w *probeWording) windows() (t render.Table, legend string) {
	t = render.NewTable("device", "op", "types", "tokens", "floor", "ceiling", "above it", "same as", "a NaN")
	if w.Expect != nil {
		t.AddColumn(w.Expect.Name(), false)
	}
	const opColumn, typesColumn, tokensColumn = 1, 2, 3
	var shape string
	for i, target := range w.Windows.Targets {
		for k, window := range w.Windows.Of(i) {
			kernel := []string{w.quote(target.Name), opName(k.Op), k.Type.String(), strconv.Itoa(k.Tokens)}
			t.Add(append(kernel, w.window(k, window)...)...)
			if k.Op.IsMatmul() {
				shape = fmt.Sprintf(" Weights are %d rows of %d.", k.Rows, k.K)
			}
		}
	}
	for _, column := range []int{tokensColumn, typesColumn, opColumn} {
		t.Rows = joinRows(t.Rows, column)
	}
	t.Rows = splitRows(t.Rows, typesColumn)
	return t, fmt.Sprintf("Below its floor a kernel loses precision. "+
		"Above its ceiling its NMSE against exact arithmetic exceeds %s (wrong, clamped) or it is not finite. "+
		"A NaN is LOST if a result that it goes into is finite.%s",
		words.Exact(w.Limit), shape)
}

// edges has the cells of a kernel that is right somewhere: floor, ceiling, above it, same as.
func (w *probeWording) edges(k probe.Kernel, window probe.Window) []string {
	floor := "unlimited"
	switch {
	case !k.Op.IsMatmul():
		floor = "-"
	case window.Floor.Found && window.Floor.At < 0.1:
		floor = words.Scientific(window.Floor.At, 2) // as the edges of a window are written
	case window.Floor.Found:
		floor = words.Rounded(window.Floor.At, 2)
	}
	ceiling := "unlimited"
	if window.Ceiling.Found {
		ceiling = w.ceiling(window.Ceiling.At)
	}
	f16 := profile.Prescaled(math.Ilogb(profile.F16Max / window.Ceiling.At))
	return []string{floor, ceiling, outcomeWord(window.Above), words.If(f16.High == window.Ceiling.At, f16.Name())}
}

func (w *probeWording) window(k probe.Kernel, window probe.Window) (cells []string) {
	switch {
	case window.Outcome == probe.Holds:
		cells = append(w.edges(k, window), nanWord(window))
	case window.Outcome.Ran():
		cells = []string{"", "", "always " + outcomeWord(window.Outcome), "", ""}
	default:
		cells = []string{"", "", w.cell(window.Score, w.Limit), "", ""}
	}
	switch {
	case w.Expect == nil:
		return cells
	case !window.Outcome.Ran():
		return append(cells, "not probed")
	case window.Covers(*w.Expect):
		return append(cells, "covered")
	}
	return append(cells, "FAILS")
}

// joinRows makes one row of those that differ only in a column.
func joinRows(rows [][]string, column int) (joined [][]string) {
	for _, row := range rows {
		i := slices.IndexFunc(joined, func(other []string) bool {
			return slices.Equal(row[:column], other[:column]) && slices.Equal(row[column+1:], other[column+1:])
		})
		if i < 0 {
			joined = append(joined, row)
		} else {
			joined[i][column] += " " + row[column]
		}
	}
	return joined
}

// splitRows repeats a row whose list in a column is too long for one line.
func splitRows(rows [][]string, column int) (split [][]string) {
	const width = 24
	for _, row := range rows {
		for line := range strings.SplitSeq(words.Fill(strings.Fields(row[column]), "", width), "\n") {
			split = append(split, slices.Replace(slices.Clone(row), column, column+1, line))
		}
	}
	return split
}

func (w *probeWording) sweep() (t render.Table, legend string) {
	targets := w.Sweep.Targets
	t = render.NewTable("op", "type", "k", "tokens", "activation")
	var compared []int
	for i, c := range targets {
		t.AddColumn(w.quote(c.Name), false)
		if c.WebGPU && targets[0].CPU {
			compared = append(compared, i)
		}
	}
	for _, i := range compared {
		t.AddColumn(w.quote(targets[i].Name)+" vs CPU", false)
	}
	for i, c := range w.Sweep.Items {
		row := []string{opName(c.Op), c.Type.String(), strconv.Itoa(c.K), strconv.Itoa(c.Tokens)}
		row = append(row, w.activation(c.Activation))
		for _, s := range w.Sweep.Results[i] {
			row = append(row, w.cell(s, w.Limit))
		}
		for _, j := range compared {
			cell := "-"
			for _, nmse := range w.Sweep.Results[i][j].AgainstCPU {
				cell = words.NMSE(nmse, w.Limit)
			}
			row = append(row, cell)
		}
		t.Add(row...)
	}
	legend = fmt.Sprintf("NMSE against exact arithmetic, over %d rows of weights. Above %s it is wrong.",
		w.Sweep.Items[0].Rows, words.Exact(w.Limit))
	if compared != nil {
		legend += ` A column "vs CPU" includes the CPU's own error.`
	}
	return t, legend
}

func (w *probeWording) activation(a probe.Activation) string {
	if a.Pattern == probe.Measured {
		return fmt.Sprintf("%s %s: %s, rms %s", w.quote(a.Model), w.quote.Site(a.Site),
			words.Figure(float32(a.Magnitude), words.UsualWindows()), words.Rounded(a.RMS, 2))
	}
	magnitude := words.Scientific(a.Magnitude, 0)
	return fmt.Sprintf("%s %s", a.Pattern, strings.TrimSuffix(magnitude, "e0"))
}

func (w *probeWording) replays() (t render.Table, legend string) {
	t = render.NewTable("file", "site", "op", "type", "k", "rows", "tokens", "max_abs", "limit")
	for _, c := range w.Replays.Targets {
		t.AddColumn(w.quote(c.Name), false)
	}
	for i, r := range w.Replays.Items {
		row := []string{
			w.quote(filepath.Base(r.Path)), w.quote.Site(r.Site), opName(r.Op), r.Type.String(),
			strconv.Itoa(r.K), strconv.Itoa(r.Rows),
			strconv.Itoa(r.Tokens), words.Magnitude(float32(r.MaxAbs)), words.NMSE(r.Limit, math.Inf(1)),
		}
		for _, s := range w.Replays.Results[i] {
			row = append(row, w.cell(s, r.Limit))
		}
		t.Add(row...)
	}
	return t, "NMSE against the result that each file expects."
}
