// Package fix folds powers of two into a model's weights, so that its tensors fit
// f16 and its logits stay.
//
// It profiles the original, plans, writes a draft, and profiles that. The draft
// gets its name only if the second run proves it.
//
//	fix.go        those steps
//	child.go      what is added to each of the two runs, in the engine's process
//	graphs.go     copying the engine's graphs, for package plan
//	outputs.go    saving the original's logits, and comparing the draft's with them
//	result.go     what came of it, and whether that proves the draft
//	report*.go    saying so
package fix

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

const (
	// maxKL is the largest mean KL divergence from the original that a new file may have.
	maxKL = 1e-4
	// maxNMSE is the same for embeddings, which are no distribution.
	maxNMSE = maxKL
)

// A Result is what fix found and did.
type Result struct {
	// Policy says what is out of range.
	Policy gate.Policy
	// Before is the original at the gate, and After the new file. After is nil if there was no draft.
	Before, After *gate.Assessment
	// Plan is nil if nothing is out of range, or if the original has no true ranges.
	Plan   *plan.Plan
	Proof  *Proof
	DryRun bool
	// Files are those that were written.
	Files []string
	// Current is the report on the file that the user has now. It is set if something is left.
	Current *reports.Summary
}

// Embeddings say how an encoder's, or a pooled head's, compare with the original's.
type Embeddings struct {
	Columns int64          `json:"columns"`
	NMSE    measure.Figure `json:"nmse"`
}

// A Proof compares a draft with the original.
type Proof struct {
	Logits     measure.Logits
	Embeddings Embeddings
	// Regressions are what fitted in the original, and does not in the draft.
	Regressions []gate.Finding
	// GraphError says how the draft's graphs differ from what was planned.
	GraphError error
}

// logitsAgree is false for a NaN, and if nothing was compared.
func (p *Proof) logitsAgree() bool {
	logits := p.Logits.Positions == 0 || p.Logits.MeanKL <= maxKL
	return logits && p.Embeddings.NMSE <= maxNMSE && p.Logits.Positions+p.Embeddings.Columns > 0
}

// mayBeNoise reports whether the logits alone fail the proof, and by a finite amount.
func (p *Proof) mayBeNoise() bool {
	isFinite := float64(p.Logits.MeanKL+p.Embeddings.NMSE) <= math.MaxFloat64
	return !p.logitsAgree() && isFinite && p.GraphError == nil
}

func (p *Proof) holds() bool {
	return p.logitsAgree() && len(p.Regressions) == 0 && p.GraphError == nil
}

// failures returns what fails the gate. An overflow that the run met counts once, as the tensor that made it.
func failures(a *gate.Assessment) []gate.Finding {
	all := a.Failures(true)
	above := targetSet(all)
	return slices.DeleteFunc(all, func(f gate.Finding) bool {
		tensor := plan.Target{Site: f.Site.Name, Kind: f.Kind, Problem: gate.Above}
		return f.Fault != nil && f.Fault.Repaired && above[tensor]
	})
}

func targetSet(findings []gate.Finding) map[plan.Target]bool {
	set := map[plan.Target]bool{}
	for _, f := range findings {
		for _, target := range targetsOf(f) {
			set[target] = true
		}
	}
	return set
}

// targetsOf returns what a finding is about, at each site that shares its columns.
func targetsOf(f gate.Finding) (targets []plan.Target) {
	if f.Activation == nil {
		return []plan.Target{{Site: f.Site.Name, Kind: f.Kind, Problem: f.Problem}}
	}
	for _, site := range f.Activation.Sites {
		targets = append(targets, plan.Target{Site: site.Name, Kind: f.Kind, Problem: f.Problem})
	}
	return targets
}

// without returns the findings that are not among some others.
func without(findings, others []gate.Finding) []gate.Finding {
	known := targetSet(others)
	return slices.DeleteFunc(slices.Clone(findings), func(f gate.Finding) bool {
		return slices.ContainsFunc(targetsOf(f), func(t plan.Target) bool { return known[t] })
	})
}

// left returns what is still out of range in the file that the user has now. In a
// dry run it is what would be.
func (r *Result) left() []gate.Finding {
	switch {
	case r.Files != nil:
		return failures(r.After)
	case r.DryRun && r.Plan != nil:
		return slices.DeleteFunc(failures(r.Before), r.plansToMend)
	}
	return failures(r.Before)
}

// mended returns what the new file brings into range. In a dry run it is what would be.
func (r *Result) mended() []gate.Finding { return without(failures(r.Before), r.left()) }

func (r *Result) plansToMend(f gate.Finding) bool { return !f.Damage() && r.obstacleTo(f) == "" }

// columnAfter returns what a finding's column has become in the new file, or nil.
func (r *Result) columnAfter(f gate.Finding) *profile.Column {
	if r.Files == nil {
		return nil
	}
	isSite := func(s *profile.Site) bool { return s.Name == f.Site.Name }
	for _, a := range r.After.WithWeights() {
		column := a.Largest
		if f.Problem == gate.Below {
			column = a.Smallest
		}
		if a.Kind == f.Kind && column != nil && slices.ContainsFunc(a.Sites, isSite) {
			return column
		}
	}
	return nil
}

// obstacleTo says what keeps the plan from mending a finding. It is empty if nothing is known to.
func (r *Result) obstacleTo(f gate.Finding) plan.Obstacle {
	if f.Problem == gate.Lossy {
		return plan.CacheType
	}
	for _, target := range targetsOf(f) {
		if r.Plan != nil && r.Plan.Obstacles[target] != "" {
			return r.Plan.Obstacles[target]
		}
	}
	return ""
}
