package synth

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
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

// Write saves the model as Files(path). Each file appears whole or not at all.
func (s Spec) Write(path string) error {
	data, err := s.source()
	if err != nil {
		return err
	}
	tensors, files := s.tensors(), s.Files(path)
	for i, file := range files {
		var metadata []gguf.Entry
		if i == 0 {
			metadata = append(s.metadata(), s.tokenizerMetadata()...)
		}
		if len(files) > 1 {
			metadata = append(metadata,
				gguf.Entry{Key: gguf.KeySplitNo, Value: uint16(i)},
				gguf.Entry{Key: gguf.KeySplitCount, Value: uint16(len(files))},
				gguf.Entry{Key: gguf.KeySplitTensors, Value: int32(len(tensors))})
		}
		share := tensors[i*len(tensors)/len(files) : (i+1)*len(tensors)/len(files)]
		if err := writeWhole(file, func(w io.Writer) error { return gguf.Write(w, metadata, share, data) }); err != nil {
			return fmt.Errorf("writing the synthetic model %s: %w", file, err)
		}
	}
	return nil
}

func writeWhole(path string, write func(io.Writer) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.part")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(write(f), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func (s Spec) metadata() []gguf.Entry {
	prefix := string(s.Architecture) + "."
	entries := []gguf.Entry{
		{Key: "general.architecture", Value: string(s.Architecture)},
		{Key: "general.name", Value: s.Name},
		{Key: "general.file_type", Value: encodings[s.Type].fileType},
		{Key: MarkerKey, Value: true},
		{Key: prefix + "rope.freq_base", Value: float32(RopeBase)},
		{Key: prefix + "attention.layer_norm_rms_epsilon", Value: float32(NormEpsilon)},
	}
	count := func(key string, n int) {
		entries = append(entries, gguf.Entry{Key: prefix + key, Value: uint32(n)})
	}
	count("block_count", s.Layers)
	count("context_length", s.TrainedContext)
	count("embedding_length", s.Width)
	count("feed_forward_length", s.FeedForward)
	count("attention.head_count", s.Heads)
	count("attention.head_count_kv", s.KVHeads)
	count("attention.key_length", s.HeadSize)
	count("attention.value_length", s.HeadSize)
	count("rope.dimension_count", s.HeadSize)
	if s.Experts > 0 {
		count("expert_count", s.Experts)
		count("expert_used_count", s.ExpertsUsed)
		count("expert_feed_forward_length", s.FeedForward)
	}
	return entries
}
