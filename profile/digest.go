package profile

import (
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

const (
	// digestKey is where the JSON of a sealed profile holds its digest.
	digestKey = "digest"
	// digestSince is the first format in which a profile must have one.
	digestSince = 2
)

var errRowsAltered = errors.New("its rows do not match its digest, so it was edited or damaged; use the file as rangeprof wrote it")

// A digest shows that a profile still says what its run saw, however another tool
// has stored it since. It has no secret, so it proves nothing about who wrote it.
// Saved profiles depend on every detail of how it is computed.
type digest struct {
	// Rows is the sum of a hash of each row, and so the same in any order.
	Rows string `json:"rows"`
	// Batches is a hash of the record batches' checksums and of how they are to be
	// read. While it holds, the rows are the bytes that were written, and a reader
	// need not decode them all for Rows.
	Batches string `json:"batches"`
	// Facts is a hash of the rest of the JSON, and of the two above.
	Facts string `json:"facts"`
}

func hexadecimal(hash uint64) string { return fmt.Sprintf("%016x", hash) }

// mix adds a word to a hash. The factor is 2^64 over the golden ratio.
func mix(hash, word uint64) uint64 {
	high, low := bits.Mul64(hash^word, 0x9e3779b97f4a7c15)
	return high ^ low
}

// hashSeed is the first 64 bits of pi's fraction. Any but 0, which mix keeps, would do.
const hashSeed = 0x243f6a8885a308d3

func word(low, high int32) uint64 { return uint64(uint32(low)) | uint64(uint32(high))<<32 }

// hashRows sums the hashes of a stretch of rows, which starts at row from.
func (c *fieldValues) hashRows(s stretch, from int) (sum uint64) {
	shared := uint64(hashSeed)
	for _, v := range s.values {
		shared = mix(shared, word(v, 0))
	}
	expert := c.ints[fieldExpert][from:][:s.rows]
	head := c.ints[fieldHead][from:][:s.rows]
	position := c.ints[fieldPosition][from:][:s.rows]
	token := c.ints[fieldToken][from:][:s.rows]
	nonfinite := c.ints[fieldNonfinite][from:][:s.rows]
	rms := c.rms[from:][:s.rows]
	for i, maxAbs := range c.maxAbs[from:][:s.rows] {
		hash := mix(shared, word(expert[i], head[i]))
		hash = mix(hash, word(position[i], token[i]))
		hash = mix(hash, uint64(math.Float32bits(maxAbs))|uint64(math.Float32bits(rms[i]))<<32)
		hash = mix(hash, word(nonfinite[i], 0))
		// One round is nearly linear, so that small changes to two rows could cancel.
		sum += mix(hash, hashSeed)
	}
	return sum
}

// hashPage sums the hashes of a page that has every field. A name counts as the
// index that the Writer gave it, whatever the file's dictionaries are now.
func (p *Profile) hashPage(pg *page) (sum uint64, err error) {
	for from := 0; from < len(pg.maxAbs); {
		s := stretch{rows: pg.agree(from, len(pg.maxAbs), blockFields[:]...) - from}
		for i, f := range blockFields {
			s.values[i] = pg.ints[f][from]
			if schema[f].typ != arrowfile.Dictionary {
				continue
			}
			index, err := p.lookup(pg, f, from)
			if err != nil {
				return 0, err
			}
			s.values[i] = int32(index)
		}
		sum += pg.hashRows(s, from)
		from += s.rows
	}
	return sum, nil
}

// hashBatches gives a digest's Batches.
func hashBatches(fields [fieldCount]arrowfile.Field, checksums []string) string {
	var text []byte
	for _, f := range fields {
		text = f.AppendLayout(text)
	}
	return hexadecimal(xxhash.Sum64(fmt.Appendf(text, "%q", checksums)))
}

// hashFacts gives d.Facts for valid JSON, which may have d in it or not.
func (d *digest) hashFacts(facts []byte) string {
	return hexadecimal(mix(hashJSON(facts, digestKey), xxhash.Sum64String(d.Rows+" "+d.Batches)))
}

// checkFacts holds the JSON of a sealed profile to its digest, which may be nil.
func (d *digest) checkFacts(facts []byte, run *Run) error {
	switch {
	case d == nil && run.Format < digestSince && !hasLaterKinds(run):
		return nil
	case d == nil:
		return errors.New("its metadata has no digest, so it was edited or damaged; use the file as rangeprof wrote it")
	case d.Facts != d.hashFacts(facts):
		return errors.New("its metadata does not match its digest, so it was edited or damaged; use the file as rangeprof wrote it")
	}
	return nil
}

// hasLaterKinds gives away a run whose format was lowered to be rid of its digest.
func hasLaterKinds(run *Run) bool {
	for i := range run.Sites {
		for kind := range run.Sites[i].Columns {
			if !run.KnowsKind(kind) {
				return true
			}
		}
	}
	return false
}
