//go:build cgo && linux

package attach_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// programVariable makes the test binary one of programs, to be attached to. They
// load llama.cpp locally, as Python does.
const programVariable = "ATTACH_TEST_PROGRAM"

const threads, rounds = 3, 5

var programs = map[string]func(args []string) error{
	"bare": launchBare,
	"wait": loadAndWait,
	"threads": func(args []string) error {
		model, err := load(args[0])
		var all errgroup.Group
		for i := 0; i < threads && err == nil; i++ {
			all.Go(func() (err error) {
				for round := 0; round < rounds && err == nil; round++ {
					err = decode(model, nil)
				}
				return err
			})
		}
		return errors.Join(err, all.Wait())
	},
	"crash": func(args []string) error {
		model, err := load(args[0])
		if err != nil {
			return err
		}
		return errors.Join(decode(model, nil), decode(model, crash{}))
	},
	"two tokens of a model that is gone": func(args []string) error {
		model, err := load(args[0])
		if err != nil {
			return err
		}
		ctx, err := newContext(model, nil)
		if err != nil {
			return err
		}
		defer ctx.Close()
		return errors.Join(os.Remove("model.gguf"), ctx.Decode([]int32{0, 0}))
	},
	"killed while idle": func(args []string) error {
		model, err := load(args[0])
		if err != nil {
			return err
		}
		ctx, err := newContext(model, nil)
		if err != nil {
			return err
		}
		return errors.Join(ctx.Decode(model.Vocabulary().Tokenize(text)), syscall.Kill(os.Getpid(), syscall.SIGKILL))
	},
}

func load(dir string) (ggml.Model, error) {
	engine := install.Engine{Dir: dir, Library: filepath.Join(dir, "libllama.so")}
	if err := ggml.LoadLlama(engine.Library, engine.PluginDirs()); err != nil {
		return 0, err
	}
	return ggml.LoadModel("model.gguf", ggml.ModelOptions{Devices: []ggml.Device{}})
}

func newContext(model ggml.Model, callback ggml.Callback) (*ggml.Context, error) {
	return model.NewContext(ggml.ContextOptions{
		Len: 64, Batch: 64, Threads: 1, TypeK: ggml.F16, TypeV: ggml.F16, Flash: ggml.FlashOn, Callback: callback,
	})
}

func decode(model ggml.Model, callback ggml.Callback) error {
	ctx, err := newContext(model, callback)
	if err != nil {
		return err
	}
	defer ctx.Close()
	return ctx.Decode(model.Vocabulary().Tokenize(text))
}

// crash kills its process in the middle of a graph.
type crash struct{}

func (crash) Wants(node *ggml.Tensor) bool { return node.Name() == "l_out-0" }
func (crash) Computed(*ggml.Tensor)        { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) }

func (d *workdir) program(name string) []string {
	self, err := os.Executable()
	d.must(err)
	return []string{"env", programVariable + "=" + name, self, d.engine}
}

func shell(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "sh"}, args...)
}

type pipe struct{ r, w *os.File }

func (d *workdir) pipe() pipe {
	r, w, err := os.Pipe()
	d.must(err)
	d.Cleanup(func() { d.must(errors.Join(r.Close(), w.Close())) })
	return pipe{r, w}
}

func (d *workdir) checkNoProfile() {
	d.Helper()
	if left, _ := filepath.Glob(d.path("*.arrow*")); left != nil {
		d.Errorf("left %v", left)
	}
}

func TestContextsThreadsAndChildrenMakeOneProfile(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.start(attached(shell(`"$@" & "$@"; wait`, d.program("threads")...))).exits(0, "2 processes")
	got := d.profile("out.arrow")
	prompts := append(slices.Repeat([]string{"-p", text}, 2*threads*rounds), "-np", "1")
	want := d.reference(append(prompts, "-fa", "on")...)
	d.checkSameColumns(got, want, 1e-5)
	if got.Tokens != want.Tokens || got.Sites[1].Products["CPU"] != 2*threads*rounds {
		t.Errorf("%d tokens, want %d; %+v", got.Tokens, want.Tokens, got.Sites[1])
	}
}

