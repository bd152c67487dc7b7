//go:build cgo

package hook

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/cache"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/panics"
	"github.com/rangeprof/rangeprof/profile"
)

// Weights is a scan of every weight in a model's files, whether a token reaches it or not. It runs in the
// background, and its result is cached.
type Weights struct {
	files Files
	done  chan struct{}
	stats []fileStats // one for each of files
	err   error
}

// A fileStats is what the scan found in one model or adapter.
type fileStats struct {
	Fingerprint string
	Tensors     map[string]*weightStats
}

// ReadWeights starts the scan. ggml aborts on a type that it does not have,
// so call it after the engine has loaded the files, or if [Files.HaveKnownTypes].
func ReadWeights(files Files, threads int) *Weights {
	w := &Weights{files: files, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		for _, file := range files {
			var stats fileStats
			err := panics.Try(func() (err error) {
				stats, err = scanFile(file, threads)
				return err
			})
			w.stats = append(w.stats, stats)
			if w.err == nil {
				w.err = err
			}
		}
	}()
	return w
}

// HaveKnownTypes reports whether the loaded engine is sure to have the type of
// every tensor.
func (f Files) HaveKnownTypes() bool {
	for _, file := range f {
		for _, t := range typesOf(file) {
			if !ggml.Type(t).Is(t.String()) {
				return false
			}
		}
	}
	return true
}

func typesOf(file *gguf.Model) (types []gguf.Type) {
	for _, t := range file.Tensors {
		if !slices.Contains(types, t.Type) {
			types = append(types, t.Type)
		}
	}
	return types
}

// Fingerprints waits for the scan, and returns the fingerprint of each file.
func (w *Weights) Fingerprints() (fingerprints []string, err error) {
	<-w.done
	for _, stats := range w.stats {
		fingerprints = append(fingerprints, stats.Fingerprint)
	}
	return fingerprints, w.err
}

func scanFile(file *gguf.Model, threads int) (fileStats, error) {
	// A fork may read a type's number as another type. Raise the 1 when weightStats changes.
	key := "weights 1"
	for _, t := range typesOf(file) {
		key += fmt.Sprint(" ", ggml.Type(t), ggml.Type(t).Decodes())
	}
	return cache.Memoize(key, file.Files, func() (stats fileStats, err error) {
		if err := file.CheckZeros(); err != nil {
			return fileStats{}, err
		}
		reader := &rowReader{tensors: map[string]*weightStats{}}
		stats.Tensors = reader.tensors
		stats.Fingerprint, err = file.Scan(threads, reader)
		return stats, cmp.Or(err, reader.err)
	})
}

// A rowReader is the [gguf.RowReader] that adds up weightStats.
type rowReader struct {
	mu      sync.Mutex
	tensors map[string]*weightStats
	err     error
}

// widestRow bounds the values that are decoded as one row. Only a flat table has more.
const widestRow = 1 << 20

func rowWidth(t *gguf.Tensor) int {
	if len(t.Shape) == 0 || t.Shape[0] > widestRow {
		return ggml.Type(t.Type).BlockLen()
	}
	return int(t.Shape[0])
}

func (*rowReader) RowSize(t *gguf.Tensor) int64 {
	if !ggml.Type(t.Type).Decodes() {
		return 0
	}
	return int64(ggml.Type(t.Type).Bytes(rowWidth(t)))
}

func (r *rowReader) ReadRows(t *gguf.Tensor, first int64, rows []byte) {
	var part *weightStats
	err := panics.Catch(func() { part = statsOf(ggml.Type(t.Type), rowWidth(t), first, rows) })
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.err = err
		return
	}
	if whole := r.tensors[t.Name]; whole != nil {
		whole.add(part)
		return
	}
	r.tensors[t.Name] = part
}

// find returns the stats of the tensors that have a name, or nil. Adapters have
// the same names as each other.
func (w *Weights) find(name string, t ggml.Type) (found *weightStats) {
	for _, file := range w.stats {
		stats := file.Tensors[name]
		switch {
		case stats == nil || stats.Type != t:
		case found == nil:
			found = new(*stats)
		default:
			found.add(stats)
		}
	}
	return found
}

// report waits for the scan, and adds what it found wrong to a run's coverage.
func (w *Weights) report(l *coverageBuilder) {
	<-w.done
	if w.err != nil {
		l.gap("", profile.Input, "the model's file is cut short, or cannot be read")
		return
	}
	for i, file := range w.files {
		for _, t := range file.Tensors {
			stats := w.stats[i].Tensors[t.Name]
			typ := ggml.Type(t.Type)
			switch {
			case stats != nil:
				l.noteWeight(t.Name, t.Shape, stats)
			case t.Size > 0 && !typ.IsInteger():
				reason := fmt.Sprintf("the engine cannot dequantize %s, so such weights may have NaN", typ)
				l.gap("", profile.Input, reason)
			}
		}
	}
}
