//go:build cgo

package run

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// A side is A or B, loaded.
type side struct {
	*Workload
	*link
	session    *llama.Session
	hook       *hook.Hook // nil until the replay
	secondHalf bool
}

func openSide(w *Workload, secondHalf bool) (s side, err error) {
	s = side{Workload: w, secondHalf: secondHalf}
	if s.link, err = openLink(); err != nil {
		return s, err
	}
	w.NoLead = secondHalf // or --chunks N would give tokens for only N-1
	if s.session, err = w.open(); err != nil {
		return s, err
	}
	switch {
	case s.session.IsEncoder() && (!s.session.Model.HasEncoder() || !s.session.Model.HasDecoder()):
		return s, errors.New("this model is an encoder, and has no logits to compare; verify checks its matmuls")
	case secondHalf && s.session.IsEncoder():
		return s, errors.New("--second-half: this model has logits only for what it generates")
	case secondHalf:
		s.session.Chunks, err = secondHalfChunks(s.session)
	}
	return s, err
}

// secondHalfChunks cuts the prompts as llama-perplexity does. Only whole chunks count, a BOS
// takes the place of each one's first token, and its first half is only context.
func secondHalfChunks(s *llama.Session) (chunks []llama.Chunk, err error) {
	prompts := make([][]int32, len(s.PromptTokens))
	size := s.Settings.Context
	for _, c := range s.Chunks {
		prompts[c.Prompt] = append(prompts[c.Prompt], c.Tokens...)
	}
	for i, tokens := range prompts {
		for at := 0; at+size <= len(tokens); at += size {
			c := llama.Chunk{Prompt: int32(i), Index: int32(at / size), Position: int32(at + size/2)}
			c.Lead = slices.Clone(tokens[at : at+size/2])
			c.Tokens = tokens[at+size/2 : at+size]
			if tokens[0] == s.Model.Vocabulary().BOS() && len(c.Lead) > 0 {
				c.Lead[0] = tokens[0]
			}
			chunks = append(chunks, c)
		}
	}
	if chunks == nil {
		return nil, fmt.Errorf("--second-half scores whole chunks of %d tokens, "+
			"and the longest prompt has %d; lower -c", size, slices.Max(s.PromptTokens))
	}
	return chunks, nil
}

func (s *side) start(o startRequest) error {
	s.session.Close()
	s.session = s.session.Fork(o.Width)
	s.session.Packs = o.Packs
	s.session.Settings.Parallel = o.Parallel
	if !o.Hooked {
		return s.session.Start(nil)
	}
	s.hook = newHook(s.session)
	return s.session.Start(s.hook)
}

func (s *side) pass() llama.Pass {
	return llama.Pass{Hook: s.hook, Logits: true, SkipLeadLogits: s.secondHalf}
}

func (s *side) run(o runRequest) (reply, error) {
	var digests hook.Digests
	p := s.pass()
	if o.FirstLayer {
		p.Observers = []hook.Observer{firstLayer{&digests}}
	} else if o.Digest {
		p.Observers = []hook.Observer{&digests}
	}
	began := time.Now()
	err := s.session.Follow(o.Batch, o.Fresh, p)
	return reply{Took: time.Since(began), Digests: digests.List}, err
}

// texts returns the text of each token.
func (s *side) texts() []string {
	v := s.session.Model.Vocabulary()
	texts := make([]string, v.Len())
	for i := range texts {
		texts[i] = v.Text(int32(i))
	}
	return texts
}

// taskB is B: it does as A says until it is stopped.
var taskB = child.Register("compare B", func(job Comparison, _ io.Writer) error {
	s, err := openSide(&job.B, job.SecondHalf)
	if err != nil {
		return err
	}
	for {
		var r request
		if err := s.in.Decode(&r); err != nil {
			return err
		}
		served, err := s.serve(r, job.BEnv)
		if err != nil {
			return err
		}
		if err := s.out.Encode(served); err != nil {
			return err
		}
	}
})

func (s *side) serve(o request, env []string) (reply, error) {
	vocabulary := s.session.Model.Vocabulary().Len()
	switch {
	case o.Start != nil:
		err := s.start(*o.Start)
		return reply{
			Facts: s.facts(s.session), Chunks: s.session.Chunks, Vocabulary: vocabulary,
			GPUs: s.gpus(), Unread: unreadNames(env, s.Engine),
		}, err
	case o.Sequences:
		return reply{Sequences: s.session.MaxSequences()}, nil
	case o.Texts:
		return reply{Texts: s.texts()}, nil
	case o.Run != nil:
		return s.run(*o.Run)
	case o.Results != nil:
		p := s.pass()
		p.Observers = []hook.Observer{&resultWriter{link: s.link, wanted: o.Results.Keys}}
		return reply{}, s.session.Follow(o.Results.Run.Batch, o.Results.Run.Fresh, p)
	}
	slots := s.slots(len(o.Logits), vocabulary)
	logits := logitsOf(s.session, o.Logits)
	measure.Parallel(s.session.Settings.Threads, len(slots), vocabulary, func(i int) { copy(slots[i], logits[i]) })
	return reply{}, nil
}
