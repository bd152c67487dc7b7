//go:build cgo

package llama_test

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

const question = "what is this"

// imageJob returns a job with a picture for each seed.
func (g target) imageJob(t *testing.T, spec synth.Spec, width int, seeds ...uint64) llama.Job {
	t.Helper()
	job := g.job(t, spec)
	job.Prompts = []prompt.Prompt{{Messages: []prompt.Message{{Role: "user", Content: question}}}}
	job.Threads = 1
	dir := t.TempDir()
	job.Vision.Projector = filepath.Join(dir, "mmproj.gguf")
	if err := spec.WriteProjector(job.Vision.Projector); err != nil {
		t.Fatal(err)
	}
	for _, seed := range seeds {
		_, file := synth.Picture(seed, width, synth.ImageSize)
		job.Vision.Images = append(job.Vision.Images, llama.Image{Path: filepath.Join(dir, "picture.png"), Data: file})
	}
	return job
}

func encode(t *testing.T, spec synth.Spec, seed uint64) *oracle.Pass {
	t.Helper()
	picture, _ := synth.Picture(seed, synth.ImageSize, synth.ImageSize)
	pass, err := oracle.Encode(spec, picture)
	if err != nil {
		t.Fatal(err)
	}
	return pass
}

// between returns the rows of n positions from first on.
func between(rows []row, first int32, n int) []row {
	isOutside := func(r row) bool { return r.position < first || r.position >= first+int32(n) }
	return slices.DeleteFunc(slices.Clone(rows), isOutside)
}

// checkSlice compares the encoder's inputs for a slice with the oracle's, and then what the model is given.
func checkSlice(t *testing.T, r result, slice profile.Slice, want *oracle.Pass) {
	t.Helper()
	for _, site := range want.Sites {
		got := between(r.inputs(site), slice.Position, 1)
		if len(got) != len(want.Products[site]) || !r.site(t, site).InProjector {
			t.Fatalf("%+v has %d columns for %+v, want %d", r.site(t, site), len(got), slice, len(want.Products[site]))
		}
		for i, w := range want.Products[site] {
			placed := got[i].phase == profile.PhaseEncoder && (got[i].patch == int32(i) || site == "v.patch_embd")
			if !placed || got[i].nonfinite > 0 || !within(got[i].maxAbs, oracle.MaxAbs(w.Input), tolerance) {
				t.Fatalf("%s: got %+v, want patch %d with %g", site, got[i], i, oracle.MaxAbs(w.Input))
			}
		}
	}
	embeddings := want.Products["mm.input_projection"]
	given := between(r.rows[series{profile.NormInput, "blk.0.attn_norm"}], slice.Position, slice.Tokens)
	if len(given) != len(embeddings) {
		t.Fatalf("the model was given %d embeddings, want %d", len(given), len(embeddings))
	}
	for i, w := range embeddings {
		if given[i].token != profile.None || !within(given[i].maxAbs, oracle.MaxAbs(w.Output), tolerance) {
			t.Fatalf("embedding %d is %+v, want %g", i, given[i], oracle.MaxAbs(w.Output))
		}
	}
}

func TestImageEncoderAgreesWithTheOracle(t *testing.T) {
	spec := synth.Seeing()
	for name, c := range map[string]struct {
		target
		flash string
	}{
		"flash":        {pinnedCPU, "on"},
		"plain":        {pinnedCPU, "off"},
		"kept off GPU": {vulkan, "on"},
	} {
		t.Run(name, func(t *testing.T) {
			job := c.imageJob(t, spec, synth.ImageSize, 1, 2)
			job.Flash = c.flash
			job.Vision.OnCPU = true
			r := c.record(t, job)
			if len(r.Slices) != 2 || len(r.Shortfalls(profile.Kinds...)) > 0 || len(r.Faults) > 0 {
				t.Fatalf("slices %v, shortfalls %v, faults %v", r.Slices, r.Shortfalls(profile.Kinds...), r.Faults)
			}
			for _, slice := range r.Slices {
				checkSlice(t, r, slice, encode(t, spec, uint64(1+slice.Image)))
			}
			for _, site := range r.Sites {
				if site.InProjector != (strings.HasPrefix(site.Name, "v.") || strings.HasPrefix(site.Name, "mm.")) {
					t.Errorf("%+v has the other file's kind of name", site)
				}
			}
			if ran := r.site(t, "v.blk.1.ffn_up").Products; ran["CPU"] != 2 {
				t.Errorf("the encoder ran on %v", ran)
			}
			if !slices.Equal(r.Unused, []string{"v.spare.weight"}) || len(r.inputs("output")) != int(r.Tokens) {
				t.Errorf("unused %v, and %d of %d tokens at the head", r.Unused, len(r.inputs("output")), r.Tokens)
			}
		})
	}
}

