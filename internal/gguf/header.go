package gguf

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"os"
	"slices"
)

const (
	magic            = "GGUF"
	version          = 3
	keyAlignment     = "general.alignment"
	defaultAlignment = 32 // bytes, without that key
	maxDimensions    = 4  // GGML_MAX_DIMS

	// The largest models have about 100 keys and 3,000 tensors.
	maxKeys    = 1 << 16
	maxTensors = 1 << 18
)

// A header is what one file says of itself.
type header struct {
	path      string
	info      os.FileInfo       // from before it was read
	metadata  map[string]any    // scalars only
	values    map[string]extent // where each key's type and value are stored
	tensors   []Tensor
	keys      uint64
	keysEnd   int64 // in bytes
	end       int64 // in bytes, before the padding that leads to the data
	alignment int64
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
	h := &header{path: path, info: info, metadata: map[string]any{}, values: map[string]extent{}}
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
	h.keys = d.count("keys", maxKeys)
	for i := uint64(0); i < h.keys && d.err == nil; i++ {
		key := d.name()
		from := d.position
		value := d.value()
		h.values[key] = extent{from, d.position}
		if value != nil {
			h.metadata[key] = value
		}
	}
	h.keysEnd = d.position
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
	alignment, ok := h.metadata[keyAlignment].(int64)
	if !ok {
		alignment = defaultAlignment
	}
	if alignment > math.MaxUint32 || bits.OnesCount64(uint64(alignment)) != 1 || alignment < 0 {
		return damaged("it gives an alignment of %d", alignment)
	}
	h.alignment = alignment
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

// magicLookahead is how many bytes checkMagic wants to see.
const magicLookahead = 256

// checkMagic returns an error unless start is how a GGUF file starts. It names
// the files that most often get mistaken for one.
func checkMagic(start []byte) error {
	startsWith := func(p []byte, prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(p, []byte(prefix)) })
	}
	text := bytes.ToLower(bytes.TrimLeft(start, "\ufeff \t\r\n"))
	switch {
	case startsWith(start, magic), startsWith([]byte(magic), string(start)):
		return nil // a file cut inside the magic is truncated, which the decoder will say
	case startsWith(text, "version https://git-lfs"):
		return errors.New("this is a Git LFS pointer, not a GGUF model; fetch the file itself with git lfs pull")
	case startsWith(text, "<!doctype html", "<html"):
		return errors.New("this is an HTML page, not a GGUF model; download the file itself, not the page about it")
	case startsWith(start[min(len(start), 4):], "\x00\x00\x00\x00{"): // a 64-bit length, then JSON
		return errors.New("this is a safetensors file, not a GGUF model; " +
			"convert it with llama.cpp's convert_hf_to_gguf.py")
	case startsWith(start, "PK\x03\x04"):
		return errors.New("this is a zip archive or PyTorch checkpoint, not a GGUF model; unpack or convert it")
	case startsWith(start, "lmgg", "fmgg", "tjgg"): // ggml, ggmf and ggjt as little-endian words
		return errors.New("this is the older GGML format, not a GGUF model; convert the model again")
	case startsWith(start, "ARROW1"):
		return errors.New("this is an Arrow file, not a GGUF model; read a profile with rangeprof report")
	}
	return errors.New("this is not a GGUF model, which would start with the letters GGUF; name a .gguf file")
}
