package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
)

// The keys that tie the shards of a split model together.
const (
	KeySplitNo      = "split.no"            // uint16, from 0
	KeySplitCount   = "split.count"         // uint16
	KeySplitTensors = "split.tensors.count" // int32, over all shards
)

// ShardPath returns the path of a shard, counted from 0, as llama_split_path
// spells it.
func ShardPath(stem string, shard, count int) string {
	return fmt.Sprintf("%s-%05d-of-%05d.gguf", stem, shard+1, count)
}

// PathsOfCopy returns the names for a copy of the model that is to be called path. For a split
// model, path may come with a shard's number or without.
func (m *Model) PathsOfCopy(path string) []string {
	count := len(m.Files)
	if count == 1 {
		return []string{path}
	}
	stem := shardSuffix.ReplaceAllString(path, "")
	paths := make([]string, count)
	for shard := range paths {
		paths[shard] = ShardPath(stem, shard, count)
	}
	return paths
}

var shardSuffix = regexp.MustCompile(`(-\d{5}-of-\d{5})?(?i:\.gguf)?$`)

// split returns which shard of how many this file says that it is.
func (h *header) split() (shard, count int) {
	no, _ := h.metadata[KeySplitNo].(int64)
	of, _ := h.metadata[KeySplitCount].(int64)
	return int(no), int(of)
}

// allShards returns the headers of the model that the given file belongs to, and its
// path without shard number or extension.
func allShards(given *header) (shards []*header, stem string, err error) {
	index, count := given.split()
	if count <= 1 {
		return []*header{given}, strings.TrimSuffix(given.path, filepath.Ext(given.path)), nil
	}
	if index < 0 || index >= count {
		return nil, "", fmt.Errorf("%s: %w", given.path, damaged("it claims to be shard %d of %d", index+1, count))
	}
	suffix := ShardPath("", index, count)
	stem, ok := strings.CutSuffix(given.path, suffix)
	if !ok {
		return nil, "", fmt.Errorf(
			"%s: this is shard %d of %d, and the others are found by name; rename it to end in %s",
			given.path, index+1, count, suffix)
	}
	for i := range count {
		shard := given
		if i != index {
			if shard, err = readShard(stem, i, count); err != nil {
				return nil, "", err
			}
		}
		shards = append(shards, shard)
	}
	return shards, stem, nil
}

func readShard(stem string, index, count int) (*header, error) {
	path := ShardPath(stem, index, count)
	h, err := readHeader(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: shard %d of %d is missing; put all shards in one folder", path, index+1, count)
	}
	if err != nil {
		return nil, err
	}
	no, of := h.split()
	if no != index || of != count {
		return nil, fmt.Errorf("%s: it is not shard %d of %d, as its name says; download it again",
			path, index+1, count)
	}
	return h, nil
}
