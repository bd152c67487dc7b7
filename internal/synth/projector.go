package synth

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A Projector is a value of clip.projector_type.
type Projector string

// The projectors that a Spec can have.
const (
	// Gemma3Projector takes images of one size, and its embeddings attend to each other.
	Gemma3Projector Projector = "gemma3"
	// Qwen2VLProjector takes images of any size, and goes with M-RoPE.
	Qwen2VLProjector Projector = "qwen2vl_merger"
)

// The shape of every image encoder.
const (
	ImageSize    = 32 // pixels on a side
	PatchSize    = 4
	MergeSize    = 2 // patches on a side that make one embedding
	VisionLayers = 2
	VisionWidth  = 64
	VisionHeads  = 2

	visionFeedForward = 96
)

// Seeing returns a tiny Llama with Gemma 3's kind of projector.
func Seeing() Spec {
	s := Dense()
	s.Name = "synthetic-seeing"
	s.Layers = 2
	s.Projector = Gemma3Projector
	return s
}

// SeeingGrid returns a tiny Qwen2-VL, which gives an image's embeddings rows and columns for positions.
func SeeingGrid() Spec {
	s := Seeing()
	s.Name = "synthetic-seeing-grid"
	s.Architecture = Qwen2VL
	s.Heads = s.Width / s.HeadSize
	s.Projector = Qwen2VLProjector
	return s
}

func (l *layout) qwen2VL() {
	// The fastest channels turn most, so each axis is given some that tell.
	l.set("rope.dimension_sections", []int32{2, 2, int32(l.HeadSize/2 - 4), 0})
	l.decoder(l.feedForward, func(block string) {
		l.bias(block+"attn_q", l.allHeads())
		l.bias(block+"attn_k", l.KVHeads*l.HeadSize)
		l.bias(block+"attn_v", l.KVHeads*l.HeadSize)
	})
}

// Picture returns a picture of random pixels, and its PNG file.
func Picture(seed uint64, width, height int) (*image.RGBA, []byte) {
	picture := image.NewRGBA(image.Rect(0, 0, width, height))
	random := Spec{Seed: seed}.random("picture")
	for pixel := range slices.Chunk(picture.Pix, 4) {
		copy(pixel, []byte{byte(random.Uint32()), byte(random.Uint32()), byte(random.Uint32()), 255})
	}
	var file bytes.Buffer
	_ = png.Encode(&file, picture) // a buffer never fails
	return picture, file.Bytes()
}

// WriteProjector saves the model's image encoder and projector, whole or not at all.
func (s Spec) WriteProjector(path string) error {
	if s.Projector == "" {
		return fmt.Errorf("synthetic model %q has no projector", s.Name)
	}
	data, err := s.tensorWriter()
	if err != nil {
		return err
	}
	half := []float32{0.5, 0.5, 0.5}
	metadata := []gguf.Entry{
		{Key: "general.architecture", Value: "clip"},
		{Key: MarkerKey, Value: true},
		{Key: "clip.projector_type", Value: string(s.Projector)},
		{Key: "clip.has_vision_encoder", Value: true},
		{Key: "clip.use_silu", Value: true}, // ggml's GELU goes through a table of f16
		{Key: "clip.vision.image_size", Value: uint32(ImageSize)},
		{Key: "clip.vision.image_mean", Value: half},
		{Key: "clip.vision.image_std", Value: half},
		{Key: "clip.vision.patch_size", Value: uint32(PatchSize)},
		{Key: "clip.vision.block_count", Value: uint32(VisionLayers)},
		{Key: "clip.vision.embedding_length", Value: uint32(VisionWidth)},
		{Key: "clip.vision.feed_forward_length", Value: uint32(visionFeedForward)},
		{Key: "clip.vision.attention.head_count", Value: uint32(VisionHeads)},
		{Key: "clip.vision.attention.layer_norm_epsilon", Value: float32(NormEpsilon)},
		{Key: "clip.vision.projection_dim", Value: uint32(s.Width)},
		{Key: "clip.vision.projector.scale_factor", Value: uint32(MergeSize)},
	}
	return writeFile(path, anyGGUF, metadata, s.projector(), data)
}

// projector returns the tensors of the projector's file. No graph reads v.spare.weight.
func (s Spec) projector() []tensor {
	if s.Projector == "" {
		return nil
	}
	l := layout{Spec: s}
	kernel := func(name string) { l.add(name, gguf.F32, 0, 0.25, PatchSize, PatchSize, 3, VisionWidth) }
	kernel("v.patch_embd.weight")
	for layer := range VisionLayers {
		block := "v." + blockName(layer)
		l.norm(block+"ln1", VisionWidth)
		for _, role := range []string{"attn_q", "attn_k", "attn_v", "attn_out"} {
			l.linear(block+role, VisionWidth, VisionWidth)
		}
		l.norm(block+"ln2", VisionWidth)
		l.linear(block+"ffn_up", VisionWidth, visionFeedForward)
		l.linear(block+"ffn_down", visionFeedForward, VisionWidth)
	}
	l.norm("v.post_ln", VisionWidth)
	l.matrix("v.spare", VisionWidth, VisionWidth)
	if s.Projector == Qwen2VLProjector {
		const merged = MergeSize * MergeSize * VisionWidth
		kernel("v.patch_embd.weight.1")
		l.linear("mm.0", merged, merged)
		l.linear("mm.2", merged, s.Width)
		return l.tensors
	}
	l.add("v.position_embd.weight", gguf.F32, 0, 1, VisionWidth, ImageSize/PatchSize*ImageSize/PatchSize)
	l.norm("mm.soft_emb_norm", VisionWidth)
	l.matrix("mm.input_projection", s.Width, VisionWidth) // it is stored transposed
	return l.tensors
}

func (l *layout) linear(site string, from, to int) {
	l.matrix(site, from, to)
	l.bias(site, to)
}
