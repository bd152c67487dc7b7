package gate

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testRun is a finished run with the given number of sites, in two roles.
func testRun(sites int) profile.Run {
	run := profile.Run{
		Model: profile.Model{Name: "test"}, Kinds: []profile.Kind{profile.Input}, Tokens: 4, TokensPlanned: 4,
		ChunksDone: 1, ChunksPlanned: 1,
	}
	for i := range sites {
		role := []string{"ffn_up", "ffn_down"}[i%2]
		run.Sites = append(run.Sites, profile.Site{
			Name: fmt.Sprintf("blk.%d.%s", i/2, role), Role: role, Layer: int32(i / 2), WeightType: "q4_K",
		})
	}
	return run
}

// inputs is a block of finite columns with the given maxima.
func inputs(site int, maxAbs ...float32) *profile.Block {
	b := &profile.Block{
		Site: site, Kind: profile.Input, Phase: profile.PhasePrompt, MaxAbs: maxAbs,
		Nonfinite: make([]int32, len(maxAbs)),
	}
	for i, v := range maxAbs {
		b.Position = append(b.Position, int32(i))
		b.RMS = append(b.RMS, v/4)
	}
	return b
}

func save(t testing.TB, run profile.Run, blocks ...*profile.Block) string {
	t.Helper()
	w := must(profile.Create(filepath.Join(t.TempDir(), "p.arrow"), run))
	for _, b := range blocks {
		ok(t, w.Append(b))
	}
	ok(t, w.Seal())
	return w.Path()
}
