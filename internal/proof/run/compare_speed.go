//go:build cgo

package run

import (
	"time"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/profile"
)

// timers are those of one side.
type timers struct{ prompt, generated timer }

// add leaves out sequences that generate together, so that the speed is that of one token at a time.
func (t *timers) add(st step, took time.Duration) {
	switch {
	case st.Phase != profile.PhaseGenerated:
		t.prompt.add(len(st.Tokens), took)
	case len(st.pack) == 1:
		t.generated.add(len(st.Tokens), took)
	}
}

// A timer keeps the first batch apart, which pays for page faults and for
// compiling shaders.
type timer struct{ first, rest proof.Speed }

func (t *timer) add(tokens int, took time.Duration) {
	s := &t.rest
	if t.first.Tokens == 0 {
		s = &t.first
		t.first.Cold = true
	}
	s.Tokens += int64(tokens)
	s.Seconds += took.Seconds()
}

// speed counts the first batch unless as much again has followed, since a few
// tokens left over run at quite another speed.
func (t *timer) speed() proof.Speed {
	if t.rest.Tokens >= t.first.Tokens {
		return t.rest
	}
	return proof.Speed{Tokens: t.first.Tokens + t.rest.Tokens, Seconds: t.first.Seconds + t.rest.Seconds, Cold: true}
}
