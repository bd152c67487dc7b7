//go:build cgo

package fuzz

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// FuzzStream checks that whatever the engine's process sends, a profile that is
// sealed from it can be read.
func FuzzStream(f *testing.F) {
	var seed bytes.Buffer
	s := stream.NewSender(&seed)
	if err := errors.Join(
		s.Send(stream.Update{
			Setup:    &stream.Setup{PromptTokens: []int{2}},
			Progress: &stream.Progress{TokensPlanned: 2, ChunksPlanned: 1},
		}),
		s.Cover(hook.Coverage{Sites: []profile.Site{{Name: "output", Role: "output", Layer: profile.None}}}),
		s.Append(&profile.Block{
			Kind: profile.Input, Phase: profile.PhasePrompt, Position: []int32{0, 1}, Head: []int32{3, 4},
			MaxAbs: []float32{1, 2}, RMS: []float32{1, 1}, Nonfinite: []int32{0, 0},
		}),
		s.Send(stream.Update{
			Progress: &stream.Progress{Tokens: 2, TokensPlanned: 2, ChunksDone: 1, ChunksPlanned: 1},
			Last:     true,
		}),
	); err != nil {
		f.Fatal(err)
	}
	addSeed(f, seed.Bytes())
	f.Fuzz(func(t *testing.T, format uint8, data []byte) {
		run := profile.Run{Kinds: []profile.Kind{profile.Input}}
		w, err := profile.Create(filepath.Join(t.TempDir(), "p.arrow"), run)
		if err != nil {
			t.Fatal(err)
		}
		defer w.Discard()
		withinBudget(t, func() {
			stopped := stream.Receive(bytes.NewReader(data), &run, w)
			finished := stream.Finish(w, run, stopped)
			verdict, read := printReport(t, w.Path(), gate.Policy{}, format)
			if finished == nil && !read || stopped != nil && read && verdict == profile.Pass {
				t.Errorf("the stream ended with %v; the profile is read: %v, with verdict %v", stopped, read, verdict)
			}
		})
	})
}
