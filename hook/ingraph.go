//go:build cgo

package hook

import (
	"cmp"
	"errors"
	"maps"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
	"github.com/rangeprof/rangeprof/internal/panics"
	"github.com/rangeprof/rangeprof/profile"
)

// InGraphNodes is how many nodes more the engine's scheduler must take for an [InGraph].
const InGraphNodes = scratch.ExtraNodes

// InGraph runs a Recorder without stopping the engine. The recorder's jobs become nodes of the engine's own
// graph, and their results are read once it has run. The recorder then goes through them while the next
// batch runs.
//
// By then it has only those figures and a few columns. A batch for which it wants more, to repair or trace
// a fault, is suspect: it ends with [ErrRunAgain], and its chunks run again with the Hook's stops.
type InGraph struct {
	// GaveUp, if set, is told why no more graphs are extended.
	GaveUp func(error)

	hook      *Hook
	recorder  *Recorder
	context   *ggml.Context
	scheduler ggml.Scheduler // 0 until it has allocated a graph
	extender  scratch.Extender

	needs    map[string]need // the guard's, as they last were while it was idle
	verified map[bool]bool   // by isCopied: the reductions have agreed with the hook's own
	failure  error           // why it has given up
	sampled  profile.Site    // stands for any site, and has the lengths of context that it was sampled at
	tokens   int             // in the cache
	stops    bool            // until the cache is emptied
	backoff  backoff

	batch        *Batch // while it runs
	wantsStops   bool   // for that batch alone
	unskip       func()
	pending      chan error     // the verdict on the last batch, until it has been waited for
	whenRecorded []func() error // what is to follow it
}

// A backoff keeps the stops on for longer each time that a batch is suspect, since that runs twice.
type backoff struct{ strikes, pause int }

func (b *backoff) strike() {
	const mostStrikes = 10
	b.strikes = min(b.strikes+2, mostStrikes)
	b.pause = 1 << (b.strikes - 2)
}

// next reports whether the next chunks run with stops.
func (b *backoff) next() bool {
	if b.pause > 0 {
		b.pause--
		return true
	}
	b.strikes = max(0, b.strikes-1)
	return false
}

// NewInGraph returns one for a context whose callback is h. The driver must send it every graph that the
// context allocates. If none comes, every batch runs with stops.
func NewInGraph(h *Hook, r *Recorder, context *ggml.Context) *InGraph {
	return &InGraph{hook: h, recorder: r, context: context, verified: map[bool]bool{}}
}

// Restart says that the cache is being emptied. It reports whether the engine's last graph is unfit for what
// comes. llama.cpp would reuse it for a batch of the same shape, so the driver has to run another shape first.
func (x *InGraph) Restart() (rebuild bool) {
	x.tokens = 0
	x.stops = x.backoff.next() || x.failure != nil
	e := x.hook.extended
	if x.stops {
		return e != nil
	}
	return x.scheduler != 0 && (e == nil || !maps.Equal(e.needs, x.needs))
}

// Allocate stands in for [ggml.Scheduler.Allocate].
func (x *InGraph) Allocate(s ggml.Scheduler, graph ggml.Graph) bool {
	x.scheduler = s
	x.hook.extended = nil
	x.unskip = nil // its node is gone
	if x.batch == nil || x.stops {
		return s.Allocate(graph)
	}
	var e *extendedGraph
	err := panics.Try(func() (err error) {
		e, err = x.extend(graph)
		return err
	})
	if err != nil {
		if !errors.Is(err, ErrRunAgain) { // the recorder itself will say so
			x.giveUp(err)
		}
		return s.Allocate(graph)
	}
	e.nodes = e.Allocate(s)
	if e.nodes == nil {
		x.giveUp(errors.New("the device has no room for the reductions"))
		return false
	}
	e.frozen.Locate()
	x.hook.extended = e
	x.setStops()
	return true
}

func (x *InGraph) giveUp(why error) {
	if x.failure == nil && x.GaveUp != nil {
		x.GaveUp(why)
	}
	x.failure = why
	x.stops = true
}

// runsFreely reports whether the batch runs with no stops, in the graph that the engine now has.
func (x *InGraph) runsFreely() bool {
	e := x.hook.extended
	return e != nil && !x.stops && !x.wantsStops && x.verified[e.isCopied()]
}

func (x *InGraph) setStops() {
	if !x.runsFreely() {
		return
	}
	x.context.SetCallback(x.scheduler, false)
	if head := x.hook.extended.head; head != nil {
		x.unskip = head.Skip()
	}
}