func TestASecondModelHasSitesOfItsOwn(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	plant := synth.Plant{Kind: profile.Input, Site: "blk.0.ffn_down", Token: " the", Magnitude: 9.1e4}
	d.must(planted(plant).Write(d.path("draft.gguf")))
	d.start(attached(shell(`"$@" && "$@" -m draft.gguf`, d.completion(text)...), "--prescale", "1")).
		exits(1, "also draft.gguf", "1 column above: model2.blk.0.ffn_down")
}

func TestWhatWasMissedMakesAPartialProfile(t *testing.T) {
	for name, c := range map[string]struct{ script, program, reason string }{
		"the program fails":   {`"$@"; exit 3`, "threads", "the program ended with exit status 3"},
		"the program crashes": {`exec "$@"`, "crash", "the program ended with signal: killed"},
		"a child crashes":     {`"$@"; exit 0`, "crash", "a process ended in the middle of a batch"},
		"a child lives on":    {`"$@"; sleep 60 &`, "threads", "a process that the program started was still running"},
		"a child is killed while idle": {
			`"$@" | cat`, "killed while idle", "a process that the program started was killed or crashed",
		},
		"a child lives on with no descriptors": {
			`"$@"; bash -c 'for fd in $(ls /proc/$$/fd); do eval "exec $fd>&-"; done; exec sleep 60' &`,
			"threads", "a process that the program started was still running",
		},
		"warm-ups cannot be recognized": {`"$@"`, "two tokens of a model that is gone", "it ran so few tokens"},
		"a child has no library": {
			`"$@"; RANGEPROF_ATTACH_LIBRARY=./gone "$@"`, "threads", "a process could not load rangeprof's library",
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := cpuWorkdir(t, synth.Dense())
			d.start(attached(shell(c.script, d.program(c.program)...), "--prescale", "1")).
				exits(2, "Incomplete: "+c.reason, "NO VERDICT")
			report := d.start([]string{binary(), "check", "out.arrow"}).exits(2)
			if !strings.Contains(report, "ffn_down") {
				t.Error(report)
			}
		})
	}
}

func TestAPartialProfileKeepsAnEarlierOne(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.start(attached(d.program("threads"))).exits(0)
	earlier := d.read("out.arrow")
	d.start(attached(d.program("crash"))).exits(2, "Saved out-partial.arrow")
	if d.read("out.arrow") != earlier || d.profile("out-partial.arrow").Tokens == 0 {
		t.Error("the earlier profile is gone, or the partial one is empty")
	}
}

func TestSamplingCanFailAGateButNotPassOne(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	program := d.completion("one", "-n", "9", "--ignore-eos")
	d.start(attached(program, "--every", "3", "--prescale", "1")).exits(2, "only one batch in 3 was watched")
	var positions []int32
	for _, r := range d.profile("out.arrow").rows[series{profile.Input, "output"}] {
		positions = append(positions, r.position)
	}
	last := int32(len(synth.Dense().Tokenize("one")) - 1)
	if !slices.Equal(positions, []int32{last, last + 3, last + 6}) {
		t.Errorf("the head has tokens %v", positions)
	}
	d.start(attached(program, "--every", "3", "--window", "0,0.01")).exits(1, "FAIL")
}

