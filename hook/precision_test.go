//go:build cgo

package hook

import (
	"math"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/testenv/loaded"
)

// The pinned engine has no ggml_prec_set_src, so the test stores what that would.
func TestASiteHasItsSourcesPrecision(t *testing.T) {
	loaded.GPU(t)
	b := ggml.NewBuilder(16)
	defer b.Close()
	h := New(Options{Threads: 1})
	defer h.Close()
	for prec, want := range map[uint32]string{0: "", 10: "f32", 15: "bf16", 20: "", 30: "", 40: ""} {
		graph := b.Reset()
		result := b.MulMat(b.Leaf(ggml.F16, 64, 8), b.Leaf(ggml.F16, 64, tokens))
		result.SetFloatParam(3, math.Float32frombits(prec))
		graph.Add(result)
		site := describeSite(newGraph(h, Batch{Tokens: make([]int32, tokens)}, graph.Nodes()).Nodes[0])
		if site.SourcePrecision != want || site.Precision != "" || site.SourceType != "f16" {
			t.Errorf("ggml_prec %d gave %+v, want the source precision %q", prec, site, want)
		}
	}
}
