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
	m, copier := open(t, content), &rowCopier{tensors: map[string][]byte{}}
	got, err := m.Scan(3, copier)
	if err != nil {
		t.Fatal(err)
	}
	var pieces []byte
	for piece := range slices.Chunk(content, 4<<20) {
		hash := sha256.Sum256(piece)
		pieces = append(pieces, hash[:]...)
	}
	if want := fmt.Sprintf("%x", sha256.Sum256(pieces)); got != want {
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

func TestZerosAcrossTwoMatricesAreACutDownload(t *testing.T) {
	matrix := func(name string) Tensor { return Tensor{Name: name, Shape: []int64{256, 100}} }
	whole := written(t, nil, matrix("a"), matrix("b"), Tensor{Name: "norm", Shape: []int64{256}}, matrix("c"))
	tensors := open(t, whole).Tensors
	for from, cut := range map[int64]bool{
		tensors[3].Offset: false, tensors[1].Offset + 1: false, tensors[1].Offset: true, tensors[0].Offset + 9: true,
	} {
		content := slices.Clone(whole)
		copy(content[tensors[0].Offset:], bytes.Repeat([]byte{1}, len(content)))
		clear(content[from:])
		if err := open(t, content).CheckZeros(); (err != nil) != cut {
			t.Errorf("zeros from byte %d give %v", from, err)
		}
	}
}

func TestZerosAcrossExpertsOrInTheMiddleAreACutDownload(t *testing.T) {
	matrix := func(name string) Tensor { return Tensor{Name: name, Shape: []int64{256, 100}} }
	stack := Tensor{Name: "up_exps.weight", Shape: []int64{256, 10, 4}}
	whole := written(t, nil, matrix("a"), matrix("b"), matrix("c"), matrix("d"), stack)
	tensors := open(t, whole).Tensors
	end, expert := int64(len(whole)), tensors[4].Size/4
	for zeros, cut := range map[[2]int64]bool{
		{end - expert, end}:                    false,
		{end - 2*expert, end}:                  true,
		{tensors[1].Offset, tensors[3].Offset}: false,
		{tensors[1].Offset, tensors[4].Offset}: true,
	} {
		content := slices.Clone(whole)
		copy(content[tensors[0].Offset:], bytes.Repeat([]byte{1}, len(content)))
		clear(content[zeros[0]:zeros[1]])
		if err := open(t, content).CheckZeros(); (err != nil) != cut {
			t.Errorf("zeros in bytes %d give %v", zeros, err)
		}
	}
}
