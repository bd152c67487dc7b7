//go:build cgo

package reduce

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
	"github.com/rangeprof/rangeprof/internal/panics"
	"github.com/rangeprof/rangeprof/internal/testenv/loaded"
)

// A shape is a tensor to test on. Strides and offset are in elements.
type shape struct {
	name       string
	typ        ggml.Type
	ne, stride [4]int
	offset     int
}

func contiguous(name string, typ ggml.Type, ne ...int) shape {
	s := shape{name: name, typ: typ, ne: [4]int{1, 1, 1, 1}}
	stride := 1
	copy(s.ne[:], ne)
	for d := range 4 {
		s.stride[d] = stride
		stride *= s.ne[d]
	}
	return s
}

var shapes = []shape{
	contiguous("one element", ggml.F32, 1),
	contiguous("one block", ggml.F32, 32, 40),
	contiguous("ragged", ggml.F32, 203, 37),
	contiguous("three pooling steps", ggml.F32, 50257, 9),
	contiguous("four dimensions", ggml.F32, 64, 5, 3, 2),
	contiguous("f16", ggml.F16, 96, 33),
	contiguous("more than the scratch memory", ggml.F32, 40000, 430),
	{"permuted", ggml.F32, [4]int{64, 11, 4, 1}, [4]int{1, 256, 64, 2816}, 0},
	{"a part of each column", ggml.F32, [4]int{64, 4, 11, 1}, [4]int{1, 64, 768, 8448}, 256},
	{"misaligned", ggml.F32, [4]int{64, 20, 1, 1}, [4]int{1, 64, 1280, 1280}, 3},
	{"transposed", ggml.F32, [4]int{40, 24, 1, 1}, [4]int{24, 1, 960, 960}, 0},
}

// place puts a tensor on the device, and returns its columns in logical order.
func (s shape) place(t *testing.T, d ggml.Device, fill func(x []float32)) (*ggml.Tensor, [][]float32) {
	t.Helper()
	b := ggml.NewBuilder(4)
	t.Cleanup(b.Close)
	tensor := b.Leaf(s.typ, s.ne[:]...)
	size := s.typ.Bytes(1)
	for dim, stride := range s.stride {
		tensor.Nb[dim] = stride * size
	}
	buffer, err := d.Alloc(s.offset*size + tensor.Size())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(buffer.Close)
	buffer.Place(tensor, buffer.Base()+uintptr(s.offset*size))

	data := make([]byte, tensor.Size())
	var columns [][]float32
	for c := range tensor.Columns() {
		x := make([]float32, s.ne[0])
		fill(x)
		start := c%s.ne[1]*s.stride[1] + c/s.ne[1]%s.ne[2]*s.stride[2] + c/s.ne[1]/s.ne[2]*s.stride[3]
		for i, v := range x {
			at := start + i*s.stride[0]
			if s.typ == ggml.F16 {
				half := float16.Fromfloat32(v)
				ggml.Elements[uint16](data)[at] = half.Bits()
				x[i] = half.Float32()
			} else {
				ggml.Elements[float32](data)[at] = v
			}
		}
		columns = append(columns, x)
	}
	tensor.Write(0, data)
	return tensor, columns
}

func checkJob(t *testing.T, j *Job, columns [][]float32) {
	t.Helper()
	ne := j.Tensor.Ne
	for c, x := range columns {
		i := j.Index(c%ne[1], c/ne[1]%ne[2], c/ne[1]/ne[2])
		want := wanted(x)
		if got := (column{j.MaxAbs[i], j.RMS[i], j.Nonfinite[i]}); !same(got, want) {
			t.Fatalf("column %d: got %+v, want %+v", c, got, want)
		}
		sums := wantedSums(x)
		if j.WithSums && (j.Sums.Nonfinite[i] != sums.nonfinite ||
			!about(j.Sums.MaxAbs[i], sums.maxAbs, want.maxAbs) || !about(j.Sums.RMS[i], sums.rms, want.maxAbs)) {
			t.Fatalf("column %d: sums reach %g with rms %g, want %+v", c, j.Sums.MaxAbs[i], j.Sums.RMS[i], sums)
		}
	}
}

func newWorkspaces(t *testing.T) *scratch.Workspaces {
	workspaces := &scratch.Workspaces{Threads: 2}
	t.Cleanup(workspaces.Close)
	return workspaces
}

// One table of cases holds for every way of reducing.
func TestEveryPlaceGivesTheDefinition(t *testing.T) {
	gpu, workspaces := loaded.GPU(t), newWorkspaces(t)
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			for _, way := range []struct {
				device     ggml.Device
				workspaces *scratch.Workspaces
			}{{ggml.CPU(), workspaces}, {gpu, nil}, {gpu, workspaces}} {
				random := rand.New(rand.NewPCG(5, 6))
				tensor, columns := s.place(t, way.device, func(x []float32) { hardColumn(random, x) })
				r := New(3, way.workspaces)
				with, without := NewJob(tensor), NewJob(tensor)
				with.WithSums = true
				r.Run(with, without)
				checkJob(t, with, columns)
				checkJob(t, without, columns)
				onDevice := way.device == gpu && way.workspaces != nil
				if onDevice != (r.Counts.Host == 0) || r.Counts.Distrusted != nil {
					t.Errorf("on %s, reduced as %+v", way.device.Name(), r.Counts)
				}
			}
		})
	}
}

