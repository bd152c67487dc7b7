package gguf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var le = binary.LittleEndian

// encodeFields lays out fields by the format's rules without the package's writer. A
// string gets its length before it.
func encodeFields(fields ...any) []byte {
	var p []byte
	for _, field := range fields {
		if s, ok := field.(string); ok {
			p = append(le.AppendUint64(p, uint64(len(s))), s...)
			continue
		}
		var err error
		if p, err = binary.Append(p, le, field); err != nil {
			panic(err)
		}
	}
	return p
}

type (
	u32 = uint32
	u64 = uint64
)

func start(tensors, keys u64, fields ...any) []byte {
	return encodeFields([]byte("GGUF"), u32(3), tensors, keys, encodeFields(fields...))
}

// withData pads a header to 32 bytes and adds data that counts from 0.
func withData(head []byte, size int) []byte {
	head = append(head, make([]byte, (32-len(head)%32)%32)...)
	for i := range size {
		head = append(head, byte(i))
	}
	return head
}

// sample has two Q8_0 blocks, 28 bytes of padding, and eight floats.
func sample() []byte {
	return withData(start(2, 8,
		"general.architecture", u32(8), "llama",
		"general.file_type", u32(4), u32(15),
		"llama.block_count", u32(4), u32(30),
		"llama.context_length", u32(10), u64(8192),
		"tokens", u32(9), u32(8), u64(2), "a", "bc",
		"negative", u32(3), int16(-2),
		"epsilon", u32(6), float32(0.5),
		"yes", u32(7), true,
		"a.weight", u32(2), u64(32), u64(2), u32(8), u64(0),
		"b.weight", u32(1), u64(8), u32(0), u64(96),
	), 128)
}

