//go:build cgo

package run

import (
	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
)

// A step is a batch that the base has just run, with its logits still at hand.
type step struct {
	hook.Batch
	chunk llama.Chunk
	fresh bool // it is the chunk's first
	base  *llama.Session
}

// runBase runs a chunk in a pass that has logits, and shows f each step.
func runBase(s *llama.Session, c llama.Chunk, p llama.Pass, f func(step) error) error {
	fresh := true
	p.After = func(b hook.Batch) error {
		err := f(step{b, c, fresh, s})
		fresh = false
		return err
	}
	return s.Run(c, p)
}

func (s step) request() runRequest { return runRequest{Batch: s.Batch, Fresh: s.fresh} }

// firstScored returns the first of the batch's tokens whose logits count. Those of
// a lead do not, and an encoder has none.
func (s step) firstScored() int {
	if s.Phase == profile.PhaseEncoder {
		return len(s.Tokens)
	}
	return min(s.Skip, len(s.Tokens))
}

func (s step) place(i int) measure.Place {
	return measure.Place{Prompt: s.Prompt, Position: s.Position + int32(i)}
}

// next returns the chunk's token after the batch's i'th, or -1. A generated one
// would flatter the base, whose own choice it is.
func (s step) next(i int) int32 {
	at := int(s.Position-s.chunk.Position) + i + 1
	if s.Phase == profile.PhasePrompt && at < len(s.chunk.Tokens) {
		return s.chunk.Tokens[at]
	}
	return -1
}

// compare compares other's logits with the base's, for the tokens from first on.
func (s step) compare(first int, other [][]float32) []measure.Position {
	base := logitsOf(s.base, first, len(other))
	positions := make([]measure.Position, len(other))
	measure.Parallel(s.base.Settings.Threads, len(other), s.base.Model.Vocabulary().Len(), func(i int) {
		positions[i] = measure.Compare(base[i], other[i], s.next(first+i))
	})
	return positions
}

// logitsOf returns the logits of n tokens of the session's last batch.
func logitsOf(s *llama.Session, first, n int) [][]float32 {
	logits := make([][]float32, n)
	for i := range logits {
		logits[i] = s.Logits(first + i)
	}
	return logits
}
