// Package perplexity runs llama.cpp's own llama-perplexity, as the reference
// for the tests of rangeprof compare.
package perplexity

import (
	"bytes"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

// An Output is what the tool printed for --kl-divergence.
type Output []byte

// Measure compares the other model with the base on the pinned engine's CPU, a chunk to a batch.
func Measure(t *testing.T, base, other, text string, context int) (out Output) {
	t.Helper()
	dir := t.TempDir()
	size := strconv.Itoa(context)
	prompt := filepath.Join(dir, "prompt.txt")
	logits := filepath.Join(dir, "logits")
	if err := os.WriteFile(prompt, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	program := testenv.Program(t, testenv.Pinned, "llama-perplexity")
	pass := func(args ...string) []byte {
		args = append(args, "-f", prompt, "--kl-divergence-base", logits,
			"-c", size, "-b", size, "-t", "1", "--device", "none")
		out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return out
	}
	pass("-m", base)
	// The tool exits without waiting for its logger's thread, so on a busy machine
	// its last lines can be lost.
	for try := 0; try < 30 && !bytes.Contains(out, []byte("Same top p:")); try++ {
		out = pass("-m", other, "--kl-divergence")
	}
	return out
}

// Agrees fails the test unless each measure is within that multiple of the
// error that the tool states.
func (out Output) Agrees(t *testing.T, l measure.Logits, multiple float64) {
	t.Helper()
	for label, got := range map[string]measure.Figure{
		"Mean    KLD": l.MeanKL, "Same top p": 100 * l.Top1, "Mean PPL(Q)/PPL(base)": l.Ratio,
	} {
		match := regexp.MustCompile(regexp.QuoteMeta(label) + ` *: *([\d.]+) ± *([\d.]+)`).FindSubmatch(out)
		if match == nil {
			t.Fatalf("llama-perplexity gave no %s:\n%s", label, out)
		}
		want, _ := strconv.ParseFloat(string(match[1]), 64)
		stated, _ := strconv.ParseFloat(string(match[2]), 64)
		t.Logf("%s: %g, and llama-perplexity has %g ± %g", label, got, want, stated)
		if !(math.Abs(float64(got)-want) <= multiple*stated) {
			t.Errorf("%s is off by more than %g of its error", label, multiple)
		}
	}
}
