//go:build linux && cgo

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/synth"
)

// convertedModel returns where make test-models leaves SmolLM2.
func convertedModel() string {
	cache, _ := os.UserCacheDir() // with none, the suite says that the file is missing
	return filepath.Join(cache, "rangeprof", "test-models", "SmolLM2-135M-Instruct-Q8_0.gguf")
}

// benchReal times whole processes on real weights, on the CPU: one long text, many short prompts,
// generation for several, and one token at a time.
func benchReal(ctx context.Context, b *bench) error {
	if _, err := os.Stat(b.model); errors.Is(err, os.ErrNotExist) {
		fmt.Println("\nreal weights: not measured; run make test-models, or give -model")
		return nil
	}
	const chunk, chunks, promptTokens, singleTokens = 512, 8, 16, 256
	cpu := *b
	cpu.device = "none"
	cpu.context = chunk
	cpu.ubatch = chunk
	long, err := b.realText("long.txt", 1, (chunks+1)*chunk)
	many, manyErr := b.realText("many.jsonl", 256, promptTokens)
	few, fewErr := b.realText("few.jsonl", 32, promptTokens)
	if err := errors.Join(err, manyErr, fewErr); err != nil {
		return err
	}
	start := []string{"--chunks", strconv.Itoa(chunks)}
	whole := cpu
	whole.context = 0 // as users run them, with no -c
	targets := []target{
		cpu.imatrix(long, start...),
		cpu.rangeprof(long, "one long text", start...),
		cpu.rangeprof(long, "the same, --kinds input", append(start, "--kinds", "input")...),
		whole.rangeprof(many, "256 prompts of 16 tokens"),
		whole.rangeprof(few, "32 such prompts, -n 32", "-n", "32"),
	}
	for i := range targets {
		targets[i] = startToExit(targets[i])
	}
	if err := b.measureAndPrint(ctx, filepath.Base(b.model), 1, targets...); err != nil {
		return err
	}
	short, err := b.realText("short.txt", 1, singleTokens)
	if err != nil {
		return err
	}
	cpu.ubatch = 1
	return b.measureAndPrint(ctx, "one token at a time", 1, cpu.noHook(short), cpu.rangeprof(short, "rangeprof"))
}

// realText writes prompts of so many common words, each of which is one token. Several make a JSON Lines file.
func (b *bench) realText(name string, prompts, length int) (workload, error) {
	words := slices.DeleteFunc(strings.Fields(strings.ToLower(synth.DemoPrompt)), func(word string) bool {
		return strings.ContainsAny(word, ",.")
	})
	random := rand.New(rand.NewPCG(2, uint64(prompts)))
	w := workload{model: b.model, prompt: filepath.Join(b.scratch, name)}
	w.longer = w.prompt
	var lines []byte
	for range prompts {
		w.text = ""
		for range length {
			w.text += " " + words[random.IntN(len(words))]
		}
		line, _ := json.Marshal(map[string]string{"prompt": w.text}) // strings always can be
		lines = append(append(lines, line...), '\n')
	}
	if prompts == 1 {
		lines = []byte(w.text)
	}
	return w, os.WriteFile(w.prompt, lines, 0o666)
}
