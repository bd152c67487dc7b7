package plan

import (
	"encoding/binary"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const (
	testWidth   = 2
	testEpsilon = 1e-6
)

// A builder makes a graph of one token by hand, with a model and a profile to go with it.
type builder struct {
	graph   Graph
	weights []gguf.Tensor
	ranges  profile.Ranges
	peaks   map[string][]Peaks
}

func (b *builder) node(op string, ne [4]int, sources ...int) int {
	t := Tensor{Op: op, Ne: ne, Overwrites: Absent, Recorded: map[profile.Kind]int{}}
	t.Sources = [10]int(slices.Repeat([]int{Absent}, len(t.Sources)))
	copy(t.Sources[:], sources)
	b.graph = append(b.graph, t)
	return len(b.graph) - 1
}

// like adds a node that has the shape of its first source.
func (b *builder) like(op string, sources ...int) int {
	return b.node(op, b.graph[sources[0]].Ne, sources...)
}

func (b *builder) input() int { return b.node(Leaf, [4]int{1, 1, 1, 1}) }

func (b *builder) weight(name string, shape ...int64) int {
	ne := [4]int{1, 1, 1, 1}
	for d, length := range shape {
		ne[d] = int(length)
	}
	i := b.node(Leaf, ne)
	b.graph[i].Weight = name
	b.weights = append(b.weights, gguf.Tensor{Name: name, Type: gguf.F32, Shape: shape})
	return i
}

// record says that the columns of a tensor are from least to most.
func (b *builder) record(node int, site string, kind profile.Kind, tensor int, least, most float32) {
	b.graph[node].Site = site
	b.graph[node].Recorded[kind] = tensor
	b.ranges.Activations = append(b.ranges.Activations, &profile.Activation{
		Kind: kind, Sites: []*profile.Site{{Name: site}},
		Smallest: &profile.Column{MaxAbs: least}, Largest: &profile.Column{MaxAbs: most},
	})
}

func (b *builder) embed() int {
	return b.node("GET_ROWS", [4]int{testWidth, 1, 1, 1}, b.weight("token_embd", testWidth, 2), b.input())
}

func (b *builder) matmul(name string, x int) int {
	return b.node("MUL_MAT", b.graph[x].Ne, b.weight(name, testWidth, testWidth), x)
}

func (b *builder) norm(name string, x int, epsilon float32) int {
	normed := b.like("RMS_NORM", x)
	b.graph[normed].Params[0] = int32(math.Float32bits(epsilon))
	return b.like("MUL", normed, b.weight(name, testWidth))
}

// plan writes the model, whose weights are all 1, and plans for it.
func (b *builder) plan(t *testing.T) *Plan {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	file, err := os.Create(path)
	must(t, err)
	defer file.Close()
	metadata := []gguf.Entry{
		{Key: "general.architecture", Value: "test"}, {Key: "test.norm_epsilon", Value: float32(testEpsilon)},
	}
	must(t, gguf.Write(file, metadata, b.weights, func(t gguf.Tensor, w io.Writer) error {
		return binary.Write(w, binary.LittleEndian, slices.Repeat([]float32{1}, int(t.Elements())))
	}))
	model, err := gguf.Open(path)
	must(t, err)
	limit := func(s *profile.Site, kind profile.Kind) gate.Limit {
		return gate.Limit{Window: profile.WindowOf("f16", 0), Top: 1, Bottom: 1, Gates: true, Lower: s.HeldLow(kind)}
	}
	p, err := Make(Input{Model: model, Graphs: []Graph{b.graph}, Ranges: &b.ranges, Peaks: b.peaks, Limit: limit})
	must(t, err)
	return p
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
