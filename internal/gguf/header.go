package gguf

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"os"
)

const (
	magic            = "GGUF"
	version          = 3
	defaultAlignment = 32 // bytes, without general.alignment
	maxDimensions    = 4  // GGML_MAX_DIMS

	// The largest models have about 100 keys and 3,000 tensors.
	maxKeys    = 1 << 16
	maxTensors = 1 << 18
)

// A header is what one file says of itself.
type header struct {
	path     string
	metadata map[string]any // scalars only
	tensors  []Tensor
	end      int64 // in bytes, before the padding that leads to the data
}

func damaged(format string, args ...any) error {
	cause := fmt.Sprintf(format, args...)
	return fmt.Errorf("the GGUF header is damaged (%s); download or convert the model again", cause)
}

func readHeader(path string) (*header, error) {
	// Opening a pipe would wait for its writer, so look first.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s: this is a directory; name a .gguf file", path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: this is a pipe or device; save the model to a file and name that", path)
	case info.Size() == 0:
		return nil, fmt.Errorf("%s: the file is empty; download the model again", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	h := &header{path: path, metadata: map[string]any{}}
	if err := h.parse(&decoder{r: bufio.NewReaderSize(f, 64<<10), size: info.Size()}); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return h, nil
}

func (h *header) parse(d *decoder) error {
	start, err := d.r.Peek(magicLookahead)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := checkMagic(start); err != nil {
		return err
	}
	d.skip(uint64(len(magic)))
	v := d.uint32()
	switch {
	case d.err != nil:
		return d.err
	case v == 2 || v == version: // they differ only in that 3 may be big-endian
	case bits.ReverseBytes32(v) == version:
		return errors.New("this GGUF file is big-endian; get the little-endian one")
	default:
		return fmt.Errorf("this is GGUF version %d, and rangeprof reads 2 and 3; convert the model again", v)
	}
	tensors := d.count("tensors", maxTensors)
	keys := d.count("keys", maxKeys)
	for i := uint64(0); i < keys && d.err == nil; i++ {
		key := d.name()
		value := d.value()
		if value != nil {
			h.metadata[key] = value
		}
	}
	for i := uint64(0); i < tensors && d.err == nil; i++ {
		h.tensors = append(h.tensors, readTensor(d))
	}
	if d.err != nil {
		return d.err
	}
	h.end = d.position
	return h.locateTensors(d.size)
}

func readTensor(d *decoder) Tensor {
	t := Tensor{Name: d.name()}
	dimensions := d.uint32()
	if dimensions > maxDimensions {
		d.fail(damaged("tensor %.80q has %d dimensions", t.Name, dimensions))
		return t
	}
	t.Shape = make([]int64, dimensions)
	for i := range t.Shape {
		t.Shape[i] = int64(d.count("elements", maxElements))
	}
	t.Type = Type(d.uint32())
	t.Offset = int64(d.count("bytes before a tensor", 8*maxElements))
	return t
}

// locateTensors counts offsets from the start of the file, fills in sizes, and
// checks that every tensor is there.
func (h *header) locateTensors(fileSize int64) error {
	alignment, ok := h.metadata["general.alignment"].(int64)
	if !ok {
		alignment = defaultAlignment
	}
	if alignment > math.MaxUint32 || bits.OnesCount64(uint64(alignment)) != 1 || alignment < 0 {
		return damaged("it gives an alignment of %d", alignment)
	}
	for i := range h.tensors {
		h.tensors[i].Offset += h.end + padding(h.end, alignment)
	}
	sorted := inFileOrder(h.tensors, 0) // Open has yet to number the shards
	var needed int64
	for i, t := range sorted {
		if t.Offset < needed {
			return damaged("tensor %.80q overlaps the one before it", t.Name)
		}
		room := fileSize - t.Offset
		if i+1 < len(sorted) {
			room = sorted[i+1].Offset - t.Offset
		}
		if err := t.setSize(room); err != nil {
			return damaged("tensor %.80q: %v", t.Name, err)
		}
		needed = t.Offset + t.Size
	}
	if needed > fileSize {
		return fmt.Errorf("the file is truncated: it has %d bytes and its tensors need %d; download it again",
			fileSize, needed)
	}
	return nil
}

// setSize sets the tensor's size, given the bytes up to whatever follows it.
func (t *Tensor) setSize(room int64) (err error) {
	t.Size, err = t.Type.Size(t.Shape)
	if _, known := layouts[t.Type]; known && t.Type < firstForkType {
		return err
	}
	if err != nil || t.Size > room {
		t.Size = max(room, 1)
	}
	return nil
}

// padding returns the bytes from n up to a multiple of alignment.
func padding(n, alignment int64) int64 { return -n & (alignment - 1) }