// Both the attention among an image's embeddings and their positions change the text.
func TestTextAfterAnImageIsThatOfLlamaMtmdCli(t *testing.T) {
	for _, spec := range []synth.Spec{synth.Seeing(), synth.SeeingGrid()} {
		for _, block := range []string{"blk.0.", "blk.1."} { // so that what is attended to decides
			spec = spec.Scaled(block+"attn_q.weight", 3).Scaled(block+"attn_output.weight", 8)
		}
		// Control tokens would end the text, or not be printed.
		spec = spec.Edited("output.weight", func(values []float32) { clear(values[:5*spec.Width]) })
		t.Run(spec.Name, func(t *testing.T) {
			job := pinnedCPU.imageJob(t, spec, 2*synth.ImageSize, 1)
			job.Generate = 12
			job.Ubatch = 20 // which cuts the grid's 32 embeddings
			job.Flash = "off"
			job.Control = true
			r := pinnedCPU.record(t, job)
			var generated []int32
			for _, row := range r.inputs("output") {
				if row.phase == profile.PhaseGenerated {
					generated = append(generated, row.token)
				}
			}
			picture := job.Vision.Images[0]
			if err := os.WriteFile(picture.Path, picture.Data, 0o666); err != nil {
				t.Fatal(err)
			}
			// It is asked for far more, since it can exit before its last tokens are printed.
			want, err := exec.Command(testenv.Program(t, testenv.Pinned, "llama-mtmd-cli"), "-m", job.Model,
				"--mmproj", job.Vision.Projector, "--image", picture.Path, "-p", question, "-n", "300", "--temp", "0",
				"-t", "1", "-fa", "off", "--device", "none", "--no-mmproj-offload", "--no-warmup", "-c", "512").Output()
			if got := spec.Text(generated); err != nil || len(generated) != 12 || !strings.Contains(string(want), got) {
				t.Errorf("generated %q, and llama-mtmd-cli %q (%v)", got, want, err)
			}
			if r.Control.Tokens != r.Tokens || r.Control.Changed > 0 {
				t.Errorf("the control is %+v for %d tokens", r.Control, r.Tokens)
			}
		})
	}
}

func TestImageTokensAreLimited(t *testing.T) {
	for _, limit := range []int{4, 64} { // the picture has 16
		job := pinnedCPU.imageJob(t, synth.SeeingGrid(), synth.ImageSize, 1)
		job.Vision.MinTokens = limit
		job.Vision.MaxTokens = limit
		if r := pinnedCPU.record(t, job); len(r.Slices) != 1 || r.Slices[0].Tokens != limit {
			t.Errorf("limited to %d tokens, the slices are %v", limit, r.Slices)
		}
	}
}

