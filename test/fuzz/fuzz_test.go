// Package fuzz feeds damaged input to each of rangeprof's parsers. go test runs
// the seeds and what fuzzing has found; make fuzz looks for more.
package fuzz

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime/metrics"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

// budget is the most that a small input, however damaged, may make a parser allocate.
const budget = 256 << 20

// withinBudget runs f, which must not panic or exceed the budget.
func withinBudget(t *testing.T, f func()) {
	t.Helper()
	before := allocated()
	f()
	spent := allocated() - before
	if spent > budget {
		t.Errorf("allocated %d MiB", spent>>20)
	}
}

// allocated does not stop the world, as runtime.ReadMemStats would.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func save(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(f *testing.F, path string) []byte {
	f.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
	return data
}

const savedProfile = "../../profile/testdata/format-1.arrow"

// addSeed adds a seed once for each format. An input picks one, since rendering
// them all would take most of the time.
func addSeed(f *testing.F, args ...any) {
	for format := range render.Formats(new(reports.Summary)) {
		f.Add(append([]any{uint8(format)}, args...)...)
	}
}

// printReport prints a profile in one format, and returns the gate's verdict.
func printReport(t *testing.T, path string, policy gate.Policy, pick uint8) (verdict profile.Verdict, read bool) {
	t.Helper()
	options := reports.Options{Policy: policy, Gated: true, ShowAll: true}
	summary, err := reports.Summarize(t.Context(), []string{path}, options)
	if err != nil {
		return verdict, false
	}
	names := render.Formats(new(reports.Summary))
	name := names[int(pick)%len(names)]
	var out bytes.Buffer
	err = render.Write(&out, summary, name)
	if name == "json" && (err != nil || !json.Valid(out.Bytes())) {
		t.Errorf("the JSON is not valid: %v\n%s", err, &out)
	}
	if bytes.IndexByte(out.Bytes(), 0x1b) >= 0 {
		t.Errorf("%s has an escape code", name)
	}
	verdict, _ = summary.Outcome()
	return verdict, true
}

func FuzzProfile(f *testing.F) {
	addSeed(f, load(f, savedProfile))
	addSeed(f, load(f, "../../profile/testdata/format-2.arrow"))
	f.Fuzz(func(t *testing.T, format uint8, data []byte) {
		withinBudget(t, func() { printReport(t, save(t, "p.arrow", data), gate.Policy{}, format) })
	})
}

// FuzzFacts damages a profile's JSON, and keeps the rest of the file valid.
func FuzzFacts(f *testing.F) {
	saved, err := profile.Open(savedProfile)
	if err != nil {
		f.Fatal(err)
	}
	defer saved.Close()
	seed, _ := json.Marshal(saved.Run)
	addSeed(f, seed, float32(7e4))
	addSeed(f, []byte(`{"kinds":["input"],"tokens":2,"tokens_planned":2,"chunks_done":1,"chunks_planned":1,`+
		`"model":{"layers":1},"sites":[{"name":"a","role":"a","layer":0,"op":"MUL_MAT_ID",`+
		`"weight_type":"f16","shape":[32,32],"experts":2,"shares":""}]}`), float32(1))
	f.Fuzz(func(t *testing.T, format uint8, facts []byte, magnitude float32) {
		var run profile.Run
		if json.Unmarshal(facts, &run) != nil {
			return
		}
		w, err := profile.Create(filepath.Join(t.TempDir(), "p.arrow"), run)
		if err != nil {
			return
		}
		defer w.Discard()
		for site := range run.Sites {
			for _, kind := range run.Kinds {
				_ = w.Append(&profile.Block{ // one that is refused is left out
					Site: site, Kind: kind, Phase: profile.PhasePrompt, Position: []int32{0, 1}, Expert: []int32{0, 1},
					MaxAbs: []float32{1, magnitude}, RMS: []float32{1, magnitude}, Nonfinite: []int32{0, 0},
				})
			}
		}
		if w.Seal() != nil {
			return
		}
		incomplete := run.Stopped != "" || run.Tokens < run.TokensPlanned || len(run.Sites) == 0
		overflows := magnitude > profile.F16Max && magnitude <= math.MaxFloat32
		withinBudget(t, func() {
			verdict, read := printReport(t, w.Path(), gate.Policy{}, format)
			if read && verdict == profile.Pass && (incomplete || overflows || len(run.Faults) > 0) {
				t.Error("it passes")
			}
		})
	})
}

