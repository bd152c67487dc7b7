//go:build cgo && unix

package main

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/machine"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// A script's rangeprof is this program, so TEST_MACHINE can give it another machine's files.
func init() {
	if root := os.Getenv("TEST_MACHINE"); root != "" {
		machine.Root = root
	}
}

func TestEngine(t *testing.T) { engineScripts(t, "testdata/engine") }

func TestEngineCheckCanFail(t *testing.T) {
	plant := synth.Demo().Plants[0]
	for want, spoil := range map[string]func(*profile.Ranges, *profile.Activation){
		"":                 func(*profile.Ranges, *profile.Activation) {},
		"reads as 45500,":  func(_ *profile.Ranges, a *profile.Activation) { a.Largest.MaxAbs /= 2 },
		"reads as NaN":     func(_ *profile.Ranges, a *profile.Activation) { a.Largest.MaxAbs = float32(math.NaN()) },
		"reads as 0":       func(r *profile.Ranges, _ *profile.Activation) { r.Activations = nil },
		"gives NaN or inf": func(_ *profile.Ranges, a *profile.Activation) { a.Nonfinite = 1 },
		"is incomplete":    func(r *profile.Ranges, _ *profile.Activation) { r.Run.Stopped = "interrupted" },
	} {
		a := &profile.Activation{
			Kind: plant.Kind, First: &profile.Site{Name: plant.Site}, Largest: &profile.Column{MaxAbs: 9.1e4},
		}
		run := profile.Run{Kinds: profile.Kinds, Tokens: 1, TokensPlanned: 1, ChunksDone: 1, ChunksPlanned: 1}
		run.Sites = []profile.Site{{Columns: map[profile.Kind]int64{profile.Input: 1, profile.Output: 1}}}
		ranges := &profile.Ranges{Run: run, Activations: []*profile.Activation{a}}
		spoil(ranges, a)
		err := findPlant(ranges, plant)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestProgressInALog(t *testing.T) {
	var log strings.Builder
	now := time.Unix(1, 0)
	report := progressLines(&log, func() time.Time { return now })
	for second := range int64(25) {
		report("m.gguf", second*1e6, 25e6)
		now = now.Add(time.Second)
	}
	if want := "m.gguf: 10 of 25 MB\nm.gguf: 20 of 25 MB\n"; log.String() != want {
		t.Errorf("got %q, want %q", &log, want)
	}
}
