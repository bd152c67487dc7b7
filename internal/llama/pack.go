//go:build cgo

package llama

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
)

// A Pack is consecutive chunks that share the cache, each as a sequence of its own. Their prompts
// fill a batch, and they generate together.
type Pack []Chunk

// Pack groups the chunks into Packs of at most so many, or with 0 of as many as fill a batch.
// Call it before Start.
func (s *Session) Pack(most int) {
	s.Packs = nil
	s.Settings.Parallel = 0
	ubatch, _ := s.ubatch(max(s.longestChunk(), cmp.Or(s.options.Ubatch, s.defaultUbatch())))
	most = min(cmp.Or(most, ubatch), ubatch, s.MaxSequences())
	for rest := s.Chunks; len(rest) > 0; {
		n := 1
		for n < min(most, len(rest)) && Pack(rest[:n+1]).fits(ubatch) {
			n++
		}
		if n > 1 {
			s.Settings.Parallel = max(s.Settings.Parallel, n)
		}
		s.Packs = append(s.Packs, rest[:n])
		rest = rest[n:]
	}
}

// MaxSequences returns how many chunks of this model can share a batch with no change in meaning.
func (s *Session) MaxSequences() int {
	// llama.cpp picks LongRoPE's factors by the length of the whole cache.
	_, longRoPE := s.Files.Tensor("rope_factors_long.weight")
	// Sparse attention ranks the cells of all sequences, or is left out of the graph if they share a cache.
	isIndexer := func(t gguf.Tensor) bool { return strings.Contains(t.Name, "indexer") }
	sparse := slices.ContainsFunc(s.Files.Tensors, isIndexer)
	encoderDecoder := s.Model.HasEncoder() && s.Model.HasDecoder()
	twoHeads := !s.IsEncoder() && s.hasPooledHead()
	if longRoPE || sparse || encoderDecoder || twoHeads || s.encoder != nil {
		return 1
	}
	return s.Model.MaxSequences()
}

// fits reports whether the pack is small enough. Its prompts need no more than one batch, unless
// it generates: then each sequence adds only one token to a batch, and more of them are better.
func (p Pack) fits(ubatch int) bool {
	if p.Generates() {
		return p.cells() <= max(ubatch, DefaultContext)
	}
	return p.cells() <= ubatch
}

// Generates reports whether any of the pack's chunks does.
func (p Pack) Generates() bool { return slices.ContainsFunc(p, Chunk.generates) }

// cells returns the most tokens that the pack puts in the cache.
func (p Pack) cells() (cells int) {
	for _, c := range p {
		cells += len(c.Lead) + c.Len()
	}
	return cells
}

// own returns the chunks that this run records.
func (p Pack) own() Pack {
	return slices.DeleteFunc(slices.Clone(p), func(c Chunk) bool { return c.foreign })
}

// apart returns a pack for each of its own chunks.
func (p Pack) apart() []Pack { return slices.Collect(slices.Chunk(p.own(), 1)) }

// markRecorded notes that a batch of the pack is not to be recorded again.
func (p Pack) markRecorded(b hook.Batch) {
	for _, s := range b.Parts {
		c := &p[s.ID]
		c.recorded += s.Len - s.Skip
		if b.Phase == profile.PhaseGenerated && s.Skip == 0 {
			c.generated = append(c.generated, b.Tokens[s.First])
		}
	}
}

// unrecorded returns the pack as it was before it first ran.
func (p Pack) unrecorded() Pack {
	p = slices.Clone(p)
	for i := range p {
		p[i].recorded = 0
		p[i].generated = nil
	}
	return p
}

// largestPack returns the most cells and the most sequences that a context needs.
func (s *Session) largestPack() (cells, sequences int) {
	cells = s.longestChunk()
	for _, p := range s.Packs {
		cells = max(cells, p.cells())
		sequences = max(sequences, len(p))
	}
	return cells, sequences
}

// takeShard keeps a shard's share of the packs, so that its batches are those of a single run. Where
// there are too few, shards run the same pack, and each records some of its chunks.
func (s *Session) takeShard(shard *profile.Shard) error {
	corpus := make([]profile.PlannedPack, len(s.Packs))
	for i, p := range s.Packs {
		for _, c := range p {
			corpus[i] = append(corpus[i], profile.PlannedChunk{ChunkID: c.ID(), Tokens: c.Len()})
		}
	}
	if err := shard.Take(corpus); err != nil {
		return err
	}
	for _, p := range s.Packs {
		for i := range p {
			p[i].foreign = !shard.Has(p[i].ID())
		}
	}
	s.Packs = slices.DeleteFunc(s.Packs, func(p Pack) bool { return len(p.own()) == 0 })
	s.Chunks = slices.Concat(s.Packs...).own()
	return nil
}
