package reports

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// A Proof is the report of simulate, verify or compare.
type Proof struct {
	name   string // of the command
	checks []proof.Check
	maxKL  float64
	passed string // what a pass has shown
	base   string // what the logits were held against
	title  func(*sheet)
	body   func(*sheet)
	result func(jsonVerdict) any
}

// ProofFormats lists what [Proof.Render] takes. The first is the default.
var ProofFormats = slices.Concat(AnswerFormats, []string{"junit", "csv", "html"})

// Render writes the report in one of ProofFormats.
func (p *Proof) Render(format string) ([]byte, error) {
	switch format {
	case "junit":
		return p.junit()
	case "csv":
		return p.csv()
	case "html":
		l := &sheet{layout: &layout{quote: plain}, web: true}
		p.fill(l)
		return execute("proof", struct {
			Title  string
			Blocks []block
		}{"rangeprof " + p.name, l.blocks})
	}
	return renderAnswer(p, format)
}

// Outcome returns the verdict, and unless that is Pass, a line that says why.
func (p *Proof) Outcome() (profile.Verdict, string) {
	c := proof.Decisive(p.checks)
	return c.Verdict(), p.problem(c, plain)
}

func (p *Proof) lay(l *layout) { p.fill(&sheet{layout: l}) }

// fill puts the verdict under the title, since failing sites can fill several screens.
func (p *Proof) fill(l *sheet) {
	p.title(l)
	c := proof.Decisive(p.checks)
	word, reason := "PASS", p.passed
	if c.Problem != proof.None {
		word, reason = map[profile.Verdict]string{profile.Fail: "FAIL", profile.Unjudged: "NOT JUDGED"}[c.Verdict()], p.problem(c, l.quote)
	}
	l.say(l.strong(word) + ": " + reason + ".")
	p.body(l)
}

type jsonVerdict struct {
	Verdict *string `json:"verdict"`
	Reason  string  `json:"reason,omitempty"`
}

func (p *Proof) verdict(checks []proof.Check) jsonVerdict {
	c := proof.Decisive(checks)
	return jsonVerdict{verdictJSON(c.Verdict()), p.problem(c, plain)}
}

func (p *Proof) json() any { return p.result(p.verdict(p.checks)) }

// problem says why a check does not pass, and is empty if it does.
func (p *Proof) problem(c proof.Check, quote style) string {
	var text string
	switch l := c.Logits; c.Problem {
	case proof.None:
		return ""
	case proof.EndedEarly:
		return "the run ended early, so it cannot pass"
	case proof.NothingSeen:
		text = "there were no " + c.Name + " to compare"
	case proof.Missed:
		text = quote(c.Name) + " was not checked" + nonzero(len(c.Site.Gap), ": "+c.Site.Gap)
	case proof.NonfiniteLogits:
		text = fmt.Sprintf("logits have NaN or inf at %s, from %s", count(max(l.Nonfinite, l.BaseNonfinite), "position"), tokenAt(*l.FirstNonfinite))
		text += nonzero(l.BaseNonfinite, fmt.Sprintf(" (%s's own at %d)", p.base, l.BaseNonfinite))
	case proof.Diverged:
		text = fmt.Sprintf("the mean KL divergence from %s is %s, past %s", p.base, nmseFigure(float64(l.MeanKL), p.maxKL), exact(p.maxKL))
	case proof.Differs:
		text = fmt.Sprintf("logits are not bit-identical at %d of %s", l.Differing, count(l.Positions, "position"))
	case proof.BadSite:
		text = quote(c.Name) + " " + siteProblem(c.Site.Worst)
	}
	return nonzero(len(c.Group), c.Group+": ") + text
}

func siteProblem(c proof.Column) string {
	switch at := tokenAt(c.Place); c.Outcome {
	case proof.HasUnrepairedFault:
		return "is given NaN or inf at " + at + ", by its weights or by a node before it"
	case proof.Nonfinite:
		return fmt.Sprintf("gives NaN or inf at %s, from an input of %s", at, magnitude(c.MaxAbs))
	default:
		return fmt.Sprintf("is %s at %s: an NMSE of %s, past %s", outcomeWords[c.Outcome], at, columnNMSE(c), nmseFigure(float64(c.Limit), math.Inf(1)))
	}
}

