package rescale

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *gguf.Model {
	t.Helper()
	m, err := gguf.Open(path)
	must(t, err)
	return m
}

// oneTensor returns a model whose tensor w has these bytes in so many rows, and the span of all of it.
func oneTensor(t testing.TB, typ gguf.Type, rows int64, data []byte) (*gguf.Model, Span) {
	t.Helper()
	elements, size := typ.Block()
	all := Span{"w", 0, int64(len(data)) / size * elements}
	var file bytes.Buffer
	tensors := []gguf.Tensor{{Name: "w", Type: typ, Shape: []int64{all.To / rows, rows}}}
	must(t, gguf.Write(&file, nil, tensors, func(_ gguf.Tensor, w io.Writer) error {
		_, err := w.Write(data)
		return err
	}))
	path := filepath.Join(t.TempDir(), "one.gguf")
	must(t, os.WriteFile(path, file.Bytes(), 0o666))
	return open(t, path), all
}

func halves(values ...float32) (data []byte) {
	for _, v := range values {
		data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(v).Bits())
	}
	return data
}

// q8 returns a block of Q8_0 for each scale.
func q8(scales ...float32) (data []byte) {
	for _, d := range scales {
		data = slices.Concat(data, halves(d), bytes.Repeat([]byte{0x7f}, 32))
	}
	return data
}

func mxfp4(code, pair byte) []byte { return append([]byte{code}, bytes.Repeat([]byte{pair}, 16)...) }

func TestScaleRoundsAsIEEEDoes(t *testing.T) {
	for _, exponent := range []int{-unlimited, -25, -11, -1, 1, 7, 39, unlimited} {
		for code := range uint32(1 << 16) {
			value := float16.Frombits(uint16(code)).Float32()
			want := float16.Fromfloat32(float32(math.Ldexp(float64(value), exponent)))
			got, ok := f16.scale(code, exponent)
			if ok != want.IsFinite() || ok && got != uint32(want.Bits()) {
				t.Fatalf("f16 %#x by 2^%d: got %#x, %v, want %#x", code, exponent, got, ok, want.Bits())
			}
		}
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		code := random.Uint32()
		exponent := random.IntN(2*unlimited) - unlimited
		want := float32(math.Ldexp(float64(math.Float32frombits(code)), exponent))
		got, ok := f32.scale(code, exponent)
		if ok != (want-want == 0) || ok && got != math.Float32bits(want) {
			t.Fatalf("f32 %#x by 2^%d: got %#x, %v, want %g", code, exponent, got, ok, want)
		}
	}
}

func TestRoom(t *testing.T) {
	const mxfp4Type, i32 = 39, 26
	nan := float32(math.NaN())
	zerosAndOnes := slices.Concat(mxfp4(0, 0x88), mxfp4(127, 0x22))
	everything := Room{-unlimited, -unlimited, unlimited, unlimited}
	for name, c := range map[string]struct {
		typ  gguf.Type
		rows int64
		data []byte
		want Room
	}{
		"scales stay normal":            {gguf.Q8_0, 1, q8(0x1p-10, -3), Room{-4, -4, 14, 14}},
		"a zero scale is no limit":      {gguf.Q8_0, 1, q8(0, 1), Room{-14, -14, 15, 15}},
		"a subnormal scale only rises":  {gguf.Q8_0, 1, q8(0x1p-20), Room{0, 0, 35, 35}},
		"only zeros":                    {gguf.Q8_0, 1, q8(0), everything},
		"a NaN scale":                   {gguf.Q8_0, 2, q8(1, nan), Room{}},
		"an infinite weight":            {gguf.F16, 1, halves(1, float32(math.Inf(-1))), Room{}},
		"the largest weight":            {gguf.F16, 1, halves(65504), Room{-29, -29, 0, 0}},
		"a small weight may round":      {gguf.F16, 1, halves(2, 0x3p-23, 0, 0), Room{-12, -1, 14, 14}},
		"a small row may not":           {gguf.F16, 2, halves(2, 2, 0x3p-23, 0), Room{-1, -1, 14, 14}},
		"a row of zeros is no limit":    {gguf.F16, 2, halves(2, 0x3p-23, 0, 0), Room{-12, -1, 14, 14}},
		"MXFP4's block of zeros":        {mxfp4Type, 1, zerosAndOnes, Room{-126, -126, 125, 125}},
		"MXFP4's least scale, with use": {mxfp4Type, 1, mxfp4(0, 1), Room{}},
		"a type with no scale":          {i32, 1, make([]byte, 8), Room{}},
	} {
		m, all := oneTensor(t, c.typ, c.rows, c.data)
		got, err := RoomOf(m, all)
		if err != nil || got != c.want {
			t.Errorf("%s: got %v, %v, want %v", name, got, err, c.want)
		}
	}
}

func TestRoomIsThatOfTheSpanAlone(t *testing.T) {
	// The last block lies beyond the first buffer.
	m, all := oneTensor(t, gguf.Q8_0, 1, slices.Concat(q8(0x1p-14), bytes.Repeat(q8(1), 8000), q8(0x1p15)))
	for span, want := range map[Span]Room{
		{"w", 0, all.To - 32}: {0, 0, 15, 15}, {"w", 32, all.To}: {-14, -14, 0, 0}, {"w", 32, 64}: {-14, -14, 15, 15},
	} {
		got, err := RoomOf(m, span)
		if err != nil || got != want {
			t.Errorf("%v: got %v, %v, want %v", span, got, err, want)
		}
	}
	for _, span := range []Span{
		{"v", 0, 32}, {"w", 1, 32}, {"w", 0, 33}, {"w", -32, 0}, {"w", 64, 32}, {"w", 0, all.To + 32},
	} {
		if _, err := RoomOf(m, span); err == nil {
			t.Errorf("%v was taken", span)
		}
	}
}

func TestRoundingAddsLittleToARowAtTheLeastExponent(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	row := make([]float32, 4096)
	for i := range row {
		row[i] = float32(random.NormFloat64() * 0.016) // just above a power of two, which is the worst case
	}
	data := halves(row...)
	room, err := RoomOf(oneTensor(t, gguf.F16, 1, data))
	must(t, err)
	l, _ := layoutOf(gguf.F16)
	if room.Least >= room.ExactLeast || !newScaler(l, room.Least).apply(data) {
		t.Fatalf("the room is %v", room)
	}
	var own, added float64
	for i, v := range row {
		before := float64(float16.Fromfloat32(v).Float32())
		after := math.Ldexp(float64(float16.Frombits(binary.LittleEndian.Uint16(data[2*i:])).Float32()), -room.Least)
		own += (before - float64(v)) * (before - float64(v))
		added += (after - before) * (after - before)
	}
	ratio := math.Sqrt(added / own)
	if !(ratio > 0 && ratio < 0.25) {
		t.Errorf("rounding added %g of the type's own error", ratio)
	}
}
