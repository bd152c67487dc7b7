package profile

import "slices"

// A rowHasher sums the hashes of rows. It is for one goroutine.
type rowHasher struct {
	hashes []uint64 // scratch, one for each row
}

// sum takes rows from..to of values, which agree in the fields that are not perRow.
// blockValue gives those.
func (h *rowHasher) sum(values [][]int32, from, to int, blockValue func(field) int32) (sum uint64) {
	shared := uint64(hashSeed)
	for f := range schema {
		spec := &schema[f]
		switch {
		case spec.perRow():
		case spec.isOptional:
			shared = mixOptional(shared, field(f), blockValue(field(f)))
		default:
			shared = mix(shared, word(blockValue(field(f)), 0))
		}
	}
	h.hashes = slices.Grow(h.hashes[:0], to-from)[:to-from]
	hashes := h.hashes
	for i := range hashes {
		hashes[i] = shared
	}
	// The fields that every profile has go in two at a time.
	var unpaired []int32
	for f := range schema {
		spec := &schema[f]
		switch {
		case !spec.perRow() || spec.isOptional:
		case unpaired == nil:
			unpaired = values[f][from:to]
		default:
			for i, v := range values[f][from:to] {
				hashes[i] = mix(hashes[i], word(unpaired[i], v))
			}
			unpaired = nil
		}
	}
	for i, v := range unpaired {
		hashes[i] = mix(hashes[i], word(v, 0))
	}
	for f := range schema {
		if schema[f].perRow() && schema[f].isOptional {
			for i, v := range values[f][from:to] {
				hashes[i] = mixOptional(hashes[i], field(f), v)
			}
		}
	}
	for _, hash := range hashes {
		// One round is nearly linear, so that small changes to two rows could cancel.
		sum += mix(hash, hashSeed)
	}
	return sum
}

// mixOptional leaves out a null, so that a row hashes as it did before the field was added.
func mixOptional(hash uint64, f field, value int32) uint64 {
	if value == schema[f].typ.Null() {
		return hash
	}
	return mix(hash, word(value, int32(f)))
}

func (h *rowHasher) sumBatch(b *batch) (sum uint64) {
	from := 0
	for i, rows := range b.blockRows {
		sum += h.sum(b.values, from, from+rows, func(f field) int32 { return b.values[f][i] })
		from += rows
	}
	return sum
}

// hashPage sums the hashes of a page that has every field.
func (p *Profile) hashPage(h *rowHasher, pg *page) (sum uint64, err error) {
	perBlock := fieldsWhere(func(s *fieldSpec) bool { return !s.perRow() })
	values := make([]int32, len(schema))
	for from := 0; from < pg.rows(); {
		to := pg.agree(from, pg.rows(), perBlock...)
		for _, f := range perBlock {
			values[f], err = p.writtenValue(pg, f, from)
			if err != nil {
				return 0, err
			}
		}
		sum += h.sum(pg.ints, from, to, func(f field) int32 { return values[f] })
		from = to
	}
	return sum, nil
}
