//go:build cgo

package llama_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

const text = "A column is one token's vector, and the largest magnitude in it is all that a window cares about."

// A target is an engine and a device to test on.
type target struct {
	build   int
	vulkan  bool
	setting string // NAME=VALUE for Vulkan, or empty
}

var (
	pinnedCPU = target{build: testenv.Pinned}
	oldCPU    = target{build: testenv.Old}
	vulkan    = target{build: testenv.Pinned, vulkan: true}
	targets   = []target{oldCPU, pinnedCPU, vulkan}
)

func (g target) String() string { return fmt.Sprintf("b%d-%s", g.build, g.device()) }

func (g target) device() string {
	if g.vulkan {
		return "Vulkan0"
	}
	return "CPU"
}

// job returns a job that runs the model over the texts on the target.
func (g target) job(t *testing.T, spec synth.Spec, texts ...string) llama.Job {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := spec.Write(path); err != nil {
		t.Fatal(err)
	}
	e := testenv.Engine(t, g.build)
	job := llama.Job{KeepTokens: true, Kinds: profile.Kinds, Options: llama.Options{
		Engine:    llama.EngineOf(e),
		Model:     spec.Files(path)[0],
		GPULayers: llama.AllLayers,
		Devices:   []string{"none"},
	}}
	if g.vulkan {
		job.Devices = nil
	}
	for _, text := range texts {
		job.Prompts = append(job.Prompts, prompt.Prompt{Text: text})
	}
	return job
}

func (g target) options(t *testing.T) child.Options {
	t.Helper()
	if g.vulkan {
		return child.Options{Env: append(testenv.GPU(t), strings.Fields(g.setting)...)}
	}
	return child.Options{}
}

// record runs the job, and reads back the profile that it saved.
func (g target) record(t *testing.T, job llama.Job) result {
	t.Helper()
	w := create(t)
	if err := llama.Record(t.Context(), job, profile.Run{}, w, g.options(t), nil); err != nil {
		t.Fatal(err)
	}
	return read(t, w.Path())
}

func create(t *testing.T) *profile.Writer {
	t.Helper()
	w, err := profile.Create(filepath.Join(t.TempDir(), "out.arrow"), profile.Run{})
	if err != nil {
		t.Fatal(err)
	}
	return w
}

type row struct {
	phase                                        profile.Phase
	prompt, chunk, position, token, expert, head int32
	maxAbs, rms                                  float32
	nonfinite                                    int32
	bound                                        bool
	patch                                        int32
}

type series struct {
	kind profile.Kind
	site string
}

// A result is a whole profile, with each series sorted by token, expert and head.
type result struct {
	profile.Run
	rows map[series][]row
}

func (r result) inputs(site string) []row { return r.rows[series{profile.Input, site}] }

func (r result) site(t *testing.T, name string) profile.Site {
	t.Helper()
	i := slices.IndexFunc(r.Sites, func(s profile.Site) bool { return s.Name == name })
	if i < 0 {
		t.Fatalf("the profile has no site %s", name)
	}
	return r.Sites[i]
}

func read(t *testing.T, path string) result {
	t.Helper()
	p, err := profile.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	r := result{p.Run, map[series][]row{}}
	optional := func(values []int32, i int) int32 {
		if values == nil {
			return profile.None
		}
		return values[i]
	}
	err = p.Scan(t.Context(), func(b *profile.Block) error {
		key := series{b.Kind, p.Run.Sites[b.Site].Name}
		for i := range b.Len() {
			r.rows[key] = append(r.rows[key], row{
				b.Phase, b.Prompt, b.Chunk, b.Position[i],
				optional(b.Token, i), optional(b.Expert, i), optional(b.Head, i),
				b.MaxAbs[i], b.RMS[i], b.Nonfinite[i], b.Bound, optional(b.Patch, i),
			})
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, rows := range r.rows {
		slices.SortStableFunc(rows, func(a, b row) int {
			return cmp.Or(
				cmp.Compare(a.prompt, b.prompt),
				cmp.Compare(a.position, b.position),
				cmp.Compare(a.expert, b.expert),
				cmp.Compare(a.head, b.head),
			)
		})
	}
	return r
}
