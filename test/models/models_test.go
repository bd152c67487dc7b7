//go:build models

// Package models compares rangeprof's columns on real weights with PyTorch's.
// It needs micromamba, mamba or conda, and the network. What it downloads and
// converts stays in rangeprof's cache folder.
package models

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

// A model has the prompt that it is given, and the most tokens that its decoder
// runs if it is an encoder-decoder.
type model struct {
	repo, prompt string
	generate     int
	variants     []variant
}

// A variant is one quantization of a model, with the relative error allowed in
// max_abs: for the median column of each role, and for any column.
type variant struct {
	quantization  string
	median, worst float64
}

// Another model is a row here, and its family a row in reference.py.
//
// The quantized variants can meet the limits of F32 because the pinned engine
// gives matmuls of 32 columns or more to BLAS, which keeps activations in f32.
// What error remains comes mostly from attention's K and V, which are f16.
var models = []model{
	{"HuggingFaceTB/SmolLM2-135M-Instruct", "prompt.txt", 0, []variant{
		{"F32", 0.001, 0.01}, {"Q8_0", 0.001, 0.01}, {"Q4_K_M", 0.001, 0.01},
	}},
	{"sentence-transformers/all-MiniLM-L6-v2", "prompt.txt", 0, []variant{{"F32", 0.001, 0.01}}},
	{"google/flan-t5-small", "translate.txt", 32, []variant{{"F32", 0.002, 0.01}}},
	{"google/flan-t5-base", "translate.txt", 32, []variant{{"F32", 0.002, 0.01}}},
}

func TestColumnsAgreeWithPyTorch(t *testing.T) {
	w := newPythonEnv(t)
	rangeprof := testenv.Binary(t)
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)

	for _, m := range models {
		folder, f32 := w.convert(t, m.repo)
		generate := fmt.Sprint(m.generate)
		for _, v := range m.variants {
			t.Run(filepath.Base(m.repo)+"/"+v.quantization, func(t *testing.T) {
				gguf := f32
				profile := filepath.Join(t.TempDir(), "profile.arrow")
				compare := []string{
					"compare.py", profile, "--model", folder, "--prompt", m.prompt, "--generate", generate,
					"--median", fmt.Sprint(v.median), "--worst", fmt.Sprint(v.worst),
				}
				// F32 is compared with the published weights. A quantized model is another
				// model, so PyTorch gets its weights too.
				if v.quantization != "F32" {
					gguf = quantize(t, f32, v.quantization)
					compare = append(compare, "--weights", gguf)
				}
				t.Log("\n" + run(t, rangeprof, gguf, "--prompt", m.prompt, "-n", generate,
					"--keep-tokens", "--device", "none", "-o", profile))
				t.Log("\n" + w.python(t, compare...))
			})
		}
	}
}

func TestTheComparisonCanFail(t *testing.T) {
	newPythonEnv(t).python(t, "-m", "unittest", "--buffer", "test_agreement")
}
