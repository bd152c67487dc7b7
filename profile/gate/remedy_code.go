package gate

import (
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// patchRemedies ask for f32 in the graph. Asking for an f32 source as well moves a matmul to the
// CPU, so that is only for the backends where the accumulator alone does not cure.
func patchRemedies(run *profile.Run, broken []*brokenSite) []Remedy {
	e := &run.Engine
	with := func(change func(*profile.Site), calls ...string) []Remedy {
		return offer(Remedy{How: ByPatch, Calls: calls}, broken, func(s *brokenSite) bool {
			return s.site.IsMatmul() && s.fitsAs(e, change)
		})
	}
	accumulator := func(s *profile.Site) { s.Precision = "f32" }
	if !isPast(e, sourceVersion) {
		return with(accumulator, "ggml_mul_mat_set_prec(cur, GGML_PREC_F32);")
	}
	const setAccumulator = "ggml_prec_set_acc(cur, GGML_PREC_F32);"
	both := func(s *profile.Site) {
		s.Precision = "f32"
		s.SourcePrecision = "f32"
	}
	withSource := func() []Remedy { return with(both, setAccumulator, "ggml_prec_set_src(cur, GGML_PREC_F32, 1);") }
	first := with(accumulator, setAccumulator)
	if first == nil || first[0].Partial {
		return best(first, withSource())
	}
	isCured := func(s *brokenSite) bool { return slices.Contains(first[0].Backends, s.backend) }
	broken = slices.DeleteFunc(slices.Clone(broken), isCured)
	return append(first, withSource()...)
}

// prescaleRemedy offers the prescale that a [Plan] would, from a profile that has all that it scales.
func prescaleRemedy(r *profile.Ranges, broken []*brokenSite) []Remedy {
	window, fits := FitOf(Backends, r).Best()
	if !fits || r.Run.HasUnrepairedFault() || len(PrescaleShortfalls(&r.Run)) > 0 {
		return nil
	}
	return offer(Remedy{How: ByPrescale, Prescale: window}, broken, func(s *brokenSite) bool {
		scales := s.every(func(o overflow) bool { return IsPrescaled(o.kind) })
		return scales && s.site.IsMatmul()
	})
}
