//go:build architectures

// Package architectures compares rangeprof with a plain eval callback, on every test
// model of the newest llama.cpp that PyPI has.
package architectures

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

const (
	// promptTokens is a prime that divides no width of the models, so that it tells
	// which dimension of a tensor has the tokens. It is above their sliding window.
	promptTokens = 37
	// prompt has 5 bytes for each token, as the test models' tokenizer takes them.
	prompt = "A column is one token's vector, and the largest magnitude in it is all that a window cares about. " +
		"Every architecture lays its columns out in a way of its own, and none may go unseen."
	// fewestModels is far below what llama.cpp writes, and tells that it wrote them.
	fewestModels = 100
)

// A suite is rangeprof's binary, and the engine that it is tested on.
type suite struct {
	binary string
	engine install.Engine
	ops    map[string]bool // those that some model has input columns at
}

func TestNewestBuild(t *testing.T) {
	build := newestBuild(t)
	engine, err := install.Find(t.Context(), install.Options{Dir: build})
	must(t, err)
	s := suite{testenv.Binary(t), engine, map[string]bool{}}
	models := writeModels(t, build)
	t.Logf("%d models of %s", len(models), build)
	if len(models) < fewestModels {
		t.Fatalf("%s wrote only %d models", modelWriter, len(models))
	}
	for _, model := range models {
		t.Run(strings.TrimSuffix(filepath.Base(model), ".gguf"), func(t *testing.T) { s.checkModel(t, model) })
	}
	t.Run("what multiplies and is no matmul is measured", func(t *testing.T) {
		for _, op := range []string{"LIGHTNING_INDEXER", "SSM_SCAN", "GATED_DELTA_NET"} {
			if !s.ops[op] {
				t.Errorf("no model has an input at %s", op)
			}
		}
	})
	t.Run("a wrong profile fails", s.checkWrongProfiles)
	t.Run("a NaN fails", s.checkNaN)
}

func (s suite) checkModel(t *testing.T, model string) {
	r := s.record(t, model)
	if r.exit != nil || len(r.Gaps)+len(r.Faults) > 0 {
		t.Errorf("%v, with the gaps %+v and the faults %+v", r.exit, r.Gaps, r.Faults)
	}
	if r.Tokens != promptTokens {
		t.Fatalf("the prompt has %d tokens, want %d", r.Tokens, promptTokens)
	}
	if !slices.ContainsFunc(r.Sites, func(s profile.Site) bool { return s.Columns[profile.NormInput] > 0 }) {
		t.Error("no site has a norm_input")
	}
	for _, site := range r.Sites {
		s.ops[site.Op] = s.ops[site.Op] || site.Has(profile.Input)
	}
	// These weights are so small that columns underflow. A default run computes those
	// again, and from there on its maxima are truer than the engine's.
	want := s.plain(t, model, r)
	if err := compareSites(r.matmuls, want, sameCount); err != nil {
		t.Error(err)
	}
	// Left as it is, an underflow may be a gap.
	r = s.record(t, model, "--no-repair")
	if len(r.Faults) > 0 {
		t.Errorf("with --no-repair: the faults %+v", r.Faults)
	}
	if err := compareSites(r.matmuls, want, sameMaxima); err != nil {
		t.Errorf("with --no-repair: %v", err)
	}
}

// checkWrongProfiles shows that the comparison sees each way to be wrong.
func (s suite) checkWrongProfiles(t *testing.T) {
	model := writeModel(t, synth.Dense())
	r := s.record(t, model, "--no-repair")
	want := s.plain(t, model, r)
	must(t, compareSites(r.matmuls, want, sameMaxima))
	for name, corrupt := range map[string]func(*site){
		"an input is one bit off": func(s *site) { s.inputs[3] = math.Nextafter32(s.inputs[3], 0) },
		"a result is one bit off": func(s *site) { s.results[3] = math.Nextafter32(s.results[3], 0) },
		"a column is missing":     func(s *site) { s.inputs = s.inputs[1:] },
		"a column is there twice": func(s *site) { s.results = append(s.results, s.results[0]) },
		"a maximum is NaN":        func(s *site) { s.inputs[3] = float32(math.NaN()) },
		"a site has another name": func(s *site) { s.name += "_2" },
		"a site has another op":   func(s *site) { s.op = "MUL_MAT_ID" },
	} {
		got := slices.Clone(r.matmuls)
		got[1].inputs = slices.Clone(got[1].inputs)
		got[1].results = slices.Clone(got[1].results)
		corrupt(&got[1])
		if compareSites(got, want, sameMaxima) == nil {
			t.Errorf("it passes though %s", name)
		}
	}
	if compareSites(r.matmuls[1:], want, sameCount) == nil || compareSites(r.matmuls, want[1:], sameCount) == nil {
		t.Error("it passes though one side lacks a site")
	}
}

// checkNaN shows that the two sides cannot agree on a NaN.
func (s suite) checkNaN(t *testing.T) {
	model := writeModel(t, synth.Dense().WithValue("output.weight", 0, math.NaN()))
	r := s.record(t, model, "--no-repair")
	want := s.plain(t, model, r)
	for name, sites := range map[string][]site{"the profile": r.matmuls, "the plain callback": want} {
		err := compareSites(sites, sites, sameCount)
		if err == nil || err.Error() != "the result of output has NaN or inf" {
			t.Errorf("%s, compared with itself: got %v, want the NaN in the logits", name, err)
		}
	}
}

func writeModel(t *testing.T, spec synth.Spec) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(t, spec.Write(path))
	return path
}

// plain runs a model under the plain callback, on as many threads as r had.
func (s suite) plain(t *testing.T, model string, r recording) []site {
	t.Helper()
	return plainSites(plainRun(t, plainJob{Engine: s.engine, Model: model, Threads: r.Settings.Threads}))
}

// A recording is a run of rangeprof.
type recording struct {
	profile.Run
	exit    error
	matmuls []site // of MUL_MAT and MUL_MAT_ID
}

// record runs rangeprof as a user would, and reads the profile that it saves.
func (s suite) record(t *testing.T, model string, flags ...string) recording {
	t.Helper()
	path := filepath.Join(t.TempDir(), "profile.arrow")
	args := append([]string{model, "-p", prompt, "--llama", s.engine.Dir, "--device", "none", "-o", path}, flags...)
	output, exit := exec.CommandContext(t.Context(), s.binary, args...).CombinedOutput()
	p, err := profile.Open(path)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	defer p.Close()
	if p.Run.Stopped != "" {
		t.Fatalf("the run stopped: %s\n%s", p.Run.Stopped, output)
	}
	sites, err := profileSites(t.Context(), p)
	must(t, err)
	return recording{Run: p.Run, exit: exit, matmuls: sites}
}
