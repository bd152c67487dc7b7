package gate

import (
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// otherFile matches the sites of an adapter, and of an image or audio encoder.
var otherFile = regexp.MustCompile(`\.lora_[ab]|^(v|a|mm|resampler)\.`)

// inModelFile reports whether a site belongs to a model whose file is known.
func inModelFile(run *profile.Run, s *profile.Site) bool {
	return (run.Program == nil || run.Model.File != "") && !s.InProjector && !otherFile.MatchString(s.Name)
}

// rescalable are the kinds that powers of two in the weights can move without moving the logits.
var rescalable = []profile.Kind{
	profile.Input, profile.BlockSum, profile.Output, profile.RunningSum,
	profile.Query, profile.Key, profile.Value, profile.ValueSum, profile.Weight,
}

// scoreRole matches KQ, whose result is the attention score.
var scoreRole = regexp.MustCompile(`(^|\.)kq(_\d+)?$`)

// fixRemedy is only for what fix would see too, which runs the model with no adapter and no image.
func fixRemedy(run *profile.Run, broken []*brokenSite) []Remedy {
	if len(run.Model.Adapters) > 0 || run.HasUnknownAdapters() {
		return nil
	}
	moves := func(o overflow) bool {
		// A power of two scales an outlier's neighbours with it, and the command as printed aims at f16.
		if o.loss != nil || o.row.isCache() && o.row.Limit < profile.F16Max {
			return false
		}
		image, _ := run.SliceAt(o.column().Prompt, o.column().Position)
		isLogit := o.site.Name == "output" && o.kind.LimitedAs(profile.Output)
		return slices.Contains(rescalable, o.kind) && !isLogit && image == profile.None
	}
	return offer(Remedy{How: ByFix}, broken, func(s *brokenSite) bool {
		return s.every(moves) && inModelFile(run, s.site) && !scoreRole.MatchString(s.site.Role)
	})
}

var (
	// llama-quantize lowers the case of a pattern, and cuts it at the first "=".
	plainName = regexp.MustCompile(`^[a-z0-9_.]{1,64}$`)
	// neverConverted matches the matrices that llama-quantize leaves alone, in one architecture
	// or in all: tensor_allows_quantization in llama-quant.cpp.
	neverConverted = regexp.MustCompile(`_norm$|ffn_gate_inp$|altup|laurel|per_layer_model_proj|attn_(ve_)?gate$|` +
		`mudd_|conv|_res_query$|attn_rel_b|\.loop_|ffn_router_|indexer|hc_|^depth_mem_|^cont_|^decision\.|` +
		`attn_pass_lora|time_mix_([wvag]\d|decay_w\d)$|ssm_([fg]_[ab]|beta)$|attn_(kv_a_mqa|[kv]_b)$`)
)

// IsConvertible reports whether llama-quantize can be told what type to give a site's weight.
func IsConvertible(run *profile.Run, s *profile.Site) bool {
	// A weight that is quantized has been converted once, whatever its name.
	converts := !containsFold(floats, s.WeightType) || !neverConverted.MatchString(s.Name)
	return s.IsMatmul() && s.HasWeight() && inModelFile(run, s) && plainName.MatchString(s.Name) && converts
}

// quantizeRemedy prefers Q8_0, which is half the size of BF16, if that cures as much.
func quantizeRemedy(run *profile.Run, broken []*brokenSite) []Remedy {
	const q8Block = 32
	as := func(weightType string, block int64) []Remedy {
		return offer(Remedy{How: ByQuantize, WeightType: weightType}, broken, func(s *brokenSite) bool {
			if !IsConvertible(run, s.site) || len(s.site.Shape) > 0 && s.site.Shape[0]%block != 0 {
				return false
			}
			return s.fitsAs(&run.Engine, func(site *profile.Site) { site.WeightType = weightType })
		})
	}
	return best(as("q8_0", q8Block), as("bf16", 1))
}
