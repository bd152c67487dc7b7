package gguf

import (
	"bytes"
	"fmt"
	"os"
	"slices"
)

// cutMatrices is how many matrices of zeros at a file's end make it a cut
// download. One is legal: a LoRA's last factor starts that way.
const cutMatrices = 2

// CheckTail refuses a model with a file that ends in zeros across two or more
// whole matrices. Download tools set aside a file's full length first, so one
// that was cut short has the right size.
func (m *Model) CheckTail() error {
	for shard, path := range m.Files {
		matrices := slices.DeleteFunc(m.inFileOrder(shard), func(t *Tensor) bool { return !t.IsMatrix() })
		if len(matrices) < cutMatrices {
			continue
		}
		first := matrices[len(matrices)-cutMatrices]
		zeros, err := endsInZeros(path, first.Offset)
		if err != nil {
			return err
		}
		if zeros {
			return fmt.Errorf("%s: the file is cut short: it ends in zeros, across all of %q and %q; download it again",
				path, first.Name, matrices[len(matrices)-1].Name)
		}
	}
	return nil
}

// IsMatrix reports whether the tensor has several rows.
func (t *Tensor) IsMatrix() bool {
	return len(t.Shape) > 1 && slices.Min(t.Shape) > 0 && slices.Max(t.Shape[1:]) > 1
}

// endsInZeros reports whether a file has only zeros from an offset on. It reads
// backward, so a whole file takes one read.
func endsInZeros(path string, from int64) (bool, error) {
	const step = 64 << 10
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false, err
	}
	buffer := make([]byte, step)
	for end := info.Size(); end > from; end -= step {
		data := buffer[:min(step, end-from)]
		if _, err := file.ReadAt(data, end-int64(len(data))); err != nil {
			return false, err
		}
		if bytes.Count(data, []byte{0}) < len(data) {
			return false, nil
		}
	}
	return true, nil
}
