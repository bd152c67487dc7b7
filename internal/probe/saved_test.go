package probe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func sample(t *testing.T, op Op) *Saved {
	t.Helper()
	p, weights, err := newSource().matmul(Kernel{Op: op, Tokens: 3, K: 8, Rows: 5}, 1)
	if err != nil {
		t.Fatal(err)
	}
	for i := range p.Activation {
		p.Activation[i] = float32(i)
	}
	p.Activation[9] = -9.1e4
	p.F32 = true
	s := &Saved{Matmul: *p, Site: "blk.2.ffn_down", Limit: 2e-3}
	for _, v := range p.Exact(weights) {
		s.Expected = append(s.Expected, float32(v))
	}
	return s
}

func TestSavedMatmulsReplay(t *testing.T) {
	for _, op := range []Op{MulMat, MulMatID} {
		path := filepath.Join(t.TempDir(), "case.gguf")
		s := sample(t, op)
		if err := s.Write(path); err != nil {
			t.Fatal(err)
		}
		if err := sample(t, MulMat).Write(path); !errors.Is(err, os.ErrExist) {
			t.Errorf("writing over it: got %v", err)
		}
		if got := must(ReadSaved(path))(t); !reflect.DeepEqual(got, s) {
			t.Errorf("read %+v, wrote %+v", got, s)
		}
		r := must(ReplayOf(path))(t)
		trial := must(newSource().Replay(r))(t)
		plain := trial(Target{}, prescaled(1, 1))
		fixed := trial(Target{}, prescaled(0x1p-6, 64))
		if r.Op != op || r.MaxAbs != 9.1e4 || r.Limit != 2e-3 || plain.Outcome != Nonfinite || fixed.Outcome != Holds {
			t.Errorf("got %+v, %+v and %+v", r, plain, fixed)
		}
	}
}

func TestBadMatmulsAreNotSaved(t *testing.T) {
	for want, corrupt := range map[string]func(*Saved){
		"expert id is not":   func(s *Saved) { s.IDs[3] = 4 },
		"expert ids do not":  func(s *Saved) { s.IDs = nil },
		"activations do not": func(s *Saved) { s.Activation = s.Activation[1:] },
		"weights have":       func(s *Saved) { s.Rows++ },
		"has 29 values":      func(s *Saved) { s.Expected = s.Expected[1:] },
		"has NaN or inf":     func(s *Saved) { s.Expected[0] = float32(math.NaN()) },
		"limit on the NMSE":  func(s *Saved) { s.Limit = math.NaN() },
		"the matmul is empt": func(s *Saved) { s.Tokens = 0 },
	} {
		path := filepath.Join(t.TempDir(), "case.gguf")
		s := sample(t, MulMatID)
		corrupt(s)
		err := s.Write(path)
		_, statErr := os.Stat(path)
		if err == nil || !strings.Contains(err.Error(), want) || statErr == nil {
			t.Errorf("got %v, want %q and no file", err, want)
		}
	}
}

// Whichever byte is changed, the file is refused or a kernel can run it in bounds.
func TestDamagedFilesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "case.gguf")
	if err := sample(t, MulMatID).Write(path); err != nil {
		t.Fatal(err)
	}
	whole := must(os.ReadFile(path))(t)
	refused := 0
	for i := range whole {
		damaged := bytes.Clone(whole)
		damaged[i] ^= 0x14
		if err := os.WriteFile(path, damaged, 0o666); err != nil {
			t.Fatal(err)
		}
		s, err := ReadSaved(path)
		if err != nil {
			refused++
			if !strings.Contains(err.Error(), "case.gguf") {
				t.Errorf("byte %d: %q does not name the file", i, err)
			}
		} else if got := s.Exact(make([]float32, len(s.Data)/binary.Size(float32(0)))); len(got) != len(s.Expected) {
			t.Errorf("byte %d: %d results for %d", i, len(got), len(s.Expected))
		}
	}
	if refused < 200 { // the header's names and shapes alone are more
		t.Errorf("only %d were refused", refused)
	}
}

func TestAFileThatNoDeviceRunsDoesNotPass(t *testing.T) {
	verdict, reason := JudgeReplays(&Table[Replay, Score]{
		[]Target{{Name: "A"}},
		[]Replay{{Path: "a.gguf"}, {Path: "dir/b.gguf"}},
		[][]Score{{{Outcome: Holds}}, {{Outcome: Unsupported}}},
	})
	if verdict != profile.Unjudged || !strings.HasSuffix(reason, " b.gguf") {
		t.Errorf("got %v %q", verdict, reason)
	}
}
