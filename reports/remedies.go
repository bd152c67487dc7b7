package reports

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// These keep a comment within GitHub's limit. No real model comes near them.
const (
	maxCommand    = 8000 // bytes
	maxSiteGroups = 40
)

// steps has the remedies for people.
func (w wording) steps() (steps []render.Step) {
	for i, r := range w.OnModel.Remedies {
		step := w.step(r)
		// A partial remedy is no alternative to the others.
		step.Label = words.If(i > 0 && !r.Partial, "or ") + step.Label
		if len(step.Command) > maxCommand {
			step.Command = ""
			step.Text += " The command is long; --format json has it."
		}
		steps = append(steps, step)
	}
	return steps
}

// withoutFix returns the first run's wording, with the remedies that remain once fix has been tried.
func (s *Summary) withoutFix(quote words.Quote) wording {
	w := s.wording(0, quote)
	run := *w.runSummary
	verdict := *run.OnModel
	isFix := func(r gate.Remedy) bool { return r.How == gate.ByFix }
	verdict.Remedies = slices.DeleteFunc(slices.Clone(verdict.Remedies), isFix)
	run.OnModel = &verdict
	w.runSummary = &run
	return w
}

// FillOtherRemedies adds the verdict on a model that fix could not mend, with the other remedies.
func (s *Summary) FillOtherRemedies(d *render.Document) { s.withoutFix(d.Quote).fillVerdict(d) }

// OtherRemediesJSON returns those remedies as a report's JSON has them.
func (s *Summary) OtherRemediesJSON() any {
	return append([]jsonRemedy{}, s.withoutFix(render.Plain).remediesJSON(0)...)
}

// remedyLines has the remedies for a format that has no layout.
func (w wording) remedyLines() (lines []string) {
	for _, s := range w.steps() {
		lines = append(lines, words.Present(s.Label+": "+s.Text, s.Command)...)
	}
	return lines
}

func (w wording) step(r gate.Remedy) render.Step {
	cures := "Cures " + words.If(w.mayHideMore(), "what was seen on ") + backendNames(r.Backends)
	if r.Partial {
		cures = fmt.Sprintf("Cures only %s on %s", w.siteList(r.Sites), backendNames(r.Backends))
	}
	switch r.How {
	case gate.ByFix:
		return w.fixStep(r)
	case gate.ByFlag, gate.ByEnv:
		settings := strings.Join(r.Settings, " ")
		cost := ", but is slower."
		if strings.HasPrefix(settings, "-ct") {
			cost = ", with the smallest cache that is safe."
		}
		return render.Step{Label: "at run time", Command: settings, Text: cures + cost}
	case gate.ByQuantize:
		return w.quantizeStep(r, cures)
	case gate.ByPatch:
		toCPU := words.If(len(r.Calls) > 1, " A GPU then leaves them to the CPU.")
		text := fmt.Sprintf("%s, if the graph asks this of %s: %s.%s",
			cures, words.Count(len(r.Sites), "matmul"), w.siteList(r.Sites), toCPU)
		return render.Step{Label: "in the code", Command: strings.Join(r.Calls, " "), Text: text}
	}
	exponent := math.Ilogb(r.Prescale.Prescale)
	text := fmt.Sprintf("%s, if the matmul multiplies its input by 2^%d and its result by 2^%d.",
		cures, exponent, -exponent)
	return render.Step{Label: "in the kernel", Text: text}
}

// mayHideMore reports whether a backend may break in a way that the profile does not show.
func (w wording) mayHideMore() bool {
	return len(w.OnModel.Doubts)+len(w.AllShortfalls(w.OnModel.Kinds...)) > 0
}

// modelFile returns the model's file as an argument. One that -hf brought has no name in a profile.
func (r *runSummary) modelFile() string {
	file := r.Run.Model.File
	switch {
	case file == "" || r.isFromHub():
		return "MODEL.gguf"
	case strings.HasPrefix(file, "-"):
		return "./" + file
	}
	return file
}

// fileEnding matches ".gguf", and the number of a model's part before it.
var fileEnding = regexp.MustCompile(`(-\d{5}-of-\d{5})?(\.gguf)?$`)

// modelFileWith names a new file beside the model's.
func (r *runSummary) modelFileWith(suffix string) string {
	return fileEnding.ReplaceAllString(r.modelFile(), "") + "-" + suffix + ".gguf"
}

// A siteGroup is sites whose names differ only in their layer.
type siteGroup struct {
	before, after string // the layer; a site in none has only before
	layers        []string
}

var layerInName = regexp.MustCompile(`^(.*?blk\.)(\d+)(\..*)$`)

func groupSites(sites []*profile.Site) (groups []*siteGroup) {
	known := map[[2]string]*siteGroup{}
	for _, s := range sites {
		parts := layerInName.FindStringSubmatch(s.Name)
		if parts == nil {
			groups = append(groups, &siteGroup{before: s.Name})
			continue
		}
		key := [2]string{parts[1], parts[3]}
		if known[key] == nil {
			known[key] = &siteGroup{before: parts[1], after: parts[3]}
			groups = append(groups, known[key])
		}
		known[key].layers = append(known[key].layers, parts[2])
	}
	return groups
}

// siteList names every site, as in blk.{1,2,11}.ffn_down.
func (w wording) siteList(sites []*profile.Site) string {
	groups := groupSites(sites)
	var names []string
	for _, g := range groups[:min(len(groups), maxSiteGroups)] {
		layers := strings.Join(g.layers, ",")
		if len(g.layers) > 1 {
			layers = "{" + layers + "}"
		}
		names = append(names, w.quote.Site(g.before+layers+g.after))
	}
	if len(groups) > len(names) {
		names = append(names, "more that --format json lists")
	}
	return words.List(names)
}
