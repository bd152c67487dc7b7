//go:build cgo

package scratch

import "github.com/rangeprof/rangeprof/hook/ggml"

// A Placer adds nodes to a graph, and finds them memory. A [Step] and an [Extension] both do.
type Placer interface {
	Alias(t *ggml.Tensor, offset int, ne, nb [4]int) *ggml.Tensor
	Reshape(t *ggml.Tensor, width int) *ggml.Tensor
	Work(t *ggml.Tensor) *ggml.Tensor
	InPlace(t *ggml.Tensor) *ggml.Tensor
	Result(t *ggml.Tensor) *ggml.Tensor
}

// Nodes makes the nodes of a graph, and adds them.
type Nodes struct {
	*ggml.Builder
	Placer
}

// A Step is a part of a graph. Make each tensor with the builder's methods and
// pass it at once to Work, InPlace or Result; nodes run in that order.
type Step struct {
	*ggml.Builder
	workspace  *Workspace
	work, used int // bytes of work memory, and of the graph's results
	places     []place
}

type place struct {
	tensor  *ggml.Tensor
	address uintptr
	// An alias has no place of its own, but an offset in bytes from another tensor.
	within *ggml.Tensor
	offset int
}

// Step starts the graph's next step.
func (p *Workspace) Step() *Step { return &Step{Builder: p.builder, workspace: p, used: p.used} }

// Alias returns a leaf that reads t's memory from offset, in another shape.
// Unlike ggml_view it does not bring the nodes behind t into the graph. The
// strides of dimensions of length 1 are ignored.
func (s *Step) Alias(t *ggml.Tensor, offset int, ne, nb [4]int) *ggml.Tensor {
	alias := s.Leaf(t.Type, ne[:]...)
	alias.Nb = plainStrides(ne, nb)
	return s.put(place{tensor: alias, within: t, offset: offset})
}

// plainStrides gives dimensions of length 1 the strides that kernels expect of a contiguous tensor.
func plainStrides(ne, nb [4]int) [4]int {
	for d := 1; d < 4; d++ {
		if ne[d] == 1 {
			nb[d] = nb[d-1] * ne[d-1]
		}
	}
	return nb
}

// Nodes returns the step as Nodes.
func (s *Step) Nodes() Nodes { return Nodes{s.Builder, s} }

// Reshape returns the values of t, a contiguous tensor in the step's own memory, as columns of another width.
func (s *Step) Reshape(t *ggml.Tensor, width int) *ggml.Tensor {
	view := s.Leaf(t.Type, width, t.Ne[0]*t.Columns()/width)
	return s.put(place{tensor: view, address: s.addressOf(t)})
}

// Work gives t memory that lasts until the step ends.
func (s *Step) Work(t *ggml.Tensor) *ggml.Tensor {
	return s.put(place{tensor: t, address: s.workspace.base + ResultBytes + margin + s.take(&s.work, t)})
}

// InPlace lets t overwrite its first source, which must be in work memory.
func (s *Step) InPlace(t *ggml.Tensor) *ggml.Tensor {
	return s.put(place{tensor: t, address: s.addressOf(t.Src[0])})
}

// Leading returns the first n elements of each column of t, which must be in work memory.
func (s *Step) Leading(t *ggml.Tensor, n int) *ggml.Tensor {
	view := s.Leaf(t.Type, min(n, t.Ne[0]), t.Ne[1], t.Ne[2], t.Ne[3])
	view.Nb = t.Nb
	return s.put(place{tensor: view, address: s.addressOf(t)})
}

func (s *Step) addressOf(t *ggml.Tensor) uintptr {
	for _, p := range s.places {
		if p.tensor == t && p.within == nil {
			return p.address
		}
	}
	panic("scratch: the tensor is not in this step's own memory")
}

// Result gives t memory that [Workspace.Result] can read.
func (s *Step) Result(t *ggml.Tensor) *ggml.Tensor {
	return s.put(place{tensor: t, address: s.workspace.base + s.take(&s.used, t)})
}

func (s *Step) take(used *int, t *ggml.Tensor) uintptr {
	offset := *used
	*used += (t.Size() + s.workspace.align - 1) / s.workspace.align * s.workspace.align
	return uintptr(offset)
}

func (s *Step) put(p place) *ggml.Tensor {
	s.places = append(s.places, p)
	s.workspace.tensors++
	return p.tensor
}

// Commit adds the step to the graph, or returns ErrUnsupported and adds nothing.
func (s *Step) Commit() error {
	if s.work > WorkBytes+margin || s.used > ResultBytes+margin {
		return ErrUnsupported
	}
	for _, p := range s.places {
		if p.within != nil && (!s.workspace.device.CanRead(p.within.Buffer) || !p.tensor.FitsIn(p.within, p.offset)) {
			return ErrUnsupported
		}
		if p.tensor.Op() != "NONE" && !s.workspace.device.Supports(p.tensor) {
			return ErrUnsupported
		}
	}
	for _, p := range s.places {
		if p.within != nil {
			p.tensor.PlaceIn(p.within, p.offset)
		} else {
			s.workspace.memory.Place(p.tensor, p.address)
		}
		s.workspace.graph.Add(p.tensor)
	}
	s.workspace.used = s.used
	return nil
}
