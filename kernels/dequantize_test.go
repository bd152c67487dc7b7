//go:build cgo

package kernels

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/testenv/loaded"
)

func wantSameAsGGML(t *testing.T, m Matrix) {
	t.Helper()
	want := make([]float32, m.K*m.Rows)
	ggml.Type(m.Type).Decode(want, m.Data)
	w := must(shared.Upload(m))
	defer w.Release()
	name := fmt.Sprintf("%s, %d rows of %d,", m.Type, m.Rows, m.K)
	wantSame(t, name+" on the adapter", must(w.Dequantize()), want)
	wantSame(t, name+" on the host", must(m.Dequantize()), want)
}

func TestDequantizeAsGGMLDoes(t *testing.T) {
	loaded.GPU(t)
	r := seeded()
	if got := fmt.Sprint(Types()); got != "[f32 f16 q4_0 q8_0 q4_K q5_K q6_K bf16]" {
		t.Errorf("the types are %s", got)
	}
	for _, typ := range Types() {
		block, _ := typ.Block()
		// A workgroup takes 256. An odd number of blocks puts rows off a word's edge.
		for _, k := range []int{1, 37, 32, 96, 256, 288, 768} {
			if k%int(block) != 0 {
				continue
			}
			m := Matrix{Type: typ, K: k, Rows: 7}
			for range must(typ.Size([]int64{int64(k), 7})) {
				m.Data = append(m.Data, byte(r.Uint32()))
			}
			wantSameAsGGML(t, m)
		}
	}
	halves := Matrix{Type: gguf.F16, K: 256, Rows: 256}
	for bits := range 1 << 16 {
		halves.Data = binary.LittleEndian.AppendUint16(halves.Data, uint16(bits))
	}
	wantSameAsGGML(t, halves)
}