func TestOverflowInTheEncoderIsRecomputed(t *testing.T) {
	spec := synth.Seeing()
	spec.Type = gguf.F16 // so the CPU narrows the activation
	spec = spec.WithValue("v.blk.0.ffn_up.bias", 5, 1e5).Edited("v.blk.0.ffn_down.weight", func(values []float32) {
		for i := 5; i < len(values); i += len(values) / synth.VisionWidth {
			values[i] = 0 // inf times this is NaN, and the truth stays ordinary
		}
	})
	for _, g := range []target{pinnedCPU, vulkan} {
		r := g.record(t, g.imageJob(t, spec, synth.ImageSize, 1))
		if len(r.Faults) != 1 {
			t.Fatalf("%s: the faults are %+v", g, r.Faults)
		}
		f := r.Faults[0]
		placed := f.Site == "v.blk.0.ffn_down" && f.Phase == profile.PhaseEncoder && f.Position == r.Slices[0].Position
		explained := f.Cause == profile.CauseOverflow && within(f.Value, 1e5, tolerance)
		if !placed || !explained || f.Device != g.device() || !f.Repaired {
			t.Errorf("%s: the fault is %+v", g, f)
		}
		checkSlice(t, r, r.Slices[0], encode(t, spec, 1))
	}
}

func TestNaNInTheEncoderIsTracedToItsWeight(t *testing.T) {
	const weight = "v.blk.1.ln2.weight"
	r := pinnedCPU.record(t, pinnedCPU.imageJob(t, synth.Seeing().WithValue(weight, 3, math.NaN()), synth.ImageSize, 1))
	if len(r.Faults) != 1 || r.Faults[0].Weight != weight || r.Faults[0].Position != r.Slices[0].Position {
		t.Errorf("the faults are %+v", r.Faults)
	}
	if len(r.NonfiniteWeights) != 1 || r.NonfiniteWeights[0].Name != weight {
		t.Errorf("the scan found %+v", r.NonfiniteWeights)
	}
}

func TestEngineThatCannotShowItsEncoderIsRefused(t *testing.T) {
	refused := func(job llama.Job, cause string) {
		t.Helper()
		mustFail(t, llama.Record(t.Context(), job, profile.Run{}, create(t), child.Options{}, nil), cause)
	}
	refused(oldCPU.imageJob(t, synth.Seeing(), synth.ImageSize, 1), "this llama.cpp cannot profile images")

	job := pinnedCPU.imageJob(t, synth.Seeing(), synth.ImageSize, 1)
	alone := job
	patchEngine(t, &alone, "")
	refused(alone, "libmtmd cannot be loaded")

	patchMtmd(t, &job, `
		mtmd_context *mtmd_init_from_file(const char *f, const struct llama_model *m, struct mtmd_context_params p) {
			p.cb_eval = 0; return REAL(mtmd_init_from_file)(f, m, p); }`)
	refused(job, "without showing the eval callback")
}

// InternVL's tiles, for one, are one slice and a graph each.
func TestEveryGraphOfASliceIsRecorded(t *testing.T) {
	job := pinnedCPU.imageJob(t, synth.Seeing(), synth.ImageSize, 1)
	patchMtmd(t, &job, `int32_t mtmd_encode_chunk(mtmd_context *c, const mtmd_input_chunk *slice) {
		REAL(mtmd_encode_chunk)(c, slice); return REAL(mtmd_encode_chunk)(c, slice); }`)
	const patches = synth.ImageSize / synth.PatchSize * synth.ImageSize / synth.PatchSize
	rows := pinnedCPU.record(t, job).inputs("v.blk.1.ffn_down")
	if len(rows) != 2*patches {
		t.Fatalf("%d columns, want %d", len(rows), 2*patches)
	}
	for i, r := range rows {
		if r.patch != int32(i) || r.maxAbs != rows[i%patches].maxAbs {
			t.Fatalf("column %d is %+v", i, r)
		}
	}
}

// patchMtmd is patchEngine for the libmtmd beside the job's libllama.
func patchMtmd(t *testing.T, job *llama.Job, source string) {
	t.Helper()
	var mtmd llama.Job
	mtmd.Library = filepath.Join(filepath.Dir(job.Library), "libmtmd.so")
	patchEngine(t, &mtmd, "#include <mtmd.h>\n"+source)
	patchEngine(t, job, "")
	if err := os.Rename(mtmd.Library, filepath.Join(filepath.Dir(job.Library), "libmtmd.so")); err != nil {
		t.Fatal(err)
	}
}
