//go:build cgo

// Package inside is the part of rangeprof attach that runs in the program. It
// puts the hook around each graph of a scheduler or a backend, and sends what that
// records to rangeprof. Whatever goes wrong here makes the profile partial, and the
// program goes on.
package inside

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/panics"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// coverageInterval is how stale the counts of matmuls may be. Sites, gaps and
// faults are sent at once.
const coverageInterval = 250 * time.Millisecond

// greeted says whether this process has connected before.
var greeted atomic.Bool

// A Watcher follows one scheduler or backend. Each has a hook, a recorder and a
// connection of its own, so that contexts on different threads share nothing.
type Watcher struct {
	settings Settings
	library  string
	base     string      // the file that computes its graphs
	off      atomic.Bool // it cannot watch, or nobody listens any more

	// busy is held from Begin to End, which keeps the timer from using the recorder.
	busy     sync.Mutex
	conn     *connection // nil until the first graph with a matmul
	hook     *hook.Hook
	recorder *hook.Recorder
	warmups  *warmups
	timer    *time.Timer // set while the coverage is waiting to be sent

	graphs   int32 // all that the scheduler has run
	batches  int   // those with a matmul, warm-ups aside
	tokens   int   // of the batch that is running
	gaps     int   // how many rangeprof has been told of
	progress stream.Progress
	running  bool // Begin has taken busy

	// Of a graph that is run in parts:
	graph  ggml.Graph
	done   int          // how many of its nodes have been handed out
	wanted *ggml.Tensor // the last of them, if the hook waits for it
}

// Open returns a watcher with Settings that are given as JSON. Base is the file that
// computes its graphs, and setter that ggml's ggml_backend_sched_set_eval_callback.
func Open(settings, base string, setter unsafe.Pointer) *Watcher {
	w := &Watcher{base: base}
	w.try(func() error {
		err := json.Unmarshal([]byte(settings), &w.settings)
		if err != nil {
			return err
		}
		w.library, err = bindEngine(base, setter)
		return err
	})
	return w
}

// try gives up watching if f fails or panics, and tells rangeprof why. Every call
// from the shim or a timer goes through it.
func (w *Watcher) try(f func() error) {
	cause := panics.Try(f)
	if cause == nil || w.off.Swap(true) {
		return
	}
	conn, err := dial(w.settings.Socket, Greeting{Refusal: cause.Error()})
	if err != nil {
		reason := fmt.Appendln(nil, "a process could not connect to rangeprof:", err)
		_ = os.WriteFile(w.settings.Missed, reason, 0o600) // rangeprof may be gone
		return
	}
	conn.close()
}

func (w *Watcher) connect(nodes []*ggml.Tensor) error {
	g := Greeting{First: !greeted.Swap(true), Library: w.library}
	g.Base, _ = filepath.EvalSymlinks(w.base) // it may have been deleted
	var model *gguf.Model
	g.Model, model = modelOf(nodes)
	for _, d := range ggml.Devices() {
		name, description := d.Public()
		g.Devices = append(g.Devices, profile.Device{Name: name, Description: description})
	}
	conn, err := dial(w.settings.Socket, g)
	if err != nil {
		return err
	}
	w.conn = conn
	w.warmups = warmupsOf(model)
	w.hook = hook.New(hook.Options{Threads: runtime.GOMAXPROCS(0), HostOnly: w.settings.HostOnly})
	w.recorder = hook.NewRecorder(w.conn, hook.RecorderOptions{Kinds: w.settings.Kinds, Weights: weightsOf(model)})
	return nil
}

// Begin reports whether a graph is to be watched. If so, End must follow it. InParts
// says that it will be run by way of Next.
func (w *Watcher) Begin(graph ggml.Graph, inParts bool) bool {
	if w.running { // a C++ exception has cut the last graph short
		w.release()
		w.try(func() error { return errors.New("a graph was interrupted by a C++ exception") })
	}
	if inParts {
		w.try(ggml.CheckViews)
	}
	if !w.off.Load() {
		w.try(func() error { return w.begin(graph) })
	}
	if w.off.Load() {
		w.release()
	}
	return w.running
}

