package hook

import "github.com/rangeprof/rangeprof/profile"

// rows builds blocks, each in the memory of the last.
type rows struct {
	all   profile.Block // with every optional slice filled in
	block profile.Block
}

// fill returns a block with a row for each column of the tap.
func (r *rows) fill(batch Batch, t tap, keepTokens bool) *profile.Block {
	b := &r.all
	*b = profile.Block{
		Phase: batch.Phase, Prompt: batch.Prompt, Chunk: batch.Chunk,
		Position: b.Position[:0], Token: b.Token[:0], Expert: b.Expert[:0], Head: b.Head[:0],
		MaxAbs: b.MaxAbs[:0], RMS: b.RMS[:0], Nonfinite: b.Nonfinite[:0],
	}
	ne := t.job.Tensor.Ne
	stored := ne[1]
	if t.experts != nil {
		ne[1] = len(t.experts) / ne[2] // slots can share one stored column
	}
	hasHeads := t.experts == nil && t.axis.dim != 0 && ne[1]*ne[2]*ne[3] > len(batch.Tokens)
	t.axis.each(ne, func(token, head, i1, i2, i3 int) {
		position, id := int32(profile.None), int32(profile.None)
		if token >= 0 {
			if token < batch.Skip {
				return
			}
			position, id = batch.Position+int32(token), batch.Tokens[token]
		}
		if t.experts != nil {
			b.Expert = append(b.Expert, t.experts[i2*ne[1]+i1])
			i1 %= stored
		}
		if hasHeads {
			b.Head = append(b.Head, int32(head))
		}
		if keepTokens {
			b.Token = append(b.Token, id)
		}
		i := t.job.Index(i1, i2, i3)
		b.Position = append(b.Position, position)
		b.MaxAbs = append(b.MaxAbs, t.stats.MaxAbs[i])
		b.RMS = append(b.RMS, t.stats.RMS[i])
		b.Nonfinite = append(b.Nonfinite, t.stats.Nonfinite[i])
	})
	r.block = *b
	for _, optional := range []*[]int32{&r.block.Token, &r.block.Expert, &r.block.Head} {
		if len(*optional) == 0 {
			*optional = nil
		}
	}
	return &r.block
}