func TestHeadsAndWholeColumnsShareOneReduction(t *testing.T) {
	const size, heads, tokens = 64, 3, 20
	random := rand.New(rand.NewPCG(3, 4))
	byHead, parts := contiguous("", ggml.F32, size, heads, tokens).place(t, loaded.GPU(t), func(x []float32) {
		hardColumn(random, x)
	})
	b := ggml.NewBuilder(4)
	defer b.Close()
	joined := b.Leaf(ggml.F32, size*heads, tokens)
	joined.PlaceIn(byHead, 0)
	jobs := []*Job{NewJob(byHead), NewJob(joined)}
	jobs[1].WithSums = true
	if tasks := tasksOf(jobs); len(tasks) != 1 {
		t.Errorf("they are %d tasks", len(tasks))
	}
	New(1, newWorkspaces(t)).Run(jobs...)
	checkJob(t, jobs[0], parts)
	checkJob(t, jobs[1], slices.Collect(slices.Chunk(slices.Concat(parts...), size*heads)))
}

func TestFaultyDeviceIsCaught(t *testing.T) {
	gpu, workspaces := loaded.GPU(t), newWorkspaces(t)
	random := rand.New(rand.NewPCG(7, 8))
	tensor, columns := contiguous("", ggml.F32, 256, 100).place(t, gpu, func(x []float32) {
		for i := range x {
			x[i] = float32(random.NormFloat64())
		}
	})
	for name, fault := range map[string]func(deviceResult){
		"every maximum is slightly low": func(a deviceResult) {
			for i := range a.values.maxAbs {
				a.values.maxAbs[i] *= 0.999999
			}
		},
		"one maximum is lost":    func(a deviceResult) { a.values.maxAbs[41] = 1e-3 },
		"one maximum is made up": func(a deviceResult) { a.values.maxAbs[41] = 9 },
	} {
		for _, late := range []bool{false, true} {
			r := New(1, workspaces)
			j := NewJob(tensor)
			if late {
				r.Run(j)
			}
			r.alterResult = fault
			r.Run(j)
			checkJob(t, j, columns)
			if !slices.Equal(r.Counts.Distrusted, []string{gpu.Name()}) || r.Unreliable != late {
				t.Errorf("%s: %+v, and earlier answers suspect: %v", name, r.Counts, r.Unreliable)
			}
		}
	}
}

func TestMaskedScoresLeaveOutWhatIsHidden(t *testing.T) {
	const cells, tokens, heads = 96, 21, 3
	gpu, workspaces := loaded.GPU(t), newWorkspaces(t)
	for _, d := range []ggml.Device{ggml.CPU(), gpu} {
		for _, maskType := range []ggml.Type{ggml.F32, ggml.F16} {
			random := rand.New(rand.NewPCG(9, 10))
			hard := func(x []float32) { hardColumn(random, x) }
			scores, columns := contiguous("", ggml.F32, cells, tokens, heads).place(t, d, hard)
			// It is padded, as in older builds.
			mask, rows := contiguous("", maskType, cells, tokens+11).place(t, d, func(x []float32) {
				for i := range x {
					x[i] = []float32{0, -300, float32(math.Inf(-1))}[random.IntN(3)]
				}
			})
			for c, x := range columns {
				for i, m := range rows[c%tokens] {
					if math.IsInf(float64(m), -1) {
						x[i] = 0
					}
				}
			}
			r := New(2, workspaces)
			j := NewJob(scores)
			j.Mask = mask
			r.Run(j)
			checkJob(t, j, columns)
			if (d == gpu) != (r.Counts.Host == 0) {
				t.Errorf("on %s, reduced as %+v", d.Name(), r.Counts)
			}
		}
	}
}

// Fast math may assume that there is no NaN or inf. Such a device is right about every
// finite column, so checking a sample of its results would not catch it.
func TestADeviceThatHidesNonfiniteValuesIsNotUsed(t *testing.T) {
	gpu := loaded.GPU(t)
	for name, hides := range map[string]func(float64) bool{
		"NaN": math.IsNaN,
		"inf": func(v float64) bool { return math.IsInf(v, 0) },
	} {
		column := 0
		tensor, columns := contiguous("", ggml.F32, 64, 500).place(t, gpu, func(x []float32) {
			x[0] = float32(1 + column)
			column++
			switch column {
			case 77:
				x[1] = float32(math.NaN())
			case 78:
				x[1] = float32(math.Inf(1))
			}
		})
		r := New(1, newWorkspaces(t))
		j := NewJob(tensor)
		r.alterResult = func(a deviceResult) {
			for i, squares := range a.values.squares {
				if hides(float64(squares)) {
					a.values.maxAbs[i], a.values.squares[i] = 1, 1
				}
			}
		}
		r.Run(j)
		checkJob(t, j, columns)
		if !slices.Equal(r.Counts.Distrusted, []string{gpu.Name()}) || r.Counts.Device != 0 || r.Unreliable {
			t.Errorf("%s: %+v, and earlier answers suspect: %v", name, r.Counts, r.Unreliable)
		}
	}
}

func TestAPanicOnAnyThreadReachesTheCaller(t *testing.T) {
	const threads = 3
	var all sync.WaitGroup
	all.Add(threads)
	err := panics.Catch(func() {
		New(threads, nil).Parallel(threads, 1, func(int, int) {
			all.Done()
			all.Wait() // so each piece is on a thread of its own
			panic("planted")
		})
	})
	if err == nil || !strings.Contains(err.Error(), "at reducer_test.go") {
		t.Errorf("got %v", err)
	}
}
