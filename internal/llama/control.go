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
	phase profile.Phase
	profile.ChunkID
	position int32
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

// digestOf describes the logits of the i'th token of the batch that has just run.
func (c *control) digestOf(b hook.Batch, i int) (tokenKey, digest) {
	part := b.PartOf(i)
	logits := c.session.Logits(i)
	largest, rms, nonfinite := hook.Magnitude(logits)
	next, _ := greedy(logits) // a decoder has logits
	return tokenKey{b.Phase, part.ChunkID, part.PositionOf(i)}, digest{
		hash:    maphash.Bytes(c.seed, ggml.Raw(logits)),
		token:   b.Tokens[i],
		next:    next,
		largest: largest,
		rms:     rms,
		finite:  nonfinite == 0,
	}
}

// saveHooked keeps the digests of a hooked batch. Those of a chunk that runs again replace its earlier ones.
// A nil control keeps nothing.
func (c *control) saveHooked(b hook.Batch) {
	if c == nil || b.Phase == profile.PhaseEncoder {
		return
	}
	for i := range b.Tokens {
		key, d := c.digestOf(b, i)
		c.digests[key] = d
	}
}

// run repeats the session's packs in a context with no hook.
func (c *control) run() (*profile.Control, error) {
	if err := c.session.Start(nil); err != nil {
		return nil, err
	}
	result := &profile.Control{Position: profile.None}
	diverged := map[profile.ChunkID]bool{} // the two have generated different text
	compare := func(b hook.Batch) error {
		for _, part := range b.Parts {
			for i := part.Skip; i < part.Len && b.Phase != profile.PhaseEncoder; i++ {
				key, plain := c.digestOf(b, part.First+i)
				hooked, ok := c.digests[key]
				if diverged[key.ChunkID] || !ok || hooked.token != plain.token {
					diverged[key.ChunkID] = true
					continue
				}
				compareDigests(result, key, hooked, plain)
			}
		}
		return nil
	}
	for _, pack := range c.session.Packs {
		if err := c.session.RunPack(pack.unrecorded(), Pass{Logits: true, After: compare}); err != nil {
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
			c.Prompt, c.Position = p.Prompt, p.position
		}
	case hooked.finite && worst > c.Worst:
		c.Worst = worst
		if c.Nonfinite == 0 {
			c.Prompt, c.Position = p.Prompt, p.position
		}
	}
}
