//go:build cgo

package ggml

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// RoPE changes a model's rotary embedding. What is not given stays as the model has it.
type RoPE struct {
	Scaling string             // one of RoPEScalings, or empty
	Values  map[string]float32 // by the names in RoPEFields
}

// RoPEScalings are the names of enum llama_rope_scaling_type, in its order.
var RoPEScalings = []string{"none", "linear", "yarn"}

// The names of llama.cpp's flags for RoPE's numbers.
const (
	ropeBase        = "rope-freq-base"
	ropeScale       = "rope-freq-scale"
	yarnMix         = "yarn-ext-factor"
	yarnAttention   = "yarn-attn-factor"
	yarnBetaFast    = "yarn-beta-fast"
	yarnBetaSlow    = "yarn-beta-slow"
	yarnOriginalLen = "yarn-orig-ctx"
)

// RoPEFields are the names of RoPE's numbers, in the order of llama_context_params.
var RoPEFields = []string{ropeBase, ropeScale, yarnMix, yarnAttention, yarnBetaFast, yarnBetaSlow, yarnOriginalLen}

func (r RoPE) isSet() bool { return r.Scaling != "" || len(r.Values) > 0 }

// set writes what is given into the fields of llama_context_params.
func (r RoPE) set(ints []int32, at contextLayout) error {
	if !r.isSet() {
		return nil
	}
	if at.ropeBase == 0 {
		return unsupported("rope_freq_base cannot be found in llama_context_params")
	}
	if r.Scaling != "" {
		ints[at.enums] = int32(slices.Index(RoPEScalings, r.Scaling))
	}
	for name, value := range r.Values {
		bits := int32(math.Float32bits(value))
		if name == yarnOriginalLen {
			bits = int32(value)
		}
		ints[at.ropeBase+slices.Index(RoPEFields, name)] = bits
	}
	return nil
}

// ropeValues returns the numbers of a ROPE node, by the names in RoPEFields.
func ropeValues(node *Tensor) map[string]float32 {
	values := map[string]float32{yarnOriginalLen: float32(node.Param(4))}
	for i, name := range RoPEFields[:len(RoPEFields)-1] {
		values[name] = node.FloatParam(5 + i)
	}
	return values
}

// check returns an error unless each number shows in one of a graph's ROPE nodes. It
// need not in all, since layers with a sliding window have numbers of their own.
func (r RoPE) check(nodes []map[string]float32) error {
	if r.isSet() && len(nodes) == 0 {
		return errors.New("this model has no RoPE for the --rope and --yarn flags to change; leave them out")
	}
	for _, name := range RoPEFields {
		_, given := r.Values[name]
		if given && !slices.ContainsFunc(nodes, func(node map[string]float32) bool { return r.shows(name, node) }) {
			return fmt.Errorf("--%s %g: the model's graph has %g all the same; leave it out",
				name, r.Values[name], nodes[0][name])
		}
	}
	if r.Scaling != "" && !slices.ContainsFunc(nodes, r.showsScaling) {
		return fmt.Errorf("--rope-scaling %s: the model's graph keeps its own scaling; leave it out", r.Scaling)
	}
	return nil
}

func (r RoPE) shows(name string, node map[string]float32) bool {
	switch {
	case name == ropeScale && r.Scaling == "none":
		return node[name] == 1
	case name == yarnAttention && node[yarnMix] != 0:
		return true // with YaRN on, llama.cpp works the factor out for itself
	}
	return node[name] == r.Values[name]
}

func (r RoPE) showsScaling(node map[string]float32) bool {
	if r.Scaling == "none" && node[ropeScale] != 1 {
		return false
	}
	_, mixGiven := r.Values[yarnMix]
	return mixGiven || (node[yarnMix] != 0) == (r.Scaling == "yarn")
}
