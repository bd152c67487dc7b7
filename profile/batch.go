package profile

import (
	"slices"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// batchRows is the size of a full record batch. One field of it, 256 KiB,
// stays in a core's cache while it is compressed or counted.
const batchRows = 1 << 16

// A batch is rows on their way to the spool.
type batch struct {
	rows      int
	blockRows []int // how many came from each Block
	// values has, by field, one value for each row or one for each Block. The latter are
	// repeated only as they are compressed, which keeps that work off the caller of Append.
	values [][]int32

	// What compress makes of the rows.
	message  []byte
	checksum string
	hash     uint64
}

func newBatch() *batch {
	b := &batch{values: make([][]int32, len(schema))}
	for _, f := range fieldsWhere((*fieldSpec).perRow) {
		b.values[f] = make([]int32, 0, batchRows)
	}
	return b
}

// add copies rows from..to of a block.
func (b *batch) add(block *Block, site *writtenSite, from, to int) {
	b.rows += to - from
	b.blockRows = append(b.blockRows, to-from)
	for f := range schema {
		spec := &schema[f]
		switch {
		case spec.ofSite != nil:
			b.values[f] = append(b.values[f], spec.ofSite(site))
		case spec.get != nil:
			b.values[f] = append(b.values[f], spec.get(block))
		case spec.getRows(block) == nil:
			b.values[f] = appendRepeated(b.values[f], None, to-from)
		default:
			b.values[f] = append(b.values[f], spec.getRows(block)[from:to]...)
		}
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

// negativesToNone has any negative integer stored as a null, and hashed as one.
func (b *batch) negativesToNone() {
	for f, values := range b.values {
		if schema[f].typ != arrowfile.Int32 {
			continue
		}
		for i, v := range values {
			if v < None {
				values[i] = None
			}
		}
	}
}

func (b *batch) clear() {
	b.rows = 0
	b.blockRows = b.blockRows[:0]
	for f := range b.values {
		b.values[f] = b.values[f][:0]
	}
}

// A compressor turns batches into record-batch messages.
type compressor struct {
	arrow   *arrowfile.Compressor
	hasher  rowHasher
	columns [][]int32 // by field, one value for each row
}

func newCompressor() *compressor {
	return &compressor{arrow: arrowfile.NewCompressor(writtenFields(nil)), columns: make([][]int32, len(schema))}
}

// compress moves b's rows into b.message.
func (c *compressor) compress(b *batch) (err error) {
	defer b.clear()
	b.negativesToNone()
	b.hash = c.hasher.sumBatch(b)
	for f, values := range b.values {
		if schema[f].perRow() {
			c.columns[f] = values
			continue
		}
		c.columns[f] = slices.Grow(c.columns[f][:0], b.rows)
		for i, rows := range b.blockRows {
			c.columns[f] = appendRepeated(c.columns[f], values[i], rows)
		}
	}
	b.message, b.checksum, err = c.arrow.Compress(b.message[:0], c.columns)
	return err
}
