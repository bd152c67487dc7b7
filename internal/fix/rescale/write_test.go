package rescale

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// writeModel saves a tensor of Q8_0 for each scale, named a, b and so on, in so many shards.
func writeModel(t *testing.T, metadata []gguf.Entry, shards int, scales ...float32) *gguf.Model {
	t.Helper()
	stem := filepath.Join(t.TempDir(), "model")
	path := stem + ".gguf"
	for shard := range shards {
		if shards > 1 {
			path = gguf.ShardPath(stem, shard, shards)
			metadata = append([]gguf.Entry{
				{Key: gguf.KeySplitNo, Value: uint16(shard)}, {Key: gguf.KeySplitCount, Value: uint16(shards)},
			}, metadata...)
		}
		var tensors []gguf.Tensor
		for i := shard; i < len(scales); i += shards {
			tensors = append(tensors, gguf.Tensor{Name: string(rune('a' + i)), Type: gguf.Q8_0, Shape: []int64{32}})
		}
		var file bytes.Buffer
		must(t, gguf.Write(&file, metadata, tensors, func(tensor gguf.Tensor, w io.Writer) error {
			_, err := w.Write(q8(scales[tensor.Name[0]-'a']))
			return err
		}))
		must(t, os.WriteFile(path, file.Bytes(), 0o400))
		metadata = nil
	}
	return open(t, path)
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func namesIn(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func change(tensor string, exponent int) Change { return Change{Span{tensor, 0, 32}, exponent} }

func TestTheCopyIsTheModelAsIfMadeThatWay(t *testing.T) {
	words := gguf.Entry{Key: "words", Value: []string{"x", "yz"}}
	before := []gguf.Entry{{Key: "epsilon", Value: float32(1)}, words, {Key: "name", Value: "short"}}
	epsilon := gguf.Entry{Key: "epsilon", Value: float32(0.25)}
	name := gguf.Entry{Key: "name", Value: strings.Repeat("long", 21)}
	plan := gguf.Entry{Key: "plan", Value: []int32{2, -3}}
	edits := Edits{[]Change{change("d", -3), change("a", 2), change("b", 0)}, []gguf.Entry{plan, name, epsilon}}
	for _, c := range []struct {
		shards      int
		out, wanted string
	}{
		{1, "fixed.bin", "fixed.bin"},
		{2, "fixed.gguf", "fixed-00001-of-00002.gguf fixed-00002-of-00002.gguf"},
		{2, "fixed-00001-of-00002.gguf", "fixed-00001-of-00002.gguf fixed-00002-of-00002.gguf"},
	} {
		m := writeModel(t, before, c.shards, 1, 2, 3, 4)
		want := writeModel(t, []gguf.Entry{epsilon, words, name, plan}, c.shards, 4, 2, 3, 0.5)
		dir := t.TempDir()
		var left int64 = -1
		progress := func(done, total int64) { left = total - done }
		d, err := Write(t.Context(), m, filepath.Join(dir, c.out), edits, progress)
		must(t, err)
		if len(open(t, d.Path()).Tensors) != 4 || left != 0 {
			t.Errorf("the draft lacks tensors, or the progress %d bytes", left)
		}
		paths, err := d.Commit()
		must(t, err)
		d.Discard()
		if got := strings.Join(namesIn(t, dir), " "); got != c.wanted {
			t.Fatalf("got %s, want %s", got, c.wanted)
		}
		for shard, path := range paths {
			info, err := os.Stat(path)
			must(t, err)
			if !bytes.Equal(read(t, path), read(t, want.Files[shard])) || info.Mode() != 0o600 {
				t.Errorf("%s differs, or is not as private as the original: %v", path, info.Mode())
			}
		}
	}
}

// gguf.Write always aligns to 32 and pads with zeros, so this file is laid out here.
func TestAlignmentAndPaddingStay(t *testing.T) {
	const alignment = 256
	build := func(scale float32, more ...gguf.Entry) []byte {
		var file bytes.Buffer
		metadata := append([]gguf.Entry{{Key: "general.alignment", Value: uint32(alignment)}}, more...)
		tensors := []gguf.Tensor{{Name: "a", Type: gguf.Q8_0, Shape: []int64{32}}}
		must(t, gguf.Write(&file, metadata, tensors, func(_ gguf.Tensor, w io.Writer) error {
			_, err := w.Write(q8(0))
			return err
		}))
		head := file.Bytes()[:file.Len()-64]
		binary.LittleEndian.PutUint32(head[4:], 2) // the version
		return slices.Concat(head, make([]byte, -len(head)&(alignment-1)), q8(scale), []byte("not zeros"))
	}
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(t, os.WriteFile(path, build(1), 0o666))
	for _, length := range []int{0, 100, 300} {
		note := gguf.Entry{Key: "note", Value: strings.Repeat("n", length)}
		edits := Edits{[]Change{change("a", 1)}, []gguf.Entry{note}}
		d, err := Write(t.Context(), open(t, path), path+".new", edits, nil)
		must(t, err)
		if !bytes.Equal(read(t, d.Path()), build(2, note)) {
			t.Errorf("with a note of %d bytes the file differs", length)
		}
		d.Discard()
	}
}

func TestWrongEditsWriteNothing(t *testing.T) {
	m := writeModel(t, []gguf.Entry{{Key: "n", Value: float32(1)}, {Key: "list", Value: []int32{1}}}, 1,
		1, float32(math.NaN()))
	for name, e := range map[string]Edits{
		"overflow":         {Changes: []Change{change("a", 16)}},
		"subnormal scale":  {Changes: []Change{change("a", -15)}},
		"NaN":              {Changes: []Change{change("b", 1)}},
		"overlap":          {Changes: []Change{change("a", 1), change("a", 1)}},
		"no such tensor":   {Changes: []Change{change("z", 1)}},
		"another type":     {Metadata: []gguf.Entry{{Key: "n", Value: float64(1)}}},
		"another element":  {Metadata: []gguf.Entry{{Key: "list", Value: []uint32{1}}}},
		"a key twice":      {Metadata: []gguf.Entry{{Key: "x", Value: "1"}, {Key: "x", Value: "2"}}},
		"a move of it all": {Metadata: []gguf.Entry{{Key: "general.alignment", Value: uint32(64)}}},
	} {
		dir := t.TempDir()
		_, err := Write(t.Context(), m, filepath.Join(dir, "out.gguf"), e, nil)
		if err == nil || namesIn(t, dir) != nil {
			t.Errorf("%s: got %v and %q", name, err, namesIn(t, dir))
		}
	}
}

func TestAFloatThatOverflowsIsRefusedWhereverItIs(t *testing.T) {
	for typ, largest := range map[gguf.Type][]byte{gguf.F16: halves(-65504), gguf.F32: {0xff, 0xff, 0x7f, 0xff}} {
		l, _ := layoutOf(typ)
		s := newScaler(l, 1)
		for i := range 6 {
			data := make([]byte, 6*l.bytes)
			copy(data[i*l.bytes:], largest)
			if s.apply(data) {
				t.Errorf("%s overflowed at %d", typ, i)
			}
		}
	}
}

func TestNothingIsReplaced(t *testing.T) {
	for _, shards := range []int{1, 3} {
		m := writeModel(t, nil, shards, 1, 2, 3)
		dir := t.TempDir()
		out := filepath.Join(dir, "out.gguf")
		must(t, CheckOutput(m, out))
		d, err := Write(t.Context(), m, out, Edits{}, nil)
		must(t, err)
		taken := m.PathsOfCopy(out)[shards/2]
		must(t, os.WriteFile(taken, []byte("mine"), 0o666))
		_, err = d.Commit()
		for _, err := range []error{err, CheckOutput(m, out), CheckOutput(m, m.Files[0])} {
			if !errors.Is(err, fs.ErrExist) {
				t.Errorf("got %v", err)
			}
		}
		if string(read(t, taken)) != "mine" || len(namesIn(t, dir)) != 1 {
			t.Errorf("the folder has %q", namesIn(t, dir))
		}
		for _, bad := range []string{"", dir, dir + "/", filepath.Join(dir, "no", "out.gguf")} {
			if CheckOutput(m, bad) == nil {
				t.Errorf("%q was taken", bad)
			}
		}
	}
}

func TestAnInterruptionOrAChangedOriginalWritesNothing(t *testing.T) {
	m := writeModel(t, nil, 2, 1, 2)
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	out := filepath.Join(dir, "out.gguf")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Write(ctx, m, out, Edits{}, func(_, _ int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	touch := func(_, _ int64) { must(t, os.Chtimes(m.Files[1], time.Time{}, time.Unix(1, 0))) }
	if _, err := Write(t.Context(), m, out, Edits{}, touch); err == nil {
		t.Error("a changed original was copied")
	}
	if namesIn(t, dir) != nil {
		t.Errorf("it left %q", namesIn(t, dir))
	}
}
