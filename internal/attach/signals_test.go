//go:build cgo

package attach

import (
	"os"
	"syscall"
	"testing"
)

func TestOnlyRepeatsOfTheGroupsSignalAreDropped(t *testing.T) {
	r := relay{signals: make(chan os.Signal, 3)}
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGINT} {
		r.signals <- s
	}
	r.dropRepeats(syscall.SIGINT)
	if len(r.signals) != 1 || <-r.signals != syscall.SIGTERM {
		t.Error("SIGTERM alone should be left to pass on")
	}
}
