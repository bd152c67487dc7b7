//go:build cgo && linux

package attach_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

const text = "One column is all it takes, and the odd one does not fit."

// wholeOutput runs llama-completion until it has printed all of its text. It
// prints from a thread that it does not wait for, attached or not.
func (d *workdir) wholeOutput(args []string, phrases ...string) (output string) {
	d.Helper()
	d.eventually("the whole text", func() bool {
		output = d.start(args).exits(0, phrases...)
		return strings.HasSuffix(output, "\n\n")
	})
	return output
}

// sameAsARun attaches to llama-completion. The last layer sees one token of the
// prompt where a run has all, and so may get another kernel: the CPU's differ in
// their order of summation, and Vulkan's in whether they narrow.
func sameAsARun(t *testing.T, build int, gpu bool, spec synth.Spec, flash string) {
	t.Helper()
	d := newWorkdir(t, build, gpu, spec)
	tolerance := 1e-5
	if gpu {
		tolerance = 1e-2
	}
	program := d.completion(text, "-fa", flash, "-ub", "8")
	output := d.wholeOutput(attached(program, "--prescale", "1"), "Never computed: ", "warm-up tokens left out", "PASS")
	plain := d.wholeOutput(program)
	if !gpu && output != plain || len(output) <= len(text) {
		t.Errorf("the output is %q, and without attach %q", output, plain)
	}
	got := d.profile("out.arrow")
	// The program does not evaluate the last token that it generates.
	want := d.reference("-p", text, "-n", "3", "-fa", flash, "-ub", "8")
	d.checkSameColumns(got, want, tolerance)
	d.checkSameChannels(got, want)

	prompt := len(spec.Tokenize(text))
	last := got.rows[series{profile.Input, "output"}]
	if got.Tokens != int64(prompt+3) || got.Uncomputed["output"] != int64(prompt-1) ||
		last[0].phase == profile.PhaseEncoder || last[1].phase != profile.PhaseGenerated {
		t.Errorf("%d tokens, %v never computed, and the head has %+v", got.Tokens, got.Uncomputed, last)
	}
	if got.warmups == 0 || got.Model.Fingerprint == "" || got.Engine.Build != fmt.Sprint("b", build) ||
		gpu != (got.Reduction.Device > 0) {
		t.Errorf("%d warm-up rows, %+v, %+v, %+v", got.warmups, got.Model, got.Engine, got.Reduction)
	}
	saved := d.read("out.arrow")
	if strings.Contains(saved, "odd one") || strings.Contains(saved, d.dir) || got.Excerpts != nil {
		t.Error("the profile has text of the prompt, or a folder")
	}
}

func TestSameColumnsAsARun(t *testing.T) {
	for name, run := range map[string]func(*testing.T){
		"flash":      func(t *testing.T) { sameAsARun(t, testenv.Pinned, false, synth.Dense(), "on") },
		"MUL_MAT_ID": func(t *testing.T) { sameAsARun(t, testenv.Pinned, false, synth.MoE(), "off") },
		"on a GPU":   func(t *testing.T) { sameAsARun(t, testenv.Pinned, true, synth.Dense(), "off") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t)
		})
	}
}

func TestTheProgramsOwnCallbackStillRuns(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.must(os.WriteFile(d.path("text"), []byte(strings.Repeat(text, 8)), 0o666))
	imatrix := d.llama("llama-imatrix", "-f", "text", "-c", "32", "-b", "32", "--no-ppl", "-o", "matrix.gguf")
	d.start(imatrix).exits(0)
	want := d.read("matrix.gguf")
	d.must(os.Remove(d.path("matrix.gguf")))
	d.start(attached(imatrix)).exits(0)
	if got := d.read("matrix.gguf"); got != want || !strings.Contains(got, "blk.1.ffn_down.weight") {
		t.Errorf("llama-imatrix wrote %d bytes, which differ from its own %d", len(got), len(want))
	}
	got := d.profile("out.arrow")
	if int64(len(got.rows[series{profile.Input, "blk.1.ffn_down"}])) != got.Tokens || got.Tokens < 64 {
		t.Errorf("%d tokens", got.Tokens)
	}
}

func TestWarmUpIsKeptOutOfTheVerdict(t *testing.T) {
	plant := synth.Plant{Kind: profile.Input, Site: "blk.0.ffn_down", Token: "</s>", Magnitude: 9.1e4}
	d := cpuWorkdir(t, planted(plant).WithType(gguf.F16))
	d.start(attached(d.completion(text), "--prescale", "1")).exits(0, "PASS")
	d.start([]string{binary(), "check", "out.arrow"}).exits(0)
	// The same tokens count once they are a prompt.
	d.start(attached(d.completion("</s> one", "-ub", "2"), "--prescale", "1")).
		exits(1, "first NaN or inf at blk.0.ffn_down on CPU, token 1: its input reaches 9")
}

// A query is longer than 1, so a bound that knows of the planted key is above 1000.
func TestBoundsCoverKeysThatWereNotSeen(t *testing.T) {
	for name, c := range map[string]struct {
		attach, program []string
		status          int
	}{
		"restored":  {program: []string{"--prompt-cache", "cache", "--prompt-cache-ro"}},
		"quantized": {program: []string{"--prompt-cache", "cache", "--prompt-cache-ro", "-ctk", "q8_0"}},
		"sampled":   {attach: []string{"--every", "2"}, program: []string{"-ub", "4"}, status: 2},
	} {
		t.Run(name, func(t *testing.T) {
			plant := synth.Plant{Kind: profile.Key, Site: "blk.1.attn", Token: " the", Magnitude: 1000}
			spec := planted(plant).WithType(gguf.Q8_0)
			spec.HeadSize = 32
			d := cpuWorkdir(t, spec)
			const prompt = "and the one column is all it takes to turn an answer into noise"
			flags := slices.Concat(c.program, []string{"-fa", "on", "-n", "1"})
			if c.attach == nil {
				saving := slices.Delete(slices.Clone(flags), 2, 3) // --prompt-cache-ro
				d.start(d.completion("and the one column", saving...)).exits(0)
			}
			d.start(attached(d.completion(prompt, flags...), c.attach...)).exits(c.status)
			got := d.profile("out.arrow")
			keys := got.rows[series{profile.Key, "blk.1.attn"}]
			if slices.ContainsFunc(keys, func(r row) bool { return r.maxAbs > 500 }) {
				t.Fatal("the planted key was seen")
			}
			scores := got.rows[series{profile.Score, "blk.1.attn"}]
			if last := scores[len(scores)-1]; !last.bound || !(last.maxAbs > 1000) {
				t.Errorf("the last score is %+v", last)
			}
			if other := got.rows[series{profile.Score, "blk.0.attn"}]; !(other[len(other)-1].maxAbs < 200) {
				t.Errorf("a layer of ordinary keys has %+v", other)
			}
		})
	}
}
