//go:build cgo

package hook

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// A Trace is the observer that finds the node where NaN or inf is made. It
// stops at every node, which is slow, so it is for a replay.
//
// The first node with a non-finite result need not be the one: a mask is full
// of -inf, and a graph may compute values that it throws away. So each bad
// tensor is given an origin, which is its first bad source's or else its own,
// and the trace reports the origin of the first one that is put to use.
type Trace struct {
	guard   guard
	jobs    map[*ggml.Tensor]*reduce.Job
	origins map[*ggml.Tensor]*origin // by root; a cache's lasts from graph to graph
	found   *origin
}

// An origin is a fault, with the token that it is about. That of a mask has none.
type origin struct {
	fault  *profile.Fault
	tokens []excerpt
}

// Trace returns an observer for a replay of the chunk that has just run, if
// that had NaN or inf of unknown origin, and otherwise nil. Pass it to Explain
// afterwards.
func (r *Recorder) Trace() *Trace {
	if r.traced || r.unexplained() < 0 {
		return nil
	}
	r.traced = true
	return &Trace{guard: r.guard.emptyCopy(), origins: map[*ggml.Tensor]*origin{}}
}

func (r *Recorder) unexplained() int {
	return slices.IndexFunc(r.guard.faults, func(f profile.Fault) bool { return f.Cause == profile.CauseUnknown })
}

// Explain puts what the trace found in the place of the unexplained fault.
func (r *Recorder) Explain(t *Trace) {
	if t.found != nil {
		r.guard.faults[r.unexplained()] = *t.found.fault
		r.guard.tokens = append(r.guard.tokens, t.found.tokens...)
	}
}

// Begin implements [Observer].
func (t *Trace) Begin(g *Graph) error {
	if t.found != nil {
		return nil
	}
	if err := t.guard.Begin(g); err != nil { // to make the same repairs as the run did
		return err
	}
	t.jobs = map[*ggml.Tensor]*reduce.Job{}
	for _, n := range g.Nodes {
		delete(t.origins, n.Tensor) // the last graph's node at this address
		written := n.Tensor
		if n.Op() == "SET_ROWS" && n.ViewSrc != nil {
			written = n.ViewSrc // a view of it can have columns of one element
		}
		if n.Runs() && !n.IsView() && written.Type.IsFloat() {
			job := n.measure(written)
			n.Watch(func() error { return t.inspect(n, job) })
		}
	}
	return nil
}

// End implements [Observer].
func (t *Trace) End(g *Graph) error {
	t.use(t.origins[g.root(g.Nodes[len(g.Nodes)-1].Tensor)])
	return nil
}

func (t *Trace) use(o *origin) {
	if t.found == nil && o != nil && o.fault != nil {
		t.found = o
	}
}

func (t *Trace) inspect(n *Node, job *reduce.Job) (err error) {
	t.jobs[n.Tensor] = job
	inherited, masked := t.inherited(n)
	if n.Site != nil {
		t.use(inherited)
	}
	o := inherited
	switch {
	case t.found != nil || slices.Max(job.Nonfinite) == 0:
		o = nil
	case o == nil && masked && onlyNegativeInf(job):
		o = &origin{}
	case o == nil:
		o, err = t.findCause(n, job)
	}
	t.origins[n.Tensor] = o
	if n.ViewSrc != nil && o != nil { // it wrote into a cache
		t.origins[n.ViewSrc] = o
	}
	return err
}

// inherited returns the origin of the node's first bad source, and whether the
// node makes or reads something that can be a mask.
func (t *Trace) inherited(n *Node) (o *origin, masked bool) {
	masked = n.Op() == "FILL"
	for i, source := range n.Src {
		if source == nil {
			continue
		}
		root := n.graph.root(n.source(i))
		if o := t.origins[root]; o != nil && o.fault != nil {
			return o, false
		}
		isInput := root.Op() == "NONE" && !n.graph.isWeight(root) && n.ViewSrc != root
		masked = masked || t.origins[root] != nil || isInput
	}
	return nil, masked
}

// findCause describes a node that made NaN or inf of finite activations.
func (t *Trace) findCause(n *Node, job *reduce.Job) (*origin, error) {
	checker := t.guard.emptyCopy()
	checker.repair = false
	var err error
	switch {
	case n.IsMatmul() && n.Src[1].Type.IsFloat():
		err = checker.checkOverflow(n.matmul, job)
	case n.Attention != nil && n.Attention.IsFlash():
		err = checker.checkAttention(n, nil, job)
	default:
		err = checker.note(n, t.describe(n, job))
	}
	if len(checker.faults) == 0 {
		return nil, err
	}
	return &origin{&checker.faults[0], checker.tokens}, err
}

// unsafeOps can make NaN or inf of ordinary values, in any precision.
var unsafeOps = []string{
	"DIV", "LOG", "SQRT", "EXP", "EXPM1", "SOFT_MAX", "NORM", "RMS_NORM", "L2_NORM",
	"SSM_SCAN", "SOLVE_TRI", "GATED_DELTA_NET",
}

// describe makes the fault of a node that is neither a matmul nor attention.
func (t *Trace) describe(n *Node, job *reduce.Job) profile.Fault {
	axis := findTokenAxis(job.Tensor, n.Batch(), n.Attention != nil)
	column, count := firstNonfinite(job, axis)
	token := axis.token(column)
	if n.ViewSrc != nil { // its columns are a cache's, so go by what went in
		token = -1
	}
	largest, token := t.largestInput(n, token)
	f := newFault(n, token)
	f.Columns = count
	f.InputsFinite = true
	f.InputMax = largest
	for i, source := range n.Src {
		if source != nil && n.graph.isWeight(n.source(i)) {
			if weight, broken := t.guard.brokenSource(n, i); broken {
				f.Cause = profile.CauseWeights
				f.Weight = weight
				return f
			}
		}
	}
	// Above this, multiplying three values can overflow f32.
	const huge = 1e12
	switch {
	case n.Type != ggml.F16 && (largest > huge || slices.Contains(unsafeOps, n.Describe())):
		f.Cause = profile.CauseArithmetic
	case largest > profile.F16Max:
		f.Cause = profile.CauseOverflow
		f.Kind = profile.Input
		f.Value = largest
	default:
		f.Cause = profile.CauseKernel
	}
	return f
}

// largestInput returns the largest magnitude that the node read for a token. For
// token -1 it finds the first token with one that exceeds f16, or else the largest.
func (t *Trace) largestInput(n *Node, token int) (largest float32, at int) {
	at = token
	for i, source := range n.Src {
		if source == nil || n.graph.root(n.source(i)) == n.Tensor {
			continue
		}
		job := t.jobs[n.graph.root(n.source(i))]
		if job == nil {
			continue
		}
		axis := findTokenAxis(job.Tensor, n.Batch(), false)
		for c := range job.Tensor.Columns() {
			index := indexOf(c, job.Tensor.Ne)
			v := job.MaxAbs[job.At(index)]
			owner := axis.token(index)
			switch {
			case v <= largest:
			case token < 0 && (largest <= profile.F16Max || owner == at):
				largest = v
				at = owner
			case token >= 0 && (owner == token || owner < 0):
				largest = v
			}
		}
	}
	return largest, at
}
