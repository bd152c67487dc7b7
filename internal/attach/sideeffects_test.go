//go:build cgo && linux

package attach_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// fakeGPU returns the start of a command line whose GPU is as testdata/fakegpu.c makes it.
func (d *workdir) fakeGPU(settings ...string) []string {
	library := d.compile("fakegpu", "fakegpu.so", append(d.withGGML(), "-shared", "-fPIC")...)
	return append([]string{"env", "LD_PRELOAD=" + library}, settings...)
}

// Stopping such a graph after attn_output or ffn_down would leave out their sum over the devices.
func TestAProgramThatSplitsByTensorIsUnharmed(t *testing.T) {
	t.Parallel()
	d := newWorkdir(t, testenv.Pinned, true, synth.Dense())
	d.device = "Vulkan0,Vulkan1"
	d.env = append(d.env, "GGML_VK_VISIBLE_DEVICES=0,0")
	program := d.completion(text, "-sm", "tensor", "-fa", "on", "-n", "16", "--ignore-eos")
	want := d.wholeOutput(program)
	d.eventually("the same text", func() bool {
		got := d.start(attached(append([]string{"sh", "-c", `"$@" && echo unharmed`, "sh"}, program...))).
			exits(2, "split by tensor", "-sm layer")
		got, ended := strings.CutSuffix(got, "unharmed\n")
		if !ended || !strings.HasPrefix(want, got) {
			t.Fatalf("the program printed %q, and without attach %q", got, want)
		}
		return got == want
	})
	d.checkNoProfile()
}

// A large key has the hook compute scores again on the device, one head of the cache at a time.
func TestReadingAQuantizedCacheLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	spec := planted(synth.Plant{Kind: profile.Key, Site: "blk.0.attn", Token: " the", Magnitude: 20000})
	spec = spec.WithType(gguf.Q8_0)
	spec.KVHeads = 1 // Vulkan multiplies by a quantized head only if its rows follow on
	d := newWorkdir(t, testenv.Pinned, true, spec)
	// All 256 cells of K are read, so the zeros would fall on the first of V.
	program := d.completion(text, "-fa", "on", "-ctk", "q8_0", "-c", "256", "-n", "1", "--prompt-cache", "cache")
	program = append(d.fakeGPU(), program...)
	var caches []string
	for _, way := range []string{"host", "device"} {
		d.start([]string{"rm", "-f", "cache"}).exits(0)
		_ = d.start(attached(program, "--reduce", way)).Wait() // the key may be a finding
		caches = append(caches, d.read("cache"))
	}
	scores := d.profile("out.arrow").rows[series{profile.Score, "blk.0.attn"}]
	if scores == nil || slices.ContainsFunc(scores, func(r row) bool { return r.maxAbs > 20000 }) {
		t.Fatalf("the scores were left as bounds: %v", scores)
	}
	if caches[0] == "" || caches[0] != caches[1] {
		t.Error("the saved cache differs when the hook reads it on the device")
	}
}

func TestAnRPCServerIsSentNoGraphOfTheHooks(t *testing.T) {
	t.Parallel()
	d := newWorkdir(t, testenv.Pinned, true, synth.Dense())
	d.start(attached(append(d.fakeGPU("FAKE_GPU_NAME=RPC0"), d.direct(), "gpu", "1"))).exits(0)
	d.device = "RPC0"
	if got := d.checkDirectProfile(1); got.Reduction.Device != 0 {
		t.Errorf("reduced as %+v", got.Reduction)
	}
}

func TestAGraphOnSeveralCUDAStreamsIsNotStopped(t *testing.T) {
	t.Parallel()
	const streams = "GGML_CUDA_GRAPH_OPT=1"
	d := newWorkdir(t, testenv.Pinned, true, synth.Dense())
	program := []string{d.direct(), "gpu", "1"}
	d.start(attached(append(d.fakeGPU("FAKE_GPU_NAME=CUDA0", streams), program...))).exits(0)
	// The program may set it for itself.
	got := d.start(attached(append(d.fakeGPU("FAKE_GPU_NAME=CUDA0", "FAKE_GPU_SETS="+streams), program...))).
		exits(2, "run without "+streams)
	if got != "-2 -8 -18\n" {
		t.Errorf("the program printed %q", got)
	}
	d.start(attached(append(d.fakeGPU("FAKE_GPU_NAME=Vulkan0", "FAKE_GPU_SETS="+streams), program...))).exits(0)
}
