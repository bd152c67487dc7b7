//go:build cgo

package run

import (
	"encoding/gob"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
)

// windowBytes is the shared memory that B's logits pass through, about a hundred
// tokens' at a time. A pipe would be slower than a GPU makes them.
var windowBytes = 64 << 20

// A link is one side's view of the other.
type link struct {
	in     *gob.Decoder
	out    *gob.Encoder
	window []float32
}

func openLink() (*link, error) {
	window, err := unix.Mmap(int(child.File(2).Fd()), 0, windowBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return &link{gob.NewDecoder(child.File(0)), gob.NewEncoder(child.File(1)), ggml.Elements[float32](window)}, err
}

// slots returns room in the window for the logits of n tokens, or as many as fit.
func (l *link) slots(n, vocabulary int) [][]float32 {
	slots := make([][]float32, min(n, len(l.window)/vocabulary))
	for i := range slots {
		slots[i] = l.window[i*vocabulary:][:vocabulary]
	}
	return slots
}

// An order is what A asks of B. One of its parts is set.
type order struct {
	Start *startOrder
	Run   *runOrder
	Share *shareOrder
	// Texts asks for the text of every token.
	Texts bool
}

// A startOrder makes a context like A's.
type startOrder struct {
	Width  int
	Hooked bool
}

type runOrder struct {
	Batch         hook.Batch
	Fresh, Digest bool
	// FirstLayer leaves the later layers out of the digests.
	FirstLayer bool
}

// A shareOrder puts logits of the last batch in the window.
type shareOrder struct{ First, Tokens int }

// An answer has what its order calls for.
type answer struct {
	Facts      proof.Facts
	Chunks     []llama.Chunk
	Vocabulary int
	Texts      []string
	GPUs       []string
	Unread     []string // the names in BEnv that no library holds

	Took    time.Duration
	Digests []hook.Digest
}

func (l *link) ask(o order) (a answer, err error) {
	if err = l.out.Encode(o); err == nil {
		err = l.in.Decode(&a)
	}
	return a, err
}
