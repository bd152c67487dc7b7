//go:build cgo

// Package inside is the part of rangeprof attach that runs in the program. It
// puts the hook around each graph of a scheduler, and sends what that records to
// rangeprof. Whatever goes wrong here becomes a gap, and the program goes on.
package inside

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/stream"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
)

// coverageEvery is how stale the counts of products may be. Sites, gaps and
// faults are sent at once.
const coverageEvery = 250 * time.Millisecond

// greeted says whether this process has connected before.
var greeted atomic.Bool

// A Watcher follows one scheduler. Each has a hook, a recorder and a connection
// of its own, so that contexts on different threads share nothing.
type Watcher struct {
	settings Settings
	library  string
	off      bool // it cannot watch, or nobody listens any more

	// busy is held from Begin to End, which keeps the timer off the recorder.
	busy     sync.Mutex
	link     *link // nil until the first graph with a product
	hook     *hook.Hook
	recorder *hook.Recorder
	warmups  *warmups
	timer    *time.Timer // set while the coverage is waiting to be sent

	graphs   int32 // all that the scheduler has run
	batches  int   // those with a product, warm-ups aside
	tokens   int   // of the batch that is running
	gaps     int   // how many rangeprof has been told of
	panicked bool
	progress stream.Progress
}

// Open returns the watcher of a scheduler. Library is the file that the
// scheduler's functions are in, and setter its ggml_backend_sched_set_eval_callback.
func Open(library string, setter unsafe.Pointer) *Watcher {
	w := &Watcher{}
	err := json.Unmarshal([]byte(os.Getenv(Variable)), &w.settings)
	if err == nil {
		w.library, err = bindEngine(library, setter)
	}
	if w.off = err != nil; w.off {
		w.refuse(err)
	}
	return w
}

func (w *Watcher) refuse(cause error) {
	if l, err := dial(w.settings.Socket, Greeting{Refusal: cause.Error()}); err == nil {
		l.close()
	}
}

// MissedVariable names the file in which a process that cannot reach rangeprof
// says so. The shim knows it too.
const MissedVariable = Variable + "_MISSED"

func (w *Watcher) connect(nodes []*ggml.Tensor) {
	g := Greeting{First: !greeted.Swap(true), Library: w.library}
	var model *gguf.Model
	g.Model, model = modelOf(nodes)
	for _, d := range ggml.Devices() {
		name, description := d.Public()
		g.Devices = append(g.Devices, profile.Device{Name: name, Description: description})
	}
	var err error
	if w.link, err = dial(w.settings.Socket, g); err != nil {
		w.off = true
		_ = os.WriteFile(os.Getenv(MissedVariable), fmt.Appendln(nil, "a process could not connect to rangeprof:", err), 0o600) // it may be gone
		return
	}
	w.hook = hook.New(hook.Options{Threads: runtime.GOMAXPROCS(0), HostOnly: w.settings.HostOnly})
	w.recorder, w.warmups = hook.NewRecorder(w.link, hook.RecorderOptions{Kinds: w.settings.Kinds}), warmupsOf(model)
}

// Begin reports whether a graph is to be watched. If so, End must follow it.
func (w *Watcher) Begin(graph ggml.Graph) bool {
	if w.graphs++; w.off || !slices.ContainsFunc(graph.Nodes(), needsWatching) {
		return false
	}
	if w.batches%w.settings.Every != 0 {
		w.batches++
		return false
	}
	if w.link == nil {
		if w.connect(graph.Nodes()); w.off {
			return false
		}
	}
	w.busy.Lock()
	// If the process ends before End, this tells rangeprof that it did.
	w.progress.ChunksPlanned++
	if w.off = w.link.send(stream.Update{Progress: &w.progress}) != nil; w.off {
		w.busy.Unlock()
		return false
	}
	w.batches++
	w.tokens, w.panicked = 0, false
	w.hook.BeginGraph(graph, w.label, w.recorder)
	return true
}

// needsWatching takes a fork's fused products too, which the recorder makes gaps of.
func needsWatching(node *ggml.Tensor) bool {
	weight := node.Src[0]
	return node.Op() == "MUL_MAT" || node.Op() == "FLASH_ATTN_EXT" || weight != nil && weight.Buffer.HoldsWeights()
}

func (w *Watcher) label(b *hook.Batch) {
	b.Chunk = w.graphs
	if w.warmups.take(b) {
		b.Phase = profile.PhaseWarmup
		w.batches--
		return
	}
	w.tokens = b.Len()
}

// survive keeps a panic from ending the program.
func (w *Watcher) survive() {
	if cause := recover(); cause != nil {
		w.panicked = true
		w.link.miss(fmt.Sprint("rangeprof failed on a graph: ", cause))
	}
}

// Wants implements [ggml.Callback].
func (w *Watcher) Wants(node *ggml.Tensor) bool {
	defer w.survive()
	return !w.panicked && w.hook.Wants(node)
}

// Computed implements [ggml.Callback].
func (w *Watcher) Computed(node *ggml.Tensor) {
	defer w.survive()
	w.hook.Computed(node)
}

// End follows a graph that ended with a ggml_status.
func (w *Watcher) End(status int) {
	defer w.busy.Unlock()
	switch err := w.hook.End(); {
	case w.panicked:
	case status != 0:
		w.link.miss(fmt.Sprintf("a graph was aborted or failed, with ggml status %d", status))
	case err != nil:
		w.link.miss("a batch could not be read: " + err.Error())
	}
	w.progress.Tokens += int64(w.tokens)
	w.progress.ChunksDone++
	update := stream.Update{Progress: &w.progress}
	if c := w.recorder.Coverage(); len(c.Gaps)+len(w.link.gaps) > w.gaps || w.batches <= 1 {
		update.Coverage, w.gaps = &c, len(c.Gaps)+len(w.link.gaps)
	} else if w.timer == nil {
		w.timer = time.AfterFunc(coverageEvery, w.coverLate)
	}
	w.off = w.link.send(update) != nil
}

func (w *Watcher) coverLate() {
	w.busy.Lock()
	defer w.busy.Unlock()
	if w.timer = nil; w.recorder != nil {
		_ = w.link.Cover(w.recorder.Coverage()) // the next batch finds out
	}
}

// Close frees what the watcher holds, when its scheduler is freed.
func (w *Watcher) Close() {
	if w.link == nil {
		return
	}
	if w.progress.ChunksDone == w.progress.ChunksPlanned || w.off {
		w.busy.Lock() // otherwise a C++ exception has cut a graph short, and it is held
	}
	defer w.busy.Unlock()
	_ = w.link.send(stream.Update{Coverage: new(w.recorder.Coverage()), Last: true}) // rangeprof may be gone
	w.link.close()
	w.hook.Close()
	w.recorder = nil
}
