// Package words has the phrases that all reports are made of: counts, figures
// that stay on their side of a limit, and provenance.
package words

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// Phrases are to be joined by commas. A format can break lines between them.
type Phrases []string

func (p Phrases) String() string { return strings.Join(p, ", ") }

// If returns text, or "" unless it applies.
func If(applies bool, text string) string {
	if applies {
		return text
	}
	return ""
}

// Present drops the empty strings.
func Present(parts ...string) []string {
	return slices.DeleteFunc(slices.Clone(parts), func(s string) bool { return s == "" })
}

// Count writes "1 column" or "2 columns".
func Count[N int | int64](n N, noun string) string {
	return fmt.Sprintf("%d %s%s", n, noun, If(n != 1, "s"))
}

// List writes "a", "a and b" or "a, b and c".
func List(items []string) string {
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// AndMore writes " and 2 more sites", or nothing if there are no more.
func AndMore(n int, noun string) string { return If(n > 0, " and "+Count(n, "more "+noun)) }

// Verdict is the word that a gate answers with.
func Verdict(v profile.Verdict) string {
	return [...]string{profile.Pass: "PASS", profile.Unjudged: "NO VERDICT", profile.Fail: "FAIL"}[v]
}

// Site names a site or a role.
func (quote Quote) Site(name string) string { return quote(profile.ShownName(name)) }

// Kind names a kind in a sentence.
func (quote Quote) Kind(kind profile.Kind) string {
	switch {
	case kind == profile.Output:
		return "result"
	case kind == profile.ValueSum:
		return "sum over V"
	case slices.Contains(profile.Kinds, kind):
		return strings.ReplaceAll(string(kind), "_", " ")
	}
	return quote(string(kind))
}
