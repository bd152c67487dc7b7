//go:build linux && cgo

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sort"
	"strings"

	"github.com/rangeprof/rangeprof/internal/synth"
)

// A workload is a model with random weights, and a prompt for it.
type workload struct {
	name          string
	model, prompt string // paths
	text          string
}

// workload writes a shape's model, and a prompt of b.tokens tokens or just over.
func (b *bench) workload(shape string) (workload, error) {
	if shapes[shape] == nil {
		return workload{}, fmt.Errorf("there is no shape %s", shape)
	}
	spec := shapes[shape]()
	w := workload{name: shape, model: filepath.Join(b.scratch, shape+".gguf"), prompt: filepath.Join(b.scratch, "prompt.txt")}
	words, random := strings.Fields(synth.DemoPrompt), rand.New(rand.NewPCG(1, 1))
	drawn := make([]string, b.tokens)
	for i := range drawn {
		drawn[i] = words[random.IntN(len(words))]
	}
	enough := sort.Search(len(drawn), func(n int) bool { return len(spec.Tokenize(strings.Join(drawn[:n], " "))) >= b.tokens })
	w.text = strings.Join(drawn[:enough], " ")
	if err := os.WriteFile(w.prompt, []byte(w.text), 0o666); err != nil {
		return w, err
	}
	if _, err := os.Stat(w.model); err == nil { // an earlier suite wrote it
		return w, nil
	}
	return w, spec.Write(w.model)
}
