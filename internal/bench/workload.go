//go:build linux && cgo

package main

import (
	"errors"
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
	longer        string // the path of the prompt with a few words more
}

// padded returns the workload for llama.cpp's programs. They run whole chunks and
// drop the rest, so they need a little more than rangeprof to run as many.
func (w workload) padded() workload {
	w.prompt = w.longer
	return w
}

// workload writes a shape's model, and a prompt that just fits b.tokens of context.
func (b *bench) workload(shape string) (workload, error) {
	if shapes[shape] == nil {
		return workload{}, fmt.Errorf("there is no shape %s", shape)
	}
	spec := shapes[shape]()
	w := workload{
		name:   shape,
		model:  filepath.Join(b.scratch, shape+".gguf"),
		prompt: filepath.Join(b.scratch, "prompt.txt"),
		longer: filepath.Join(b.scratch, "longer.txt"),
	}
	words := strings.Fields(synth.DemoPrompt)
	random := rand.New(rand.NewPCG(1, 1))
	drawn := make([]string, b.tokens)
	for i := range drawn {
		drawn[i] = words[random.IntN(len(words))]
	}
	wordsFor := func(tokens int) int {
		return sort.Search(len(drawn), func(n int) bool {
			return len(spec.Tokenize(strings.Join(drawn[:n], " "))) >= tokens
		})
	}
	extraBOS := (b.tokens - 1) / b.context // the BOS before each chunk but the first
	w.text = strings.Join(drawn[:wordsFor(b.tokens-extraBOS+1)-1], " ")
	if err := errors.Join(
		os.WriteFile(w.prompt, []byte(w.text), 0o666),
		os.WriteFile(w.longer, []byte(strings.Join(drawn[:wordsFor(b.tokens)], " ")), 0o666),
	); err != nil {
		return w, err
	}
	if _, err := os.Stat(w.model); err == nil { // an earlier suite wrote it
		return w, nil
	}
	return w, spec.Write(w.model)
}

// eachWorkload calls f with the workload of each shape.
func (b *bench) eachWorkload(f func(workload) error) error {
	for _, shape := range b.shapes {
		w, err := b.workload(shape)
		if err != nil {
			return err
		}
		if err := f(w); err != nil {
			return err
		}
	}
	return nil
}
