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
	pack  llama.Pack
	fresh bool // it is the pack's first
	base  *llama.Session
}

// runBase runs a pack in a pass that has logits, and shows f each step.
func runBase(s *llama.Session, pack llama.Pack, p llama.Pass, f func(step) error) error {
	fresh := true
	p.After = func(b hook.Batch) error {
		err := f(step{b, pack, fresh, s})
		fresh = false
		return err
	}
	return s.RunPack(pack, p)
}

func (s step) request() runRequest { return runRequest{Batch: s.Batch, Fresh: s.fresh} }

// scored returns the indices of the batch's tokens whose logits count. Those of
// a lead do not, and an encoder has none.
func (s step) scored() []int {
	if s.Phase == profile.PhaseEncoder {
		return nil
	}
	return s.Unskipped()
}

func placeAt(prompt, position int32) measure.Place {
	return measure.Place{Prompt: prompt, Position: position}
}

// next returns the token that follows the batch's i'th in its chunk, or -1. A generated one
// would flatter the base, whose own choice it is.
func (s step) next(i int) int32 {
	part := s.PartOf(i)
	chunk := s.pack[part.ID]
	at := int(part.PositionOf(i)-chunk.Position) + 1
	if s.Phase == profile.PhasePrompt && at < len(chunk.Tokens) {
		return chunk.Tokens[at]
	}
	return -1
}

// compare compares other's logits with the base's, for the batch's tokens at these indices.
func (s step) compare(indices []int, other [][]float32) []measure.Position {
	base := logitsOf(s.base, indices)
	positions := make([]measure.Position, len(other))
	measure.Parallel(s.base.Settings.Threads, len(other), s.base.Model.Vocabulary().Len(), func(i int) {
		positions[i] = measure.Compare(base[i], other[i], s.next(indices[i]))
	})
	return positions
}

// logitsOf returns the logits of some tokens of the session's last batch.
func logitsOf(s *llama.Session, indices []int) [][]float32 {
	logits := make([][]float32, len(indices))
	for i, index := range indices {
		logits[i] = s.Logits(index)
	}
	return logits
}
