package profile

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

const (
	// digestKey is where the JSON of a sealed profile holds its digest.
	digestKey = "digest"
	// digestSince is the first format in which a profile must have one.
	digestSince = 2
)

func edited(evidence string) error {
	return fmt.Errorf("%s, so it was edited or damaged; %s", evidence, useOriginal)
}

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
	// Optional names the optional fields that the profile was written with.
	Optional []string `json:"optional,omitempty"`
	// Facts is a hash of the rest of the JSON, and of all the above.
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

// hashBatches gives a digest's Batches.
func hashBatches(fields []arrowfile.Field, checksums []string) string {
	var text []byte
	for _, f := range fields {
		if !f.Absent {
			text = f.AppendLayout(text)
		}
	}
	return hexadecimal(xxhash.Sum64(fmt.Appendf(text, "%q", checksums)))
}

// hashFacts gives d.Facts for valid JSON, which may have d in it or not.
func (d *digest) hashFacts(facts []byte) string {
	own := strings.Join(append([]string{d.Rows, d.Batches}, d.Optional...), " ")
	return hexadecimal(mix(hashJSON(facts, digestKey), xxhash.Sum64String(own)))
}

// checkFacts checks the JSON of a sealed profile against its digest, which may be nil.
func (d *digest) checkFacts(facts []byte, run *Run) error {
	switch {
	case d == nil && run.Format < digestSince && !hasLaterKinds(run):
		return nil
	case d == nil:
		return edited("its metadata has no digest")
	case d.Facts != d.hashFacts(facts):
		return edited("its metadata does not match its digest")
	}
	return nil
}

// hasLaterKinds finds a run whose format was lowered to be rid of its digest.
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
