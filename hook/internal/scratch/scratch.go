//go:build cgo

// Package scratch runs small ggml graphs beside the engine's own, in a fixed workspace on each device. They read
// the engine's tensors in place. An [Extension] has the same steps run inside the engine's graph.
package scratch

import (
	"errors"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

const (
	// WorkBytes is the memory that one step can use for its intermediates.
	WorkBytes = 64 << 20
	// ResultBytes is the memory that a graph's results share.
	ResultBytes = 4 << 20

	graphTensors = 2048
	// margin is room for aligning each of a step's tensors.
	margin = 64 << 10
	// widestAlignment is the most that any backend asks for.
	widestAlignment = 256
)

// ErrUnsupported means that the device lacks an operation, or the step is too big.
var ErrUnsupported = errors.New("the device cannot run this graph")

// Workspaces opens one Workspace for each device, when it is first needed.
type Workspaces struct {
	Threads int // for the CPU
	open    map[ggml.Device]*Workspace
}

// On returns the device's workspace, or nil if it has no room for one or cannot be trusted with one.
func (p *Workspaces) On(d ggml.Device) *Workspace {
	workspace, tried := p.open[d]
	if !tried && d.RunsOwnGraphs() {
		if p.open == nil {
			p.open = map[ggml.Device]*Workspace{}
		}
		workspace = newWorkspace(d, p.Threads)
		p.open[d] = workspace
	}
	return workspace
}

// Close frees every workspace.
func (p *Workspaces) Close() {
	for d := range p.open {
		p.Drop(d)
	}
	p.open = nil
}

// Drop frees the device's workspace, and opens none for it again.
func (p *Workspaces) Drop(d ggml.Device) {
	if workspace := p.open[d]; workspace != nil {
		workspace.builder.Close()
		workspace.memory.Close()
		workspace.backend.Close()
		p.open[d] = nil
	}
}

// A Workspace builds and runs one graph at a time on one device. A graph is a series
// of steps. Each step has the work memory to itself and leaves only results,
// which all come back in one read.
type Workspace struct {
	device  ggml.Device
	backend ggml.Backend
	builder *ggml.Builder
	memory  ggml.Buffer // results, then work
	base    uintptr
	align   int

	graph   ggml.Graph
	tensors int
	used    int // bytes of results
	results []byte
	staging []byte
}

func newWorkspace(d ggml.Device, threads int) *Workspace {
	memory, err := d.Alloc(ResultBytes + WorkBytes + 2*margin)
	if err != nil {
		return nil
	}
	backend, err := d.Open(threads)
	if err != nil {
		memory.Close()
		return nil
	}
	return &Workspace{
		device: d, backend: backend, builder: ggml.NewBuilder(graphTensors),
		memory: memory, base: memory.Base(), align: memory.Alignment(),
	}
}

// Reset starts a new graph.
func (p *Workspace) Reset() {
	p.graph = p.builder.Reset()
	p.tensors = 0
	p.used = 0
}

// HasRoom reports whether the graph can take a step of this size.
func (p *Workspace) HasRoom(tensors, resultBytes int) bool {
	return p.tensors+tensors < graphTensors && p.used+resultBytes <= ResultBytes
}

// Compute runs the graph and reads its results. Call it from the goroutine of the
// eval callback: attach takes a graph on any other thread for the program's.
func (p *Workspace) Compute() error {
	if len(p.graph.Nodes()) == 0 {
		return nil
	}
	if err := p.backend.Compute(p.graph); err != nil || p.used == 0 {
		return err
	}
	all := p.builder.Leaf(ggml.F32, p.used/4)
	p.memory.Place(all, p.base)
	p.results = all.Bytes(0, p.used, &p.staging)
	return nil
}

// Result returns the values of a step's result, until the next Compute.
func (p *Workspace) Result(t *ggml.Tensor) []float32 {
	return ggml.Elements[float32](p.results[t.Data-p.base:][:t.Size()])
}

// Aligned reports whether kernels can start reading t at this byte offset.
func Aligned(t *ggml.Tensor, offset int) bool {
	if t.Buffer == 0 { // the scheduler will align its storage
		return (t.Start()+offset)%widestAlignment == 0
	}
	return (int(t.Data-t.Buffer.Base())+offset)%t.Buffer.Alignment() == 0
}
