//go:build architectures

package architectures

import (
	"encoding/gob"
	"encoding/json"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// A plant makes one tensor of the first layer that has it overflow, through the last row of a weight.
type plant struct {
	name         string
	kind         profile.Kind
	site, weight *regexp.Regexp
}

var plants = []plant{
	{
		"input", profile.Input,
		regexp.MustCompile(`\.ffn_down(_exps)?$`), regexp.MustCompile(`\.ffn_(gate_)?up(_exps)?\.weight$`),
	},
	{
		"result", profile.Output,
		regexp.MustCompile(`\.ffn_down(_exps)?$`), regexp.MustCompile(`\.ffn_down(_exps)?\.weight$`),
	},
	{
		"V", profile.Value,
		regexp.MustCompile(`\.attn$`), regexp.MustCompile(`\.attn_(v|qkv|kv_b|kv_a_norm)\.weight$`),
	},
}

// fused are models in which some of a tensor's rows must move alone.
var fused = []string{"phi3-dense", "chatglm-dense", "qwen35moe-moe"}

func TestFixMendsMostArchitectures(t *testing.T) {
	build := newestBuild(t)
	engine, err := install.Find(t.Context(), install.Options{Dir: build})
	must(t, err)
	s := suite{binary: testenv.Binary(t), engine: engine}
	planted := map[string]int{}
	left := map[string][]string{}
	for _, model := range writeModels(t, build) {
		name := strings.TrimSuffix(filepath.Base(model), ".gguf")
		t.Run(name, func(t *testing.T) {
			ordinary := withOrdinaryWeights(t, model)
			for _, p := range plants {
				broken, site := s.plant(t, ordinary, p)
				if broken == "" {
					t.Logf("%s cannot be planted", p.name)
					continue
				}
				planted[p.name]++
				if !s.fix(t, broken, site, p) {
					left[p.name] = append(left[p.name], name)
					if slices.Contains(fused, name) {
						t.Errorf("%s is not mended", p.name)
					}
				}
			}
		})
	}
	for _, p := range plants {
		mended := planted[p.name] - len(left[p.name])
		t.Logf("%s: %d of %d are mended. Left: %v", p.name, mended, planted[p.name], left[p.name])
		if planted[p.name] < fewestModels || 100*mended < 85*planted[p.name] {
			t.Errorf("%s: want 85%% of %d or more", p.name, fewestModels)
		}
	}
}

// rescaled writes a copy of a model with some changes.
func rescaled(t *testing.T, m *gguf.Model, changes []rescale.Change) *gguf.Model {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	draft, err := rescale.Write(t.Context(), m, path, rescale.Edits{Changes: changes}, nil)
	must(t, err)
	_, err = draft.Commit()
	must(t, err)
	changed, err := gguf.Open(path)
	must(t, err)
	return changed
}

// withOrdinaryWeights raises the weights, which are about 0.01, to where activations are about 1.
func withOrdinaryWeights(t *testing.T, path string) *gguf.Model {
	t.Helper()
	m, err := gguf.Open(path)
	must(t, err)
	var changes []rescale.Change
	for _, tensor := range m.Tensors {
		span := rescale.Span{Tensor: tensor.Name, To: tensor.Elements()}
		room, err := rescale.RoomOf(m, span)
		must(t, err)
		exponent := 0
		switch {
		case tensor.Type == gguf.F32 && largest(t, m, tensor) > 0.25: // it is no random weight
		case strings.Contains(tensor.Name, "norm") && strings.HasSuffix(tensor.Name, ".weight"),
			strings.HasSuffix(tensor.Name, "scale"), strings.HasSuffix(tensor.Name, "scale.weight"):
			exponent = 6
		case tensor.IsMatrix():
			exponent = 3
		}
		changes = append(changes, rescale.Change{Span: span, Exponent: min(exponent, room.Most)})
	}
	return rescaled(t, m, changes)
}

func largest(t *testing.T, m *gguf.Model, tensor gguf.Tensor) float32 {
	t.Helper()
	values := make([]float32, tensor.Elements())
	must(t, m.ReadTensorAt(tensor.Name, ggml.Raw(values), 0))
	return max(slices.Max(values), -slices.Min(values))
}

// plant returns a model in which a site's peak is between 1 and 4 times f16's limit, or "".
func (s suite) plant(t *testing.T, m *gguf.Model, p plant) (path, site string) {
	t.Helper()
	i := slices.IndexFunc(m.Tensors, func(t gguf.Tensor) bool { return p.weight.MatchString(t.Name) })
	if i < 0 {
		return "", ""
	}
	exponent := 13
	for range 5 {
		path = rescaled(t, m, lastRows(m.Tensors[i], exponent)).Files[0]
		site, peak := s.peak(t, path, p)
		if peak > profile.F16Max && peak <= 4*profile.F16Max {
			return path, site
		}
		step := math.Ilogb(3 * profile.F16Max / peak)
		if step < -1 { // a squared ReLU moves twice as far as its weight
			step /= 2
		}
		exponent += step
		if peak == 0 || exponent > 30 || m.Tensors[i].Type != gguf.F32 && exponent > 16 {
			break
		}
	}
	return "", ""
}

// lastRows scales the last row of each of a weight's matrices, or the last element of a vector.
func lastRows(t gguf.Tensor, exponent int) (changes []rescale.Change) {
	row, matrix := int64(1), t.Shape[0]
	if len(t.Shape) > 1 {
		row = t.Shape[0]
		matrix = row * t.Shape[1]
	}
	for end := matrix; end <= t.Elements(); end += matrix {
		span := rescale.Span{Tensor: t.Name, From: end - row, To: end}
		changes = append(changes, rescale.Change{Span: span, Exponent: exponent})
	}
	return changes
}

// peak returns the largest column at any of the sites that a plant is for.
func (s suite) peak(t *testing.T, model string, p plant) (site string, peak float64) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "profile.arrow")
	output, _ := s.command(t, model, "-o", path).CombinedOutput() // an overflow exits 1
	saved, err := profile.Open(path)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	defer saved.Close()
	ranges, err := saved.Measure(t.Context())
	must(t, err)
	for _, a := range ranges.Activations {
		if a.Kind == p.kind && a.Largest != nil && p.site.MatchString(a.Sites[0].Name) &&
			float64(a.Largest.MaxAbs) > peak {
			site = a.Sites[0].Name
			peak = float64(a.Largest.MaxAbs)
		}
	}
	return site, peak
}

