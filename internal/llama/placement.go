//go:build cgo

package llama

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// The names of a layer's weights, as llama.cpp's --cpu-moe and --n-cpu-ffn take them.
const (
	expertWeights = `\.ffn_(up|down|gate|gate_up)_(ch|)exps`
	denseWeights  = `\.ffn_(up|down|gate)\.`
)

// maxLayers is above LLAMA_MAX_LAYERS.
const maxLayers = 1024

// A Placement puts the weights that match a pattern on one device.
type Placement struct {
	ggml.TensorOverride
	// Shorthand is the flag that stands for the pattern, with its value, if it is not -ot.
	Shorthand []string
}

// ExpertsOnCPU is --cpu-moe.
func ExpertsOnCPU() Placement { return onCPU(expertWeights, "--cpu-moe") }

// FirstExpertsOnCPU is -ncmoe.
func FirstExpertsOnCPU(layers int) Placement {
	return onCPU(firstLayers(layers)+expertWeights, "-ncmoe", strconv.Itoa(layers))
}

// FirstFFNsOnCPU is -ncffn.
func FirstFFNsOnCPU(layers int) Placement {
	return onCPU(firstLayers(layers)+denseWeights, "-ncffn", strconv.Itoa(layers))
}

func onCPU(pattern string, shorthand ...string) Placement {
	return Placement{ggml.TensorOverride{Pattern: pattern, Buffer: "CPU"}, shorthand}
}

func firstLayers(n int) string {
	numbers := make([]string, min(n, maxLayers))
	for i := range numbers {
		numbers[i] = strconv.Itoa(i)
	}
	return fmt.Sprintf(`blk\.(%s)`, strings.Join(numbers, "|"))
}

// tensorOverrides leaves out each shorthand that has nothing to move in this model, such
// as --cpu-moe in a dense one. Unlike a pattern that matches nothing, that is no typing error.
func tensorOverrides(model *gguf.Model, placements []Placement) (overrides []ggml.TensorOverride) {
	for _, p := range placements {
		if p.Shorthand == nil || hasMatch(model, regexp.MustCompile(p.Pattern)) {
			overrides = append(overrides, p.TensorOverride)
		}
	}
	return overrides
}

func hasMatch(model *gguf.Model, pattern *regexp.Regexp) bool {
	return slices.ContainsFunc(model.Tensors, func(t gguf.Tensor) bool { return pattern.MatchString(t.Name) })
}
