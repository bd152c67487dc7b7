//go:build unix

package outfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// noUnnamedFiles is what macOS, NFS and FAT say.
func noUnnamedFiles(string, fs.FileMode) (*os.File, error) { return nil, errors.ErrUnsupported }

func wantEntries(t *testing.T, want int) {
	t.Helper()
	entries, err := os.ReadDir(".")
	if err != nil || len(entries) != want {
		t.Fatalf("the folder has %v, want %d entries: %v", entries, want, err)
	}
}

func TestADraftIsReadBeforeItHasItsNameAndReplacesNothing(t *testing.T) {
	for _, unnamed := range []func(string, fs.FileMode) (*os.File, error){createUnnamed, noUnnamedFiles} {
		t.Chdir(t.TempDir())
		var drafts []*Draft
		for _, content := range []string{"first", "second"} {
			d, err := newDraft("model", 0o666, unnamed)
			must(t, err)
			_, err = d.WriteString(content)
			must(t, err)
			link := filepath.Join(t.TempDir(), "link")
			must(t, os.Symlink(d.Name(), link))
			wantContent(t, link, content)
			drafts = append(drafts, d)
		}
		must(t, drafts[0].Publish())
		if err := drafts[1].Publish(); !errors.Is(err, fs.ErrExist) {
			t.Errorf("got %v", err)
		}
		drafts[0].Discard()
		drafts[1].Discard()
		wantContent(t, "model", "first")
		wantEntries(t, 1)
	}
}

func TestTheNextDraftRemovesThatOfAKilledProcess(t *testing.T) {
	t.Chdir(t.TempDir())
	killed, err := newDraft("a", 0o666, noUnnamedFiles)
	must(t, err)
	defer killed.Discard()
	living, err := newDraft("b", 0o666, noUnnamedFiles)
	must(t, err)
	defer living.Discard()
	wantEntries(t, 2)
	must(t, killed.folder.lock.Close()) // as the end of its process does
	must(t, os.Mkdir("mine", 0o777))
	put(t, "mine/"+lockName, "", 0o666)
	put(t, "mine/draft", "kept", 0o666)

	next, err := newDraft("c", 0o666, noUnnamedFiles)
	must(t, err)
	next.Discard()
	wantEntries(t, 2)
	wantContent(t, "mine/draft", "kept")
	wantContent(t, living.Name(), "")
}
