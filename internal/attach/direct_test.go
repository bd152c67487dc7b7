//go:build cgo && linux

package attach_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// compile builds testdata/SOURCE.c into the workdir's folder, and returns its path.
func (d *workdir) compile(source, name string, flags ...string) string {
	d.Helper()
	source, err := filepath.Abs(filepath.Join("testdata", source+".c"))
	d.must(err)
	d.start(slices.Concat([]string{"cc", "-o", name, source}, flags)).exits(0)
	return d.path(name)
}

// withGGML are the compiler's flags for using the workdir's engine.
func (d *workdir) withGGML() []string {
	return []string{
		"-I" + filepath.Join(d.engine, "../include"), "-L" + d.engine, "-Wl,-rpath," + d.engine,
		"-Wl,--allow-shlib-undefined", "-lggml", "-lggml-cpu", "-lggml-base", "-ldl",
	}
}

func (d *workdir) direct() string { return d.compile("direct", "direct", d.withGGML()...) }

// checkDirectProfile compares the profile with what testdata/direct.c computes at a scale of 1.
func (d *workdir) checkDirectProfile(runs int) result {
	d.Helper()
	const rounds = 2
	got := d.profile("out.arrow")
	for key, columns := range map[series][]float32{
		{profile.Input, "up"}: {1, 2, 3}, {profile.Output, "up"}: {2, 4, 6},
		{profile.Input, "down"}: {4, 16, 36}, {profile.Output, "down"}: {2, 8, 18},
	} {
		var maxima []float32
		for _, r := range got.rows[key] {
			maxima = append(maxima, r.maxAbs)
		}
		if want := slices.Sorted(slices.Values(slices.Repeat(columns, rounds*runs))); !slices.Equal(maxima, want) {
			d.Errorf("%v has %v, want %v", key, maxima, want)
		}
	}
	if len(got.Sites) != 2 || got.Sites[0].Products[strings.Replace(d.device, "none", "CPU", 1)] != int64(rounds*runs) {
		d.Errorf("the sites are %+v", got.Sites)
	}
	return got
}

func TestGraphsWithNoSchedulerAreRecorded(t *testing.T) {
	for _, build := range []int{testenv.Pinned, testenv.Old} {
		d := newWorkdir(t, build, false, synth.Dense())
		program := d.direct()
		for _, way := range []string{"sync", "async", "plan", "context", "cplan"} {
			t.Log(build, way)
			got := d.start(attached([]string{program, way, "1"}, "--prescale", "1")).exits(0, "PASS")
			if got != "-2 -8 -18\n" {
				t.Errorf("the program printed %q", got)
			}
			d.checkDirectProfile(1)
		}
	}
}

// The hook's own graphs on the device go through the same functions.
func TestAGraphWithNoSchedulerIsReducedOnItsGPU(t *testing.T) {
	d := newWorkdir(t, testenv.Pinned, true, synth.Dense())
	printed := d.start(attached([]string{d.direct(), "gpu", "1"})).exits(0)
	if printed != "-2 -8 -18\n" {
		t.Errorf("the program printed %q", printed)
	}
	if got := d.checkDirectProfile(1); got.Reduction.Device == 0 {
		t.Errorf("reduced as %+v", got.Reduction)
	}
}

func TestAGraphWithNoSchedulerCanFailTheGate(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	program := shell(`"$@" && ./direct sync 50`, d.program("threads")...)
	d.direct()
	d.start(attached(program, "--prescale", "1")).exits(1, "FAIL", "90000")
	d.start(attached(shell(`./direct sync 1 && ./direct address 50`), "--prescale", "1")).
		exits(2, "Incomplete: a process called ggml_graph_compute by its address")
}

func TestChildrenWithTheirOwnEnvironmentAreRecorded(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.direct()
	d.compile("launch", "launch")
	python, err := testenv.FetchPython(t.Context())
	d.must(err)
	launchers := []string{
		`env -i OWN=kept`,
		`env -u LD_PRELOAD OWN=kept`,
		`env LD_PRELOAD=libm.so.6 OWN=kept`,
		python + ` -c 'import subprocess, sys; subprocess.run(sys.argv[1:], env={"OWN": "kept"}, check=True)'`,
	}
	const ways = "execve execvpe fexecve execv execvp execl execlp execle posix_spawn posix_spawnp system popen"
	for _, way := range strings.Fields(ways) {
		launchers = append(launchers, "./launch "+way)
	}
	if runtime.GOARCH == "amd64" {
		launchers = append(launchers, "./launch syscall")
	}
	var script string
	for _, launcher := range launchers {
		script += launcher + ` /bin/sh -c 'echo $OWN; ./direct sync 1' &&` + "\n"
	}
	script += `env LD_PRELOAD=libm.so.6 printenv LD_PRELOAD`
	got := d.start(attached(shell(script), "--prescale", "1")).exits(0, "PASS")
	if want := strings.Repeat("kept\n-2 -8 -18\n", len(launchers)) + "libm.so.6:"; !strings.HasPrefix(got, want) {
		t.Errorf("the children printed %q", got)
	}
	d.checkDirectProfile(len(launchers))
}

// launchBare starts a program with no environment but the test's, by system calls of Go's own.
func launchBare(args []string) error {
	child := exec.Command(args[0], args[1:]...)
	child.Env = []string{programVariable + "=wait"}
	return child.Run()
}

// loadAndWait has ggml loaded for far longer than the scanner takes to see it.
func loadAndWait(args []string) error {
	model, err := load(args[0])
	if err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	return decode(model, nil)
}

func TestAChildThatCannotBeHookedMakesAPartialProfile(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.direct()
	d.compile("launch", "launch")
	embedGGML := fmt.Sprintf("-DGGML=%q", filepath.Join(d.engine, "libggml-base.so"))
	d.compile("staticggml", "static", embedGGML, "-static")
	d.compile("staticggml", "dynamic", embedGGML)
	d.compile("staticggml", "libstaticggml.so", embedGGML, "-shared", "-fPIC")
	d.compile("staticggml", "noggml", `-DGGML="direct"`, "-static")
	self, err := os.Executable()
	d.must(errors.Join(err, os.Symlink(self, d.path("test")), os.Symlink(d.engine, d.path("engine"))))
	bare := programVariable + "=bare ./test "
	for script, reason := range map[string]string{
		`./static`:                          "static contains its own copy of ggml",
		`PATH=$PATH:. env static`:           "static contains its own copy of ggml",
		`./launch system ./static a b`:      "static contains its own copy of ggml",
		`./dynamic`:                         "dynamic contains its own copy of ggml",
		`LD_PRELOAD=./libstaticggml.so cat`: "libstaticggml.so contains its own copy of ggml",
		`cp static gone; ./gone; rm gone`:   "gone ",
		bare + `./test engine`:              "a process loaded libggml-base.so",
	} {
		t.Log(script)
		d.start(attached(shell("./direct sync 1 && "+script), "--prescale", "1")).
			exits(2, "Incomplete: "+reason, "NO VERDICT")
	}
	d.start(attached([]string{"./static"})).exits(2, "no profile of static", "-DBUILD_SHARED_LIBS=ON")

	ordinary := `./direct sync 1 | sort | env -i cat; ./noggml; ls / >/dev/null; ` + bare + `/bin/sleep 0.2`
	d.start(attached(shell(ordinary), "--prescale", "1")).exits(0, "PASS")
}
