//go:build cgo

package run

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook"
)

// In a replay both sides are inside their graphs at once, and take turns. B waits in its callback
// until A asks for more, so only one node's values are held, and those that B computes out of turn.

// A resultsRequest runs a batch. B replies with the Keys that it has too. Each empty request after
// that gets a part of one of those results, and one more lets B finish the graph.
type resultsRequest struct {
	Run  runRequest
	Keys []string
}

// A sentResult is one of B's results. Its values follow through the shared memory.
type sentResult struct {
	Key, Device string
	Bits        float64 // of its [hook.Result.Stored]
	Routes      []int32
	Len         int
	values      []float32
}

// A resultWriter is B's observer.
type resultWriter struct {
	*link
	wanted []string
	values []float32
}

// Begin implements [hook.Observer].
func (w *resultWriter) Begin(g *hook.Graph) error {
	keys := map[string]bool{}
	for _, r := range g.Results() {
		if slices.Contains(w.wanted, r.Key) {
			keys[r.Key] = true
			r.Node.Watch(func() error { return w.write(r) })
		}
	}
	return w.replyAndWait(reply{Keys: keys})
}

// End implements [hook.Observer].
func (*resultWriter) End(*hook.Graph) error { return nil }

func (w *resultWriter) write(r *hook.Result) error {
	w.values = r.Values(w.values)
	sent := &sentResult{
		Key: r.Key, Device: r.Device, Bits: r.Stored.Bits(), Routes: r.Routes(), Len: len(w.values),
	}
	for part := range slices.Chunk(w.values, len(w.shared)) {
		copy(w.shared, part)
		if err := w.replyAndWait(reply{Result: sent}); err != nil {
			return err
		}
	}
	return nil
}

func (w *resultWriter) replyAndWait(r reply) error {
	if err := w.out.Encode(r); err != nil {
		return err
	}
	return w.in.Decode(new(request))
}

// A resultReader is A's end.
type resultReader struct {
	*link
	early map[string]*sentResult // that B computed before A
	spare []float32
}

// read lets B run until it has computed a result. The values last until the next call.
func (r *resultReader) read(key string) (*sentResult, error) {
	for r.early[key] == nil {
		sent, err := r.next()
		if err != nil {
			return nil, err
		}
		r.early[sent.Key] = sent
	}
	sent := r.early[key]
	delete(r.early, key)
	r.spare = sent.values
	return sent, nil
}

func (r *resultReader) next() (*sentResult, error) {
	values := r.spare[:0]
	r.spare = nil
	for {
		b, err := r.ask(request{})
		if err != nil {
			return nil, err
		}
		missing := b.Result.Len - len(values)
		values = append(slices.Grow(values, missing), r.shared[:min(missing, len(r.shared))]...)
		if len(values) == b.Result.Len {
			b.Result.values = values
			return b.Result, nil
		}
	}
}
