//go:build linux && cgo

package rescale

import (
	"debug/elf"
	"flag"
	"math"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

var engineDir = flag.String("engine", "", "the folder of another llama.cpp's libraries, as test/architectures gives")

var (
	loadOnce sync.Once
	errLoad  error
)

// engineTypes loads the engine, and returns each type that it exports a quantizer for, and the floats.
func engineTypes(t *testing.T) map[string]gguf.Type {
	t.Helper()
	dir := *engineDir
	if dir == "" {
		dir = testenv.Engine(t, testenv.Pinned).Dir
	}
	path := filepath.Join(dir, "libggml-base.so")
	loadOnce.Do(func() { errLoad = ggml.Load(filepath.Join(dir, "libggml.so")) })
	must(t, errLoad)
	must(t, ggml.LoadStandalone())
	library, err := elf.Open(path)
	must(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	must(t, err)
	ids := map[string]gguf.Type{}
	for id := range gguf.Type(256) {
		ids[id.String()] = id
	}
	types := map[string]gguf.Type{"f32": gguf.F32, "f16": gguf.F16, "bf16": gguf.BF16}
	for _, symbol := range symbols {
		name, ok := strings.CutPrefix(symbol.Name, "quantize_")
		if !ok || strings.HasPrefix(name, "row_") {
			continue
		}
		if types[name], ok = ids[name]; !ok {
			t.Fatalf("the engine has a new type, %s", name)
		}
	}
	return types
}

const rowLength = 256

// quantized returns rows of the engine's own making. Their sizes suit even FP8.
func quantized(typ gguf.Type, rows int) []byte {
	if *engineDir == "" && usesGrid.MatchString(typ.String()) {
		return randomRows(ggml.Type(typ), rows)
	}
	random := rand.New(rand.NewPCG(3, 3))
	values := make([]float32, rows*rowLength)
	for i := range values {
		values[i] = float32((4 + 12*random.Float64()) * float64(1-2*random.IntN(2)))
	}
	return ggml.Type(typ).Quantize(values, rowLength)
}

// usesGrid matches the types whose quantizers take seconds to start.
var usesGrid = regexp.MustCompile(`^iq[123]`)

// randomRows returns random bytes that the engine reads as rows of an ordinary size.
func randomRows(typ ggml.Type, rows int) (data []byte) {
	random := rand.NewChaCha8([32]byte{4})
	row := make([]byte, typ.Bytes(rowLength))
	values := make([]float32, rowLength)
	for len(data) < rows*len(row) {
		_, _ = random.Read(row)
		typ.Decode(values, row)
		largest := slices.Max(values)
		if largest > 1 && largest < 16 {
			data = append(data, row...)
		}
	}
	return data
}

func decoded(t *testing.T, m *gguf.Model) []float32 {
	t.Helper()
	w, _ := m.Tensor("w")
	data := make([]byte, w.Size)
	must(t, m.ReadTensorAt("w", data, 0))
	values := make([]float32, w.Shape[0]*w.Shape[1])
	ggml.Type(w.Type).Decode(values, data)
	return values
}

func TestEveryTypeOfTheEngine(t *testing.T) {
	types := engineTypes(t)
	if len(types) < 27 {
		t.Fatalf("found only %v", types)
	}
	for name, typ := range types {
		t.Run(name, func(t *testing.T) {
			const farthest = 40 // more than f16 has
			// The first change takes more than one buffer.
			two := quantized(typ, 2)
			pairs := bufferSize/len(two) + 3
			m, all := oneTensor(t, typ, int64(2*pairs), slices.Repeat(two, pairs))
			must(t, Prove(m, typ))
			room, err := RoomOf(m, all)
			must(t, err)
			if room.ExactLeast > -1 || room.ExactMost < 1 {
				t.Fatalf("the room is %v", room)
			}
			down := Change{Span{"w", rowLength, all.To - 2*rowLength}, max(room.ExactLeast, -farthest)}
			up := Change{Span{"w", down.To, all.To - rowLength}, min(room.ExactMost, farthest)}
			d, err := Write(t.Context(), m, filepath.Join(t.TempDir(), "out"), Edits{Changes: []Change{up, down}}, nil)
			must(t, err)
			defer d.Discard()
			want := decoded(t, m)
			for _, c := range []Change{down, up} {
				factor := float32(math.Ldexp(1, c.Exponent))
				for i := c.From; i < c.To; i++ {
					want[i] *= factor
				}
			}
			if !slices.Equal(decoded(t, open(t, d.Path())), want) {
				t.Error("the engine reads other weights than the multiples")
			}
		})
	}
}

func TestProveCatchesAWrongEntry(t *testing.T) {
	types := engineTypes(t)
	for _, c := range []struct {
		name  string
		wrong scales
	}{
		{"q4_K", at(f16, 0)}, {"q4_0", at(f16, 0, 2)}, {"q6_K", at(f16, 0)}, {"q8_0", at(bf16, 0)},
		{"iq1_m", at(f16, 48)}, {"nvfp4", at(e4m3, 0, 1, 2)}, {"mxfp4", at(e4m3, 0)}, {"bf16", at(f16, 0)},
	} {
		l, _ := layoutOf(types[c.name])
		l.scales = c.wrong
		if l.prove(ggml.Type(types[c.name]), nil) == nil {
			t.Errorf("%s was proved with %v", c.name, c.wrong)
		}
	}
}

// A fork is imitated by an engine's type under the layout of another.
func TestProveCatchesAForksType(t *testing.T) {
	types := engineTypes(t)
	for what, c := range map[string]struct{ ours, engines, name string }{
		"name":            {"q4_0", "iq4_nl", "q4_0"},
		"bytes":           {"q4_0", "q8_0", "q8_0"},
		"weights":         {"q4_0", "q1_0", "q1_0"},
		"place of scales": {"iq2_xxs", "tq2_0", "tq2_0"},
	} {
		l, _ := layoutOf(types[c.ours])
		l.name = c.name
		if l.prove(ggml.Type(types[c.engines]), nil) == nil {
			t.Errorf("a type was proved that differs in its %s", what)
		}
	}
	m, _ := oneTensor(t, gguf.Q8_0, 1, q8(1))
	if Prove(m, 200) == nil {
		t.Error("an unknown type was proved")
	}
}

func TestProveSamplesTheModelsOwnBlocks(t *testing.T) {
	m, _ := oneTensor(t, gguf.Q8_0, 1, q8(1, 2, 3, 4, 5, 6, 7, 8, 9, 10))
	blocks, err := sample(m, gguf.Q8_0)
	if err != nil || !slices.Equal(blocks, q8(2, 3, 4, 5, 6, 7, 8, 9)) {
		t.Errorf("got %x, %v", blocks, err)
	}
}
