//go:build linux && cgo

package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/rangeprof/rangeprof/profile"
)

// writeRandomProfile saves whole batches of a 36-layer model with every kind, until it
// has at least the given rows. The maxima are random, which compresses worst.
func writeRandomProfile(path string, least, width int) (rows int, err error) {
	run := profile.Run{Model: profile.Model{Name: "random"}, Kinds: profile.Kinds}
	var blocks []profile.Block
	for layer := range int32(36) {
		add := func(role, weights string, kinds ...profile.Kind) {
			for _, kind := range kinds {
				blocks = append(blocks, profile.Block{Site: len(run.Sites), Kind: kind, Phase: profile.PhasePrompt})
			}
			name := fmt.Sprintf("blk.%d.%s", layer, role)
			run.Sites = append(run.Sites, profile.Site{Name: name, Role: role, Layer: layer, WeightType: weights})
		}
		for _, role := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
			add(role, "q4_K", profile.Input, profile.BlockSum, profile.Output)
		}
		add("attn", "", profile.Query, profile.Key, profile.Value, profile.Score, profile.ValueSum)
		add("attn_norm", "", profile.NormInput)
		add("ffn_norm", "", profile.NormInput)
	}
	w, err := profile.Create(path, run)
	if err != nil {
		return 0, err
	}
	defer w.Discard()
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float32, 2*width)
	positions := make([]int32, width)
	zeros := make([]int32, width)
	for i := range positions {
		positions[i] = int32(i)
	}
	for prompt := int32(0); rows < least; prompt++ {
		run.Tokens += int64(width)
		run.ChunksDone++
		run.Prompts = append(run.Prompts, profile.Prompt{SHA256: fmt.Sprint(prompt), Tokens: width})
		for _, b := range blocks {
			for i := range values {
				values[i] = float32(0.01 + 20*random.ExpFloat64())
			}
			b.Prompt = prompt
			b.Position = positions
			b.Nonfinite = zeros
			b.MaxAbs = values[:width]
			b.RMS = values[width:]
			if err := w.Append(&b); err != nil {
				return 0, err
			}
			rows += width
		}
	}
	run.TokensPlanned = run.Tokens
	run.ChunksPlanned = run.ChunksDone
	if err := w.Update(run); err != nil {
		return 0, err
	}
	return rows, w.Seal()
}
