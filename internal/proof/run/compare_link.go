//go:build cgo

package run

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
)

// sharedBytes is the shared memory that B's logits and results pass through, about a hundred
// tokens' logits at a time. A pipe would be slower than a GPU makes them.
var sharedBytes = 64 << 20

// A link is one side's view of the other.
type link struct {
	in     *gob.Decoder
	out    *gob.Encoder
	shared []float32
}

func openLink() (*link, error) {
	shared, err := unix.Mmap(int(child.File(2).Fd()), 0, sharedBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return &link{gob.NewDecoder(child.File(0)), gob.NewEncoder(child.File(1)), ggml.Elements[float32](shared)}, err
}

// slots returns room in the shared memory for the logits of n tokens, or as many as fit.
func (l *link) slots(n, vocabulary int) [][]float32 {
	slots := make([][]float32, min(n, len(l.shared)/vocabulary))
	for i := range slots {
		slots[i] = l.shared[i*vocabulary:][:vocabulary]
	}
	return slots
}

// A request is what A asks of B. One of its parts is set.
type request struct {
	Start   *startRequest
	Run     *runRequest
	Results *resultsRequest
	// Logits puts those of the last batch's tokens at these indices in the shared memory.
	Logits []int
	// Sequences asks how many B's model takes in a batch.
	Sequences bool
	// Texts asks for the text of every token.
	Texts bool
}

// A startRequest makes a context like A's.
type startRequest struct {
	Width, Parallel int
	Packs           []llama.Pack
	Hooked          bool
}

type runRequest struct {
	Batch         hook.Batch
	Fresh, Digest bool
	// FirstLayer leaves the later layers out of the digests.
	FirstLayer bool
}

// A reply has what its request calls for.
type reply struct {
	Facts      proof.Facts
	Chunks     []llama.Chunk
	Vocabulary int
	Sequences  int
	Texts      []string
	GPUs       []string
	Unread     []string // the names in BEnv that no library holds

	Took    time.Duration
	Digests []hook.Digest
	Keys    map[string]bool
	Result  *sentResult
}

func (l *link) ask(r request) (got reply, err error) {
	if err := l.out.Encode(r); err != nil {
		return got, err
	}
	err = l.in.Decode(&got)
	return got, err
}

// linkEnds are what each side inherits: a pipe to read, one to write, and the shared memory.
type linkEnds struct{ a, b []*os.File }

func newLink() (ends linkEnds, err error) {
	shared, err := newSharedMemory()
	if err != nil {
		return ends, fmt.Errorf("cannot share memory between A and B: %w", err)
	}
	fromA, toB, errDown := os.Pipe()
	fromB, toA, errUp := os.Pipe()
	ends = linkEnds{a: []*os.File{fromB, toB, shared}, b: []*os.File{fromA, toA, shared}}
	if err = errors.Join(errDown, errUp, shared.Truncate(int64(sharedBytes))); err != nil {
		ends.close()
	}
	return ends, err
}

func (e linkEnds) close() {
	for _, f := range slices.Concat(e.a, e.b[:2]) {
		f.Close()
	}
}
