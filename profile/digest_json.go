package profile

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// hashJSON hashes what a valid JSON object means, less its member named except.
// Spaces, escapes, the notation of numbers and the order of keys do not count.
//
// It goes by the text, because a decoded Run lacks the keys of later releases, and
// decoding into maps would take many times the text's size.
func hashJSON(text []byte, except string) uint64 {
	h := jsonHasher{text}
	h.skipSeparators()
	return h.object(hashString([]byte(except)))
}

// A jsonHasher holds the text that is yet to be hashed.
type jsonHasher struct{ rest []byte }

func (h *jsonHasher) skipSeparators() { h.rest = bytes.TrimLeft(h.rest, " \t\r\n,:") }

func (h *jsonHasher) take(n int) []byte {
	taken := h.rest[:n]
	h.rest = h.rest[n:]
	return taken
}

// more reports whether an object or array goes on, and takes its bracket if not.
func (h *jsonHasher) more() bool {
	h.skipSeparators()
	if h.rest[0] != '}' && h.rest[0] != ']' {
		return true
	}
	h.take(1)
	return false
}

func (h *jsonHasher) value() uint64 {
	h.skipSeparators()
	switch h.rest[0] {
	case '{':
		return h.object(0)
	case '[':
		return h.array()
	case '"':
		return h.quoted()
	}
	return h.literal()
}

// object leaves out the member whose key has the given hash.
func (h *jsonHasher) object(except uint64) uint64 {
	h.take(1)
	var sum uint64
	for h.more() {
		key := h.value()
		member := mix(mix(hashSeed, key), h.value())
		if key != except {
			sum += member
		}
	}
	return mix(sum, '{')
}

func (h *jsonHasher) array() uint64 {
	h.take(1)
	hash := uint64(hashSeed)
	for h.more() {
		hash = mix(hash, h.value())
	}
	return mix(hash, '[')
}

func (h *jsonHasher) quoted() uint64 {
	end := 1
	for ; h.rest[end] != '"'; end++ {
		if h.rest[end] == '\\' {
			end++
		}
	}
	quoted := h.take(end + 1)
	if bytes.IndexByte(quoted, '\\') < 0 {
		return hashString(quoted[1:end])
	}
	var unescaped string
	_ = json.Unmarshal(quoted, &unescaped) // the text is valid
	return hashString([]byte(unescaped))
}

func hashString(text []byte) uint64 { return mix(xxhash.Sum64(text), '"') }

// literal hashes a number, true, false or null.
func (h *jsonHasher) literal() uint64 {
	text := h.take(bytes.IndexAny(h.rest, " \t\r\n,]}"))
	number, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return xxhash.Sum64(text)
	}
	if number == 0 {
		number = 0 // Python reads -0 as 0
	}
	return mix(mix(hashSeed, math.Float64bits(number)), '0')
}
