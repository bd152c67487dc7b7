package gguf

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
)

// How many whole matrices of zeros in a row make a file an incomplete download. One is
// legal: a LoRA's last factor starts that way.
const (
	tailMatrices = 2 // at its end, where each expert counts
	holeMatrices = 3 // anywhere else
)

// CheckZeros refuses a model with a file that was not all downloaded. Download
// tools set aside a file's full length first, so such a file has the right size,
// with zeros at its end or, from several connections, in its middle.
func (m *Model) CheckZeros() error {
	for shard, path := range m.Files {
		matrices := slices.DeleteFunc(inFileOrder(m.Tensors, shard), func(t *Tensor) bool { return !t.IsMatrix() })
		if err := checkZeros(path, matrices); err != nil {
			return err
		}
	}
	return nil
}

func checkZeros(path string, matrices []*Tensor) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	check := func(first *Tensor, from, to int64) error {
		zeros, err := allZeros(file, from, to)
		if err != nil || !zeros {
			return err
		}
		return fmt.Errorf("%s: the file is cut short: it has only zeros across several matrices, from %q on; "+
			"download it again", path, first.Name)
	}
	wanted := int64(tailMatrices)
	for _, t := range slices.Backward(matrices) {
		if t.matrixCount() >= wanted {
			err = check(t, t.Offset+t.Size-wanted*t.Size/t.matrixCount(), info.Size())
			break
		}
		wanted -= t.matrixCount()
	}
	for i := 0; i+holeMatrices <= len(matrices) && err == nil; i++ {
		last := matrices[i+holeMatrices-1]
		err = check(matrices[i], matrices[i].Offset, last.Offset+last.Size)
	}
	return err
}

// matrixCount returns how many matrices the tensor is a stack of.
func (t *Tensor) matrixCount() int64 {
	if len(t.Shape) == 3 && strings.HasSuffix(t.Name, "_exps.weight") {
		return t.Shape[2]
	}
	return 1
}

// IsMatrix reports whether the tensor has several rows.
func (t *Tensor) IsMatrix() bool {
	return len(t.Shape) > 1 && slices.Min(t.Shape) > 0 && slices.Max(t.Shape[1:]) > 1
}

// allZeros reports whether a part of a file has only zeros. A whole file takes one small read.
func allZeros(file *os.File, from, to int64) (bool, error) {
	buffer := make([]byte, 4<<10)
	for ; from < to; from += int64(len(buffer)) {
		data := buffer[:min(int64(len(buffer)), to-from)]
		if _, err := file.ReadAt(data, from); err != nil {
			return false, err
		}
		if bytes.Count(data, []byte{0}) < len(data) {
			return false, nil
		}
	}
	return true, nil
}
