package synth

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/outfile"
)

// Files returns the paths that Write(path) writes: path itself, or for a split
// model its shards, such as m-00001-of-00002.gguf for m.gguf. An engine loads
// the first.
func (s Spec) Files(path string) []string {
	if s.Shards <= 1 {
		return []string{path}
	}
	files := make([]string, s.Shards)
	for i := range files {
		files[i] = gguf.ShardPath(strings.TrimSuffix(path, ".gguf"), i, s.Shards)
	}
	return files
}

// anyGGUF is what a test's file may replace.
var anyGGUF = outfile.Sort{
	Name: "a GGUF file",
	Is:   func(c outfile.Contents) bool { return bytes.HasPrefix(c.Head, []byte("GGUF")) },
}

// Write saves the model as Files(path), in the place of any GGUF files there. Each
// appears whole or not at all. It is for tests: a path from a user goes to WriteNew.
func (s Spec) Write(path string) error { return s.write(path, anyGGUF) }

// WriteNew is like Write, but replaces nothing.
func (s Spec) WriteNew(path string) error { return s.write(path, outfile.New) }

func (s Spec) write(path string, sort outfile.Sort) error {
	data, err := s.tensorWriter()
	if err != nil {
		return err
	}
	l := s.layout()
	files := s.Files(path)
	tensors := l.tensors
	for i, file := range files {
		var metadata []gguf.Entry
		if i == 0 {
			metadata = slices.Concat(s.identity(), l.settings, s.tokenizerMetadata())
		}
		if len(files) > 1 {
			metadata = append(metadata,
				gguf.Entry{Key: gguf.KeySplitNo, Value: uint16(i)},
				gguf.Entry{Key: gguf.KeySplitCount, Value: uint16(len(files))},
				gguf.Entry{Key: gguf.KeySplitTensors, Value: int32(len(tensors))})
		}
		share := tensors[i*len(tensors)/len(files) : (i+1)*len(tensors)/len(files)]
		if err := writeFile(file, sort, metadata, share, data); err != nil {
			return err
		}
	}
	return nil
}

func writeFile(
	path string, sort outfile.Sort, metadata []gguf.Entry, tensors []tensor, data func(tensor, io.Writer) error,
) error {
	list := make([]gguf.Tensor, len(tensors))
	byName := map[string]tensor{}
	for i, t := range tensors {
		list[i] = t.Tensor
		byName[t.Name] = t
	}
	err := outfile.Write(path, sort, func(file *os.File) error {
		return gguf.Write(file, metadata, list, func(t gguf.Tensor, w io.Writer) error {
			return data(byName[t.Name], w)
		})
	})
	if err != nil {
		return fmt.Errorf("writing the synthetic model %s: %w", path, err)
	}
	return nil
}

func (s Spec) identity() []gguf.Entry {
	return []gguf.Entry{
		{Key: "general.architecture", Value: string(s.Architecture)},
		{Key: "general.name", Value: s.Name},
		{Key: "general.file_type", Value: encodings[s.Type].fileType},
		{Key: MarkerKey, Value: true},
	}
}
