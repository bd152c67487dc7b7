//go:build cgo

package ggml

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"unsafe"
)

// Marker returns the text that stands for an image in a prompt.
func (*Projector) Marker() string { return mtmd.marker.call().string() }

// AddImage decodes the bytes of a file, and reports whether they are a still image.
// The n'th image that is added goes to a prompt's n'th marker.
func (p *Projector) AddImage(file []byte) bool {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	// Later builds also take a flag and options for video, and return one more word.
	args := [4]uintptr{p.address, uintptr(pin(&pinner, file)), uintptr(len(file))}
	image := uintptr(mtmd.decodeImage.callFourWordsStruct(args, new(blob)))
	// A video has no size until it is read.
	if image == 0 || mtmd.isAudio.call(image).bool() || mtmd.imageWidth.call(image).int() == 0 {
		return false
	}
	mtmd.setImageID.call(image, uintptr(cString(strconv.Itoa(len(p.images)))))
	p.images = append(p.images, image)
	return true
}

// A Part is a run of a prompt's tokens, or an image or one of the slices that it is cut into.
type Part struct {
	Tokens []int32 // nil for a slice
	Len    int     // in tokens or embeddings
	// Span is how far it moves the model's position on. With M-RoPE, a slice's is less than its Len.
	Span      int
	Image     int  // which of the images a slice is of
	NonCausal bool // a slice's embeddings attend to each other, so they must be one batch

	chunk uintptr
}

// Tokenize cuts text at its markers, and prepares the images for the encoder. Like
// [Vocabulary.Tokenize], it adds and parses special tokens. After free, no part can be
// encoded or asked for its positions.
func (p *Projector) Tokenize(text string) (parts []Part, free func(), err error) {
	chunks := uintptr(mtmd.chunksNew.call())
	free = func() { mtmd.chunksFree.call(chunks) }
	const addAndParse = 0x0101 // two bools
	fields := []uint64{addAndParse}
	if p.textHasLength() {
		fields = []uint64{uint64(len(text)), addAndParse}
	}
	if status := p.tokenize(chunks, text, fields, p.images); status != 0 {
		free()
		return nil, nil, fmt.Errorf("%w to prepare the images (status %d)", ErrFailed, status)
	}
	for i := range mtmd.chunksLen.call(chunks) {
		parts = append(parts, p.part(uintptr(mtmd.chunk.call(chunks, uintptr(i)))))
	}
	return parts, free, nil
}

// textHasLength reports whether mtmd_input_text has text_len. If so, a struct that is
// zeros after its pointer is an empty text.
func (p *Projector) textHasLength() bool {
	chunks := uintptr(mtmd.chunksNew.call())
	defer mtmd.chunksFree.call(chunks)
	p.tokenize(chunks, "text", nil, nil)
	return mtmd.chunksLen.call(chunks) == 0
}

// tokenize passes an mtmd_input_text that has the given words after its pointer.
func (p *Projector) tokenize(chunks uintptr, text string, fields []uint64, images []uintptr) (status int) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	input := blob{pin(&pinner, append([]byte(text), 0))}
	copy(input[1:], fields)
	return mtmd.tokenize.call(p.address, chunks, uintptr(unsafe.Pointer(&input)),
		uintptr(pin(&pinner, images)), uintptr(len(images))).int()
}

func (p *Projector) part(chunk uintptr) Part {
	part := Part{Len: mtmd.chunkTokens.call(chunk).int(), Span: mtmd.chunkPositions.call(chunk).int(), chunk: chunk}
	if mtmd.chunkImage.call(chunk) == 0 {
		tokens := mtmd.chunkText.call(chunk, uintptr(unsafe.Pointer(new(uint64)))).pointer()
		part.Tokens = append([]int32{}, unsafe.Slice((*int32)(tokens), part.Len)...)
		return part
	}
	part.Image, _ = strconv.Atoi(mtmd.chunkID.call(chunk).string()) // AddImage wrote it
	part.NonCausal = mtmd.nonCausal.call(p.address, chunk).bool()
	return part
}

// Encode runs the encoder and the projector on a slice, in one graph or several. It
// returns the slice as the model's input, for a place in the cache from position first on.
func (p *Projector) Encode(slice Part, first int32) (Input, error) {
	if status := mtmd.encode.call(p.address, slice.chunk).int(); status != 0 {
		return Input{}, fmt.Errorf("%w to encode an image (status %d)", ErrFailed, status)
	}
	embeddings := unsafe.Slice((*float32)(mtmd.embeddings.call(p.address).pointer()), slice.Len*p.width)
	in := Input{Embeddings: slices.Clone(embeddings), Width: p.width}
	if !p.grid.present() {
		in.Positions = Consecutive(first, slice.Len)
		return in, nil
	}
	cells := make([]struct{ t, x, y, z int32 }, slice.Len) // struct mtmd_decoder_pos
	p.grid.call(uintptr(mtmd.chunkImage.call(slice.chunk)), uintptr(first), uintptr(unsafe.Pointer(&cells[0])))
	in.Positions = make([]int32, maxAxes*slice.Len)
	for i, cell := range cells {
		for axis, position := range [maxAxes]int32{cell.t, cell.y, cell.x, cell.z} {
			in.Positions[axis*slice.Len+i] = position
		}
	}
	return in, nil
}

// Rows returns n rows of an input of embeddings, from first on.
func (in Input) Rows(first, n int) Input {
	part := Input{Embeddings: in.Embeddings[first*in.Width:][:n*in.Width], Width: in.Width}
	for axis := range slices.Chunk(in.Positions, in.rows()) {
		part.Positions = append(part.Positions, axis[first:first+n]...)
	}
	return part
}
