//go:build cgo

package llama

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// Vision is the images that go into every prompt, and how they are encoded.
type Vision struct {
	Projector string // its file, or empty for a run of text alone
	Images    []Image
	OnCPU     bool // the encoder stays there though the model has a GPU
	// MinTokens and MaxTokens limit an image, where its size is not fixed. 0 is the model's own limit.
	MinTokens, MaxTokens int
}

// An Image is the contents of a file, which may have been a pipe.
type Image struct {
	Path string
	Data []byte
}

func (v Vision) describe(withNames bool) (images []profile.Image) {
	for _, image := range v.Images {
		hash := sha256.Sum256(image.Data)
		described := profile.Image{SHA256: hex.EncodeToString(hash[:])}
		if withNames {
			described.Name = filepath.Base(image.Path)
		}
		images = append(images, described)
	}
	return images
}

// An imageEncoder is a session's loaded projector.
type imageEncoder struct {
	*ggml.Projector
	hook hook.ImageHook

	slices []profile.Slice // of every prompt
	lag    int32           // how far the chunk's images have put the cache's positions behind the prompt's
}

// projectorFile is for a session with images.
func (s *Session) projectorFile() *gguf.Model { return s.Weights[len(s.Weights)-1] }

// encoderBytes returns what the projector's weights will take of the first GPU.
func (s *Session) encoderBytes() (size int64) {
	if s.options.Vision.Projector == "" || s.options.Vision.OnCPU {
		return 0
	}
	for _, t := range s.projectorFile().Tensors {
		size += t.Size
	}
	return size
}

// wholeBatch returns the most embeddings of an image that must run as one batch.
func (s *Session) wholeBatch() (tokens int) {
	if s.encoder == nil {
		return 0
	}
	for _, slice := range s.encoder.slices {
		if slice.NonCausal {
			tokens = max(tokens, slice.Tokens)
		}
	}
	return tokens
}

// loadProjector loads the projector, and decodes the images.
func (s *Session) loadProjector() (err error) {
	v := s.options.Vision
	if s.IsEncoder() {
		return errors.New("--mmproj: this model is an encoder, and images go to a model that generates text")
	}
	e := &imageEncoder{}
	o := ggml.ProjectorOptions{
		Library:   mtmdBeside(s.options.Library),
		UseGPU:    len(s.GPUs) > 0 && !v.OnCPU,
		Threads:   s.Settings.Threads,
		Flash:     flashModes[s.options.Flash],
		MinTokens: v.MinTokens,
		MaxTokens: v.MaxTokens,
		Callback:  &e.hook,
	}
	if o.UseGPU && s.loaded.Devices != nil {
		o.Device = s.GPUs[0]
	}
	e.Projector, err = s.Model.LoadProjector(v.Projector, o)
	if errors.Is(err, ggml.ErrFailed) {
		return fmt.Errorf("%s: %w; %s", v.Projector, err, s.whyNoProjector())
	}
	if err != nil {
		return err
	}
	for _, image := range v.Images {
		if !e.AddImage(image.Data) {
			return fmt.Errorf("--image %s: llama.cpp cannot read it as an image; "+
				"give a whole PNG, JPEG, BMP or GIF file", image.Path)
		}
	}
	s.encoder = e
	return nil
}

// mtmdBeside returns where libmtmd is installed with a libllama. It has the same ending,
// since a package without headers has only the names with a version.
func mtmdBeside(libllama string) string {
	folder, name := filepath.Split(libllama)
	ending := strings.TrimPrefix(name, "libllama")
	for _, pattern := range []string{ending, ".so", ".dylib", ".so.*", ".*.dylib"} {
		if found, _ := fs.Glob(os.DirFS(cmp.Or(folder, ".")), "libmtmd"+pattern); found != nil {
			return folder + found[0]
		}
	}
	return folder + "libmtmd" + ending
}

const useOwnProjector = "give the mmproj file that was published with this model"

func (s *Session) whyNoProjector() string {
	made, _ := s.projectorFile().Int("clip.vision.projection_dim")
	taken, _ := s.Files.Int(s.Files.Architecture + ".embedding_length")
	if made != 0 && made != taken {
		return fmt.Sprintf("it seems to be another model's, with embeddings of %d where this one takes %d; %s",
			made, taken, useOwnProjector)
	}
	return useOwnProjector + ", or try a later llama.cpp"
}

// planImageChunks makes one chunk of each prompt and the images. It is never cut, since
// the text after a cut would not see them.
func (s *Session) planImageChunks(prompts []prompt.Prompt) error {
	if err := s.loadProjector(); err != nil {
		return err
	}
	for i, p := range prompts {
		if i > 0 && i == s.options.MaxChunks {
			s.Settings.FirstChunks = i
			break
		}
		text, err := s.textWithMarkers(p)
		if err != nil {
			return err
		}
		c, err := s.imageChunk(int32(i), text)
		if err != nil {
			return fmt.Errorf("%s: %w", p.Label(), err)
		}
		s.Settings.Context = max(s.Settings.Context, c.Len())
		s.Chunks = append(s.Chunks, c)
		s.addPrompt(p, c.Tokens)
	}
	return s.checkPositions()
}

func (s *Session) imageChunk(index int32, text string) (Chunk, error) {
	parts, free, err := s.encoder.Tokenize(text)
	if err != nil {
		return Chunk{}, err
	}
	defer free() // a large image's slices take 50 MB, so they are made again when they run
	c := Chunk{Prompt: index, Generate: max(0, s.options.Generate), marked: text}
	for _, part := range parts {
		if slices.Contains(part.Tokens, profile.None) {
			return c, fmt.Errorf("the model lacks the tokens that %s puts around an image; %s",
				s.options.Vision.Projector, useOwnProjector)
		}
		if part.Tokens == nil {
			slice := profile.Slice{
				Image: part.Image, Prompt: index, Position: int32(len(c.Tokens)), Tokens: part.Len,
				NonCausal: part.NonCausal,
			}
			s.encoder.slices = append(s.encoder.slices, slice)
			part.Tokens = slices.Repeat([]int32{profile.None}, part.Len)
		}
		c.Tokens = append(c.Tokens, part.Tokens...)
	}
	room := cmp.Or(s.options.Context, max(DefaultContext, min(s.Model.TrainedContext(), maxWholePrompt)))
	if len(c.Tokens) < room {
		c.Generate = min(c.Generate, room-len(c.Tokens))
	}
	if c.Len() > room {
		return c, fmt.Errorf("with its images it takes %d tokens, and cannot be cut to fit %d; give -c %[1]d",
			c.Len(), room)
	}
	return c, nil
}

// textWithMarkers renders a prompt. The images lead it unless it has markers of its own.
func (s *Session) textWithMarkers(p prompt.Prompt) (string, error) {
	marker := s.encoder.Marker()
	images := len(s.options.Vision.Images)
	text, err := s.promptText(p)
	if err == nil && !strings.Contains(text, marker) {
		text, err = s.promptText(p.WithMarkers(strings.Repeat(marker, images)))
	}
	if markers := strings.Count(text, marker); err == nil && markers != images {
		return "", fmt.Errorf("%s has %s for %s; give one %s for each --image, or none",
			p.Label(), words.Count(markers, "marker"), words.Count(images, "image"), marker)
	}
	return text, err
}
