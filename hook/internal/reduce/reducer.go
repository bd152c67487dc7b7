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

// A device's first answers are all checked, and then one in checkEvery. A check
// reads two columns back, which takes about as long as a reduction.
const (
	checkFirst = 32
	checkEvery = 16
)

// A Reducer runs jobs, each in the best place.
type Reducer struct {
	// Counts says where columns were reduced so far.
	Counts profile.Reduction
	// Suspect is set when a device was caught after its earlier answers had
	// been handed out.
	Suspect bool

	host    host
	pads    *scratch.Pads // nil to do everything on the host
	devices map[ggml.Device]*trust
	random  *rand.Rand
	// tamper lets a test be a faulty device.
	tamper func(answer)
}

// trust is what is known of one device.
type trust struct {
	answers  int
	believed bool // some of its answers have been handed out
	broken   bool
}

// New returns a reducer that uses that many threads on the host. Without pads,
// it copies tensors from their devices.
func New(threads int, pads *scratch.Pads) *Reducer {
	return &Reducer{
		host:    host{workers: make([]worker, threads)},
		pads:    pads,
		devices: map[ggml.Device]*trust{},
		random:  rand.New(rand.NewPCG(1, 2)),
	}
}

// Run fills in the jobs' results. Their tensors must hold their values now.
func (r *Reducer) Run(jobs ...*Job) {
	byDevice := map[ggml.Device][]*Job{}
	for _, j := range jobs {
		j.Resize(j.Tensor.Columns())
		if j.WithSums {
			j.Sums.Resize(j.Tensor.Columns())
		}
		if buffer := j.Tensor.Buffer; r.PadFor(buffer) != nil {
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
}

// PadFor returns the pad of the GPU that owns a buffer, or nil if work on its
// tensors is for the host.
func (r *Reducer) PadFor(b ggml.Buffer) *scratch.Pad {
	if r.pads == nil || b.IsHost() {
		return nil
	}
	d := b.Device()
	pad := r.pads.On(d)
	if pad == nil || !d.Reaches(b) {
		return nil
	}
	if r.devices[d] == nil {
		r.devices[d] = r.admit(d, pad)
	}
	if r.devices[d].broken {
		return nil
	}
	return pad
}

// admit tries a device before any of its answers is used.
func (r *Reducer) admit(d ggml.Device, pad *scratch.Pad) *trust {
	err := r.proveNonfinite(d, pad)
	if errors.Is(err, errHidesNonfinite) {
		r.distrust(d)
	}
	if errors.Is(err, scratch.ErrCannot) { // as on OpenCL, which cannot pool
		r.pads.Drop(d)
	}
	return &trust{broken: err != nil}
}

func (r *Reducer) distrust(d ggml.Device) {
	name, _ := d.Public()
	r.Counts.Distrusted = append(r.Counts.Distrusted, name)
}

// Spread calls do for pieces of the range from 0 to n, on the reducer's threads.
// A panic on any of them is raised again in the caller.
func (r *Reducer) Spread(n, piece int, do func(from, to int)) {
	r.host.spread(0, n, piece, func(_ *worker, from, to int) { do(from, to) })
}

func (r *Reducer) onHost(j *Job) {
	r.host.reduce(j, 0, j.Tensor.Columns())
	r.Counts.Host += int64(j.Tensor.Columns())
}

// onDevice returns the jobs that are left for the host.
func (r *Reducer) onDevice(d ggml.Device, jobs []*Job) []*Job {
	t := r.devices[d]
	pad := r.pads.On(d)
	refused, err := (&device{pad}).reduce(jobs, func(a answer) {
		if r.tamper != nil {
			r.tamper(a)
		}
		agrees := r.accept(a)
		t.answers++
		if t.answers <= checkFirst || r.random.IntN(checkEvery) == 0 {
			agrees = r.check(a) && agrees
		}
		t.broken = t.broken || !agrees
	})
	if t.broken {
		r.distrust(d)
		r.Suspect = r.Suspect || t.believed
	}
	if err != nil || t.broken {
		return jobs
	}
	for _, j := range jobs {
		if !slices.Contains(refused, j) {
			r.Counts.Device += int64(j.Tensor.Columns())
			t.believed = true
		}
	}
	return refused
}

// accept copies the device's answer into its job. Columns that a device cannot
// judge, with NaN, inf or extreme values, go to the host. It reports whether
// every maximum fits its sum of squares, which is a check of all columns that
// costs no read.
func (r *Reducer) accept(a answer) bool {
	const doubtful = -1   // a mark in Nonfinite
	const piece = 8 << 10 // columns for one thread
	j := a.job
	n := len(a.values.maxAbs)
	width := j.Tensor.Ne[0]
	var inconsistent atomic.Bool
	root := float32(math.Sqrt(float64(width)))
	r.Spread(n, piece, func(from, to int) {
		for i := from; i < to; i++ {
			c, ok := plain(a.values.maxAbs[i], a.values.squares[i], width)
			if ok && (c.rms > c.maxAbs*(1+slack) || c.maxAbs > c.rms*root*(1+slack)) {
				inconsistent.Store(true)
			}
			if j.WithSums && ok {
				var sums column
				maxSum := BlockLen * a.means.maxAbs[i]
				sums, ok = plain(maxSum, BlockLen*BlockLen*a.means.squares[i], ceilDiv(width, BlockLen))
				j.Sums.set(a.first+i, sums)
			}
			if !ok {
				c.nonfinite = doubtful
			}
			j.set(a.first+i, c)
		}
	})
	for i, end := a.first, a.first+n; i < end; i++ {
		from := i
		for i < end && j.Nonfinite[i] == doubtful {
			i++
		}
		if i > from {
			r.host.reduce(j, from, i)
		}
	}
	return !inconsistent.Load()
}

// slack covers the difference that the order of an f32 summation makes.
const slack = 1e-2

// check repeats the answer's largest column and a random one on the host.
func (r *Reducer) check(a answer) bool {
	j := a.job
	agrees := true
	maxima := j.MaxAbs[a.first:][:len(a.values.maxAbs)]
	largest := slices.Index(maxima, slices.Max(maxima))
	for _, i := range slices.Compact([]int{largest, r.random.IntN(len(maxima))}) {
		i += a.first
		maxAbs, rms, nonfinite := j.MaxAbs[i], j.RMS[i], j.Nonfinite[i]
		var sum float32
		if j.WithSums {
			sum = j.Sums.MaxAbs[i]
		}
		r.host.reduce(j, i, i+1)
		r.Counts.Checked++
		agrees = agrees && maxAbs == j.MaxAbs[i] && nonfinite == j.Nonfinite[i] && near(rms, j.RMS[i], rms) &&
			(!j.WithSums || near(sum, j.Sums.MaxAbs[i], maxAbs))
	}
	return agrees
}

func near(a, b, scale float32) bool { return max(a-b, b-a) <= slack*scale }
