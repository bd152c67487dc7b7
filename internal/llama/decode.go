//go:build cgo

package llama

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/interpose"
	"github.com/rangeprof/rangeprof/profile"
)

// A Pass says what happens around each batch of a chunk.
type Pass struct {
	// Hook, which must be the session's callback, gives each graph to the
	// Observers. It is nil in a session with no hook.
	Hook      *hook.Hook
	Observers []hook.Observer
	// Logits says that After reads them. Otherwise they may stay on the device.
	Logits bool
	// SkipLeadLogits computes no logits for the tokens of a chunk's lead.
	SkipLeadLogits bool
	// SkipPooledHead leaves out the pooled head of a model that has logits too.
	// So does a pass with no hook.
	SkipPooledHead bool
	// After, if set, is called when a batch has run for the first time.
	After func(hook.Batch) error
	// around, if set, watches each batch in the place of Hook. Decode makes the engine run it.
	around func(b hook.Batch, decode func() error) error
}

// Logits returns the logits of the i'th token of the batch that has just run,
// in a pass that asked for them. It is nil if the model has none.
func (s *Session) Logits(i int) []float32 { return s.context.Logits(i) }

// Run runs a chunk from an empty cache, and then generates after it.
func (s *Session) Run(c Chunk, p Pass) error { return s.RunPack(Pack{c}, p) }

// RunPack is Run for chunks that share their batches.
func (s *Session) RunPack(pack Pack, p Pass) error {
	if p.Hook != nil && !p.SkipPooledHead && s.hasTwoHeads() {
		return s.runBothHeads(pack[0], p)
	}
	return s.run(pack, p, false)
}

// Fork returns a session on the same model and chunks that has no context yet,
// so that the two can run batch by batch. Its graphs have up to ubatch tokens, unless
// the model has to take each chunk whole.
func (s *Session) Fork(ubatch int) *Session {
	fork := *s
	fork.context = nil
	if !s.IsEncoder() {
		fork.Settings.Ubatch = ubatch
	}
	return &fork
}

// Follow runs a batch that another session has just run, so it is fed that
// one's generated tokens and not its own. Fresh says that a chunk begins.
func (s *Session) Follow(b hook.Batch, fresh bool, p Pass) error {
	if fresh {
		s.context.ClearMemory()
	}
	return s.step(b, p, false)
}

// greedy returns the first token with the largest logit, or -1 if a logit is
// NaN, since whatever followed would be made up.
func greedy(logits []float32) (int32, error) {
	if logits == nil {
		return 0, errors.New("-n: this model has no logits, and cannot generate tokens")
	}
	best, largest := 0, logits[0]
	for token, logit := range logits { // several times as quick as slices.Max
		switch {
		case logit <= largest:
		case logit > largest:
			best, largest = token, logit
		default:
			return -1, nil
		}
	}
	return int32(best), nil
}

// inputOf returns a batch of tokens as the model's input.
func (s *Session) inputOf(b hook.Batch) ggml.Input {
	in := ggml.Input{Tokens: b.Tokens}
	if s.encoder != nil { // with M-RoPE, the cache's last position does not tell where an image ends
		in.Positions = ggml.Consecutive(b.Position-s.encoder.lag, len(b.Tokens))
	}
	for _, part := range b.Sequences {
		in.Positions = append(in.Positions, ggml.Consecutive(part.Position-part.Start, part.Len)...)
		in.Sequences = append(in.Sequences, slices.Repeat([]int32{part.ID}, part.Len)...)
	}
	return in
}

func (s *Session) step(batch hook.Batch, p Pass, needLogits bool) error {
	return s.stepInput(batch, s.inputOf(batch), p, needLogits)
}

// stepInput runs a batch, for which the model is given in.
func (s *Session) stepInput(batch hook.Batch, in ggml.Input, p Pass, needLogits bool) error {
	interpose.SkipLogits(!needLogits && !p.Logits)
	if p.SkipLeadLogits {
		in.Outputs = batch.Unskipped()
	}
	decode := func() error { return s.submit(in, batch.Phase == profile.PhaseEncoder) }
	var err error
	switch {
	case p.around != nil:
		err = p.around(batch, decode)
	case p.Hook != nil:
		p.Hook.Begin(batch, p.Observers...)
		err = decode()
		if err == nil {
			err = p.Hook.End()
		}
	default:
		err = decode()
	}
	if p.After != nil && err == nil {
		err = p.After(batch)
	}
	return err
}

func (s *Session) submit(in ggml.Input, toEncoder bool) error {
	if toEncoder && s.Model.HasEncoder() {
		return s.context.Encode(in)
	}
	return s.context.DecodeInput(in)
}
