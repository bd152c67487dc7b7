//go:build cgo

package reduce

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
	"github.com/rangeprof/rangeprof/profile"
)

// A device's first results are all checked, and then one in checkEvery. A check
// reads two columns back, which takes about as long as a reduction.
const (
	checkFirst = 32
	checkEvery = 16
)

// A Reducer runs jobs, each in the best place.
type Reducer struct {
	// Counts says where columns were reduced so far.
	Counts profile.Reduction
	// Unreliable is set when a device proves wrong after earlier results of its own were used.
	Unreliable bool
	// Witness, if set, is told of every job that is Run.
	Witness Witness

	host       host
	workspaces *scratch.Workspaces // nil to do everything on the host
	devices    map[ggml.Device]*deviceState
	random     *rand.Rand
	// alterResult lets a test be a faulty device.
	alterResult func(deviceResult)
}

// A deviceState is what is known of one device.
type deviceState struct {
	results int
	used    bool // some of its results have been used
	broken  bool
}

// New returns a reducer that uses that many threads on the host. Without workspaces,
// it copies tensors from their devices.
func New(threads int, workspaces *scratch.Workspaces) *Reducer {
	return &Reducer{
		host:       host{workers: make([]worker, threads)},
		workspaces: workspaces,
		devices:    map[ggml.Device]*deviceState{},
		random:     rand.New(rand.NewPCG(1, 2)),
	}
}

// Run fills in the jobs' results. Their tensors must hold their values now.
func (r *Reducer) Run(jobs ...*Job) {
	byDevice := map[ggml.Device][]*Job{}
	for _, j := range jobs {
		if !j.Tensor.Type.IsFloat() {
			continue
		}
		j.makeRoom()
		if buffer := j.Tensor.Buffer; r.WorkspaceFor(buffer) != nil {
			byDevice[buffer.Device()] = append(byDevice[buffer.Device()], j)
		} else {
			r.onHost(j)
		}
	}
	for d, jobs := range byDevice {
		for _, j := range r.onDevice(d, jobs) {
			r.onHost(j)
		}
	}
	if r.Witness == nil {
		return
	}
	for _, j := range jobs {
		r.Witness[j.key()] = testimonyOf(j)
	}
}

// WorkspaceFor returns the workspace of the GPU that owns a buffer, or nil if work on its
// tensors is for the host.
func (r *Reducer) WorkspaceFor(b ggml.Buffer) *scratch.Workspace {
	if r.workspaces == nil || b.IsHost() {
		return nil
	}
	d := b.Device()
	workspace := r.workspaces.On(d)
	if workspace == nil || !d.CanRead(b) {
		return nil
	}
	if r.devices[d] == nil {
		r.devices[d] = r.testDevice(d, workspace)
	}
	if r.devices[d].broken {
		return nil
	}
	return workspace
}

// testDevice tries a device before any of its results is used.
func (r *Reducer) testDevice(d ggml.Device, workspace *scratch.Workspace) *deviceState {
	err := r.testNonfinite(d, workspace)
	if errors.Is(err, errHidesNonfinite) {
		r.noteDistrusted(d)
	}
	if errors.Is(err, scratch.ErrUnsupported) { // as on OpenCL, which cannot pool
		r.workspaces.Drop(d)
	}
	return &deviceState{broken: err != nil}
}

func (r *Reducer) noteDistrusted(d ggml.Device) {
	name, _ := d.Public()
	r.Counts.Distrusted = append(r.Counts.Distrusted, name)
}

// Parallel calls do for pieces of the range from 0 to n, on the reducer's threads.
// A panic on any of them is raised again in the caller.
func (r *Reducer) Parallel(n, piece int, do func(from, to int)) {
	r.host.parallel(0, n, piece, func(_ *worker, from, to int) { do(from, to) })
}

func (r *Reducer) onHost(j *Job) {
	r.host.reduce(j, 0, j.Tensor.Columns())
	r.Counts.Host += int64(j.Tensor.Columns())
}

