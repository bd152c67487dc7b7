//go:build architectures

package architectures

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

// A run exits 2 unless the engine is seen to take each of these.
func TestTheNewestBuildTakesTheFlagsAndIsNamed(t *testing.T) {
	dir := t.TempDir()
	must(t, synth.MoE().WithType(gguf.Q4_0).Write(filepath.Join(dir, "model.gguf")))
	args := strings.Fields(`model.gguf -t 1 -ctk f8_e4m3 -ctv f8_e4m3 --no-mmap --no-repack -nkvo --no-op-offload
		-ncmoe 1 -ot attn_q=CPU --override-kv qwen3moe.expert_used_count=int:3 --rope-scaling yarn --rope-scale 4
		--rope-freq-base 5000 --yarn-orig-ctx 77 --yarn-ext-factor 0.5 --yarn-beta-fast 9 --yarn-beta-slow 2`)
	cmd := exec.Command(testenv.Binary(t), append(args, "-p", prompt, "--llama", newestBuild(t))...)
	cmd.Dir = dir
	report, err := cmd.CombinedOutput()
	named := regexp.MustCompile(`(?m)^engine +llama.cpp .*\d+\.\d+\.\d+.*, ggml \d+\.\d+\.\d+`)
	if err != nil || !named.Match(report) {
		t.Errorf("%v\n%s", err, report)
	}
}
