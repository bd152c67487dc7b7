//go:build cgo

package llama

import "github.com/rangeprof/rangeprof/hook"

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
		s.context.Forget()
	}
	return s.step(b, p, false)
}