func TestAProgramThatCannotBeHookedGivesTheReason(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.must(os.WriteFile(d.path("main.go"), []byte("package main\nfunc main() {}\n"), 0o666))
	d.start([]string{"go", "build", "-o", "static", "main.go"}).exits(0)
	d.start(attached([]string{"./static"})).
		exits(2, "no profile of static: it is linked statically", "-DBUILD_SHARED_LIBS=ON")
	d.start(attached([]string{"true"})).exits(2, "no profile of true: neither it nor a child", "-DBUILD_SHARED_LIBS=ON")
	d.start(attached([]string{"false"})).exits(2, "false ended with exit status 1")
	d.start(attached(d.llama("llama-completion", "--version"))).exits(2, "it ran no matmul")
	d.start(attached([]string{"./absent"})).exits(2, "cannot run ./absent")
	d.start(attached(nil)).exits(2, "name the program")
	d.start(attached([]string{"true"}, "--every", "0")).exits(2, "give 1 or more")
	d.start(attached([]string{"true", "model.gguf"}, "--report", "model.gguf")).exits(2, "would overwrite model.gguf")
	d.start(attached([]string{"true"}, "--report", "out.arrow")).exits(2, "would overwrite the profile")
	d.start([]string{binary(), "attach", "-o", "model.gguf", "true", "-m", "model.gguf"}).
		exits(2, "would overwrite the input")
	d.checkNoProfile()
}

func TestTheProgramKeepsItsStreamsAndArguments(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	input := d.pipe()
	fmt.Fprintln(input.w, "typed")
	script := `read -r line; printf '[%s]' "$line" "$1" "$2" "$3" "$4" "$5"; shift 5; ` +
		`grep -c librangeprof.so /proc/$$/maps; "$@"`
	program := shell(script, append([]string{"", " a b ", "--", "--help", "-"}, d.program("threads")...)...)
	got := d.start(attached(program, "--report", "report.json", "--format", "json"), input.r).exits(0)
	if got != "[typed][][ a b ][--][--help][-]0\n" {
		t.Errorf("stdout is %q", got)
	}
	report := d.read("report.json")
	if !strings.Contains(report, `"status": "exit status 0"`) || strings.Contains(d.read("stderr"), `"rows"`) {
		t.Error(report)
	}
}

func TestEachSignalReachesTheProgramOnce(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	script := `trap 'echo INT' INT; trap 'echo USR1' USR1; trap 'echo TERM; exit' TERM; ` +
		`echo ready; while :; do sleep 0.05; done`
	p := d.start(attached(shell(script)))
	want := "ready\n"
	for _, step := range []struct {
		to     int
		signal syscall.Signal
		echo   string
	}{
		{-1, syscall.SIGINT, "INT\n"},
		{1, syscall.SIGUSR1, "USR1\n"},
		{1, syscall.SIGINT, "INT\n"},
		{1, syscall.SIGTERM, "TERM\n"},
	} {
		d.eventually(want, func() bool { return len(d.read("stdout")) >= len(want) })
		d.must(syscall.Kill(step.to*p.Process.Pid, step.signal))
		want += step.echo
	}
	if got := p.exits(2); got != want {
		t.Errorf("the program got %q, want %q", got, want)
	}
}

func TestALibraryOfAnotherBuildIsNotUsed(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.start(shell(`cp "$1"/lib/rangeprof/*.so "$1"/bin/rangeprof .`, prefix)).exits(0)
	long := time.Unix(1, 0)
	d.must(os.Chtimes(d.path("librangeprof.so"), long, long))
	d.env = []string{"RANGEPROF_CACHE=" + d.path("cache")}
	command := append([]string{"./rangeprof"}, attached(d.program("threads"))[1:]...)
	d.start(append([]string{"env", "CC=absent"}, command...)).
		exits(2, "is from another build of rangeprof", "absent", "make build")

	d.start(command).exits(0, "Building the library")
	d.start(append([]string{"env", "CC=absent"}, command...)).exits(0)

	// Now the source is newer than the binary.
	d.must(os.RemoveAll(d.path("cache")))
	d.must(os.Remove(d.path("librangeprof.so")))
	d.must(os.Chtimes(d.path("rangeprof"), long, long))
	d.start(command).exits(2, "has changed since this binary was built")
}
