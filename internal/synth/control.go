package synth

import (
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// Experts and plants are controlled through the first channels of the residual
// stream. The embedding fills them and no layer writes to them, so what they
// say of a token holds in any context:
//
//	channel 0    1 for every token without a plant
//	then         one for each expert: its router score for the token
//	then         one for each plant: its flag, exactly 0 for every other token
//
// They are one whole quantization block, so that their zeros stay zeros.
const (
	controlChannels    = 32
	unplantedChannel   = 0
	firstExpertChannel = 1
)

// flagValue far exceeds the rest of a planted token's residual, so that a norm turns
// the flag into the root of the width, to five digits, whatever came before.
// It is still far from f16's limit.
const flagValue = 8192

func (s Spec) usesControlChannels() bool {
	return s.Experts > 0 && !s.RandomBlocks || len(s.Plants) > 0
}

// normedFlag is a flag as the matmuls behind a norm read it.
func (s Spec) normedFlag() float64 { return math.Sqrt(float64(s.Width)) }

// applyControls sets up the control channels, the routers and the plants.
func (n network) applyControls() error {
	if !n.usesControlChannels() {
		return nil
	}
	n.reserveControlChannels()
	if n.Experts > 0 {
		n.assignExperts()
	}
	var done []planter
	for i, plant := range n.Plants {
		p, err := n.newPlanter(i)
		if err == nil && slices.ContainsFunc(done, p.conflicts) {
			err = errConflict
		}
		if err == nil {
			err = p.plant()
		}
		if err != nil {
			return fmt.Errorf("planting %s at %s: %w", plant.Kind, plant.Site, err)
		}
		done = append(done, p)
	}
	for _, t := range n.allTensors() {
		largest := peak(n.matrices[t.Name].values)
		if t.Type == gguf.F16 && float16.Fromfloat32(largest).IsInf(0) {
			return fmt.Errorf("the plants need a weight of %g in %s, which f16 cannot hold", largest, t.Name)
		}
	}
	return nil
}

func (n network) reserveControlChannels() {
	for row := range n.weight(noLayer, "token_embd").rows() {
		clear(row[:controlChannels])
		row[unplantedChannel] = 1
	}
	for l := range n.Layers {
		writers := append(n.experts(l, "ffn_down"), n.weight(l, "attn_output"), n.weight(l, "ffn_down_shexp"))
		for _, writer := range writers {
			clear(writer.values[:controlChannels*writer.width])
		}
		for c := range controlChannels {
			n.weight(l, "attn_norm").values[c] = 1
			n.weight(l, "ffn_norm").values[c] = 1
		}
	}
}

// routerScore is a token's score for the expert that it ranks at this place, from
// 0. It is between 1 and 2, and for the experts that it does not use it is 0.
func (s Spec) routerScore(place int) float64 { return 2 - float64(place)/float64(s.ExpertsUsed) }

// assignExperts gives each token its experts. Each layer shifts them by one.
func (n network) assignExperts() {
	random := n.random("routing")
	for row := range n.weight(noLayer, "token_embd").rows() {
		for place, e := range random.Perm(n.Experts)[:n.ExpertsUsed] {
			row[firstExpertChannel+e] = float32(n.routerScore(place))
		}
	}
	for l := range n.Layers {
		for e := range n.Experts {
			n.weight(l, "ffn_gate_inp").setOnly(e, firstExpertChannel+(e+l)%n.Experts, 1)
		}
	}
}
