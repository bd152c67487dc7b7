//go:build cgo

package ggml

import (
	"slices"
	"strings"
)

// trialTokens is the narrowest batch for which a GPU borrows the host's weights.
const trialTokens = 32

// A trial is the callback of one small batch, which shows the options that have no getter.
type trial struct {
	nodes int
	ropes []map[string]float32

	mapped, repacked, borrowed bool // some weight is
	cacheOnGPU                 bool
	rowsSplit, couldSplitRows  bool
}

// CheckInGraph runs one batch, if some option that the model was loaded with or that a
// context will get shows nowhere else, and checks that llama.cpp took each as it was meant.
func (m Model) CheckInGraph(loaded ModelOptions, o ContextOptions) error {
	if !loaded.NoMmap && !loaded.NoRepack && !loaded.SplitRows && !o.RoPE.isSet() && !o.CacheOnHost && !o.NoOpOffload {
		return nil
	}
	t := &trial{}
	o.Callback = t
	o.Len = min(trialTokens, max(1, m.TrainedContext()))
	o.Batch = o.Len
	ctx, err := m.NewContext(o)
	if err != nil {
		return err
	}
	defer ctx.Close()
	tokens := make([]int32, 1)
	if o.NoOpOffload {
		tokens = make([]int32, o.Len)
	}
	if err := ctx.run(Input{Tokens: tokens}, m.HasEncoder()); err != nil {
		return err
	}
	for _, check := range []struct {
		failed bool
		field  string
	}{
		{t.nodes == 0, "cb_eval"},
		{loaded.NoMmap && t.mapped, "--no-mmap"},
		{loaded.NoRepack && t.repacked, "--no-repack"},
		{loaded.SplitRows && t.couldSplitRows && !t.rowsSplit, "-sm row"},
		{o.CacheOnHost && t.cacheOnGPU, "-nkvo"},
		{o.NoOpOffload && t.borrowed, "--no-op-offload"},
	} {
		if check.failed {
			return unsupported("it did not take %s", check.field)
		}
	}
	return o.RoPE.check(t.ropes)
}

func (t *trial) Wants(node *Tensor) bool {
	t.nodes++
	if node.Op() == "ROPE" {
		t.ropes = append(t.ropes, ropeValues(node))
	}
	if strings.HasPrefix(node.Name(), "cache_") && !node.Buffer.IsHost() {
		t.cacheOnGPU = true
	}
	if slices.Contains([]string{"MUL_MAT", "MUL_MAT_ID", "GET_ROWS"}, node.Op()) {
		t.seeWeight(node.Src[0], node.Op())
	}
	return false
}

func (t *trial) seeWeight(weight *Tensor, op string) {
	// The scheduler names its copy of a tensor BACKEND#NAME#N.
	if op != "GET_ROWS" && strings.Contains(weight.Name(), ".weight#") {
		t.borrowed = true
	}
	if !weight.Buffer.HoldsWeights() {
		return
	}
	name := c.buftName.call(weight.Buffer.kind()).string()
	t.mapped = t.mapped || strings.HasSuffix(name, "_Mapped")
	t.rowsSplit = t.rowsSplit || strings.HasSuffix(name, "_Split")
	if d := weight.Buffer.Device(); d != 0 && !weight.Buffer.IsHost() {
		t.repacked = t.repacked || d.isCPU()
		// Elsewhere older builds split by layers, and newer ones refuse to load.
		splits := registryFunction(d.registry(), "ggml_backend_split_buffer_type").present()
		t.couldSplitRows = t.couldSplitRows || splits
	}
}

func (*trial) Computed(*Tensor) {}
