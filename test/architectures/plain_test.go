//go:build architectures

package architectures

import (
	"encoding/gob"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A matmul is what the plain callback saw of one MUL_MAT or MUL_MAT_ID.
type matmul struct {
	Op     string
	Name   string // of the node
	Weight string // or empty
	// Inputs has the largest magnitude of each column of the activation, and for a
	// MUL_MAT_ID once for each expert that reads it. Results has each token's.
	Inputs, Results []float32
}

// A plainCallback stops at every matmul, and reads it element by element. It
// shares nothing with rangeprof but the binding.
type plainCallback struct {
	weights *gguf.Model
	tokens  int
	seen    []matmul
	results map[*ggml.Tensor]result
}

// A result is a matmul's, kept for a softmax that may hide some of it.
type result struct {
	index  int // into seen
	values []float32
}

func (p *plainCallback) Wants(t *ggml.Tensor) bool {
	masks := t.Op() == "SOFT_MAX" && t.Src[1] != nil
	return (t.Op() == "MUL_MAT" || t.Op() == "MUL_MAT_ID" || masks) && !t.Empty()
}

func (p *plainCallback) Computed(t *ggml.Tensor) {
	if t.Op() == "SOFT_MAX" {
		p.hideMaskedScores(t)
		return
	}
	m := matmul{Op: t.Op(), Name: t.Name(), Weight: p.weightName(t.Src[0])}
	activation := t.Src[1]
	if m.Weight == "" && p.weightName(activation) != "" { // a convolution
		m.Weight = p.weightName(activation)
		activation = t.Src[0]
	}
	m.Inputs = columnMaxima(magnitudes(activation), activation.Ne)
	if m.Op == "MUL_MAT_ID" {
		m.Inputs = slices.Repeat(m.Inputs, t.Ne[1]/activation.Ne[1])
	}
	values := magnitudes(t)
	m.Results = tokenMaxima(values, t.Ne, p.tokens)
	p.results[t] = result{len(p.seen), values}
	p.seen = append(p.seen, m)
}

// hideMaskedScores takes out of attention's Q·K what the softmax's mask hides.
func (p *plainCallback) hideMaskedScores(softmax *ggml.Tensor) {
	scores := softmax
	for scores.Op() != "MUL_MAT" {
		scores = scores.Src[0]
	}
	r := p.results[scores]
	mask := softmax.Src[1]
	hidden := magnitudes(mask)
	for i := range r.values {
		cell := i % scores.Ne[0]
		token := i / scores.Ne[0] % scores.Ne[1]
		head := i / scores.Ne[0] / scores.Ne[1] % mask.Ne[2]
		if math.IsInf(float64(hidden[(head*mask.Ne[1]+token)*mask.Ne[0]+cell]), 0) {
			r.values[i] = 0
		}
	}
	p.seen[r.index].Results = tokenMaxima(r.values, scores.Ne, p.tokens)
}

// weightName returns the name of the file's tensor that t is, or is a view of.
func (p *plainCallback) weightName(t *ggml.Tensor) string {
	for t.IsView() {
		t = t.Src[0]
	}
	if _, ok := p.weights.Tensor(t.Name()); !ok {
		return ""
	}
	return t.Name()
}

// magnitudes returns the magnitude of each element, column after column.
func magnitudes(t *ggml.Tensor) []float32 {
	data := t.Bytes(0, t.Size(), new([]byte))
	value := make([]float32, 1)
	var all []float32
	for i3 := range t.Ne[3] {
		for i2 := range t.Ne[2] {
			for i1 := range t.Ne[1] {
				for i0 := range t.Ne[0] {
					t.Type.Decode(value, data[i0*t.Nb[0]+i1*t.Nb[1]+i2*t.Nb[2]+i3*t.Nb[3]:])
					all = append(all, float32(math.Abs(float64(value[0]))))
				}
			}
		}
	}
	return all
}

// columnMaxima returns each column's largest value, or NaN if it has one.
func columnMaxima(values []float32, ne [4]int) []float32 {
	var maxima []float32
	for column := range slices.Chunk(values, ne[0]) {
		maxima = append(maxima, slices.Max(column))
	}
	return maxima
}

// tokenMaxima returns each token's largest value. The tokens lie along the
// dimension whose length their number divides. With none, there is one figure.
func tokenMaxima(values []float32, ne [4]int, tokens int) []float32 {
	columns := columnMaxima(values, ne)
	stride := 1 // in columns
	for _, length := range ne[1:] {
		if length%tokens == 0 {
			maxima := make([]float32, tokens)
			for i, v := range columns {
				token := i / stride % length / (length / tokens)
				maxima[token] = max(maxima[token], v)
			}
			return maxima
		}
		stride *= length
	}
	return []float32{slices.Max(columns)}
}

type plainJob struct {
	Engine  install.Engine
	Model   string
	Threads int
}

var plainTask = child.Register("plain", func(job plainJob, out io.Writer) error {
	seen, err := job.run()
	if err != nil {
		return err
	}
	return gob.NewEncoder(out).Encode(seen)
})

// plainRun returns the matmuls of a model over the prompt. It runs in a child,
// since ggml aborts on bad input.
func plainRun(t *testing.T, job plainJob) (seen []matmul) {
	t.Helper()
	must(t, plainTask.Run(t.Context(), job, child.Options{Env: job.Engine.Env()}, func(r io.Reader) error {
		return gob.NewDecoder(r).Decode(&seen)
	}))
	return seen
}

func (job plainJob) run() ([]matmul, error) {
	weights, err := gguf.Open(job.Model)
	if err != nil {
		return nil, err
	}
	if err := ggml.LoadLlama(job.Engine.Library, job.Engine.PluginDirs()); err != nil {
		return nil, err
	}
	model, err := ggml.LoadModel(job.Model, ggml.ModelOptions{Devices: []ggml.Device{}})
	if err != nil {
		return nil, err
	}
	seen, err := job.decode(model, weights, false)
	if err != nil {
		return nil, err
	}
	unseenHead := func(t gguf.Tensor) bool {
		head := strings.HasPrefix(t.Name, "cls.") || strings.HasPrefix(t.Name, "dense_")
		return head && strings.HasSuffix(t.Name, ".weight") && !multiplies(seen, t.Name)
	}
	if !slices.ContainsFunc(weights.Tensors, unseenHead) {
		return seen, nil
	}
	// Such a head runs only after pooling.
	pooled, err := job.decode(model, weights, true)
	for _, m := range pooled {
		if m.Weight != "" && !multiplies(seen, m.Weight) {
			seen = append(seen, m)
		}
	}
	return seen, err
}

func multiplies(seen []matmul, weight string) bool {
	return slices.ContainsFunc(seen, func(m matmul) bool { return m.Weight == weight })
}

// decode runs the prompt as one batch, in a context of its own.
func (job plainJob) decode(model ggml.Model, weights *gguf.Model, pooling bool) ([]matmul, error) {
	tokens := model.Vocabulary().Tokenize(prompt)
	callback := &plainCallback{weights: weights, tokens: len(tokens), results: map[*ggml.Tensor]result{}}
	o := ggml.ContextOptions{
		Len: len(tokens), Batch: len(tokens), Threads: job.Threads, Callback: callback,
		Flash: ggml.FlashAuto, TypeK: ggml.F16, TypeV: ggml.F16,
	}
	if pooling {
		o.Pooling = "rank"
	}
	context, err := model.NewContext(o)
	if err != nil {
		return nil, err
	}
	defer context.Close()
	context.SetEmbeddings(pooling)
	err = context.Decode(tokens)
	return callback.seen, err
}
