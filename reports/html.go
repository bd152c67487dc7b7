package reports

import (
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// A webPage is everything that the HTML shows. Its worst run comes first, and opens it with its verdict.
type webPage struct {
	Title, Gate, Builds string
	// Tally and Overview are for several runs. Overview has a row for each section.
	Tally    string
	Overview render.Table
	Sections []section
	Live     live
}

// A section is one run.
type section struct {
	Name, Facts string
	Status      string // the verdict in a word, for its colour
	// These are the same as in a terminal.
	Verdict, Windows, Kinds, Paths *render.Document

	Views []webView // the first has all the inputs
	Peaks peaks
	// Regrouped has the inputs as --by asks, and Others a table for each other kind.
	Inputs, Regrouped webTable
	Others            []webTable
	ShowAll           bool
	// Findings are those that a terminal shows. AllFindings is empty if those are all.
	Findings, AllFindings render.Table
	Sites                 render.Table
	Provenance            []render.Field
}

type webView struct {
	Name string
	Plot plot
}

// HTML renders a summary as one page that needs no network.
func (s *Summary) HTML() ([]byte, error) {
	order := s.worstFirst()
	page := webPage{
		Title: "Activation ranges of " + render.Plain(s.runs[0].Label),
		Gate:  s.gateSentence(), Builds: s.mixedBuilds(render.Plain),
	}
	if len(s.runs) > 1 {
		page.Title = "Activation ranges of " + words.Count(len(s.runs), "profile")
		page.Tally = s.tally(render.HTMLStyle)
		page.Overview = s.overview(render.HTMLStyle, order)
	}
	distributions, ranges, err := s.distributions()
	if err != nil {
		return nil, err
	}
	a := s.axis()
	page.Live = s.newLive(a, distributions, profile.SpanOf(ranges...))
	for _, i := range order {
		if err := page.addRun(s.wording(i, render.Plain), a, distributions[i]); err != nil {
			return nil, err
		}
	}
	return execute("page", page)
}

func (page *webPage) addRun(w wording, a axis, spread *profile.Distributions) error {
	sec := w.section()
	w = w.exactAt(page.Live.Stops)
	inputs, err := w.inputsView()
	if err != nil {
		return err
	}
	roles, err := w.roleViews()
	if err != nil {
		return err
	}
	views := append([]view{inputs}, roles...)
	run := w.liveRun(page.Live.Stops, spread)
	if run.Heat, err = w.heatMap(views); err != nil {
		return err
	}
	sec.Peaks = w.peaks(a)
	for _, v := range views {
		sec.Views = append(sec.Views, webView{v.name, w.plot(a, v, sec.Peaks)})
	}
	sec.addTables(w, a, spread)
	page.Sections = append(page.Sections, sec)
	page.Live.Runs = append(page.Live.Runs, run)
	return nil
}

// section returns the parts of a section that the slider does not concern.
func (w wording) section() section {
	document := func(fill func(*render.Document)) *render.Document {
		d := &render.Document{Style: render.HTMLStyle}
		fill(d)
		return d
	}
	title := w.title()
	sec := section{
		Name: title[0], Facts: strings.Join(title[1:], " · "), Status: w.status().word(),
		Verdict: document(w.fillVerdict), Windows: document(w.fillWindows), Kinds: document(w.fillKinds),
		Paths: document(func(d *render.Document) {
			d.Table(w.paths())
			d.Paragraph(w.passedControl())
		}),
		ShowAll:    w.summary.ShowAll,
		Provenance: append(w.provenance(), render.Field{Label: "to repeat", Phrases: []string{w.repeat()}}),
	}
	sec.Findings, _ = w.findings()
	if len(sec.Findings.Rows) < len(w.Findings) {
		sec.AllFindings = w.findingsTable(w.Findings)
	}
	return sec
}

func (sec *section) addTables(w wording, a axis, spread *profile.Distributions) {
	sec.Inputs = w.roleTable(a, profile.Input, spread)
	sec.Regrouped = w.regroupedTable(profile.Input)
	sec.Sites = w.siteTable()
	for _, kind := range profile.Kinds[1:] {
		t := w.regroupedTable(kind)
		if w.summary.By == "" {
			t = w.roleTable(a, kind, spread)
		}
		if t.Rows != nil {
			sec.Others = append(sec.Others, t)
		}
	}
}
