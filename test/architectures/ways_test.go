//go:build architectures

package architectures

import (
	"cmp"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// A column is a row of a profile, without its figures.
type column struct {
	site                     string
	kind                     profile.Kind
	prompt, position, expert int32
}

// A way is the largest figure and the number of rows for each column of a run.
type way struct {
	profile.Run
	largest map[column]float32
	rows    map[column]int
	encodes bool
}

// llama.cpp gives attention a slice for each sequence if all have the same length in a batch, and otherwise one.
var (
	unequalPrompts = []string{"-p", prompt[:55], "-p", prompt[60:95], "-p", prompt[100:165]}
	equalPrompts   = []string{"-p", prompt[:40], "-p", prompt[60:100], "-p", prompt[100:140]}
)

func (s suite) recordWay(t *testing.T, model string, prompts []string, flags ...string) way {
	t.Helper()
	path := filepath.Join(t.TempDir(), "profile.arrow")
	args := []string{model, "--llama", s.engine.Dir, "--device", "none", "-t", "1", "-o", path}
	output, _ := exec.CommandContext(t.Context(), s.binary, slices.Concat(args, prompts, flags)...).CombinedOutput()
	p, err := profile.Open(path)
	if err != nil || p.Run.Stopped != "" {
		t.Fatalf("%v: %v\n%s", flags, err, output)
	}
	defer p.Close()
	w := way{Run: p.Run, largest: map[column]float32{}, rows: map[column]int{}}
	must(t, p.Scan(t.Context(), func(b *profile.Block) error {
		site := p.Run.Sites[b.Site]
		w.encodes = w.encodes || b.Phase == profile.PhaseEncoder
		// Sums along the cache's cells depend on where in it a sequence lies.
		byCell := !site.HasWeight() && (b.Kind == profile.BlockSum || b.Kind == profile.RunningSum)
		for i, v := range b.MaxAbs {
			c := column{site.Name, b.Kind, b.Prompt, b.Position[i], profile.None}
			if b.Expert != nil && b.Kind == profile.Input {
				c.expert = b.Expert[i]
			}
			w.rows[c]++
			if !byCell {
				w.largest[c] = max(w.largest[c], v)
			}
		}
		return nil
	}))
	return w
}

// compareWays returns the worst difference between two runs, if that is over a tolerance.
func compareWays(got, want way, tolerance float64) error {
	if len(got.rows) != len(want.rows) || len(got.Faults) != len(want.Faults) || !slices.Equal(got.Gaps, want.Gaps) {
		return fmt.Errorf("%d columns, the faults %v and the gaps %v; want %d, %v and %v",
			len(got.rows), got.Faults, got.Gaps, len(want.rows), want.Faults, want.Gaps)
	}
	var worst column
	var worstError float64
	for c, rows := range want.rows {
		if got.rows[c] != rows {
			return fmt.Errorf("%+v has %d rows, want %d", c, got.rows[c], rows)
		}
		difference := math.Abs(float64(got.largest[c] - want.largest[c]))
		if relative := difference / cmp.Or(float64(want.largest[c]), 1); !(relative <= worstError) {
			worst = c
			worstError = relative
		}
	}
	if !(worstError <= tolerance) {
		return fmt.Errorf("%+v is %g, want %g", worst, got.largest[worst], want.largest[worst])
	}
	return nil
}

func (w way) isWiderThan(other way) bool { return w.Sites[0].Widths[1] > other.Sites[0].Widths[1] }

const (
	packing = 0.01 // a wider batch meets other kernels
	summing = 1e-5 // ggml adds up a block in another order than the host does
)

// checkSlices runs sequences of equal length, as they all are while they generate.
func (s suite) checkSlices(t *testing.T, model string, generates bool) {
	t.Helper()
	prompts := equalPrompts
	if generates {
		prompts = slices.Concat(prompts, []string{"-n", "2"})
	}
	alone := s.recordWay(t, model, prompts, "-np", "1")
	packed := s.recordWay(t, model, prompts)
	if !packed.isWiderThan(alone) {
		t.Error("prompts of equal length are not packed")
	}
	if err := compareWays(packed, alone, packing); err != nil {
		t.Errorf("of equal length: %v", err)
	}
	if err := compareWays(s.recordWay(t, model, prompts, "--reduce", "graph"), packed, summing); err != nil {
		t.Errorf("of equal length, in the graph: %v", err)
	}
}

func TestEveryWayOfRunningAgreesInEveryArchitecture(t *testing.T) {
	build := newestBuild(t)
	engine, err := install.Find(t.Context(), install.Options{Dir: build})
	must(t, err)
	s := suite{binary: testenv.Binary(t), engine: engine}
	var unpacked, stopped []string
	models := writeModels(t, build)
	for _, model := range models {
		name := strings.TrimSuffix(filepath.Base(model), ".gguf")
		t.Run(name, func(t *testing.T) {
			alone := s.recordWay(t, model, unequalPrompts, "-np", "1")
			packed := s.recordWay(t, model, unequalPrompts)
			if err := compareWays(packed, alone, packing); err != nil {
				t.Error(err)
			}
			inGraph := s.recordWay(t, model, unequalPrompts, "-np", "1", "--reduce", "graph")
			if err := compareWays(inGraph, alone, summing); err != nil {
				t.Errorf("in the graph: %v", err)
			}
			if inGraph.Reduction.Graphs == 0 {
				stopped = append(stopped, name)
			}
			if packed.isWiderThan(alone) {
				s.checkSlices(t, model, !alone.encodes)
			} else {
				unpacked = append(unpacked, name)
			}
		})
	}
	t.Logf("%d of %d are packed. The others: %v", len(models)-len(unpacked), len(models), unpacked)
	t.Logf("%d had every batch stopped: %v", len(stopped), stopped)
	if len(unpacked) > len(models)/3 || len(stopped) == len(models) {
		t.Error("too few are packed, or reduced in the graph")
	}
}
