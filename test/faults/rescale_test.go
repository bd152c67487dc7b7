//go:build linux && cgo

package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

// A faultyWrite is the writing of a rescaled model, which goes wrong after some of its bytes.
type faultyWrite struct {
	Model, Out string
	After      int64
	Kill       bool // or else the disk is full, which a limit on the size of files imitates
}

var faultyWriteTask = child.Register("faulty write", func(w faultyWrite, out io.Writer) error {
	m, err := gguf.Open(w.Model)
	if err != nil {
		return err
	}
	full := false
	_, err = rescale.Write(context.Background(), m, w.Out, doubled(m), func(done, _ int64) {
		switch {
		case done < w.After:
		case w.Kill:
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		default:
			full = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{}) == nil
		}
	})
	if full && errors.Is(err, syscall.EFBIG) {
		_, err := out.Write([]byte{0}) // to show that it lived
		return err
	}
	return errors.Join(errors.New("the write did not fail as a full disk makes it"), err)
})

// doubled changes the first row of every tensor.
func doubled(m *gguf.Model) (e rescale.Edits) {
	for _, t := range m.Tensors {
		e.Changes = append(e.Changes, rescale.Change{Span: rescale.Span{Tensor: t.Name, To: t.Shape[0]}, Exponent: 1})
	}
	e.Metadata = []gguf.Entry{{Key: "rangeprof.test", Value: "doubled"}}
	return e
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func synthetic(t *testing.T, shards int) *gguf.Model {
	t.Helper()
	spec := synth.Dense()
	spec.Shards = shards
	path := filepath.Join(t.TempDir(), "dense.gguf")
	must(t, spec.Write(path))
	m, err := gguf.Open(spec.Files(path)[0])
	must(t, err)
	return m
}

func TestAKillOrAFullDiskLeavesNoModel(t *testing.T) {
	models := []*gguf.Model{synthetic(t, 1), synthetic(t, 3)}
	random := rand.New(rand.NewPCG(1, 0))
	dir := t.TempDir()
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	out := filepath.Join(dir, "fixed.gguf")
	for i := range max(4, *trials/4) {
		m := models[i/2%2]
		w := faultyWrite{m.Files[0], out, random.Int64N(m.FileInfo(0).Size() * 9 / 10), i%2 == 0}
		err := faultyWriteTask.Run(t.Context(), w, child.Options{}, func(r io.Reader) error {
			_, err := r.Read(make([]byte, 1))
			return err
		})
		if w.Kill != (err != nil) {
			t.Errorf("%+v: got %v", w, err)
		}
		for _, pattern := range []string{dir + "/*.gguf", temp + "/*/*.gguf"} {
			paths, _ := filepath.Glob(pattern) // the pattern is valid
			for _, path := range paths {
				if _, err := gguf.Open(path); err == nil || filepath.Dir(path) == dir {
					t.Errorf("%+v left %s", w, path)
				}
			}
		}
		// The next run removes what a kill has left hidden.
		must(t, rescale.CheckOutput(m, out))
		for _, folder := range []string{dir, temp} {
			left, _ := os.ReadDir(folder)
			if len(left) > 0 {
				t.Fatalf("%+v left %v", w, left)
			}
		}
	}
}

func TestAModelThatHasNoRoomIsRefusedAtOnce(t *testing.T) {
	path := synthetic(t, 1).Files[0]
	var disk syscall.Statfs_t
	must(t, syscall.Statfs(path, &disk))
	must(t, os.Truncate(path, int64(disk.Blocks)*disk.Bsize)) // a hole takes no room
	m, err := gguf.Open(path)
	must(t, err)
	if rescale.CheckOutput(m, path+".new") == nil {
		t.Error("a model as large as the disk was taken")
	}
}

func TestTheEngineLoadsADraft(t *testing.T) {
	for _, shards := range []int{1, 3} {
		m := synthetic(t, shards)
		d, err := rescale.Write(t.Context(), m, filepath.Join(t.TempDir(), "fixed.gguf"), doubled(m), nil)
		must(t, err)
		defer d.Discard()
		cmd := exec.Command(testenv.Program(t, testenv.Pinned, "llama-completion"), "-m", d.Path(),
			"-p", "a", "-n", "1", "-t", "1", "-no-cnv", "--device", "none", "--verbose")
		output, err := cmd.CombinedOutput()
		if err != nil || !bytes.Contains(output, []byte("rangeprof.test")) {
			t.Errorf("%d shards: %v\n%s", shards, err, output)
		}
	}
}
