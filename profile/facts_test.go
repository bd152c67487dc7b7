package profile

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// wantCheapRefusal goes by all that read allocates, which bounds its peak.
func wantCheapRefusal(t *testing.T, want string, read func() error) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := read()
	runtime.ReadMemStats(&after)
	spent := (after.TotalAlloc - before.TotalAlloc) >> 20
	if err == nil || !strings.Contains(err.Error(), want) || spent > 256 {
		t.Errorf("got %.200v after %d MiB, want %q", err, spent, want)
	}
}

func opening(path string) func() error {
	return func() error {
		_, err := Open(path)
		return err
	}
}

// spoolOf has a frame of each type, all with the same JSON.
func spoolOf(t *testing.T, types, facts string) string {
	packed := must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))).EncodeAll([]byte(facts), nil)
	spool := []byte(spoolMagic)
	for _, typ := range []byte(types) {
		spool = append(appendFrameHeader(spool, typ, len(packed)), packed...)
	}
	path := filepath.Join(t.TempDir(), "p.spool")
	ok(t, os.WriteFile(path, spool, 0o666))
	return path
}

func TestAbsurdFactsAreRefusedCheaply(t *testing.T) {
	list := func(key string, n int) string { return fmt.Sprintf(`%q: [%s{}]`, key, strings.Repeat("{},", n)) }
	sealed := save(t, testRun(1), inputs(0, 1))
	for _, c := range [][2]string{
		{list("sites", maxValues/2), "entries in a list"},
		{list("faults", maxListed), "entries in a list"},
		{list("prompts", maxValues), "values in its metadata"},
		{`"sites": [{"layer": 2147483647}]`, "layer 2147483647"},
		{`"sites": [{"layer": -2}]`, "layer -2"},
		{`"sites": [{"experts": 4611686018427387904}]`, "experts"},
		{`"sites": [{"experts": -1}]`, "experts"},
		{`"model": {"name": "` + strings.Repeat("x", maxName+1) + `"}`, "bytes in a name"},
	} {
		r := takeApart(sealed)
		r.facts = `{"format": 1, ` + c[0] + "}"
		wantCheapRefusal(t, c[1], opening(r.save(t)))
		wantCheapRefusal(t, c[1], opening(spoolOf(t, "F", r.facts)))
	}
}

func TestASpoolThatUnpacksToGigabytesIsRefusedCheaply(t *testing.T) {
	padded := func(n int) string { return `{"format": 1}` + strings.Repeat(" ", n) }
	wantCheapRefusal(t, "cannot be read", opening(spoolOf(t, "F", padded(arrowfile.MaxFooter))))
	wantCheapRefusal(t, "larger than any run's", opening(spoolOf(t, strings.Repeat("S", 1000), padded(4<<20))))
}

func TestOnlyASpoolsLastFactsAreDecoded(t *testing.T) {
	// Together these would be past spoolRoom, as those of a run of some minutes are.
	p, err := Open(spoolOf(t, strings.Repeat("F", 1000), `{"format": 1, "tokens": 7}`+strings.Repeat(" ", 1<<20)))
	ok(t, err)
	defer p.Close()
	if p.Run.Tokens != 7 {
		t.Errorf("got %+v", p.Run)
	}
}

func TestWhatCouldNotBeReadIsNotWritten(t *testing.T) {
	run := testRun(1)
	run.Sites[0].Experts = maxExperts + 1
	_, err := Create(filepath.Join(t.TempDir(), "p.arrow"), run)
	if err == nil || !strings.Contains(err.Error(), "experts") {
		t.Errorf("got %v", err)
	}
}
