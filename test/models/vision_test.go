//go:build models

package models

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/color"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

// tileSize is the side of what SmolVLM's encoder takes, in pixels.
const tileSize = 512

// The picture has the size of one slice, so that both sides see the same pixels. Flash attention
// is off, since it rounds K and V to f16, which moves a few of the encoder's columns by 4%.
func TestSmolVLMAgreesWithPyTorch(t *testing.T) {
	const repo = "HuggingFaceTB/SmolVLM-256M-Instruct"
	w := newPythonEnv(t)
	folder, model := w.convert(t, repo)
	dir := t.TempDir()
	projector := filepath.Join(dir, "mmproj.gguf")
	picture := filepath.Join(dir, "sunset.png")
	profile := filepath.Join(dir, "profile.arrow")
	must(t, os.WriteFile(projector, withoutUpscaling(t, w.convertProjector(t, repo)), 0o666))
	must(t, os.WriteFile(picture, sunset(t), 0o666))
	t.Log("\n" + run(t, testenv.Binary(t), model, "--mmproj", projector, "--image", picture, "-fa", "off",
		"--llama", testenv.Engine(t, testenv.Pinned).Dir, "--keep-tokens", "--device", "none", "-o", profile))
	t.Log("\n" + w.python(t, "vision.py", profile, "--model", folder, "--picture", picture,
		"--median", "0.001", "--worst", "0.02"))
}

// withoutUpscaling returns a projector that leaves a picture of one slice as it is. The
// published one would enlarge it to 16.
func withoutUpscaling(t *testing.T, path string) []byte {
	t.Helper()
	const key = "clip.vision.preproc_image_size"
	const typeSize = 4
	file, err := os.ReadFile(path)
	must(t, err)
	_, rest, found := bytes.Cut(file, []byte(key))
	if !found {
		t.Fatalf("%s has no %s", path, key)
	}
	binary.LittleEndian.PutUint32(rest[typeSize:], tileSize)
	return file
}

// sunset draws a sun in a shaded sky, over waves.
func sunset(t *testing.T) []byte {
	t.Helper()
	picture := image.NewRGBA(image.Rect(0, 0, tileSize, tileSize))
	for y := range tileSize {
		for x := range tileSize {
			c := color.RGBA{R: uint8(90 + y/2), G: uint8(60 + y/4 + x/16), B: uint8(200 - y/2), A: 255}
			switch {
			case y >= 320:
				wave := 40 * math.Sin(float64(y*y)/900+3*math.Sin(float64(x)/37))
				c = color.RGBA{R: uint8(50 + wave), G: uint8(80 + wave), B: uint8(150 + wave), A: 255}
			case math.Hypot(float64(x-330), float64(y-250)) < 60:
				c = color.RGBA{R: 255, G: 220, B: 90, A: 255}
			}
			picture.SetRGBA(x, y, c)
		}
	}
	var file bytes.Buffer
	must(t, png.Encode(&file, picture))
	return file.Bytes()
}
