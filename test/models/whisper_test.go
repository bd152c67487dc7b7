//go:build models && linux

package models

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// whisperTolerance is the relative error allowed in a site's maximum. whisper.cpp
// keeps f16 weights, GELU tables and caches, and its flash attention also attends
// to the 36 cells of zeros that pad the 1500 frames.
var whisperTolerance = map[string]float64{"--no-flash-attn": 0.03, "--flash-attn": 0.2}

// whisper.cpp names no weight, so PyTorch's maxima test the sites' names too.
func TestWhisperIsProfiledUnchanged(t *testing.T) {
	prefix, err := install.Conda(t.Context(), install.Options{Log: os.Stderr}, "whisper.cpp-1.8.3", "whisper.cpp=1.8.3")
	must(t, err)
	const sentence = "The quick brown fox jumps over the lazy dog."
	rangeprof := testenv.Binary(t)
	dir := t.TempDir()
	model := filepath.Join(dir, "tiny.bin")
	speech := filepath.Join(dir, "speech.wav")
	out := filepath.Join(dir, "out.arrow")
	var want map[string]float64
	reference := newPythonEnv(t).python(t, "whisper.py", "openai/whisper-tiny", sentence, model, speech)
	must(t, json.Unmarshal([]byte(reference), &want))
	for flash, tolerance := range whisperTolerance {
		t.Run(flash, func(t *testing.T) {
			cli := filepath.Join(prefix, "bin", "whisper-cli")
			program := []string{cli, "-m", model, "-f", speech, "-t", "2", flash}
			plain := run(t, program[0], program[1:]...)
			attached := run(t, rangeprof, append([]string{"attach", "-o", out, "--"}, program...)...)
			if attached != plain || !strings.Contains(attached, "lazy dog") {
				t.Errorf("the transcript is %q, and without attach %q", attached, plain)
			}
			t.Log("\n" + run(t, rangeprof, "check", out, "--gate", "input,output,block_sum,cast"))
			// Cross-attention's K and V come from another graph.
			bare := exec.CommandContext(t.Context(), rangeprof, "check", out)
			text, _ := bare.Output()
			namesGap := strings.Contains(string(text), "Incomplete: dec.blk.0.cross_attn")
			if bare.ProcessState.ExitCode() != 2 || !namesGap {
				t.Errorf("a bare check does not name the K and V that it did not see:\n%s", text)
			}
			got := whisperMaxima(t, out)
			worst := 0.0
			for site, largest := range want {
				relativeError := math.Abs(got[site]/largest - 1)
				worst = max(worst, relativeError)
				if !(relativeError <= tolerance) {
					t.Errorf("%s reaches %v, and in PyTorch %v", site, got[site], largest)
				}
			}
			t.Logf("%d maxima are within %.2f%% of PyTorch's", len(want), 100*worst)
		})
	}
}

var whisperSite = regexp.MustCompile(`^(enc|dec)\.(blk\.[0-3]\.)?[a-z_]+(_2)?(\.cast(_2)?)?$`)

// whisperMaxima gives what whisper.py does.
func whisperMaxima(t *testing.T, path string) map[string]float64 {
	t.Helper()
	p, err := profile.Open(path)
	must(t, err)
	defer p.Close()
	for _, site := range p.Run.Sites {
		if !whisperSite.MatchString(site.Name) {
			t.Errorf("a site is called %s", site.Name)
		}
	}
	maxima := map[string]float64{}
	err = p.Scan(t.Context(), func(b *profile.Block) error {
		key := string(b.Kind) + " " + p.Run.Sites[b.Site].Name
		for i, v := range b.MaxAbs {
			if b.Phase == profile.PhaseEncoder || b.Position[i] == 0 {
				maxima[key] = max(maxima[key], float64(v))
			}
		}
		return nil
	})
	must(t, err)
	return maxima
}
