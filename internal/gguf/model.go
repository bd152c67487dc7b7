// Package gguf reads the facts of a model from its GGUF files, and writes such
// files. It also fingerprints a model, and refuses a download that was cut short.
//
// It never interprets weights, and it skips arrays such as the
// vocabulary without keeping them. A tensor type that it does not know is no
// error, because the user's engine may be a fork that does.
//
// The Go libraries for this format bring an HTTP stack and decode every token,
// which every run would pay for at start-up.
package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Model is one GGUF file, or all shards of a split one. It holds no file
// open, and is safe for concurrent use.
type Model struct {
	Name           string // general.name, or else the file's stem
	Architecture   string // empty if the file does not say
	Quantization   string // such as Q4_K_M
	Layers         int    // 0 if the file does not say
	TrainedContext int    // in tokens; 0 if the file does not say

	Files   []string // every shard, in order; an engine loads the first
	Tensors []Tensor // shard by shard, in the order of the headers

	headers  []*header // of Files
	metadata map[string]any
	byName   map[string]int // index into Tensors
}

// A Tensor says where one tensor is stored, and how.
type Tensor struct {
	Name   string
	Type   Type
	Shape  []int64 // ne[0] first
	Shard  int     // index into Model.Files
	Offset int64   // in bytes from the start of that file
	// Size is in bytes. Where the type's layout is not known it runs up to the
	// next tensor, padding included.
	Size int64
}

// Elements returns how many values the tensor has.
func (t *Tensor) Elements() int64 {
	n := int64(1)
	for _, length := range t.Shape {
		n *= length
	}
	return n
}

// Open reads the headers of the model at path, which may be any of its shards,
// and checks that the files are long enough to hold their tensors.
func Open(path string) (*Model, error) {
	given, err := readHeader(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; check the model's path", path, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	shards, stem, err := allShards(given)
	if err != nil {
		return nil, err
	}
	m := &Model{headers: shards, metadata: shards[0].metadata, byName: map[string]int{}}
	for i, shard := range shards {
		m.Files = append(m.Files, shard.path)
		for _, t := range shard.tensors {
			if _, seen := m.byName[t.Name]; seen {
				return nil, fmt.Errorf("%s: %w", shard.path, damaged("tensor %q is listed twice", t.Name))
			}
			t.Shard = i
			m.byName[t.Name] = len(m.Tensors)
			m.Tensors = append(m.Tensors, t)
		}
	}
	want, ok := m.Int(KeySplitTensors)
	if ok && len(shards) > 1 && want != int64(len(m.Tensors)) {
		return nil, fmt.Errorf("%s: its shards have %d tensors, not %d; download them all from one source",
			path, len(m.Tensors), want)
	}
	m.readFacts(filepath.Base(stem))
	return m, nil
}

func (m *Model) readFacts(stem string) {
	m.Name, _ = m.Text("general.name")
	if strings.TrimSpace(m.Name) == "" {
		m.Name = stem
	}
	m.Architecture, _ = m.Text("general.architecture")
	layers, _ := m.Int(m.Architecture + ".block_count")
	context, _ := m.Int(m.Architecture + ".context_length")
	m.Layers = int(layers)
	m.TrainedContext = int(context)

	if id, ok := m.Int("general.file_type"); ok {
		m.Quantization = fileTypes[id]
	}
	if m.Quantization == "" && len(m.Tensors) > 0 {
		m.Quantization = strings.ToUpper(m.mainType().String())
	}
}

// Override replaces a value of the metadata, as an engine can be told to. It is an int64,
// a float64, a bool or a string. Call it before the model is shared.
func (m *Model) Override(key string, value any) {
	m.metadata[key] = value
	m.readFacts(m.Name)
}

// mainType returns the type that takes up the most bytes.
func (m *Model) mainType() Type {
	most := m.Tensors[0].Type
	sizes := map[Type]int64{}
	for _, t := range m.Tensors {
		sizes[t.Type] += t.Size
		if sizes[t.Type] > sizes[most] {
			most = t.Type
		}
	}
	return most
}

// Keys returns the keys of the metadata, sorted. Those of arrays are not among them.
func (m *Model) Keys() []string { return slices.Sorted(maps.Keys(m.metadata)) }

// Size returns the bytes in all of the model's files.
func (m *Model) Size() (bytes int64) {
	for shard := range m.Files {
		bytes += m.FileInfo(shard).Size()
	}
	return bytes
}

// Text returns the string stored under key. Strings above 1 MiB are not kept.
func (m *Model) Text(key string) (string, bool) {
	s, ok := m.metadata[key].(string)
	return s, ok
}

// Bool returns the boolean stored under key.
func (m *Model) Bool(key string) (value, ok bool) {
	value, ok = m.metadata[key].(bool)
	return value, ok
}

// Int returns the integer, of any width, stored under key.
func (m *Model) Int(key string) (int64, bool) {
	n, ok := m.metadata[key].(int64)
	return n, ok
}

// Float returns the floating-point number stored under key.
func (m *Model) Float(key string) (float64, bool) {
	v, ok := m.metadata[key].(float64)
	return v, ok
}

// Tensor returns the tensor with this full name, such as blk.0.attn_q.weight.
func (m *Model) Tensor(name string) (Tensor, bool) {
	i, ok := m.byName[name]
	if !ok {
		return Tensor{}, false
	}
	return m.Tensors[i], true
}

// ReadTensorAt fills p with the named tensor's bytes, from offset bytes into it.
func (m *Model) ReadTensorAt(name string, p []byte, offset int64) error {
	t, ok := m.Tensor(name)
	if !ok {
		return fmt.Errorf("%s: it has no tensor %q", m.Files[0], name)
	}
	path := m.Files[t.Shard]
	if offset < 0 || offset > t.Size-int64(len(p)) {
		return fmt.Errorf("%s: %d bytes at %d are outside tensor %q, which has %d", path, len(p), offset, name, t.Size)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.ReadAt(p, t.Offset+offset); err != nil {
		return fmt.Errorf("%s: reading tensor %q: %w", path, name, err)
	}
	return nil
}

// FileInfo describes one of Files as Open found it.
func (m *Model) FileInfo(shard int) fs.FileInfo { return m.headers[shard].info }

// CheckUnchanged returns an error if a file has been written to or replaced since Open.
func (m *Model) CheckUnchanged() error {
	for _, h := range m.headers {
		now, err := os.Stat(h.path)
		if err != nil {
			return err
		}
		if !os.SameFile(now, h.info) || now.Size() != h.info.Size() || !now.ModTime().Equal(h.info.ModTime()) {
			return fmt.Errorf("%s: it changed while it was being read; run again once nothing writes to it", h.path)
		}
	}
	return nil
}
