//go:build cgo

package llama

import "github.com/rangeprof/rangeprof/hook"

// Fork returns a session on the same model and chunks that has no context yet,
// so that the two can run in step. Its graphs have up to width tokens, unless
// the model has to take each chunk whole.
func (s *Session) Fork(width int) *Session {
	fork := *s
	fork.context = nil
	if !s.bidirectional() {
		fork.Settings.Ubatch = width
	}
	return &fork
}

// Close frees the context that Start made.
func (s *Session) Close() {
	if s.context != nil {
		s.context.Close()
		s.context = nil
	}
}

// Follow runs a batch that another session has just run, so it is fed that
// one's generated tokens and not its own. Fresh says that a chunk begins.
func (s *Session) Follow(b hook.Batch, fresh bool, p Pass) error {
	if fresh {
		s.context.Forget()
	}
	return s.step(b, p, false)
}

// IsEncoder reports whether the prompt goes to an encoder, which takes each
// chunk as one batch and has no logits for it.
func (s *Session) IsEncoder() bool { return s.bidirectional() }
