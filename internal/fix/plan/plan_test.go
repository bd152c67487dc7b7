package plan

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// A mixture describes a model with experts, whose gate and up are one tensor.
type mixture struct {
	layers, experts int
	// least is the smallest column anywhere. Input and result are the largest of one expert of the last ffn_down.
	least, input, result float32
}

func (m mixture) build() *builder {
	b := &builder{peaks: map[string][]Peaks{}}
	x := b.embed()
	for layer := range m.layers {
		prefix := fmt.Sprint("blk.", layer, ".")
		input, result := float32(10), float32(10)
		if layer == m.layers-1 {
			input = m.input
			result = m.result
		}
		v := b.matmul(prefix+"attn_v", b.norm(prefix+"attn_norm", x, testEpsilon))
		x = b.like("ADD", x, b.matmul(prefix+"attn_output", v))
		normed := b.norm(prefix+"ffn_norm", x, testEpsilon)
		ids := b.like("ARGSORT", b.matmul(prefix+"ffn_gate_inp", normed))
		both := m.expertMatmul(b, prefix+"ffn_gate_up_exps", 2*testWidth, normed, ids, 10, 10)
		gated := b.node("SWIGLU", [4]int{testWidth, 2, 1, 1}, both)
		down := m.expertMatmul(b, prefix+"ffn_down_exps", testWidth, gated, ids, input, result)
		x = b.like("ADD", x, b.like("SUM_ROWS", down))
	}
	b.matmul("output", b.norm("output_norm", x, testEpsilon))
	return b
}

func (m mixture) expertMatmul(b *builder, name string, rows, x, ids int, input, result float32) int {
	weight := b.weight(name, testWidth, int64(rows), int64(m.experts))
	i := b.node("MUL_MAT_ID", [4]int{rows, 2, 1, 1}, weight, x, ids)
	b.record(i, name, profile.Weight, weight, m.least, 1)
	b.record(i, name, profile.Input, x, m.least, input)
	b.record(i, name, profile.BlockSum, x, m.least, input)
	b.record(i, name, profile.Output, i, m.least, result)
	b.record(i, name, profile.RunningSum, i, m.least, result)
	b.peaks[name] = slices.Repeat([]Peaks{{LeastInput: m.least, Input: 10, Others: 10}}, m.experts)
	b.peaks[name][0] = Peaks{LeastInput: m.least, Input: input, Others: result}
	return i
}

// Each of the many experts loses some room below, which must not add up to a reason for leaving the result.
func TestManySmallCostsDoNotOutweighAnOverflow(t *testing.T) {
	p := mixture{layers: 12, experts: 128, least: 16.5 * profile.F16Min, input: 10, result: 1e6}.build().plan(t)
	if p.Residual != -4 || len(p.Obstacles) > 0 {
		t.Errorf("the residual stream's exponent is %d, and the obstacles are %v", p.Residual, p.Obstacles)
	}
}

func TestManySmallCostsDoNotHideTheObstacle(t *testing.T) {
	p := mixture{layers: 12, experts: 128, least: 2 * profile.F16Min, input: 10, result: 1e6}.build().plan(t)
	if got := p.Obstacles[Target{"blk.11.ffn_down_exps", profile.Output, gate.Above}]; got != OtherEdge {
		t.Errorf("the obstacle is %q", got)
	}
}

func TestACacheThatNoGraphReadsStays(t *testing.T) {
	for _, isRead := range []bool{true, false} {
		b := &builder{}
		x := b.embed()
		v := b.matmul("v", x)
		b.record(v, "v", profile.Output, v, 1, 1e5)
		cache := b.like(Leaf, v)
		b.graph[cache].Sources[0] = Absent
		b.graph[cache].Address = 1
		written := b.like("CPY", v, b.like("VIEW", cache))
		b.graph[written].Overwrites = cache
		if isRead {
			b.matmul("output", b.like("VIEW", cache))
		}
		if mended := len(b.plan(t).Obstacles) == 0; mended != isRead {
			t.Errorf("read: %t, but mended: %t", isRead, mended)
		}
	}
}

func TestASecondPlanKnowsWhichNodesFollowTheEpsilon(t *testing.T) {
	for name, c := range map[string]struct {
		before, after float32 // the epsilon of a norm beside the residual stream
		residual      int
	}{
		"it is in the engine's code, and equals the file's": {testEpsilon, testEpsilon, -3},
		"it is a part of the file's":                        {testEpsilon / 2, testEpsilon / 128, 0},
	} {
		b := &builder{}
		x := b.embed()
		b.record(x, "embd", profile.Output, x, 1, 1e5)
		normed := b.norm("norm", x, testEpsilon)
		b.matmul("output", b.norm("k_norm", b.matmul("k", normed), c.before))
		first := b.plan(t)
		after := slices.Clone(b.graph)
		epsilons := []float32{testEpsilon / 64, c.after}
		for i := range after {
			if after[i].Op == "RMS_NORM" {
				after[i].Params[0] = int32(math.Float32bits(epsilons[0]))
				epsilons = epsilons[1:]
			}
		}
		if first.CheckGraphs([]Graph{b.graph}, []Graph{after}) == nil {
			t.Fatalf("%s: the first plan passes", name)
		}
		first.NoteEpsilons([]Graph{b.graph}, []Graph{after})
		second := b.plan(t)
		movesK := slices.ContainsFunc(second.Changes, func(c Change) bool { return c.Tensor == "k" })
		if second.Residual != c.residual || movesK {
			t.Errorf("%s: the second plan is %+v", name, second)
		}
		if err := second.CheckGraphs([]Graph{b.graph}, []Graph{after}); c.residual != 0 && err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestGraphsThatCannotBeComparedProveNothing(t *testing.T) {
	one := mixture{layers: 1, experts: 2}.build().graph
	two := mixture{layers: 2, experts: 2}.build().graph
	if new(Plan).CheckGraphs([]Graph{one}, []Graph{two}) == nil {
		t.Error("another graph passes")
	}
	if err := new(Plan).CheckGraphs([]Graph{one, two}, []Graph{one}); err != nil {
		t.Errorf("with less generated: %v", err)
	}
}

func TestOnlyTheCacheScaleOfWhatMovesIsStale(t *testing.T) {
	b := &builder{}
	x := b.embed()
	for layer, most := range []float32{10, 1e5} {
		prefix := fmt.Sprint("blk.", layer, ".")
		v := b.matmul(prefix+"attn_v", b.norm(prefix+"attn_norm", x, testEpsilon))
		b.record(v, prefix+"attn", profile.Value, v, 1, most)
		x = b.like("ADD", x, b.matmul(prefix+"attn_output", v))
		for _, scale := range []string{"attn_k.k_scale", "attn_v.v_scale"} {
			b.weights = append(b.weights, gguf.Tensor{Name: prefix + scale, Type: gguf.F32, Shape: []int64{1}})
		}
	}
	b.matmul("output", b.norm("output_norm", x, testEpsilon))
	if got := b.plan(t).StaleScales; !slices.Equal(got, []string{"blk.1.attn_v.v_scale"}) {
		t.Errorf("the stale scales are %v", got)
	}
}