// onDevice returns the jobs that are left for the host.
func (r *Reducer) onDevice(d ggml.Device, jobs []*Job) []*Job {
	t := r.devices[d]
	refused, err := r.reduceOn(r.workspaces.On(d), jobs, func(a deviceResult) {
		agrees := r.accept(a)
		t.results++
		if t.results <= checkFirst || r.random.IntN(checkEvery) == 0 {
			agrees = r.check(a) && agrees
		}
		t.broken = t.broken || !agrees
	})
	if t.broken {
		r.noteDistrusted(d)
		r.Unreliable = r.Unreliable || t.used
	}
	if err != nil || t.broken {
		return jobs
	}
	for _, j := range jobs {
		if !slices.Contains(refused, j) {
			r.Counts.Device += int64(j.Tensor.Columns())
			t.used = true
		}
	}
	return refused
}

// accept copies the device's result into its job. Columns with NaN, inf or extreme values go to the host.
// It reports whether every maximum fits its sum of squares, which checks all columns and costs no read.
func (r *Reducer) accept(a deviceResult) bool {
	const forHost = -1    // a mark in Nonfinite
	const piece = 8 << 10 // columns for one thread
	j := a.job
	n := len(a.values.maxAbs)
	width := j.Tensor.Ne[0]
	var inconsistent atomic.Bool
	root := float32(math.Sqrt(float64(width)))
	r.Parallel(n, piece, func(from, to int) {
		for i := from; i < to; i++ {
			c, ok := columnFrom(a.values.maxAbs[i], a.values.squares[i], width)
			if ok && (c.rms > c.maxAbs*(1+tolerance) || c.maxAbs > c.rms*root*(1+tolerance)) {
				inconsistent.Store(true)
			}
			if j.WithSums && ok {
				var sums column
				maxSum := BlockLen * a.means.maxAbs[i]
				sums, ok = columnFrom(maxSum, BlockLen*BlockLen*a.means.squares[i], ceilDiv(width, BlockLen))
				j.Sums.set(a.first+i, sums)
			}
			if !ok {
				c.nonfinite = forHost
			}
			j.set(a.first+i, c)
		}
	})
	for i, end := a.first, a.first+n; i < end; i++ {
		from := i
		for i < end && j.Nonfinite[i] == forHost {
			i++
		}
		if i > from {
			r.host.reduce(j, from, i)
		}
	}
	return !inconsistent.Load()
}

// tolerance covers the difference that the order of an f32 summation makes.
const tolerance = 1e-2

// check repeats the result's largest column and a random one on the host.
func (r *Reducer) check(a deviceResult) bool {
	j := a.job
	agrees := true
	maxima := j.MaxAbs[a.first:][:len(a.values.maxAbs)]
	largest := slices.Index(maxima, slices.Max(maxima))
	for _, i := range slices.Compact([]int{largest, r.random.IntN(len(maxima))}) {
		agrees = r.checkColumn(j, a.first+i) && agrees
	}
	return agrees
}

// checkColumn leaves the device's figures as they are, so that a profile does not depend on what was checked.
func (r *Reducer) checkColumn(j *Job, i int) bool {
	got := j.at(i)
	var sums column
	if j.WithSums {
		sums = j.Sums.at(i)
	}
	r.host.reduce(j, i, i+1)
	r.Counts.Checked++
	want := j.at(i)
	j.set(i, got)
	agrees := got.maxAbs == want.maxAbs && got.nonfinite == want.nonfinite && isClose(got.rms, want.rms, got.rms)
	if j.WithSums {
		agrees = agrees && isClose(sums.maxAbs, j.Sums.MaxAbs[i], got.maxAbs)
		j.Sums.set(i, sums)
	}
	return agrees
}

func isClose(a, b, scale float32) bool { return max(a-b, b-a) <= tolerance*scale }
