//go:build cgo && linux

package attach_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/attach"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// prefix has rangeprof laid out as a package has it, in a folder whose name
// LD_PRELOAD cannot take.
var prefix string

func binary() string { return filepath.Join(prefix, "bin", "rangeprof") }

func TestMain(m *testing.M) {
	if program := programs[os.Getenv(programVariable)]; program != nil {
		if err := program(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	var err error
	prefix, err = os.MkdirTemp("", "attach test")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(prefix)
	if err := build(); err != nil {
		panic(err)
	}
	m.Run()
}

func build() error {
	// A commit between the two builds would give them different versions.
	os.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -buildvcs=false")
	if output, err := exec.Command("go", "build", "-o", binary(), "../../cmd/rangeprof").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	library := filepath.Join(prefix, "lib", "rangeprof")
	return errors.Join(os.MkdirAll(library, 0o777), attach.Library(library).Build(context.Background(), "../.."))
}

// A workdir is a folder to work in, with an engine and a device.
type workdir struct {
	*testing.T
	dir, engine string
	device      string
	env         []string
}

func newWorkdir(t *testing.T, build int, gpu bool, spec synth.Spec) *workdir {
	t.Helper()
	d := &workdir{T: t, dir: t.TempDir(), engine: testenv.Engine(t, build).Dir, device: "none"}
	if gpu {
		d.device = "Vulkan0"
		d.env = testenv.GPU(t)
	}
	d.must(spec.Write(d.path("model.gguf")))
	return d
}

func cpuWorkdir(t *testing.T, spec synth.Spec) *workdir {
	t.Helper()
	t.Parallel()
	return newWorkdir(t, testenv.Pinned, false, spec)
}

func (d *workdir) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *workdir) path(name string) string { return filepath.Join(d.dir, name) }

// flags are those that rangeprof and llama.cpp's programs share.
func (d *workdir) flags(more ...string) []string {
	return append([]string{"-m", "model.gguf", "--device", d.device, "-ngl", "99", "-t", "1", "-c", "1024"}, more...)
}

func (d *workdir) llama(program string, more ...string) []string {
	return append([]string{filepath.Join(d.engine, "../bin", program)}, d.flags(more...)...)
}

func (d *workdir) completion(prompt string, more ...string) []string {
	flags := []string{"-p", prompt, "-n", "4", "--temp", "0", "-no-cnv", "-fit", "off"}
	return d.llama("llama-completion", append(flags, more...)...)
}

// attached returns the command line that profiles a program into out.arrow.
func attached(program []string, flags ...string) []string {
	return slices.Concat([]string{binary(), "attach", "-o", "out.arrow"}, flags, []string{"--"}, program)
}

// A process is in a group of its own, as a shell would have it.
type process struct {
	*exec.Cmd
	d *workdir
}

func (d *workdir) start(args []string, input ...*os.File) process {
	d.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = d.dir
	cmd.Env = append(os.Environ(), d.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := os.Create(d.path("stdout"))
	d.must(err)
	defer stdout.Close()
	stderr, err := os.Create(d.path("stderr"))
	d.must(err)
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if input != nil {
		cmd.Stdin = input[0]
	}
	d.must(cmd.Start())
	d.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
	return process{cmd, d}
}

func (d *workdir) read(name string) string {
	text, _ := os.ReadFile(d.path(name)) // what is missing is empty
	return string(text)
}

// exits waits for a status, and for phrases on stderr. It returns stdout.
func (p process) exits(status int, phrases ...string) string {
	p.d.Helper()
	_ = p.Wait()
	stderr := p.d.read("stderr")
	tail := stderr[max(0, len(stderr)-4000):]
	if p.ProcessState.ExitCode() != status {
		p.d.Fatalf("%s, want %d:\n%s", p.ProcessState, status, tail)
	}
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(stderr), " "), phrase) {
			p.d.Errorf("stderr lacks %q:\n%s", phrase, tail)
		}
	}
	return p.d.read("stdout")
}

func (d *workdir) eventually(what string, condition func() bool) {
	d.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("gave up waiting for %s:\n%s", what, d.read("stderr"))
		}
	}
}

type series struct {
	kind profile.Kind
	site string
}

