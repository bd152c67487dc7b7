//go:build cgo

package verdicts

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// planted saves a model in which one tensor of blk.1.ffn_down has the magnitude. A kernel with
// a prescale sees what a stock kernel does in a model whose magnitude is that much less.
func (s shell) planted(weights gguf.Type, kind profile.Kind, magnitude float64) string {
	s.Helper()
	spec := synth.Dense().WithType(weights)
	spec.Plants = []synth.Plant{{Kind: kind, Site: "blk.1.ffn_down", Token: " the", Magnitude: magnitude}}
	return s.save(spec, "m.gguf")
}

func prescaleFitsBlockSums(s shell) {
	const sum = 145894
	// A batch of 32 tokens would go to BLAS, which keeps no block sums.
	run := func(sum float64) []string { return onCPU(s.planted(gguf.Q4_1, profile.BlockSum, sum), "-ub", "16") }
	s.want(0, run(sum/4))
	s.want(1, run(sum/2), "NaN or inf")
	s.want(1, run(sum), "NaN or inf", "Prescales 2^-2 to")

	s.want(1, words("check p.arrow --allow-repaired --prescale 2^-1"), "1 block-sum column above", "CPU (x86)")
	s.want(0, words("check p.arrow --allow-repaired --prescale 2^-2"), "PASS")
	s.want(0, words("check p.arrow --allow-repaired --prescale 2^-1 --backend metal"), "PASS")
	s.want(1, words("prescale p.arrow --prescale 2^-1"), "2^-1 does not fit", "Prescales that fit: 2^-2 to")
	s.want(0, words("prescale p.arrow --test-cases"), "test_peak(PEAK_BLOCK_SUM, 1.4")
}

func prescaleFitsResults(s shell) {
	const result = 1e6
	lavapipe := s
	lavapipe.env = slices.Concat(s.env, testenv.Lavapipe(s))
	lavapipe.want(0, []string{s.planted(gguf.Q8_0, profile.Output, result/16), "-p", text})
	lavapipe.want(1, []string{s.planted(gguf.Q8_0, profile.Output, result/8), "-p", text}, "clamped")

	s.want(0, onCPU(s.planted(gguf.Q8_0, profile.Output, result)), "Prescales 2^-4 to")
	s.want(1, words("check p.arrow"), "fails on CUDA/HIP, Vulkan and WebGPU: 1 result column above")
	s.want(1, words("check p.arrow --prescale 2^-3"), "fails at 2^-3 on")
	s.want(1, words("check p.arrow --prescale 2^-3 --backend vulkan"), "fails at 2^-3 on Vulkan")
	s.want(0, words("check p.arrow --prescale 2^-4"), "PASS")
	s.want(0, words("check p.arrow --gate input"), "PASS", "not gated: output")
	s.want(0, words("prescale p.arrow --write-policy p.toml"), "Prescales that fit: 2^-4 to")
	s.want(0, words("check p.arrow --policy p.toml"), "PASS")
}