func (w *Watcher) begin(graph ggml.Graph) error {
	w.graphs++
	if !slices.ContainsFunc(graph.Nodes(), needsWatching) {
		return nil
	}
	if w.batches%w.settings.Every != 0 {
		w.batches++
		return nil
	}
	if err := graph.CheckStoppable(); err != nil {
		return err
	}
	if w.conn == nil {
		if err := w.connect(graph.Nodes()); err != nil {
			return err
		}
	}
	w.busy.Lock()
	w.running = true
	// If the process ends before End, this tells rangeprof that it did.
	w.progress.ChunksPlanned++
	w.batches++
	w.tokens = 0
	w.graph = graph
	w.done = 0
	w.wanted = nil
	w.hook.BeginGraph(graph, w.label, w.recorder)
	return w.conn.send(stream.Update{Progress: &w.progress})
}

func (w *Watcher) release() {
	if w.running {
		w.running = false
		w.busy.Unlock()
	}
}

// needsWatching takes operations that the hook does not know too, which it makes gaps of.
func needsWatching(node *ggml.Tensor) bool {
	readsWeight := node.Src[0] != nil && node.Src[0].Buffer.HoldsWeights()
	return readsWeight || !hook.IsPlainOp(node.Op()) || strings.HasPrefix(node.Op(), "IM2COL")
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

// Wants implements [ggml.Callback].
func (w *Watcher) Wants(node *ggml.Tensor) (wanted bool) {
	w.try(func() error {
		wanted = !w.off.Load() && w.hook.Wants(node)
		return nil
	})
	return wanted
}

// Computed implements [ggml.Callback].
func (w *Watcher) Computed(node *ggml.Tensor) {
	w.try(func() error {
		w.hook.Computed(node)
		return nil
	})
}

// Next stands in for the eval callback of a graph that has no scheduler. It reports
// whether any of the graph is left, and makes part the nodes up to the next that the
// hook wants. They must have run before it is called again.
func (w *Watcher) Next(part *ggml.GraphView) bool {
	if w.wanted != nil {
		w.Computed(w.wanted)
	}
	nodes := w.graph.Nodes()
	first := w.done
	w.wanted = nil
	for ; w.wanted == nil && w.done < len(nodes); w.done++ {
		if w.Wants(nodes[w.done]) {
			w.wanted = nodes[w.done]
		}
	}
	w.graph.View(part, first, w.done)
	return w.done > first
}

// End follows a graph that ended with a ggml_status.
func (w *Watcher) End(status int) {
	defer w.release()
	w.try(func() error { return w.end(status) })
}

func (w *Watcher) end(status int) error {
	err := w.hook.End()
	switch {
	case status != 0:
		w.conn.addGap(fmt.Sprintf("a graph was aborted or failed, with ggml status %d", status))
	case err != nil:
		w.conn.addGap("a batch could not be read: " + err.Error())
	}
	w.progress.Tokens += int64(w.tokens)
	w.progress.ChunksDone++
	update := stream.Update{Progress: &w.progress}
	coverage := w.recorder.Coverage()
	gaps := len(coverage.Gaps) + len(w.conn.gaps)
	if gaps > w.gaps || w.batches <= 1 {
		update.Coverage = &coverage
		w.gaps = gaps
	} else if w.timer == nil {
		w.timer = time.AfterFunc(coverageInterval, w.onCoverageTimer)
	}
	return w.conn.send(update)
}

func (w *Watcher) onCoverageTimer() {
	w.busy.Lock()
	defer w.busy.Unlock()
	w.timer = nil
	w.try(w.sendCoverage)
}

func (w *Watcher) sendCoverage() error {
	if w.recorder == nil {
		return nil
	}
	return w.conn.Cover(w.recorder.Coverage())
}

// Flush sends the counts that are waiting for the timer, unless a graph is running.
func (w *Watcher) Flush() {
	if w.busy.TryLock() {
		defer w.busy.Unlock()
		w.try(w.sendCoverage)
	}
}

// Close frees what the watcher holds, when its scheduler or backend is freed.
func (w *Watcher) Close() {
	w.release() // a C++ exception may have cut a graph short
	w.busy.Lock()
	defer w.busy.Unlock()
	if w.recorder == nil {
		return
	}
	w.try(func() error {
		defer w.hook.Close()
		defer w.conn.close()
		return w.conn.send(stream.Update{Coverage: new(w.recorder.Coverage()), Last: true})
	})
	w.recorder = nil
}
