package gate

import (
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func TestOnlyAnF8RunShowsACacheWithScales(t *testing.T) {
	for _, c := range []struct {
		hasScales  bool
		own, asked string
		key        float32
		want       profile.Verdict
	}{
		{false, "f16", f8, 400, profile.Pass},
		{false, "f16", f8, 500, profile.Fail},
		{true, "f16", f8, 400, profile.Unjudged},
		{true, "f16", f8, 500, profile.Unjudged},
		{true, f8, "f16", 400, profile.Unjudged},
		{true, f8, f8, 400, profile.Pass},
		{true, f8, f8, 500, profile.Fail},
		{true, "bf16", "f16", 1e5, profile.Fail},
	} {
		run := testRun(1)
		run.Model.Architecture = "llama"
		run.Model.CacheScales = c.hasScales
		run.Kinds = []profile.Kind{profile.Input, profile.Key, profile.Value}
		cache := map[profile.Kind]profile.Cached{profile.Key: {Type: c.own, HeadSize: 64}}
		run.Sites = append(run.Sites, profile.Site{Name: "blk.0.attn", Role: "attn", Op: flashOp, Cache: cache})
		keys := inputs(1, c.key)
		keys.Kind = profile.Key
		p := must(profile.Open(save(t, run, inputs(0, 1), keys)))
		defer p.Close()
		a := must(CheckPolicy(t.Context(), p, &Policy{Kinds: []profile.Kind{profile.Key}, CacheType: c.asked}))
		if got := a.Verdict(true); got != c.want {
			t.Errorf("%+v: got %v, with the shortfalls %q", c, got, a.Shortfalls)
		}
	}
}
