package profile

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
)

var errBadBlock = errors.New("the bytes are not those of a block")

// AppendBinary appends the block for [Block.Decode]. The form is only for another process of
// the same program: each of the block's fields in turn, as a value or as a count of values
// and the values, all in 32 bits.
func (b *Block) AppendBinary(dst []byte) ([]byte, error) {
	for f := range schema {
		spec := &schema[f]
		switch {
		case spec.perRow():
			values := spec.getRows(b)
			dst = binary.NativeEndian.AppendUint32(dst, uint32(len(values)))
			dst = append(dst, arrow.GetBytes(values)...)
		case spec.get != nil:
			dst = binary.NativeEndian.AppendUint32(dst, uint32(spec.get(b)))
		}
	}
	return dst, nil
}

// Decode reads what [Block.AppendBinary] wrote, for a run with so many sites. The block's
// slices are in the memory of data, which must be aligned to 4 bytes.
func (b *Block) Decode(data []byte, sites int) error {
	if len(data)%arrow.Int32SizeBytes != 0 {
		return errBadBlock
	}
	*b = Block{}
	rest := arrow.GetData[int32](data)
	for f := range schema {
		spec := &schema[f]
		if spec.ofSite != nil {
			continue
		}
		if len(rest) == 0 {
			return errBadBlock
		}
		first := rest[0]
		rest = rest[1:]
		switch {
		case !spec.perRow():
			spec.set(b, first)
		case first < 0 || int(first) > len(rest):
			return errBadBlock
		case first > 0:
			spec.setRows(b, slices.Clip(rest[:first]))
			rest = rest[first:]
		}
	}
	if len(rest) > 0 || b.Len() == 0 {
		return errBadBlock
	}
	return cmp.Or(b.checkNames(sites), b.checkLengths())
}