func FuzzPolicy(f *testing.F) {
	addSeed(f, load(f, "../../profile/testdata/format-1.toml"))
	addSeed(f, []byte("format = 1\nprescale = \"2^-6\"\n"))
	f.Fuzz(func(t *testing.T, format uint8, data []byte) {
		withinBudget(t, func() {
			policy, err := gate.ReadPolicy(save(t, "p.toml", data))
			if err != nil {
				return
			}
			again := filepath.Join(t.TempDir(), "again.toml")
			if err = policy.Write(again); err == nil {
				_, err = gate.ReadPolicy(again)
			}
			if err != nil {
				t.Errorf("it does not survive being saved: %v", err)
			}
			printReport(t, savedProfile, policy, format)
		})
	})
}

func FuzzWindow(f *testing.F) {
	for _, seed := range []string{"2^-6", "1/64", "0.015625", "3.9e-3,4.19e6"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if w, err := profile.ParsePrescale(text); err == nil {
			fraction, _ := math.Frexp(w.High / profile.F16Max)
			if fraction != 0.5 || w.High/w.Low != profile.F16Max*16384 {
				t.Errorf("the prescale gives %+v", w)
			}
		}
		w, err := profile.ParseWindow(text)
		if err == nil && !(0 <= w.Low && w.Low <= w.High && w.High <= math.MaxFloat64) {
			t.Errorf("the window is %+v", w)
		}
	})
}

func FuzzPrompt(f *testing.F) {
	f.Add([]byte("\ufeffsome text\r\n"), false)
	f.Add([]byte("\xff\xfeh\x00i\x00"), false)
	f.Add([]byte(`{"text": "a"}`+"\n"+
		`{"messages": [{"role": "user", "content": [{"type": "text", "text": "b"}]}]}`), true)
	f.Fuzz(func(t *testing.T, data []byte, lines bool) {
		name := "p.txt"
		if lines {
			name = "p.jsonl"
		}
		withinBudget(t, func() {
			prompts, err := prompt.Read([]string{save(t, name, data)}, nil)
			if (err == nil) != (len(prompts) > 0) {
				t.Errorf("%d prompts, and %v", len(prompts), err)
			}
			for _, p := range prompts {
				text := p.Text
				for _, m := range p.Messages {
					text += m.Role + m.Content
				}
				if text == "" || !utf8.ValidString(text) || strings.Contains(text, "\x00") {
					t.Errorf("a prompt is %+v", p)
				}
			}
		})
	})
}

func FuzzGGUF(f *testing.F) {
	var seed bytes.Buffer
	metadata := []gguf.Entry{
		{Key: "general.architecture", Value: "llama"},
		{Key: "llama.block_count", Value: uint32(2)},
		{Key: "general.alignment", Value: uint32(32)},
		{Key: "tokenizer.ggml.tokens", Value: []string{"a", "b"}},
		{Key: "tokenizer.ggml.scores", Value: []float32{1, 2}},
	}
	tensors := []gguf.Tensor{
		{Name: "a.weight", Type: gguf.F32, Shape: []int64{4, 2}},
		{Name: "b.weight", Type: gguf.F16, Shape: []int64{16}},
	}
	if err := gguf.Write(&seed, metadata, tensors, func(_ gguf.Tensor, w io.Writer) error {
		_, err := w.Write(make([]byte, 32))
		return err
	}); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		withinBudget(t, func() {
			if m, err := gguf.Open(save(t, "m.gguf", data)); err == nil {
				if _, err := m.Fingerprint(); err != nil {
					t.Errorf("it opens, but its tensors cannot be read: %v", err)
				}
			}
		})
	})
}
