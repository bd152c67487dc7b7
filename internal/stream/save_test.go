//go:build cgo

package stream

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func TestFinishGivesEachReasonOnce(t *testing.T) {
	twoOfOneName := profile.Run{Sites: []profile.Site{{Name: "a"}, {Name: "a"}}}
	for _, byWriter := range []bool{true, false} {
		w, err := profile.Create(filepath.Join(t.TempDir(), "p.arrow"), profile.Run{})
		if err != nil {
			t.Fatal(err)
		}
		stopped := errors.New("the engine crashed")
		if byWriter {
			stopped = w.Update(twoOfOneName)
		}
		err = Finish(w, twoOfOneName, stopped)
		if !errors.Is(err, stopped) || strings.Count(err.Error(), "two sites are named") != 1 {
			t.Errorf("after %q, got %q", stopped, err)
		}
	}
}
