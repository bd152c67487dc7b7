//go:build cgo

package llama_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

func TestTheDefaultBatchKeepsTheHeadOnVulkan(t *testing.T) {
	const fitting = 512 // tokens; llama.cpp tries as many when it places the weights
	spec := synth.Dense()
	spec.Vocabulary = 8192
	job := vulkan.job(t, spec, strings.Repeat(text, 20))
	options := vulkan.options(t)
	options.Env = append(options.Env, fmt.Sprint("GGML_VK_FORCE_MAX_BUFFER_SIZE=", 4*spec.Vocabulary*fitting*3/2))
	w := create(t)
	if err := llama.Record(t.Context(), job, profile.Run{}, w, options, nil); err != nil {
		t.Fatal(err)
	}
	got := read(t, w.Path())
	head := got.site(t, "output")
	if got.Tokens < 2*fitting || got.Settings.Ubatch != fitting || head.Products["CPU"] != 0 {
		t.Errorf("%d tokens in batches of %d, and the head ran on %v", got.Tokens, got.Settings.Ubatch, head.Products)
	}
}
