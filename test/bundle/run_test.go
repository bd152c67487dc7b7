//go:build linux

package bundle

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const source = "../../packaging/bundle/"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A test that is renamed would leave the bundle with no word.
func TestEveryPatternMatchesATest(t *testing.T) {
	list, err := os.ReadFile(source + "tests.txt")
	check(t, err)
	for line := range strings.Lines(string(list)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Fields(line)
		names := testsOf(t, filepath.Join("../..", fields[0]))
		for _, pattern := range fields[2:] {
			if !slices.ContainsFunc(names, regexp.MustCompile(pattern).MatchString) {
				t.Errorf("tests.txt: %s has no test that matches %s", fields[0], pattern)
			}
		}
	}
}

func testsOf(t *testing.T, dir string) (names []string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
	check(t, err)
	for _, file := range files {
		source, err := os.ReadFile(file)
		check(t, err)
		names = append(names, regexp.MustCompile(`(?m)^func Test\w+`).FindAllString(string(source), -1)...)
	}
	return names
}

const (
	gpu    = "echo 'Vulkan0   A|B, 1 of 2 MiB free'"
	passes = "echo '--- PASS: TestA (0.00s)'"
)

// runScript runs the script beside shell scripts that stand for the programs.
func runScript(t *testing.T, changed map[string]string, args ...string) (output string, status int) {
	t.Helper()
	dir := t.TempDir()
	files := t.TempDir()
	check(t, os.Mkdir(filepath.Join(files, "tests"), 0o777))
	for name, text := range map[string]string{
		"rangeprof": gpu, "bench": "echo figures", "tests/a.test": passes, "tests/b.test": passes,
		"tests.txt": "a any A B\na none C\nb vulkan D",
	} {
		if changed[name] != "" {
			text = changed[name]
		}
		check(t, os.WriteFile(filepath.Join(files, name), []byte("#!/bin/sh\n"+text+"\n"), 0o777))
	}
	check(t, exec.Command("tar", "-cJf", filepath.Join(dir, "files.tar.xz"), "-C", files, ".").Run())
	check(t, exec.Command("cp", source+"run", dir).Run())
	work := t.TempDir()
	cmd := exec.Command(filepath.Join(dir, "run"), args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + work}
	stdout, _ := cmd.Output() // the status says more
	check(t, os.Remove(work)) // it must be empty
	return string(stdout), cmd.ProcessState.ExitCode()
}

func TestAFailureIsShownAndTheRestStillRuns(t *testing.T) {
	for test, want := range map[string]string{
		passes + "; echo '    --- SKIP: TestB/x (0.00s)'":     `FAIL: 1 passed in \d+ s; SKIP TestB`,
		passes + "; echo '--- FAIL: TestB (0.00s)'; exit 1":   `FAIL: 1 passed in \d+ s; FAIL TestB`,
		passes + "; echo 'panic: in /home/somebody'; exit 2":  `FAIL: 1 passed in \d+ s \|`,
		"echo 'testing: warning: no tests to run'; echo PASS": `FAIL: 0 passed`,
	} {
		output, status := runScript(t, map[string]string{"tests/a.test": test})
		table := regexp.MustCompile(`tests of a \| ` + want + `(?s:.*)tests of b \| PASS(?s:.*)figures`)
		if status != 1 || !table.MatchString(output) || strings.Contains(output, "/") {
			t.Errorf("%s: got status %d and\n%s", test, status, output)
		}
	}
}

func TestTheExitStatus(t *testing.T) {
	for _, c := range []struct {
		changed map[string]string
		status  int
		want    string
	}{
		{nil, 0, `| device | Vulkan0 A\|B, 2 MiB |`},
		{map[string]string{"bench": "exit 2"}, 1, "| benchmark | FAIL:"},
		{map[string]string{"bench": "exit 124"}, 1, "| benchmark | FAIL, out of time"},
		{map[string]string{"rangeprof": "echo 'CPU   A'"}, 2, ""},
		{map[string]string{"rangeprof": gpu + ";" + gpu}, 2, ""},
	} {
		output, status := runScript(t, c.changed)
		if status != c.status || !strings.Contains(output, c.want) {
			t.Errorf("%v: got status %d and\n%s", c.changed, status, output)
		}
	}
}

func TestYourOwnBuildGetsTheTestsForAnyBackend(t *testing.T) {
	output, status := runScript(t, map[string]string{
		"tests/a.test": `[ "$RANGEPROF_TEST_BUILD $*" = "/ -test.v -test.skip C -test.run A|B" ] && ` + passes,
		"tests/b.test": "exit 1",
		"bench":        `[ "$3 $4" = "-llama /" ]`,
	}, "/")
	if status != 0 || !strings.Contains(output, "tests of a") {
		t.Errorf("got status %d and\n%s", status, output)
	}
}
