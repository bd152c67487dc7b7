//go:build cgo

package llama

import (
	"hash/maphash"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// A control compares the logits of a hooked run with those of a repeat with no
// hook. It keeps a digest of each token's, since they are megabytes apiece.
type control struct {
	session *Session
	seed    maphash.Seed
	digests map[tokenKey]digest
}

type tokenKey struct {
	phase                   profile.Phase
	prompt, chunk, position int32
}

type digest struct {
	hash         uint64
	token, next  int32
	largest, rms float32
	finite       bool
}

func newControl(s *Session) *control {
	return &control{session: s, seed: maphash.MakeSeed(), digests: map[tokenKey]digest{}}
}

// forEachDigest calls f for each token of the batch that has just run.
func (c *control) forEachDigest(b hook.Batch, f func(tokenKey, digest)) {
	if b.Phase == profile.PhaseEncoder {
		return
	}
	for i := b.Skip; i < len(b.Tokens); i++ {
		logits := c.session.Logits(i)
		largest, rms, nonfinite := hook.Magnitude(logits)
		next, _ := greedy(logits) // a decoder has logits
		f(tokenKey{b.Phase, b.Prompt, b.Chunk, b.Position + int32(i)}, digest{
			hash:    maphash.Bytes(c.seed, ggml.Raw(logits)),
			token:   b.Tokens[i],
			next:    next,
			largest: largest,
			rms:     rms,
			finite:  nonfinite == 0,
		})
	}
}

// saveHooked keeps the digests of a hooked batch.
func (c *control) saveHooked(b hook.Batch) {
	c.forEachDigest(b, func(p tokenKey, d digest) { c.digests[p] = d })
}

// run repeats the session's chunks in a context with no hook.
func (c *control) run() (*profile.Control, error) {
	if err := c.session.Start(nil); err != nil {
		return nil, err
	}
	result := &profile.Control{Position: profile.None}
	for _, chunk := range c.session.Chunks {
		diverged := false // the two have generated different text
		err := c.session.Run(chunk, Pass{Logits: true, After: func(b hook.Batch) error {
			c.forEachDigest(b, func(p tokenKey, plain digest) {
				hooked, ok := c.digests[p]
				diverged = diverged || !ok || hooked.token != plain.token
				if !diverged {
					compareDigests(result, p, hooked, plain)
				}
			})
			return nil
		}})
		if err != nil {
			return nil, err
		}
	}
	return result, nil
}

func compareDigests(c *profile.Control, p tokenKey, hooked, plain digest) {
	c.Tokens++
	if hooked.hash == plain.hash {
		return
	}
	c.Differing++
	if hooked.next != plain.next {
		c.Changed++
	}
	relativeDiff := func(a, b float32) float32 { return max(a-b, b-a) / max(a, b, 1e-30) }
	worst := max(relativeDiff(hooked.largest, plain.largest), relativeDiff(hooked.rms, plain.rms))
	switch {
	case hooked.finite && !plain.finite:
		c.Nonfinite++
		if c.Nonfinite == 1 {
			c.Prompt, c.Position = p.prompt, p.position
		}
	case hooked.finite && worst > c.Worst:
		c.Worst = worst
		if c.Nonfinite == 0 {
			c.Prompt, c.Position = p.prompt, p.position
		}
	}
}
