package profile

import "slices"

// An Image identifies one of the images that every prompt of a run has.
type Image struct {
	Name   string `json:"name,omitempty"` // base name of its file
	SHA256 string `json:"sha256"`         // of the file
}

// A Slice is what an image encoder is given at a time: an image, or one of the tiles
// that it is cut into. Its embeddings take the place of tokens in a prompt. All of the
// encoder's columns for it have the position of the first.
type Slice struct {
	Image    int   `json:"image"` // index into Run.Images
	Prompt   int32 `json:"prompt"`
	Position int32 `json:"position"`
	Tokens   int   `json:"tokens"`
	// NonCausal says that the embeddings attend to each other, and so are one batch whatever -ub is.
	NonCausal bool `json:"non_causal,omitempty"`
}

// SliceAt returns the image that has a position of a prompt, and which of that image's
// slices has it. Both are None for a token of text.
func (r *Run) SliceAt(prompt, position int32) (image, slice int) {
	seen := map[int]int{}
	for _, s := range r.Slices {
		if s.Prompt != prompt {
			continue
		}
		if position >= s.Position && int(position-s.Position) < s.Tokens {
			return s.Image, seen[s.Image]
		}
		seen[s.Image]++
	}
	return None, None
}

func sameImages(a, b *Run) bool {
	return slices.EqualFunc(a.Images, b.Images, func(x, y Image) bool { return x.SHA256 == y.SHA256 })
}