func save(t testing.TB, path string, content []byte) string {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, content []byte) *Model {
	t.Helper()
	m, err := Open(save(t, filepath.Join(t.TempDir(), "my model.v2.gguf"), content))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func written(t testing.TB, metadata []Entry, tensors ...Tensor) []byte {
	t.Helper()
	var file bytes.Buffer
	err := Write(&file, metadata, tensors, func(t Tensor, w io.Writer) error {
		size, _ := t.Type.Size(t.Shape)
		_, err := w.Write(bytes.Repeat([]byte(t.Name[:1]), int(size)))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func wantError(t *testing.T, path, want string) {
	t.Helper()
	_, err := Open(path)
	if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), filepath.Dir(path)) {
		t.Errorf("got %v, want an error with the path and %q", err, want)
	}
}

func TestOpenReadsTheFacts(t *testing.T) {
	m := open(t, sample())
	got := fmt.Sprintln(m.Name, m.Architecture, m.Quantization, m.Layers, m.TrainedContext)
	if got != "my model.v2 llama Q4_K_M 30 8192\n" {
		t.Errorf("got %q", got)
	}
	data := int64(len(sample()) - 128)
	want := []Tensor{{"a.weight", Q8_0, []int64{32, 2}, 0, data, 68}, {"b.weight", F32, []int64{8}, 0, data + 96, 32}}
	if !reflect.DeepEqual(m.Tensors, want) {
		t.Errorf("got %+v, want %+v", m.Tensors, want)
	}
	negative, _ := m.Int("negative")
	epsilon, _ := m.Float("epsilon")
	yes, _ := m.Bool("yes")
	_, array := m.Text("tokens")
	_, absent := m.Int("absent")
	if negative != -2 || epsilon != 0.5 || !yes || array || absent {
		t.Errorf("got %v %v %v %v %v", negative, epsilon, yes, array, absent)
	}
}

func TestReadTensorAtStaysInsideItsTensor(t *testing.T) {
	m := open(t, sample())
	p := make([]byte, 2)
	if err := m.ReadTensorAt("b.weight", p, 30); err != nil || !bytes.Equal(p, []byte{126, 127}) {
		t.Errorf("got %v, %v", p, err)
	}
	for _, offset := range []int64{-1, 67} {
		if m.ReadTensorAt("a.weight", p, offset) == nil {
			t.Errorf("offset %d gave no error", offset)
		}
	}
	if m.ReadTensorAt("c.weight", p, 0) == nil {
		t.Error("an absent tensor gave no error")
	}
}

func TestTypesOfForksAreNoError(t *testing.T) {
	// By llama.cpp's layout for type 41, the second tensor would need 144 bytes.
	m := open(t, withData(start(2, 0,
		"a", u32(1), u64(100), u32(137), u64(0),
		"b", u32(1), u64(1024), u32(41), u64(64),
	), 96))
	if m.Tensors[0].Size != 64 || m.Tensors[1].Size != 32 || m.Quantization != "TYPE137" {
		t.Errorf("got %+v", m)
	}
}

func TestAlignmentIsHonoured(t *testing.T) {
	head := start(1, 1, "general.alignment", u32(4), u32(256), "a", u32(1), u64(8), u32(0), u64(0))
	got := open(t, withData(head, 256)).Tensors[0].Offset
	if got != 256 {
		t.Errorf("the tensor is at %d", got)
	}
}

func TestBadFilesAreNamedInLittleMemory(t *testing.T) {
	tensor := func(fields ...any) []byte { return withData(start(1, 0, "a", encodeFields(fields...)), 64) }
	twoTensors := func(second string, offset u64) []byte {
		return withData(start(2, 0, "a", u32(1), u64(16), u32(0), u64(0), second, u32(1), u64(8), u32(0), offset), 96)
	}
	cases := map[string][]byte{
		"is empty":                    nil,
		"Git LFS pointer":             []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
		"HTML page":                   []byte("\ufeff\r\n<!DOCTYPE html><html>"),
		"safetensors":                 encodeFields(`{"a":{"dtype":"F32"}}`),
		"PyTorch":                     []byte("PK\x03\x04...."),
		"older GGML":                  []byte("tjgg\x03\x00\x00\x00"),
		"rangeprof report":            []byte("ARROW1\x00\x00"),
		"start with the letters":      []byte("hi"),
		"version 1":                   encodeFields([]byte("GGUF"), u32(1), u64(0)),
		"big-endian":                  []byte("GGUF\x00\x00\x00\x03"),
		"1099511627776 tensors":       start(1<<40, 0),
		"9223372036854775808 keys":    start(0, 1<<63),
		"bytes in a name":             start(0, 1, u64(1<<30)),
		"field of 1099511627776":      start(0, 1, "k", u32(8), u64(1<<40)),
		"field of 184467440737095516": start(0, 1, "k", u32(9), u32(8), u64(1), ^u64(0)),
		"elements in an array":        start(0, 1, "k", u32(9), u32(12), u64(1<<61)),
		"ends inside its header":      start(maxTensors, maxKeys, "k", u32(9), u32(8), u64(1<<27)),
		"unknown value type 13":       start(0, 1, "k", u32(13), u64(0)),
		"alignment of 0":              start(0, 1, "general.alignment", u32(4), u32(0)),
		"5 dimensions":                tensor(u32(5)),
		"is absurd":                   tensor(u32(2), u64(1<<40), u64(1<<40), u32(0), u64(0)),
		"blocks of 32":                tensor(u32(1), u64(33), u32(8), u64(0)),
		"bytes before a tensor":       tensor(u32(1), u64(8), u32(0), u64(1<<63)),
		"its tensors need":            tensor(u32(1), u64(8), u32(137), u64(64)),
		"overlaps":                    twoTensors("b", 32),
		"listed twice":                twoTensors("a", 64),
	}
	dir := t.TempDir()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for want, content := range cases {
		wantError(t, save(t, filepath.Join(dir, "m.gguf"), content), want)
	}
	runtime.ReadMemStats(&after)
	used := after.TotalAlloc - before.TotalAlloc
	if used > 8<<20 {
		t.Errorf("refusing them took %d bytes", used)
	}
	wantError(t, dir, "is a directory")
	wantError(t, filepath.Join(dir, "absent.gguf"), "does not exist")
}

func TestAFileCutAnywhereIsTruncated(t *testing.T) {
	whole := sample()
	path := filepath.Join(t.TempDir(), "m.gguf")
	for n := 1; n < len(whole); n++ {
		wantError(t, save(t, path, whole[:n]), "is truncated")
	}
}

func TestWhatOpensAfterDamageCanBeRead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := filepath.Join(t.TempDir(), "m.gguf")
	for range 1000 {
		content := sample()
		content[random.IntN(len(content)-128)] = byte(random.Uint32())
		if m, err := Open(save(t, path, content)); err == nil {
			if _, err := m.Fingerprint(); err != nil {
				t.Fatalf("%v in %x", err, content)
			}
		}
	}
}

func saveShards(t *testing.T) (paths []string) {
	t.Helper()
	dir := t.TempDir()
	for i, name := range []string{"a", "b", "c"} {
		metadata := []Entry{{"split.no", uint16(i)}, {"split.count", uint16(3)}, {"split.tensors.count", int32(3)}}
		if i == 0 {
			metadata = append(metadata, Entry{"general.architecture", "llama"})
		}
		path := filepath.Join(dir, fmt.Sprintf("m-0000%d-of-00003.gguf", i+1))
		paths = append(paths, save(t, path, written(t, metadata, Tensor{Name: name, Shape: []int64{8}})))
	}
	return paths
}

func TestAnyShardOpensTheWholeModel(t *testing.T) {
	paths := saveShards(t)
	for _, path := range paths {
		m, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		p := make([]byte, 1)
		if err := m.ReadTensorAt("b", p, 0); err != nil || p[0] != 'b' ||
			!slices.Equal(m.Files, paths) || m.Name != "m" || m.Architecture != "llama" {
			t.Errorf("%s: got %+v, %q, %v", path, m, p, err)
		}
	}
}

func TestBrokenSplitsAreNamed(t *testing.T) {
	paths := saveShards(t)
	save(t, paths[2], written(t, []Entry{{"split.no", uint16(2)}, {"split.count", uint16(3)}}))
	wantError(t, paths[0], "2 tensors, not 3")
	save(t, paths[2], sample())
	wantError(t, paths[0], "not shard 3 of 3")

	renamed := filepath.Join(filepath.Dir(paths[1]), "renamed.gguf")
	if err := os.Rename(paths[1], renamed); err != nil {
		t.Fatal(err)
	}
	wantError(t, paths[0], "m-00002-of-00003.gguf: shard 2 of 3 is missing")
	wantError(t, renamed, "rename it to end in -00002-of-00003.gguf")
}

func TestTheFingerprintFollowsHeaderAndEveryTensor(t *testing.T) {
	const size = 1 << 16
	content := written(t, []Entry{{"general.name", "base"}},
		Tensor{Name: "a", Shape: []int64{size / 4}}, Tensor{Name: "b", Shape: []int64{size / 4}})
	fingerprint := func() string {
		f, err := open(t, content).Fingerprint()
		if err != nil {
			t.Fatal(err)
		}
		return f
	}
	base := fingerprint()
	end := len(content)
	if fingerprint() != base {
		t.Error("a copy in another folder has another fingerprint")
	}
	for _, at := range []int{bytes.Index(content, []byte("base")), end - 2*size, end - size/2, end - size/3, end - 1} {
		content[at]++
		if fingerprint() == base {
			t.Errorf("a change at byte %d went unseen", at)
		}
		content[at]--
	}
}

func TestWriteFollowsTheFormat(t *testing.T) {
	got := written(t, []Entry{{"s", "x"}, {"n", int16(-2)}, {"f", []float32{1, 2}}, {"t", []string{"y"}}},
		Tensor{Name: "a", Type: F16, Shape: []int64{3}}, Tensor{Name: "b", Type: F32, Shape: []int64{4, 2}})
	want := encodeFields(withData(start(2, 4,
		"s", u32(8), "x", "n", u32(3), int16(-2),
		"f", u32(9), u32(6), u64(2), float32(1), float32(2), "t", u32(9), u32(8), u64(1), "y",
		"a", u32(1), u64(3), u32(1), u64(0), "b", u32(2), u64(4), u64(2), u32(0), u64(32),
	), 0), []byte("aaaaaa"), make([]byte, 26), bytes.Repeat([]byte("b"), 32))
	if !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}

func TestWriteRefusesWhatWouldNotReadBack(t *testing.T) {
	noData := func(Tensor, io.Writer) error { return nil }
	if Write(io.Discard, []Entry{{"k", 1}}, nil, noData) == nil {
		t.Error("an int of no fixed size was written")
	}
	if Write(io.Discard, nil, []Tensor{{Name: "a", Shape: []int64{8}}}, noData) == nil {
		t.Error("a tensor was written without its bytes")
	}
}

// withVocabulary has as many tokens and merges as Qwen3, and a name after them.
func withVocabulary(t testing.TB) []byte {
	t.Helper()
	tokens := make([]string, 151936)
	for i := range tokens {
		tokens[i] = fmt.Sprint("t", i)
	}
	return written(t, []Entry{
		{"tokens", tokens}, {"merges", tokens}, {"embedded", strings.Repeat("x", maxText+1)}, {"general.name", "after"},
	})
}

func TestKeysAfterAVocabularyAreRead(t *testing.T) {
	got := open(t, withVocabulary(t)).Name
	if got != "after" {
		t.Errorf("the name is %q", got)
	}
}

func BenchmarkOpen(b *testing.B) {
	path := save(b, filepath.Join(b.TempDir(), "m.gguf"), withVocabulary(b))
	for b.Loop() {
		if _, err := Open(path); err != nil {
			b.Fatal(err)
		}
	}
}
