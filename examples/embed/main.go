//go:build cgo

// Embed shows how a Go program uses hook and profile itself, with no attach: it
// runs a text through a model, saves the profile and holds it to f16.
//
//	embed LLAMA_DIR MODEL.gguf TEXT OUT.arrow
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/profile"
)

func main() {
	err := errors.New("usage: embed LLAMA_DIR MODEL.gguf TEXT OUT.arrow")
	if len(os.Args) == 5 {
		if err = record(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err == nil {
			err = judge(os.Args[4])
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "embed:", err)
		os.Exit(2)
	}
}

// A sink joins the recorder to the profile's writer.
type sink struct {
	*profile.Writer
	run profile.Run
}

func (s *sink) Cover(c hook.Coverage) error {
	c.Apply(&s.run)
	return s.Update(s.run)
}

func record(dir, file, text, out string) error {
	engine, err := install.Find(context.Background(), install.Options{Dir: dir})
	if err != nil {
		return err
	}
	if err := ggml.LoadLlama(engine.Library, engine.PluginDirs()); err != nil {
		return err
	}
	model, err := ggml.LoadModel(file, ggml.ModelOptions{Devices: []ggml.Device{}})
	if err != nil {
		return err
	}
	tokens := model.Vocabulary().Tokenize(text)

	// The hook is the context's eval callback.
	h := hook.New(hook.Options{Threads: 1})
	defer h.Close()
	ctx, err := model.NewContext(ggml.ContextOptions{
		Len: len(tokens), Batch: len(tokens), Threads: 1, TypeK: ggml.F16, TypeV: ggml.F16, Callback: h,
	})
	if err != nil {
		return err
	}
	defer ctx.Close()

	s := &sink{run: profile.Run{Kinds: []profile.Kind{profile.Input}, TokensPlanned: int64(len(tokens))}}
	if s.Writer, err = profile.Create(out, s.run); err != nil {
		return err
	}
	defer s.Discard()
	recorder := hook.NewRecorder(s, hook.RecorderOptions{})

	// Begin and End go around each graph.
	h.Begin(hook.Batch{Phase: profile.PhasePrompt, Tokens: tokens}, recorder)
	if err := errors.Join(ctx.Decode(tokens), h.End()); err != nil {
		return err
	}
	s.run.Tokens = int64(len(tokens))
	if err := s.Cover(recorder.Coverage()); err != nil {
		return err
	}
	return s.Seal()
}

func judge(path string) error {
	p, err := profile.Open(path)
	if err != nil {
		return err
	}
	defer p.Close()
	ranges, err := p.Measure(context.Background(), profile.Prescaled(0))
	if err != nil {
		return err
	}
	j := ranges.Judge(profile.Input, 0)
	if c := j.Largest; c != nil {
		fmt.Printf("largest: %.3g at %s, token %d\n", c.MaxAbs, c.Site.Name, c.Position)
	}
	fmt.Println("fits f16:", j.Verdict == profile.Pass)
	return nil
}
