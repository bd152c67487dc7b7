//go:build models

package models

import (
	"os"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

// Each pair's mean KL divergence is one that neither passes nor fails by itself.
func TestCompareTellsRoundingFromAClamp(t *testing.T) {
	p := runner{testenv.Binary(t), testenv.Lavapipe(t)}
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)
	python := newPythonEnv(t)
	_, smol := python.convert(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	_, t5 := python.convert(t, "google/flan-t5-base")
	q8 := quantize(t, smol, "Q8_0")
	old := testenv.Engine(t, testenv.Old).Dir
	text, err := os.ReadFile("prompt.txt")
	must(t, err)
	short := string(text[:110])

	for name, c := range map[string]struct {
		args   []string
		status int
		jump   string
	}{
		"two quantizations": {args: []string{quantize(t, smol, "F16"), "-p", short, "--b-model", q8}},
		// With the same flags, these two builds give the same bits.
		"two builds": {args: []string{q8, "-p", short, "--b-llama", old, "--b-args", "-fa off"}},
		"a clamp": {
			[]string{quantize(t, t5, "F16"), "-f", "translate.txt", "--b-device", "Vulkan0"}, 1, "enc.blk.1.ffn_down",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var report struct {
				Logits struct {
					KL float64 `json:"mean_kl"`
				}
				Jump struct{ Node string } `json:"first_jump"`
			}
			p.report(t, c.status, &report, append([]string{"compare", "--device", "none", "-n", "8"}, c.args...)...)
			if kl := report.Logits.KL; !(kl > 1e-4 && kl < 1e-2) || report.Jump.Node != c.jump {
				t.Errorf("got %+v", report)
			}
		})
	}
}
