package reports

import (
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// A webPage is everything that the HTML shows.
type webPage struct {
	Title, Gate, Builds string
	Sections            []section
	Live                live
}

// A section is one run.
type section struct {
	Name, Facts   string
	Alarms, Notes []string
	Predictions   []string
	Windows       render.Table
	Views         []webView // the first has all the inputs
	Peaks         peaks
	Inputs        webTable
	// Regrouped has the inputs as --by asks, and Others a table for each other kind.
	Regrouped    webTable
	Others       []webTable
	ShowAll      bool
	Kinds, Sites render.Table
	// Findings are those that a terminal shows. AllFindings is empty if those are all.
	Findings, AllFindings render.Table
	Provenance            []render.Field
}

type webView struct {
	Name string
	Plot plot
}

// HTML renders a summary as one page that needs no network.
func (s *Summary) HTML() ([]byte, error) {
	page := webPage{
		Title: "Activation ranges of " + words.Count(len(s.runs), "profile"), Builds: s.mixedBuilds(render.Plain),
	}
	if len(s.runs) == 1 {
		page.Title = "Activation ranges of " + render.Plain(s.runs[0].Label)
	}
	if s.Gated {
		verdict, reason := s.gateLine(render.Plain)
		page.Gate = words.Verdict(verdict) + ": " + reason
	}
	distributions, ranges, err := s.distributions()
	if err != nil {
		return nil, err
	}
	a := s.axis()
	page.Live = s.newLive(a, distributions, profile.SpanOf(ranges...))
	for i, spread := range distributions {
		if err := page.addRun(s.wording(i, render.Plain).exactAt(page.Live.Stops), a, spread); err != nil {
			return nil, err
		}
	}
	return execute("page", page)
}

func (page *webPage) addRun(w wording, a axis, spread *profile.Distributions) error {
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
	page.Sections = append(page.Sections, w.section(a, views, spread))
	page.Live.Runs = append(page.Live.Runs, run)
	return nil
}

func (w wording) section(a axis, views []view, spread *profile.Distributions) section {
	title := w.title()
	sec := section{
		Name: title[0], Facts: strings.Join(title[1:], " · "),
		Alarms: words.Present(append(w.alarms(), w.othersLine())...),
		Notes:  words.Present(strings.Join(w.prescales(), " ")), Predictions: w.predictions(),
		Windows: w.verdictTable(), Peaks: w.peaks(a), ShowAll: w.summary.ShowAll,
		Inputs: w.roleTable(a, profile.Input, spread), Regrouped: w.regroupedTable(profile.Input),
		Kinds: w.kinds(), Sites: w.siteTable(),
		Provenance: append(w.provenance(), render.Field{Label: "to repeat", Phrases: []string{w.repeat()}}),
	}
	for _, v := range views {
		sec.Views = append(sec.Views, webView{v.name, w.plot(a, v, sec.Peaks)})
	}
	for _, kind := range profile.Kinds[1:] {
		t := w.regroupedTable(kind)
		if w.summary.By == "" {
			t = w.roleTable(a, kind, spread)
		}
		if t.Rows != nil {
			sec.Others = append(sec.Others, t)
		}
	}
	sec.Findings, _ = w.findings()
	if len(sec.Findings.Rows) < len(w.Findings) {
		sec.AllFindings = w.findingsTable(w.Findings)
	}
	return sec
}
