//go:build cgo

package attach

import "testing"

func TestABuiltLibraryMatchesOnlyItsOwnSource(t *testing.T) {
	clean := buildStamp{version: "v1.0.0", exact: true}
	dirty := buildStamp{version: "v1.0.0+dirty"}
	for _, c := range []struct {
		binary           buildStamp
		built            string
		changed, matches bool
	}{
		{clean, "v1.0.0", true, true},        // checked out again
		{clean, "v1.0.0+dirty", false, true}, // an untracked file
		{clean, "(devel)", false, true},      // the module cache
		{clean, "v1.0.0+dirty", true, false},
		{clean, "v1.1.0", false, false}, // the binary was copied after a pull
		{dirty, "v1.1.0+dirty", false, false},
		{dirty, "v1.0.0+dirty", true, false},
		{dirty, "v1.0.0+dirty", false, true},
	} {
		if got := c.binary.matches(buildStamp{version: c.built}, c.changed); got != c.matches {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
