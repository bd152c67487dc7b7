package gguf

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
)

// sampleSize is in bytes.
const sampleSize = 1024

// Fingerprint returns 32 hex digits that identify the model, whatever its
// files are called. They are a SHA-256 over each shard's header and over 1 KiB
// from the start, the middle and the end of every tensor. That is a few
// megabytes of a 100 GB model, and still tells fine-tunes of one base apart,
// since training moves nearly every weight of the tensors that it touches. It
// is no checksum: a change between the samples goes unseen.
func (m *Model) Fingerprint() (string, error) {
	hash := sha256.New()
	for shard, path := range m.Files {
		if err := m.sampleShard(hash, shard); err != nil {
			return "", fmt.Errorf("%s: taking its fingerprint: %w", path, err)
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), nil
}

func (m *Model) sampleShard(w io.Writer, shard int) error {
	f, err := os.Open(m.Files[shard])
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.CopyN(w, f, m.headerEnds[shard]); err != nil {
		return err
	}
	for _, t := range m.Tensors {
		if t.Shard != shard {
			continue
		}
		n := min(t.Size, sampleSize)
		for _, at := range []int64{0, (t.Size - n) / 2, t.Size - n} {
			if _, err := io.CopyN(w, io.NewSectionReader(f, t.Offset+at, n), n); err != nil {
				return err
			}
		}
	}
	return nil
}
