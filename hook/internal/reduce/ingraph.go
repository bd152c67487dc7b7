//go:build cgo

package reduce

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// ErrDisagrees means that what was reduced in the engine's graph is not what another way gives.
var ErrDisagrees = errors.New("the reductions in the engine's graph are wrong")

// InGraph is the jobs of one of the engine's graphs, as nodes in that graph. Their tensors are frozen.
type InGraph struct {
	// CopyUpTo is the size in bytes up to which a tensor is copied whole, and left to the host.
	CopyUpTo int

	extension *scratch.Extension
	tasks     []*addedTask
	planned   map[jobKey]*plannedJob
	copies    map[*ggml.Tensor]*ggml.Tensor // the result that has each tensor's bytes
}

// A jobKey tells a job from the others of its graph.
type jobKey struct {
	tensor *ggml.Tensor
	masked bool
}

func (j *Job) key() jobKey { return jobKey{j.Tensor, j.Mask != nil} }

type addedTask struct {
	task
	slices []slice
	kept   []gathering
}

// A plannedJob is a job that the graph does, and what the graph's last run found for it.
type plannedJob struct {
	*Job
	results []deviceResult // nil if its tensor is copied
	kept    []int
}

// NewInGraph returns one with no jobs.
func NewInGraph(e *scratch.Extension) *InGraph {
	return &InGraph{extension: e, planned: map[jobKey]*plannedJob{}, copies: map[*ggml.Tensor]*ggml.Tensor{}}
}

// Add adds jobs whose tensors hold their values when a frozen node has run.
func (g *InGraph) Add(after *ggml.Tensor, jobs []*Job) error {
	var reduced []*Job
	var errs []error
	for _, j := range jobs {
		if known := g.planned[j.key()]; known != nil && !j.WithSums && j.Keep.isWithin(known.Keep) {
			continue
		}
		g.planned[j.key()] = &plannedJob{Job: j}
		if j.Tensor.Type.IsFloat() && j.Tensor.Size() > g.CopyUpTo {
			reduced = append(reduced, j)
			continue
		}
		errs = append(errs, g.addCopy(after, j.Tensor), g.addCopy(after, j.Mask))
	}
	for _, t := range tasksOf(reduced) {
		errs = append(errs, g.addTask(after, t))
	}
	return errors.Join(errs...)
}

func (k Keep) isWithin(other Keep) bool { return k == other || k == Keep{} }

func (g *InGraph) addCopy(after, t *ggml.Tensor) error {
	if t == nil || g.copies[t] != nil {
		return nil
	}
	return g.extension.After(after.Live(), func(s scratch.Nodes) {
		element := t.Type.Bytes(1)
		span := s.Alias(t, 0, [4]int{t.Size() / element, 1, 1, 1}, [4]int{element})
		g.copies[t] = s.Result(s.Copy(span))
	})
}

func (g *InGraph) addTask(after *ggml.Tensor, t task) error {
	added := &addedTask{task: t}
	g.tasks = append(g.tasks, added)
	count := 0
	for range t.slices {
		count++
	}
	var ranks ranking
	for first, n := range t.slices {
		err := g.extension.After(after.Live(), func(s scratch.Nodes) {
			added.slices = append(added.slices, t.addSlice(s, first, n))
			if t.keeps(count) {
				ranks.add(s, added.slices[len(added.slices)-1])
			}
		})
		if err != nil {
			return err
		}
	}
	if !t.keeps(count) {
		return nil
	}
	return g.extension.After(after.Live(), func(s scratch.Nodes) {
		x := added.slices[0].x
		if whole := t.job.Tensor; count > 1 {
			x = s.Alias(whole, 0, [4]int{whole.Ne[0], whole.Columns(), 1, 1}, [4]int{4, 4 * whole.Ne[0]})
		}
		added.kept = t.addKeeping(s, x, ranks)
	})
}

// Unpack takes apart what the extension has read. The frozen tensors must have forgotten the last run's values.
func (g *InGraph) Unpack() error {
	for t, result := range g.copies {
		t.Keep(0, g.extension.Bytes(result))
	}
	for _, p := range g.planned {
		p.results = nil
		p.kept = nil
	}
	read := func(t *ggml.Tensor) []float32 { return ggml.Elements[float32](g.extension.Bytes(t)) }
	for _, t := range g.tasks {
		for _, s := range t.slices {
			for _, a := range s.results(read) {
				if p := g.planned[a.job.key()]; p.Job == a.job {
					p.results = append(p.results, a)
				}
			}
		}
		for _, kept := range t.kept {
			if err := g.unpackKept(t.task, kept); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *InGraph) unpackKept(t task, kept gathering) error {
	values := g.extension.Bytes(kept.values)
	runBytes := len(values) / kept.count
	for i, id := range ggml.Elements[int32](g.extension.Bytes(kept.ids))[:kept.count] {
		for _, j := range t.jobs() {
			p := g.planned[j.key()]
			column := int(id) * runBytes / j.columnSize()
			for data := range slices.Chunk(values[i*runBytes:][:runBytes], j.columnSize()) {
				if column < 0 || column >= j.Tensor.Columns() {
					return ErrDisagrees
				}
				j.Tensor.Keep(j.offset(column), data)
				p.kept = append(p.kept, column)
				column++
			}
		}
	}
	return nil
}

// DistrustGraph notes that the reductions in the engine's graph have proved wrong.
func (r *Reducer) DistrustGraph() {
	r.Counts.Distrusted = append(r.Counts.Distrusted, "the engine's graph")
	r.Unreliable = r.Unreliable || r.Counts.Graphs > 0
}

// Finish is Run for jobs on the graph's frozen tensors. It panics with [ggml.ErrNotKept] for one that the
// graph has not done, or that has columns which only the host can reduce.
func (r *Reducer) Finish(g *InGraph, jobs ...*Job) error {
	for _, j := range jobs {
		if !j.Tensor.Type.IsFloat() {
			continue
		}
		j.makeRoom()
		p := g.planned[j.key()]
		if p == nil || p.results == nil || j.WithSums && !p.WithSums {
			r.onHost(j)
			continue
		}
		j.isPartlyKept = true
		j.kept = p.kept
		for _, a := range p.results {
			a.job = j
			if r.alterResult != nil {
				r.alterResult(a)
			}
			if !r.accept(a) {
				return ErrDisagrees
			}
		}
		if p.kept != nil && !r.checkColumn(j, p.kept[0]) {
			return ErrDisagrees
		}
		r.Counts.Device += int64(j.Tensor.Columns())
	}
	return nil
}
