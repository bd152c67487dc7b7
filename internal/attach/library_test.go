//go:build cgo

package attach

import "testing"

func TestABuiltLibraryFitsOnlyItsOwnSource(t *testing.T) {
	clean, dirty := stamp{version: "v1.0.0", exact: true}, stamp{version: "v1.0.0+dirty"}
	for _, c := range []struct {
		binary        stamp
		built         string
		changed, fits bool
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
		if got := c.binary.fits(stamp{version: c.built}, c.changed); got != c.fits {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