var outcomeWords = map[proof.Outcome]string{
	proof.Holds: "holds", proof.HasUnrepairedFault: "given NaN", proof.Wrong: "finite but wrong", proof.Clamped: "clamped", proof.Nonfinite: "NaN or inf",
}

func tokenAt(p measure.Place) string {
	if p.Position == profile.None {
		return "no one token"
	}
	return fmt.Sprint("token ", p.Position, nonzero(int(p.Prompt), fmt.Sprint(" of prompt ", p.Prompt)))
}

func magnitude(v float32) string { return figure(v, []profile.Window{profile.Prescaled(0)}) }

// measured writes an NMSE or a divergence, on its own side of a limit.
func measured(f measure.Figure, limit float64) string {
	switch {
	case math.IsNaN(float64(f)):
		return "-"
	case !f.Finite():
		return "inf"
	}
	return nmseFigure(float64(f), limit)
}

func columnNMSE(c proof.Column) string { return measured(c.NMSE, float64(c.Limit)) }

// logitTable starts a table for logitCells, between other columns.
func logitTable(before []string, after ...string) table {
	return newTable(slices.Concat(before, []string{">mean KL", ">p99 KL", ">max KL", ">top-1", ">PPL ratio", ">NaN/inf"}, after)...)
}

func logitCells(l measure.Logits, maxKL float64) []string {
	top, ratio := "-", "-"
	if l.Top1.Finite() {
		top = fmt.Sprintf("%.2f%%", math.Floor(1e4*float64(l.Top1)+1e-9)/100) // never 100% with a token amiss
	}
	if l.Ratio.Finite() && l.Ratio > 0 {
		ratio = rounded(float64(l.Ratio), 6)
	}
	if l.RatioError.Finite() {
		ratio += " ± " + measured(l.RatioError, 0)
	}
	return []string{measured(l.MeanKL, maxKL), measured(l.P99KL, 0), measured(l.MaxKL, 0), top, ratio, fmt.Sprint(max(l.Nonfinite, l.BaseNonfinite))}
}

// factsWording words a proof's facts as it would a profile's.
func factsWording(f proof.Facts, quote style) wording {
	run := profile.Run{Model: f.Model, Engine: f.Engine, Settings: f.Settings, Prompts: f.Prompts}
	return wording{&Run{Assessment: &gate.Assessment{Ranges: &profile.Ranges{Run: run}}}, nil, quote}
}

func (l *sheet) proofTitle(f proof.Facts, phrases ...string) {
	w, tokens := factsWording(f, l.quote), 0
	for _, p := range f.Prompts {
		tokens += p.Tokens
	}
	title := present(append([]string{l.quote(w.model()), count(tokens, "token"), w.labelled("llama.cpp", f.Engine.Build)}, phrases...)...)
	l.say(strings.Join(title, " · "))
}

// sideEntries say what ran.
func (l *sheet) sideEntries(f proof.Facts) []entry {
	w := factsWording(f, l.quote)
	var devices []string
	for _, d := range f.Engine.Devices {
		devices = append(devices, l.quote(d.Name)+" ("+l.quote(strings.TrimSpace(d.Description))+")")
	}
	return []entry{
		{"model", present(l.quote(f.Model.File), w.labelled("fingerprint", short(f.Model.Fingerprint)))},
		{"engine", present(w.labelled("llama.cpp", f.Engine.Build), w.labelled("commit", short(f.Engine.Commit)), w.labelled("libraries", short(f.Engine.Hash)))},
		{"devices", devices},
		{"settings", w.settings()},
	}
}

// showEntries ends a proof's provenance with what its sides share.
func (l *sheet) showEntries(f proof.Facts, entries []entry) {
	w := factsWording(f, l.quote)
	entries = append(entries, entry{"prompts", w.prompts()}, entry{"flags", present(l.quote(strings.Join(f.Settings.Flags, " ")))},
		entry{"run", present(w.labelled("rangeprof", f.Version), nonzero(f.Seconds, rounded(f.Seconds, 2)+" s"))})
	var t table
	var cells [][]statement
	var items []string
	for _, e := range entries {
		if len(e.phrases) > 0 {
			t.add(e.label, "")
			cells, items = append(cells, []statement{e.phrases}), append(items, e.label+": "+strings.Join(e.phrases, ", "))
		}
	}
	if l.markdown || l.web {
		l.list(items)
	} else {
		l.show(fillLastColumn(t, cells), len(cells))
	}
}
