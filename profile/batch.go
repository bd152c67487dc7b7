package profile

import (
	"slices"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// batchRows is the size of a full record batch. One field of it, 256 KiB,
// stays in a core's cache while it is compressed or counted.
const batchRows = 1 << 16

// blockFields have one value for a whole Block.
var blockFields = [...]field{fieldKind, fieldSite, fieldRole, fieldPhase, fieldLayer, fieldPrompt, fieldChunk, fieldBound}

// A stretch is consecutive rows that agree in the blockFields.
type stretch struct {
	rows   int
	values [len(blockFields)]int32
}

// fieldValues are some rows, field by field.
type fieldValues struct {
	ints        [fieldCount][]int32
	maxAbs, rms []float32
}

// A batch is rows on their way to the spool. The blockFields are spelled out
// only as they are compressed, which keeps that work off the caller of Append.
type batch struct {
	stretches []stretch
	fieldValues

	// What compress makes of the rows.
	encoded  []byte
	checksum string
	hash     uint64
}

func (b *batch) rows() int { return len(b.maxAbs) }

// add copies s.rows columns of block, starting at from.
func (b *batch) add(s stretch, block *Block, from int) {
	to := from + s.rows
	b.stretches = append(b.stretches, s)
	b.maxAbs = append(b.maxAbs, block.MaxAbs[from:to]...)
	b.rms = append(b.rms, block.RMS[from:to]...)
	for f, values := range block.ints() {
		switch {
		case values == nil:
		case *values == nil:
			b.ints[f] = appendRepeated(b.ints[f], None, s.rows)
		default:
			b.ints[f] = append(b.ints[f], (*values)[from:to]...)
		}
	}
}

// ints returns the Block's int32 slices by field, and nil for other fields.
func (b *Block) ints() [fieldCount]*[]int32 {
	return [fieldCount]*[]int32{
		fieldExpert: &b.Expert, fieldHead: &b.Head, fieldPosition: &b.Position,
		fieldToken: &b.Token, fieldNonfinite: &b.Nonfinite,
	}
}

func appendRepeated(s []int32, v int32, n int) []int32 {
	s = slices.Grow(s, n)[:len(s)+n]
	added := s[len(s)-n:]
	added[0] = v
	for done := 1; done < n; done *= 2 {
		copy(added[done:], added[:done])
	}
	return s
}

// hashAsRead sums the hashes of b's rows as a reader will see them: any negative
// number is stored as a null, which is read as None.
func (b *batch) hashAsRead() (sum uint64) {
	for _, values := range b.ints {
		negativeToNone(values)
	}
	from := 0
	for _, s := range b.stretches {
		negativeToNone(s.values[:])
		sum += b.hashRows(s, from)
		from += s.rows
	}
	return sum
}

func negativeToNone(values []int32) {
	for i, v := range values {
		if v < None {
			values[i] = None
		}
	}
}

// A compressor turns batches into record-batch messages.
type compressor struct {
	encoder *arrowfile.Encoder
	scratch []int32
}

// compress moves b's rows into b.encoded.
func (c *compressor) compress(b *batch) {
	b.hash = b.hashAsRead()
	for f := range fieldCount {
		switch at := slices.Index(blockFields[:], f); {
		case f == fieldMaxAbs:
			c.encoder.Floats(b.maxAbs)
		case f == fieldRMS:
			c.encoder.Floats(b.rms)
		case at < 0:
			c.encoder.Ints(b.ints[f])
			b.ints[f] = b.ints[f][:0]
		default:
			c.scratch = c.scratch[:0]
			for i := range b.stretches {
				c.scratch = appendRepeated(c.scratch, b.stretches[i].values[at], b.stretches[i].rows)
			}
			if f == fieldBound {
				c.encoder.Bools(c.scratch)
			} else {
				c.encoder.Ints(c.scratch)
			}
		}
	}
	b.encoded, b.checksum = c.encoder.Finish(b.encoded[:0])
	b.stretches, b.maxAbs, b.rms = b.stretches[:0], b.maxAbs[:0], b.rms[:0]
}
