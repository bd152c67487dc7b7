//go:build cgo

package run

import (
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

func TestBMustBeAnother(t *testing.T) {
	t.Parallel()
	const same, unused, unread = "same libraries", "on the same device", "no library that B loaded"
	env := func(settings ...string) func(*Comparison) { return func(c *Comparison) { c.BEnv = settings } }
	for name, c := range map[string]struct {
		alter func(*Comparison)
		want  string
	}{
		"nothing":                    {env(), same},
		"A's own value":              {env("GGML_VK_DISABLE_COOPMAT=1"), same},
		"a value that is taken back": {env("GGML_VK_DISABLE_COOPMAT=0", "GGML_VK_DISABLE_COOPMAT=1"), same},
		"a typo":                     {env("GGML_VK_DISABLE_F61=1"), unread},
		"a typo beside a real name":  {env("OMP_NUM_THREADS=1", "OMP_NUM_TREADS=1"), unread},
		"a backend that is not here": {env("GGML_CUDA_DISABLE_GRAPHS=1"), unread},
		"a typo of a driver's":       {env("VK_DRIVER_FILE=x"), unread},
		"ggml's":                     {env("GGML_VK_DISABLE_F16=1"), ""},
		"the loader's":               {env("LD_PRELOAD=libm.so.6"), ""},
		"OpenMP's":                   {env("OMP_NUM_THREADS=1"), ""},
		"Vulkan's":                   {env("VK_DRIVER_FILES=nowhere.json"), ""},
		"the driver's":               {env("LP_NUM_THREADS=1"), ""},
		"A's device by name": {func(c *Comparison) {
			c.A.Devices = nil
			c.B.Devices = []string{"vulkan0"}
		}, same},
		"a GPU that runs nothing": {func(c *Comparison) {
			c.B.Devices = nil
			c.B.GPULayers = 0
			c.A.Prompts[0].Text = "one" // too few tokens to be worth offloading
		}, unused},
		"a name that shows only in the logits": {func(c *Comparison) {
			c.BEnv = []string{"UNSEEN_SETTING=1"}
			c.B.Flash = "off" // in place of a driver that puts that name together
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := workload(t, synth.Dense())
			job := Comparison{A: w, B: w}
			c.alter(&job)
			_, err := Compare(t.Context(), job, withEnv(testenv.GPU(t)...))
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestANameIsAWholeString(t *testing.T) {
	library := []byte("\x00GGML_VK_DISABLE_F16\x00GOMP_STACKSIZE\x00" +
		"type == GGML_TYPE_F16\x00GGML_CUDA_FORCE_MMQ: %s\x00")
	for name, want := range map[string]bool{
		"GGML_VK_DISABLE_F16": true, "GOMP_STACKSIZE": true, "OMP_STACKSIZE": true,
		"GGML_VK_DISABLE_F1": false, "VK_DISABLE_F16": false, "GML_VK_DISABLE_F16": false, "ggml_vk_disable_f16": false,
		"STACKSIZE": false, "GGML_TYPE_F16": false, "GGML_CUDA_FORCE_MMQ": false,
	} {
		if got := containsName(library, name); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
