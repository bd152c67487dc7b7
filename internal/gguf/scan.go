package gguf

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sort"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/rangeprof/rangeprof/internal/cache"
)

// pieceSize is how many bytes a thread reads and hashes at a time. It is part of
// what a fingerprint means, so it cannot change.
const pieceSize = 4 << 20

// A RowReader is shown the rows of a model's tensors during a Scan.
type RowReader interface {
	// RowSize returns the bytes in one row of t, or 0 to skip t.
	RowSize(t *Tensor) int64
	// ReadRows takes whole rows of t, from the first'th. Calls overlap, in any order.
	ReadRows(t *Tensor, first int64, rows []byte)
}

// Fingerprint returns 64 hex digits that identify every byte of the model,
// whatever its files are called. It reads them all, unless it has before.
func (m *Model) Fingerprint() (string, error) {
	return cache.Memoize("fingerprint", m.Files, func() (string, error) {
		return m.Scan(runtime.GOMAXPROCS(0), nil)
	})
}

// Scan reads the model's files once, on several threads and in fixed memory. It
// shows their rows to reader, which may be nil, and returns the fingerprint.
//
// That is a SHA-256 over the SHA-256 of each 4 MiB of each file. One hash over
// all the bytes would be limited to one core, which is slower than a disk.
func (m *Model) Scan(threads int, reader RowReader) (fingerprint string, err error) {
	hash := sha256.New()
	for shard, path := range m.Files {
		pieces, err := m.scanShard(shard, threads, reader)
		if err != nil {
			return "", fmt.Errorf("%s: reading its weights: %w", path, err)
		}
		for _, piece := range pieces {
			hash.Write(piece[:])
		}
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// inFileOrder returns the tensors of one shard.
func inFileOrder(all []Tensor, shard int) (tensors []*Tensor) {
	for i := range all {
		if all[i].Shard == shard {
			tensors = append(tensors, &all[i])
		}
	}
	slices.SortStableFunc(tensors, func(a, b *Tensor) int { return cmp.Compare(a.Offset, b.Offset) })
	return tensors
}

// A shardScan is the reading of one file.
type shardScan struct {
	file    *os.File
	size    int64
	tensors []*Tensor
	reader  RowReader
}

func (m *Model) scanShard(shard, threads int, reader RowReader) ([][sha256.Size]byte, error) {
	file, err := os.Open(m.Files[shard])
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	scan := shardScan{file: file, size: info.Size(), reader: reader}
	if reader != nil {
		scan.tensors = inFileOrder(m.Tensors, shard)
	}
	hashes := make([][sha256.Size]byte, (scan.size+pieceSize-1)/pieceSize)
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(context.Background())
	for range min(threads, len(hashes)) {
		group.Go(func() (err error) {
			var buffer []byte
			for err == nil && ctx.Err() == nil {
				piece := taken.Add(1) - 1
				if piece >= int64(len(hashes)) {
					break
				}
				hashes[piece], err = scan.readPiece(piece*pieceSize, &buffer)
			}
			return err
		})
	}
	return hashes, group.Wait()
}

// A rowRange is the rows of one tensor that start within a piece.
type rowRange struct {
	tensor   *Tensor
	first    int64
	from, to int64 // in the file
}

// readPiece hashes a piece, and shows the rows that start in it. The last of
// those may reach into the next piece.
func (s *shardScan) readPiece(start int64, buffer *[]byte) (hash [sha256.Size]byte, err error) {
	end := min(start+pieceSize, s.size)
	ranges := s.rowsStartingIn(start, end)
	readEnd := end
	for _, r := range ranges {
		readEnd = max(readEnd, r.to)
	}
	*buffer = slices.Grow((*buffer)[:0], int(readEnd-start))
	data := (*buffer)[:readEnd-start]
	if _, err := s.file.ReadAt(data, start); err != nil {
		return hash, err
	}
	for _, r := range ranges {
		s.reader.ReadRows(r.tensor, r.first, data[r.from-start:r.to-start])
	}
	return sha256.Sum256(data[:end-start]), nil
}

func (s *shardScan) rowsStartingIn(start, end int64) (ranges []rowRange) {
	skipped := sort.Search(len(s.tensors), func(i int) bool { return s.tensors[i].Offset+s.tensors[i].Size > start })
	for _, t := range s.tensors[skipped:] {
		if t.Offset >= end {
			break
		}
		size := s.reader.RowSize(t)
		if size == 0 {
			continue
		}
		rowsBefore := func(at int64) int64 { return min(t.Size/size, (max(0, at-t.Offset)+size-1)/size) }
		first, last := rowsBefore(start), rowsBefore(end)
		if first < last {
			ranges = append(ranges, rowRange{t, first, t.Offset + first*size, t.Offset + last*size})
		}
	}
	return ranges
}
