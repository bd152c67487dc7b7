package reports

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// Outcome returns the verdict on all the runs, and unless that is Pass, a line
// that says why. With no gate, only NaN, inf, a clamp and the control run fail.
func (s *Summary) Outcome() (profile.Verdict, string) { return s.outcome(render.Plain) }

func (s *Summary) outcome(st words.Quote) (profile.Verdict, string) {
	verdict, run := gate.Overall(s.assessments(), s.Gated)
	switch verdict {
	case profile.Fail:
		return verdict, s.wording(run, st).failLine() + s.othersFailing()
	case profile.Unjudged:
		w := s.wording(run, st)
		return verdict, w.incomplete(w.Shortfalls[0])
	}
	return verdict, ""
}

func (s *Summary) assessments() (all []*gate.Assessment) {
	for i := range s.runs {
		all = append(all, s.runs[i].Assessment)
	}
	return all
}

// othersFailing counts the profiles that fail besides the first.
func (s *Summary) othersFailing() string {
	passing := func(a *gate.Assessment) bool { return a.Verdict(s.Gated) != profile.Fail }
	failing := len(slices.DeleteFunc(s.assessments(), passing))
	return words.If(failing > 1, fmt.Sprintf("; %d of %d profiles fail", failing, len(s.runs)))
}

// A reason is one way in which a run fails.
type reason struct {
	text    string
	finding *gate.Finding // nil for the control run, coverage and the engine
}

func (w wording) reasons() (list []reason) {
	file := w.quote(w.File)
	for _, f := range w.Failures(w.summary.Gated) {
		list = append(list, reason{file + " " + w.failure(f), &f})
	}
	if gate.ControlFails(w.facts().Control) {
		list = append(list, reason{text: file + " fails its control run. " + strings.TrimSuffix(w.control(), ".")})
	}
	for _, unmet := range w.Unmet {
		list = append(list, reason{text: file + " fails the policy: " + w.quote(unmet)})
	}
	return list
}

func (w wording) incomplete(shortfall string) string {
	line := fmt.Sprintf("%s is incomplete, so it cannot pass: %s", w.quote(w.File), w.quote(shortfall))
	if w.facts().LacksOnlyShards() {
		line += "; join them all with rangeprof merge"
	} else if slices.ContainsFunc(w.Gated, func(k profile.Kind) bool { return !w.facts().Recorded(k) }) {
		line += "; record it again without --kinds, or judge its inputs alone with --gate input"
	}
	return line
}

func windowName(w profile.Window) string {
	if w.Prescale == 0 {
		return edges(profile.Judgement{Window: w})
	}
	return w.Name()
}

// backend names the policy's backend.
func (s *Summary) backend() string {
	backends, _ := gate.FindBackends(s.Policy.Backend) // Summarize has validated it
	if len(backends) == 1 {
		return backends[0].Name
	}
	return "any backend"
}

// gateLine is the answer of a gated report.
func (s *Summary) gateLine(st words.Quote) (profile.Verdict, string) {
	verdict, reason := s.outcome(st)
	if verdict == profile.Pass {
		reason = s.passed()
	}
	return verdict, reason
}

// passed says what a pass proves, and no more.
func (s *Summary) passed() string {
	p := &s.Policy
	window := windowName(s.windows[s.main])
	of := words.If(len(s.runs) > 1, " of "+words.Count(len(s.runs), "profile"))
	claim := fmt.Sprintf("every input column%s fits at %s", of, window)
	others := s.otherKinds(func(r *runSummary, kind profile.Kind) bool {
		return slices.Contains(r.Gated, kind) && r.Run.Has(kind)
	})
	statesWindow := !reflect.DeepEqual(p.Rule, gate.Rule{Margin: p.Margin})
	holdsEveryInput := statesWindow || slices.Contains(p.Kinds, profile.Input)
	switch {
	case p.Overrides != nil || p.Below != gate.Allowance{}:
		claim = fmt.Sprintf("the columns%s meet the policy", of)
	case p.Backend != "" && !holdsEveryInput:
		claim = fmt.Sprintf("every column%s that %s narrows fits", of, s.backend())
	case p.Backend != "":
		claim += fmt.Sprintf(", as does what else %s narrows", s.backend())
	case others != "" && p.Kinds == nil:
		claim += ", as does every block sum and result that a backend narrows"
	case others != "":
		claim += fmt.Sprintf(", and every column of kind %s fits %s", others, p.WindowOf(profile.Output).Name())
	}
	if slices.ContainsFunc(s.runs, func(r runSummary) bool { return len(r.Run.Uncomputed) > 0 }) {
		claim += ", of those that the program computed"
	}
	return strings.Join(append([]string{claim}, s.caveats()...), "; ")
}

// caveats are what a pass does not cover.
func (s *Summary) caveats() []string {
	var faults, unreached, unread, cutAt int
	for i := range s.runs {
		r := &s.runs[i]
		reached, all := r.Experts()
		faults += len(r.Run.Faults)
		unreached = unreached + all - reached
		unread += len(r.Run.Unused)
		at := r.Run.CutAt()
		if at > 0 && (cutAt == 0 || at < cutAt) {
			cutAt = at
		}
	}
	ungatedKinds := func(problem gate.Problem) string {
		return s.otherKinds(func(r *runSummary, kind profile.Kind) bool {
			return slices.ContainsFunc(r.Findings, func(f gate.Finding) bool {
				return f.Kind == kind && f.Problem == problem && !f.Limit.Gates
			})
		})
	}
	ungated := func(problem gate.Problem) string {
		kinds := ungatedKinds(problem)
		return words.If(kinds != "", string(problem)+" the limit but not gated: "+kinds)
	}
	isStart := func(r runSummary) bool { return r.Run.Settings.FirstChunks > 0 }
	unknown := s.otherKinds(func(r *runSummary, kind profile.Kind) bool { return !r.Run.KnowsKind(kind) })
	return words.Present(
		s.gatedCache(),
		words.If(ungatedKinds(gate.Lossy) != "", "too coarsely cached but not gated: "+ungatedKinds(gate.Lossy)),
		ungated(gate.Above),
		ungated(gate.Below),
		words.If(faults > 0, words.Count(faults, "recomputed fault")+" allowed"),
		words.If(unreached > 0, words.Count(unreached, "expert")+" never reached"),
		words.If(unread > 0, words.Count(unread, "tensor")+" never read"),
		words.If(slices.ContainsFunc(s.runs, isStart), "only the start of the prompts, as --chunks asked"),
		words.If(cutAt > 0, fmt.Sprintf("only up to position %d, since a prompt was cut into chunks", cutAt)),
		words.If(unknown != "", "not judged in a profile from an earlier release: "+unknown),
	)
}

// otherKinds lists the kinds besides input that pass a test in some run.
func (s *Summary) otherKinds(test func(*runSummary, profile.Kind) bool) string {
	var kinds words.Phrases
	for _, kind := range profile.Kinds[1:] {
		if slices.ContainsFunc(s.runs, func(r runSummary) bool { return test(&r, kind) }) {
			kinds = append(kinds, string(kind))
		}
	}
	return kinds.String()
}
