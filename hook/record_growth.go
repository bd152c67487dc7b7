//go:build cgo

package hook

import (
	"math/bits"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// sampleTokens is how many neighbouring tokens make a sample of growth. One token's sum can be small by chance.
const sampleTokens = 8

// A siteContext is the chunk that a site last ran in, and the position at which its context began.
type siteContext struct {
	chunk profile.ChunkID
	start int32
}

// noteContext must be shown each chunk's first batch. It goes by site because an encoder-decoder's two
// stacks start at different positions.
func (r *Recorder) noteContext(site siteRef, b *Batch) {
	chunk := profile.ChunkID{Prompt: b.Prompt, Chunk: b.Chunk}
	if c, known := r.contexts[site.index]; b.Sequences == nil && (!known || c.chunk != chunk) {
		r.contexts[site.index] = siteContext{chunk, b.Position}
	}
}

// contextStart returns the position of the first token in a site's context, for a part of a batch.
func (r *Recorder) contextStart(site siteRef, b *Batch, s Sequence) int32 {
	switch {
	case b.Positions != nil: // these are the engine's own
		return 0
	case b.Sequences != nil:
		return s.Start
	}
	r.noteContext(site, b)
	return r.contexts[site.index].start
}

// contextLength returns how many tokens a site's context has up to and with the batch's i'th.
// It is 0 where that is not known, or where tokens also see those after them.
func (r *Recorder) contextLength(site siteRef, b *Batch, i int) int {
	start := r.contextStart(site, b, b.PartOf(i))
	if b.isImage || b.Phase == profile.PhaseEncoder || b.Phase == profile.PhaseWarmup {
		return 0
	}
	return int(b.position(i)-start) + 1
}

// A dueSample is a sample of growth that a batch can give, and its tokens there.
type dueSample struct {
	profile.GrowthSample
	first, last int
}

// dueSamples returns those that the site lacks and the batch has, where the context's length is a power of two.
func (r *Recorder) dueSamples(site siteRef, of profile.Growing, b *Batch) (due []dueSample) {
	sampled := 0 // the longest context that an earlier part has
	for _, s := range b.Parts {
		first := r.contextLength(site, b, s.First)
		last := r.contextLength(site, b, s.First+s.Len-1)
		if first == 0 || last != first+s.Len-1 { // the latter has sequences that are not known
			return nil
		}
		for length := 1 << bits.Len(uint(max(first-1, sampled))); length <= last; length *= 2 {
			if r.coverage.Sites[site.index].WantsSample(of, length) {
				token := s.First + length - first
				sample := profile.GrowthSample{Of: of, Tokens: length}
				due = append(due, dueSample{sample, max(s.First, token+1-sampleTokens), token})
			}
		}
		sampled = max(sampled, last)
	}
	return due
}

// sampleValueSums samples the sums over V of attention that is not flash, which are all true.
func (r *Recorder) sampleValueSums(site siteRef, t measurement) {
	due := r.dueSamples(site, profile.GrowingValueSum, t.batch)
	if due == nil || t.axis.dim == 0 {
		return
	}
	_, step, columns := t.layout()
	for _, d := range due {
		for token := d.first; token <= d.last; token++ {
			_, largest := worstColumn(t.stats, t.base(token, step), columns)
			d.MaxAbs = max(d.MaxAbs, t.stats.MaxAbs[largest])
		}
		r.changeSite(site).AddSample(d.GrowthSample)
	}
}

// sampleFlashSums computes true sums over V, since a bound grows with the context whatever the model does.
// It leaves out the heads whose result would fit even if every cell of the trained context counted in full.
func (r *Recorder) sampleFlashSums(a *Attention, site siteRef, results *reduce.Job) error {
	b := a.node.Batch()
	due := r.dueSamples(site, profile.GrowingValueSum, b)
	tokens := a.node.Ne[2]
	if b.Sequences != nil { // each may have a slice of its own
		tokens *= a.node.Ne[3]
	}
	if due == nil || tokens != len(b.Tokens) {
		return nil
	}
	heads := a.node.Ne[1]
	trained := float32(r.trainedContext())
	var columns []int
	for _, d := range due {
		for c := d.first * heads; c < (d.last+1)*heads; c++ {
			if results.MaxAbs[c]*trained > profile.F16Max {
				columns = append(columns, c)
			}
		}
	}
	sums := reduce.NewStats(len(results.MaxAbs))
	err := a.recomputeScores(columns, func(c AttentionColumn) { setValueSum(sums, c.Column, results, c.maxProb) })
	for _, d := range due {
		d.MaxAbs = maxAbsOf(sums.MaxAbs[d.first*heads : (d.last+1)*heads])
		r.changeSite(site).AddSample(d.GrowthSample)
	}
	return err
}

// trainedContext is 0 if the model's file is not known.
func (r *Recorder) trainedContext() int {
	if w := r.options.Weights; w != nil && len(w.files) > 0 {
		return w.files[0].TrainedContext
	}
	return 0
}

// watchRecurrence samples a recurrence's result, which has each token's output and then the new state.
// X is the source that has the output's shape: head size, heads, tokens.
func (r *Recorder) watchRecurrence(n *Node, site siteRef, x *ggml.Tensor) {
	b := n.Batch()
	if x.Ne[2] != len(b.Tokens) || n.Type != ggml.F32 {
		return
	}
	perToken := x.Ne[0] * x.Ne[1]
	stateLen := perToken * x.Ne[0]
	if n.Op() == "SSM_SCAN" {
		stateLen = perToken * n.Src[0].Ne[0]
	}
	largest := func(first, count int) float32 {
		return maxAbsOf(ggml.Elements[float32](n.Bytes(4*first, 4*count, new([]byte))))
	}
	n.Watch(func() error {
		s := r.changeSite(site)
		for _, d := range r.dueSamples(site, profile.GrowingStateOutput, b) {
			d.MaxAbs = largest(d.first*perToken, (d.last+1-d.first)*perToken)
			s.AddSample(d.GrowthSample)
		}
		outputs := perToken * len(b.Tokens)
		length := r.contextLength(site, b, len(b.Tokens)-1)
		// A longer result has slots for earlier states too, which need not all be written.
		if n.Size() == 4*(outputs+stateLen) && s.WantsSample(profile.GrowingState, length) {
			state := largest(outputs, stateLen)
			s.AddSample(profile.GrowthSample{Of: profile.GrowingState, Tokens: length, MaxAbs: state})
		}
		return nil
	})
}
