//go:build cgo

package inside

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// modelOf returns the GGUF file that a graph's weights come from, or nil: the one
// that they are mapped from, or else that of llama.cpp's -m or its variable, if it
// has them.
func modelOf(nodes []*ggml.Tensor) (path string, model *gguf.Model) {
	var weights []*ggml.Tensor
	for _, n := range nodes {
		if t := n.Src[0]; t != nil && t.Op() == "NONE" && t.Buffer.HoldsWeights() {
			weights = append(weights, t)
		}
	}
	var candidates []string
	for _, m := range mappings() {
		isMapped := func(t *ggml.Tensor) bool { return m.from <= t.Data && t.Data < m.to && t.Buffer.IsHost() }
		if slices.ContainsFunc(weights, isMapped) {
			candidates = append(candidates, m.path)
		}
	}
	for i, arg := range slices.Backward(os.Args) { // the last one counts
		if (arg == "-m" || arg == "--model") && i+1 < len(os.Args) {
			candidates = append(candidates, os.Args[i+1])
		}
	}
	for _, path := range append(candidates, os.Getenv("LLAMA_ARG_MODEL")) {
		// A pipe or a device is the program's to read.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if model, err := gguf.Open(path); err == nil && hasWeights(model, weights) {
			path, _ = filepath.Abs(model.Files[0]) // it fails only if the current folder is gone
			return path, model
		}
	}
	return "", nil
}

// weightReaders has one reader of each model's weights, which all of its contexts share. It is by the model's file.
var weightReaders sync.Map

// weightsOf returns the reader of a loaded model's weights, or nil for a nil model.
func weightsOf(model *gguf.Model) *hook.Weights {
	if model == nil {
		return nil
	}
	start := func() *hook.Weights { return hook.ReadWeights(hook.Files{model}, runtime.GOMAXPROCS(0)) }
	once, _ := weightReaders.LoadOrStore(model.Files[0], sync.OnceValue(start))
	return once.(func() *hook.Weights)()
}

// hasWeights reports whether the model has some of the weights, and none in another shape.
func hasWeights(model *gguf.Model, weights []*ggml.Tensor) (some bool) {
	for _, t := range weights {
		if stored, ok := model.Tensor(t.Name()); ok {
			if ggml.Type(stored.Type) != t.Type || len(stored.Shape) > 0 && int(stored.Shape[0]) != t.Ne[0] {
				return false
			}
			some = true
		}
	}
	return some
}
