package reports

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// brokenWeights says which weights have NaN or inf and what to do, or is empty.
func (w wording) brokenWeights() string {
	all := w.facts().NonfiniteWeights
	if len(all) == 0 {
		return ""
	}
	first := all[0]
	what := "NaN"
	if first.OnlyInf {
		what = "inf"
	}
	where := w.quote(first.Name)
	if first.Expert != profile.None {
		where += fmt.Sprint(", expert ", first.Expert)
	}
	more := words.If(len(all) > 1, ", and NaN or inf in "+words.Count(len(all)-1, "more tensor"))
	return fmt.Sprintf("The model's file has %s in %s%s. %s", what, where, more, remedy(first))
}

func remedy(weight profile.NonfiniteWeight) string {
	switch {
	case weight.Type == "f16" && weight.OnlyInf:
		return "F16 cannot store a weight above 65504, so the same conversion gives the same inf: " +
			"convert the original to BF16 or F32 (--outtype bf16)."
	case slices.Contains([]string{"f16", "bf16", "f32"}, weight.Type):
		return "Download it again. If that gives the same, the weights that it was converted from are damaged."
	}
	return "Download it again. If that gives the same, quantize from a BF16 or F32 conversion, " +
		"and keep that tensor in BF16 if its block scales still overflow."
}

// zeroWeights names the matrices that have only zeros, or is empty.
func (w wording) zeroWeights() string {
	all := w.facts().ZeroWeights
	if len(all) == 0 {
		return ""
	}
	var named words.Phrases
	for _, name := range all[:min(len(all), words.MaxNamed)] {
		named = append(named, w.quote(name))
	}
	more := words.AndMore(len(all)-len(named), "tensor")
	return fmt.Sprintf("All zeros: %s%s.", named, more)
}

// flushed says where the engine lost values that were too small for f16, or is empty.
func (w wording) flushed() string {
	bySite := w.facts().Flushed
	if len(bySite) == 0 {
		return ""
	}
	var columns int64
	for _, n := range bySite {
		columns += n
	}
	more := words.AndMore(len(bySite)-1, "site")
	return fmt.Sprintf("Too small for the engine's f16: %s at %s%s. Recomputed for this measurement only; "+
		"the engine still loses them.",
		words.Count(columns, "column"), w.quote.Site(slices.Min(slices.Collect(maps.Keys(bySite)))), more)
}
