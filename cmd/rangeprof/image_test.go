//go:build cgo && unix

package main

import (
	"os"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rangeprof/rangeprof/internal/synth"
)

// scriptWriteImages writes a model that sees, its projector and two others, and two pictures.
func scriptWriteImages(ts *testscript.TestScript, _ bool, _ []string) {
	spec := synth.Seeing()
	wide := spec
	wide.Width *= 2
	ts.Check(spec.Write(ts.MkAbs("seeing.gguf")))
	ts.Check(spec.WriteProjector(ts.MkAbs("mmproj.gguf")))
	ts.Check(spec.Scaled("v.post_ln.weight", 2).WriteProjector(ts.MkAbs("mmproj-retrained.gguf")))
	ts.Check(wide.WriteProjector(ts.MkAbs("mmproj-wide.gguf")))
	for seed, name := range []string{"a.png", "b.png"} {
		_, file := synth.Picture(uint64(seed), synth.ImageSize, synth.ImageSize)
		ts.Check(os.WriteFile(ts.MkAbs(name), file, 0o666))
	}
}
