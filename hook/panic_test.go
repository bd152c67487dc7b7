//go:build cgo

package hook

import (
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/testenv/loaded"
	"github.com/rangeprof/rangeprof/profile"
)

// A faultySink panics at its first block.
type faultySink struct{}

func (faultySink) Cover(Coverage) error        { return nil }
func (faultySink) Append(*profile.Block) error { panic("planted") }

// A faultyObserver does something of its own to the graph's last node.
type faultyObserver struct{ begin, watch, end func(*Node) }

func (o faultyObserver) Begin(g *Graph) error {
	last := g.Nodes[len(g.Nodes)-1]
	last.Watch(func() error { return callIfSet(o.watch, last) })
	return callIfSet(o.begin, last)
}

func (o faultyObserver) End(g *Graph) error { return callIfSet(o.end, g.Nodes[0]) }

func callIfSet(f func(*Node), n *Node) error {
	if f != nil {
		f(n)
	}
	return nil
}

// Any of these would end the test's process, as it would the program under attach.
func TestAFaultOfTheHooksIsAnError(t *testing.T) {
	loaded.GPU(t)
	const width, tokens = 4096, 256 // enough for several threads, and for rows to be built on another
	planted := func(*Node) { panic("planted") }
	overrun := func(n *Node) { n.Bytes(4, n.Size(), nil) }
	recorder := func() Observer { return NewRecorder(faultySink{}, RecorderOptions{}) }
	for name, c := range map[string]struct {
		observer Observer
		hole     bool // the middle of the input cannot be read
		want     string
	}{
		"at the start":        {observer: faultyObserver{begin: planted}, want: "failed at panic_test.go"},
		"at a node":           {observer: faultyObserver{watch: planted}, want: "planted"},
		"at the end":          {observer: faultyObserver{end: planted}, want: "planted"},
		"while building rows": {observer: recorder(), want: "planted"},
		"in unmapped memory":  {observer: recorder(), hole: true, want: "invalid memory address"},
		"past a tensor's end": {observer: faultyObserver{watch: overrun}, want: "are outside"},
	} {
		t.Run(name, func(t *testing.T) {
			b := ggml.NewBuilder(8)
			defer b.Close()
			graph := b.Reset()
			weight, x := b.Leaf(ggml.F32, width, 1), b.Leaf(ggml.F32, width, tokens)
			result := b.MulMat(weight, x)
			graph.Add(result)
			for _, tensor := range []*ggml.Tensor{weight, x, result} {
				memory, err := unix.Mmap(-1, 0, tensor.Size(), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
				if err == nil && c.hole && tensor == x {
					err = unix.Mprotect(memory[len(memory)/4:len(memory)/4*3], unix.PROT_NONE)
				}
				if err != nil {
					t.Fatal(err)
				}
				tensor.Data = uintptr(unsafe.Pointer(&memory[0]))
			}
			h := New(Options{Threads: 4})
			defer h.Close()
			h.Begin(Batch{Phase: profile.PhasePrompt, Tokens: make([]int32, tokens)}, c.observer)
			if h.Wants(result) {
				h.Computed(result)
			}
			if err := h.End(); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
