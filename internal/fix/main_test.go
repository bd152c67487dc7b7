//go:build cgo

package fix

import (
	"encoding/gob"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

const (
	text  = "and the odd one"
	token = " the"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func planted(spec synth.Spec, kind profile.Kind, site string, magnitude float64) synth.Spec {
	spec.Plants = []synth.Plant{{Kind: kind, Site: site, Token: token, Magnitude: magnitude}}
	return spec
}

// newFixer writes a model, and returns a fixer for it whose output has a folder to itself.
func newFixer(t *testing.T, spec synth.Spec) *fixer {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(t, spec.Write(path))
	model, err := gguf.Open(spec.Files(path)[0])
	must(t, err)
	engine := llama.EngineOf(testenv.Engine(t, testenv.Pinned))
	return &fixer{Job: Job{
		Model: model, Prompts: []prompt.Prompt{{Text: text}}, Policy: EveryKind(),
		Options: llama.Options{Engine: engine, Devices: []string{"none"}, Threads: 1},
		Out:     filepath.Join(t.TempDir(), "fixed.gguf"),
	}}
}

func (f *fixer) mustRun(t *testing.T) *Result {
	t.Helper()
	r, err := f.run(t.Context())
	must(t, err)
	files, err := filepath.Glob(filepath.Join(filepath.Dir(f.Out), "*"))
	must(t, err)
	if f.Out != "" && !slices.Equal(files, r.Files) {
		t.Errorf("the folder has %v, and the result says %v", files, r.Files)
	}
	return r
}

func (f *fixer) mustMend(t *testing.T) *Result {
	t.Helper()
	r := f.mustRun(t)
	if verdict, _ := r.Outcome(); verdict != profile.Pass || r.Files == nil {
		t.Fatalf("it is not mended:\n%s", textOf(t, r))
	}
	return r
}

func textOf(t *testing.T, r *Result) string {
	t.Helper()
	report, err := render.Bytes(r, "text")
	must(t, err)
	return string(report)
}

var logitsTask = child.Register("logits", func(o llama.Options, out io.Writer) error {
	s, err := llama.Open(o, []prompt.Prompt{{Text: text}})
	if err != nil {
		return err
	}
	if err := s.Start(nil); err != nil {
		return err
	}
	var logits []float32
	err = s.Run(s.Chunks[0], llama.Pass{Logits: true, After: func(b hook.Batch) error {
		for i := range b.Tokens {
			logits = append(logits, s.Logits(i)...)
		}
		return nil
	}})
	if err != nil {
		return err
	}
	return gob.NewEncoder(out).Encode(logits)
})

// errorOfLogits runs a file with no hook, and returns its NMSE from what the oracle makes of a spec.
func errorOfLogits(t *testing.T, o llama.Options, path string, spec synth.Spec) measure.Figure {
	t.Helper()
	o.Model = path
	var got []float32
	must(t, logitsTask.Run(t.Context(), o, o.Child(child.Options{}), func(r io.Reader) error {
		return gob.NewDecoder(r).Decode(&got)
	}))
	pass, err := oracle.Forward(spec, spec.Tokenize(text))
	must(t, err)
	var want []float64
	for _, column := range pass.Products["output"] {
		want = append(want, column.Output...)
	}
	return measure.Between(got, want).NMSE()
}