type row struct {
	position, slot int32 // the expert or the head
	phase          profile.Phase
	maxAbs         float32
	bound          bool
}

// A result is a profile, with each series sorted by position, slot and value.
type result struct {
	profile.Run
	rows    map[series][]row
	warmups int // rows, which are not among the others
}

func (d *workdir) profile(name string) result {
	d.Helper()
	p, err := profile.Open(d.path(name))
	d.must(err)
	defer p.Close()
	r := result{Run: p.Run, rows: map[series][]row{}}
	var chunk int32
	d.must(p.Scan(d.Context(), func(b *profile.Block) error {
		if b.Chunk < chunk {
			return errors.New("the chunks are out of order")
		}
		chunk = b.Chunk
		if b.Phase == profile.PhaseWarmup {
			r.warmups += b.Len()
			return nil
		}
		key := series{b.Kind, p.Run.Sites[b.Site].Name}
		slots := b.Expert
		if slots == nil {
			slots = b.Head
		}
		for i, v := range b.MaxAbs {
			next := row{position: b.Position[i], phase: b.Phase, maxAbs: v, bound: b.Bound}
			if slots != nil && b.Kind == profile.Input { // the worst of equals may be either
				next.slot = slots[i]
			}
			r.rows[key] = append(r.rows[key], next)
		}
		return nil
	}))
	for _, rows := range r.rows {
		slices.SortFunc(rows, func(a, b row) int { return cmp.Or(byPlace(a, b), cmp.Compare(a.maxAbs, b.maxAbs)) })
	}
	return r
}

func byPlace(a, b row) int {
	return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(a.slot, b.slot))
}

// reference is a plain run of rangeprof on the same engine.
func (d *workdir) reference(flags ...string) result {
	d.Helper()
	d.start(append([]string{binary(), "--llama", d.engine, "-o", "run.arrow"}, d.flags(flags...)...)).exits(0)
	return d.profile("run.arrow")
}

// checkSameColumns matches every column of got with its own column of the reference, at the
// same place. Of the reference's, only what got says was never computed may be left.
func (d *workdir) checkSameColumns(got, want result, tolerance float64) {
	d.Helper()
	shortfalls := got.Shortfalls(profile.Kinds...)
	if len(got.rows) != len(want.rows) || len(shortfalls) > len(want.Shortfalls(profile.Kinds...)) {
		d.Errorf("%d series, want %d; %v", len(got.rows), len(want.rows), shortfalls)
	}
	for key, left := range want.rows {
		columns := int64(len(left))
		for _, r := range got.rows[key] {
			i := slices.IndexFunc(left, func(w row) bool {
				sameSize := math.Abs(float64(r.maxAbs-w.maxAbs)) <= tolerance*float64(w.maxAbs)
				return byPlace(r, w) == 0 && (r.bound && w.bound || sameSize)
			})
			if i < 0 {
				d.Fatalf("%v: %+v is not among %+v", key, r, left)
			}
			left = slices.Concat(left[:i], left[i+1:])
		}
		expected := got.Uncomputed[key.site] * columns / want.Tokens
		if key.kind == profile.Input && int64(len(left)) != expected {
			d.Errorf("%v lacks %d columns, and reports %d as never computed", key, len(left), expected)
		}
	}
}

// checkSameChannels compares the extremes that are the same column in both, which most are.
func (d *workdir) checkSameChannels(got, want result) {
	d.Helper()
	extremes := map[string][]profile.Extreme{}
	for _, s := range want.Sites {
		extremes[s.Name] = s.Extremes
	}
	same := 0
	for _, s := range got.Sites {
		for _, e := range s.Extremes {
			isSame := func(w profile.Extreme) bool {
				return w.Kind == e.Kind && w.Position == e.Position && w.Channel.Index == e.Channel.Index
			}
			if e.Channel.Known() && slices.ContainsFunc(extremes[s.Name], isSame) {
				same++
			}
		}
	}
	if same < len(got.Sites) {
		d.Errorf("only %d channels at %d sites are the reference's", same, len(got.Sites))
	}
}

func planted(plant synth.Plant) synth.Spec {
	spec := synth.Dense()
	spec.Plants = []synth.Plant{plant}
	return spec
}