// Run records a batch, which decode makes the engine run. Recorded is called once its rows have gone to the
// sink, perhaps during a later call. Likewise, an error may be that of the batch before.
func (x *InGraph) Run(b Batch, decode, recorded func() error) error {
	x.batch = &b
	x.wantsStops = x.samplesGrowth(b)
	hadFailed := x.failure != nil
	start := &stopsObserver{InGraph: x}
	if x.stops && !x.IsBusy() { // a recorder that is alone can keep its plan
		start.faults = len(x.recorder.guard.faults)
		x.hook.Begin(b, x.recorder)
	} else {
		x.hook.Begin(b, start, x.recorder)
	}
	x.setStops() // for the case that the engine reuses its graph
	err := decode()
	ranFreely := x.runsFreely()
	x.batch = nil
	if x.unskip != nil {
		x.unskip()
		x.unskip = nil
	}
	if ranFreely {
		x.context.SetCallback(x.scheduler, true)
	}
	switch {
	case err != nil && !hadFailed && x.failure != nil:
		err = errors.Join(x.Wait(), ErrRunAgain)
	case err != nil:
		err = cmp.Or(x.Wait(), err)
	case ranFreely:
		err = x.recordLater(b)
	default:
		err = x.endStops(start.faults)
	}
	if err != nil {
		return err
	}
	return x.Then(recorded)
}

// samplesGrowth reports whether the batch may be due for a sample of growth, which reads whole tensors.
func (x *InGraph) samplesGrowth(b Batch) bool {
	if b.Phase == profile.PhaseEncoder {
		return false
	}
	x.tokens += len(b.Tokens)
	longest := 0
	if b.Sequences == nil {
		longest = x.tokens
	}
	for _, s := range b.Sequences {
		longest = max(longest, int(s.Position-s.Start)+s.Len)
	}
	if !x.sampled.WantsSample(profile.GrowingState, longest) {
		return false
	}
	x.sampled.AddSample(profile.GrowthSample{Of: profile.GrowingState, Tokens: longest})
	return true
}

// A stopsObserver is shown a graph that runs with stops before the recorder is, which may still be busy.
type stopsObserver struct {
	*InGraph
	faults int // how many there were before the graph
}

// Begin implements [Observer].
func (o *stopsObserver) Begin(*Graph) error {
	if err := o.Wait(); err != nil {
		return err
	}
	o.faults = len(o.recorder.guard.faults)
	if e := o.hook.extended; e != nil && !o.stops && !o.verified[e.isCopied()] {
		o.hook.reducer.Witness = reduce.Witness{}
	}
	return nil
}

// End implements [Observer].
func (*stopsObserver) End(*Graph) error { return nil }

// endStops ends a batch that ran with stops. If its graph was reduced both ways, it compares the two.
func (x *InGraph) endStops(faultsBefore int) error {
	witness := x.hook.reducer.Witness
	x.hook.reducer.Witness = nil
	if err := x.hook.End(); err != nil {
		return err
	}
	guard := &x.recorder.guard
	x.needs = maps.Clone(guard.needs)
	if len(guard.faults) > faultsBefore || len(guard.caches) > 0 { // the cache may keep what went wrong
		x.stops = true
	}
	if witness == nil {
		return nil
	}
	e := x.hook.extended
	e.Read()
	err := e.unpack()
	if err == nil {
		x.verified[e.isCopied()], err = x.hook.reducer.Check(e.reductions, witness)
	}
	switch {
	case err != nil:
		x.giveUp(err)
	case !x.verified[e.isCopied()]:
		x.backoff.strike()
		x.stops = true
	}
	return nil
}

// recordLater reads the results of a batch that ran with no stops, and starts the recorder on them.
func (x *InGraph) recordLater(b Batch) error {
	x.hook.Begin(Batch{})
	if err := x.Wait(); err != nil {
		return err
	}
	e := x.hook.extended
	e.Read()
	verdict := make(chan error, 1)
	x.pending = verdict
	go func() { verdict <- panics.Try(func() error { return e.record(b, x.recorder) }) }()
	return nil
}

// Then calls f once every batch so far has been recorded, and never if one of them is not.
func (x *InGraph) Then(f func() error) error {
	if x.pending == nil {
		return f()
	}
	x.whenRecorded = append(x.whenRecorded, f)
	return nil
}

// IsBusy reports whether the recorder may be at work. It must be left alone until Wait has returned.
func (x *InGraph) IsBusy() bool { return x.pending != nil }

// Wait returns when the last batch has been recorded.
func (x *InGraph) Wait() error {
	if x.pending == nil {
		return nil
	}
	err := <-x.pending
	following := x.whenRecorded
	x.pending = nil
	x.whenRecorded = nil
	if errors.Is(err, reduce.ErrDisagrees) {
		x.giveUp(reduce.ErrDisagrees)
		x.hook.reducer.DistrustGraph()
		return ErrRunAgain
	}
	if errors.Is(err, ErrRunAgain) || errors.Is(err, ggml.ErrNotKept) {
		x.backoff.strike()
		return errors.Join(ErrRunAgain, err)
	}
	x.needs = maps.Clone(x.recorder.guard.needs)
	for i := 0; i < len(following) && err == nil; i++ {
		err = following[i]()
	}
	return err
}
