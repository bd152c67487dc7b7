//go:build unix

package outfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var (
	report         = Sort{Name: "a report", Is: isReport}
	streamedReport = Sort{Name: report.Name, Is: report.Is, Streams: true}
	newReport      = Bytes([]byte("report 2"))
)

func isReport(c Contents) bool { return bytes.HasPrefix(c.Head, []byte("report")) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	must(t, errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chmod(path, mode)))
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

// inNewFolder moves to a folder in which no temporary file may be left.
func inNewFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Cleanup(func() {
		top, _ := filepath.Glob(".rangeprof-*")
		below, _ := filepath.Glob("*/.rangeprof-*")
		if left := slices.Concat(top, below); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	})
}

func TestAnExistingFileIsReplacedAndKeepsItsMode(t *testing.T) {
	inNewFolder(t)
	for _, existing := range []string{"report 1, which is longer", ""} {
		for _, mode := range []fs.FileMode{0o600, 0o640, 0o666, 0o755} {
			put(t, "out", existing, mode)
			must(t, Write("out", report, func(file *os.File) error {
				wantContent(t, "out", existing)
				if info, _ := file.Stat(); info.Mode()&^mode != 0 {
					t.Errorf("a file of mode %v is being written with %v", mode, info.Mode())
				}
				return newReport(file)
			}))
			wantContent(t, "out", "report 2")
			if info, _ := os.Stat("out"); info.Mode() != mode {
				t.Errorf("mode %v became %v", mode, info.Mode())
			}
		}
	}
}

func TestWhatMayNotBeReplacedIsRefusedAtOnce(t *testing.T) {
	inNewFolder(t)
	put(t, "notes", "mine", 0o644)
	put(t, "locked", "report 1", 0o444)
	must(t, errors.Join(os.Symlink("notes", "link"), os.Symlink("loop", "loop"), syscall.Mkfifo("pipe", 0o600)))
	for path, want := range map[string]string{
		"notes":       "not a report",
		"link":        "not a report",
		"locked":      "read-only",
		".":           "folder",
		"pipe":        "not a regular file",
		"":            "empty",
		"missing/out": "no such file",
		"missing/":    "no such file",
		"notes/out":   "not a directory",
		"loop":        "links",
	} {
		if _, err := Open(path, report); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", path, err, want)
		}
	}
	wantContent(t, "notes", "mine")
	wantContent(t, "locked", "report 1")
}

func TestANewFileReplacesNothing(t *testing.T) {
	inNewFolder(t)
	put(t, "empty", "", 0o644)
	must(t, os.Symlink("nowhere", "link"))
	must(t, Write("out", New, newReport))
	for _, path := range []string{"out", "empty", "link"} {
		if err := Write(path, New, Bytes(nil)); !errors.Is(err, fs.ErrExist) {
			t.Errorf("%s gave %v", path, err)
		}
	}
	wantContent(t, "out", "report 2")
}

func TestAFileThatAppearsDuringTheWriteIsKept(t *testing.T) {
	inNewFolder(t)
	put(t, "earlier", "report 1", 0o644)
	for path, sort := range map[string]Sort{"new": New, "absent": report, "earlier": report} {
		err := Write(path, sort, func(file *os.File) error {
			put(t, path, "mine", 0o644)
			return newReport(file)
		})
		if err == nil {
			t.Errorf("%s was written", path)
		}
		wantContent(t, path, "mine")
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	inNewFolder(t)
	put(t, "earlier", "report 1", 0o644)
	failure := errors.New("it could not be made")
	for _, path := range []string{"earlier", "absent"} {
		err := Write(path, report, func(file *os.File) error {
			must(t, newReport(file))
			wantContent(t, file.Name(), "report 2")
			return failure
		})
		if !errors.Is(err, failure) {
			t.Errorf("got %v", err)
		}
	}
	wantContent(t, "earlier", "report 1")
	if _, err := os.Lstat("absent"); err == nil {
		t.Error("a part of the file is there")
	}
}

func TestLinksAreFollowedAndKept(t *testing.T) {
	inNewFolder(t)
	must(t, os.MkdirAll("a/b", 0o777))
	put(t, "a/earlier", "report 1", 0o644)
	must(t, os.Symlink("a/b", "short"))
	must(t, os.Symlink("../earlier", "a/b/up"))
	must(t, os.Symlink("short/up", "chain"))
	must(t, os.Symlink("a/later", "dangling"))
	for link, target := range map[string]string{"chain": "a/earlier", "dangling": "a/later"} {
		must(t, Write(link, report, newReport))
		wantContent(t, target, "report 2")
		if _, err := os.Readlink(link); err != nil {
			t.Error(err)
		}
	}
}

func TestAPipeIsWrittenAndEnded(t *testing.T) {
	inNewFolder(t)
	must(t, syscall.Mkfifo("pipe", 0o600))
	written := make(chan error)
	go func() { written <- Write("pipe", streamedReport, newReport) }()
	wantContent(t, "pipe", "report 2")
	must(t, <-written)
}

func TestAFileThatIsInNoFolderIsAStream(t *testing.T) {
	inNewFolder(t)
	file, err := os.Create("gone")
	must(t, errors.Join(err, os.Remove("gone")))
	defer file.Close()
	must(t, Write(fmt.Sprint("/dev/fd/", file.Fd()), streamedReport, newReport))
	if got, _ := io.ReadAll(file); string(got) != "report 2" {
		t.Errorf("got %q", got)
	}
}

func TestStandardOutputIsAddedToAndNeverReplaced(t *testing.T) {
	inNewFolder(t)
	log, err := os.Create("log")
	must(t, err)
	defer log.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = log
	if _, err := Open("log", report); err == nil {
		t.Error("standard output would be replaced")
	}
	fmt.Fprint(log, "before, ")
	must(t, Write("log", streamedReport, newReport))
	fmt.Fprint(log, ", after")
	wantContent(t, "log", "before, report 2, after")
}
