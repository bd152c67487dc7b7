package gate

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// shortDigits is how much of a fingerprint reports print, and so the least that
// a policy may give.
const shortDigits = 12

func shortFingerprint(fingerprint string) string {
	return fingerprint[:min(len(fingerprint), shortDigits)]
}

// Fingerprints are those of models or adapters. In a policy each may be a prefix.
type Fingerprints []string

// UnmarshalText lets a policy write a list of one as a string.
func (f *Fingerprints) UnmarshalText(text []byte) error {
	*f = Fingerprints{string(text)}
	return nil
}

// String lists them as reports do.
func (f Fingerprints) String() string { return f.joined(" and ") }

func (f Fingerprints) joined(separator string) string {
	if len(f) == 0 {
		return "none"
	}
	var short []string
	for _, fingerprint := range f {
		short = append(short, shortFingerprint(fingerprint))
	}
	return strings.Join(short, separator)
}

var fingerprintPrefix = regexp.MustCompile(fmt.Sprintf("^[0-9a-fA-F]{%d,%d}$", shortDigits, 2*sha256.Size))

func (f Fingerprints) validate(key string) error {
	for _, prefix := range f {
		if !fingerprintPrefix.MatchString(prefix) {
			return fmt.Errorf("%s has %.80q; give %d to %d hex digits of a fingerprint, as a report prints it",
				key, prefix, shortDigits, 2*sha256.Size)
		}
	}
	return nil
}

// sorted returns them in lower case, and in order.
func (f Fingerprints) sorted() (list []string) {
	for _, fingerprint := range f {
		list = append(list, strings.ToLower(fingerprint))
	}
	slices.Sort(list)
	return list
}

// anyStarts reports whether one of f is a prefix of the fingerprint.
func (f Fingerprints) anyStarts(fingerprint string) bool {
	return slices.ContainsFunc(f.sorted(), func(prefix string) bool { return strings.HasPrefix(fingerprint, prefix) })
}

// startAll reports whether f has a prefix for each fingerprint, and no more. What
// adapters add is summed, so their order does not count.
func (f Fingerprints) startAll(fingerprints Fingerprints) bool {
	return slices.EqualFunc(fingerprints.sorted(), f.sorted(), strings.HasPrefix)
}
