package gguf

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

// rowCopier puts each tensor together again from the rows that it is shown.
type rowCopier struct {
	mu      sync.Mutex
	tensors map[string][]byte
	shown   int64
}

func (*rowCopier) RowSize(t *Tensor) int64 { return 4 * t.Shape[0] }

func (c *rowCopier) ReadRows(t *Tensor, first int64, rows []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tensors[t.Name] == nil {
		c.tensors[t.Name] = make([]byte, t.Size)
	}
	c.shown += int64(copy(c.tensors[t.Name][first*c.RowSize(t):], rows))
}

func TestAScanShowsEachRowOnceAndHashesEveryByte(t *testing.T) {
	// Rows cross the pieces, and one is longer than a piece.
	content := written(t, nil, Tensor{Name: "a", Shape: []int64{1000, 1500}}, Tensor{Name: "b", Shape: []int64{7}},
		Tensor{Name: "c", Shape: []int64{1_200_000, 2}})
	_, _ = rand.NewChaCha8([32]byte{}).Read(content[open(t, content).Tensors[0].Offset:])
	m := open(t, content)
	copier := &rowCopier{tensors: map[string][]byte{}}
	got, err := m.Scan(3, copier)
	if err != nil {
		t.Fatal(err)
	}
	var pieces []byte
	for piece := range slices.Chunk(content, 4<<20) {
		hash := sha256.Sum256(piece)
		pieces = append(pieces, hash[:]...)
	}
	want := fmt.Sprintf("%x", sha256.Sum256(pieces))
	if got != want {
		t.Errorf("the fingerprint is %s, want %s", got, want)
	}
	for _, tensor := range m.Tensors {
		copier.shown -= tensor.Size
		if !bytes.Equal(copier.tensors[tensor.Name], content[tensor.Offset:][:tensor.Size]) {
			t.Errorf("%s was shown wrongly", tensor.Name)
		}
	}
	if copier.shown != 0 {
		t.Errorf("%d bytes were shown twice", copier.shown)
	}
}