func (s suite) command(t *testing.T, args ...string) *exec.Cmd {
	args = append(args, "-p", prompt, "--llama", s.engine.Dir, "--device", "none", "-t", "1")
	return exec.CommandContext(t.Context(), s.binary, args...)
}

// fix reports whether the command mends a plant. If not, it must name it. Whatever
// it writes must have the same logits.
func (s suite) fix(t *testing.T, model, site string, p plant) (mended bool) {
	t.Helper()
	fixed := filepath.Join(t.TempDir(), "fixed.gguf")
	cmd := s.command(t, "fix", model, "-o", fixed, "--format", "json")
	var messages strings.Builder
	cmd.Stderr = &messages
	output, exit := cmd.Output()
	type tensor struct {
		Site, Obstacle string
		Kind           profile.Kind
	}
	var report struct{ Left []tensor }
	if err := json.Unmarshal(output, &report); err != nil {
		t.Fatalf("%s: %v\n%s", p.name, exit, &messages)
	}
	if _, err := os.Stat(fixed); err == nil {
		nmse := measure.Between(s.logits(t, fixed), s.logits(t, model)).NMSE()
		if nmse != 0 {
			t.Errorf("%s: the logits have changed, by an NMSE of %g", p.name, nmse)
		}
		if _, peak := s.peak(t, fixed, p); peak <= profile.F16Max {
			return true
		}
	}
	i := slices.IndexFunc(report.Left, func(l tensor) bool { return p.site.MatchString(l.Site) && l.Kind == p.kind })
	if i < 0 || cmd.ProcessState.ExitCode() != 1 {
		t.Fatalf("%s: %s is neither mended nor named: %v\n%s", p.name, site, exit, output)
	}
	t.Logf("%s is left, because of %q: %s", p.name, report.Left[i].Obstacle, &messages)
	return false
}

// logitsTask runs a model in plain f32, with no hook and no flash attention. That is another graph than fix saw.
var logitsTask = child.Register("logits", func(job plainJob, out io.Writer) error {
	if err := ggml.LoadLlama(job.Engine.Library, job.Engine.PluginDirs()); err != nil {
		return err
	}
	model, err := ggml.LoadModel(job.Model, ggml.ModelOptions{Devices: []ggml.Device{}})
	if err != nil {
		return err
	}
	tokens := model.Vocabulary().Tokenize(prompt)
	context, err := model.NewContext(ggml.ContextOptions{
		Len: len(tokens), Batch: len(tokens), Threads: 1, Flash: ggml.FlashOff, TypeK: ggml.F32, TypeV: ggml.F32,
	})
	if err != nil {
		return err
	}
	if err := context.Decode(tokens); err != nil {
		return err
	}
	var logits []float32
	for i := range tokens {
		// Some models give -inf to the tokens that they only read.
		logits = append(logits, slices.DeleteFunc(slices.Clone(context.Logits(i)), isNegativeInf)...)
	}
	return gob.NewEncoder(out).Encode(logits)
})

func isNegativeInf(v float32) bool { return math.IsInf(float64(v), -1) }

func (s suite) logits(t *testing.T, model string) (logits []float32) {
	t.Helper()
	job := plainJob{Engine: s.engine, Model: model}
	must(t, logitsTask.Run(t.Context(), job, child.Options{Env: s.engine.Env()}, func(r io.Reader) error {
		return gob.NewDecoder(r).Decode(&logits)
	}))
	if len(logits) == 0 {
		t.Fatal("the model gave no logits")
	}
	return logits
}
