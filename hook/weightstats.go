//go:build cgo

package hook

import (
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// weightStats describes some rows of a weight. Its fields are exported for the cache.
type weightStats struct {
	Type  ggml.Type
	Width int
	profile.WeightRange
	Longest float32 // the largest L2 norm of a row
	Tiny    bool    // some row is below f16's normal range, and not zeros

	// The rows that have NaN or inf, and the first of them.
	BadRows     int64
	HasNaN      bool
	FirstBad    int64
	BadElements int32
}

// statsOf describes rows as they are stored. The first has that index in its tensor.
func statsOf(t ggml.Type, width int, first int64, rows []byte) *weightStats {
	const cachedValues = 32 << 10 // decoded at a time, so that they stay in a core's cache
	stats := &weightStats{Type: t, Width: width}
	rowSize := t.Bytes(width)
	buffer := make([]float32, width*min(len(rows)/rowSize, max(1, cachedValues/width)))
	for part := range slices.Chunk(rows, rowSize*max(1, len(buffer)/width)) {
		values := buffer[:len(part)/rowSize*width]
		t.Decode(values, part)
		for row := range slices.Chunk(values, width) {
			stats.add(statsOfRow(row, first))
			first++
		}
	}
	return stats
}

func statsOfRow(row []float32, index int64) *weightStats {
	largest, rms, nonfinite := reduce.Column(row)
	s := &weightStats{Longest: l2Norm(rms, len(row)), Tiny: isTiny(largest)}
	s.Rows = 1
	s.Max = largest
	if largest > profile.F16Max {
		s.Above = 1
	}
	if !s.Tiny || !fitsSubnormals(row) {
		s.Min, s.MinRMS = largest, rms
	}
	if isTiny(s.Min) {
		s.Below = 1
	}
	if nonfinite > 0 {
		s.BadRows = 1
		s.FirstBad = index
		s.BadElements = nonfinite
		s.HasNaN = slices.ContainsFunc(row, func(v float32) bool { return math.IsNaN(float64(v)) })
	}
	return s
}

// fitsSubnormals reports whether f16 holds a tiny row exactly. It does if the
// row is stored in f16, or as small integers times an f16 scale.
func fitsSubnormals(row []float32) bool {
	const step = 0x1p-24 // between f16's subnormals
	return !slices.ContainsFunc(row, func(v float32) bool { return v/step != float32(int32(v/step)) })
}

// l2Norm returns the L2 norm of n values with that rms.
func l2Norm(rms float32, n int) float32 {
	return min(rms*float32(math.Sqrt(float64(n))), math.MaxFloat32)
}

// add adds other rows. The outcome does not depend on the order.
func (s *weightStats) add(o *weightStats) {
	s.Rows += o.Rows
	s.Above += o.Above
	s.Below += o.Below
	s.Max = max(s.Max, o.Max)
	s.Longest = max(s.Longest, o.Longest)
	s.Tiny = s.Tiny || o.Tiny
	if o.Min > 0 && (s.Min == 0 || o.Min < s.Min || o.Min == s.Min && o.MinRMS < s.MinRMS) {
		s.Min, s.MinRMS = o.Min, o.MinRMS
	}
	if o.BadRows > 0 && (s.BadRows == 0 || o.FirstBad < s.FirstBad) {
		s.FirstBad, s.BadElements = o.FirstBad, o.BadElements
	}
	s.BadRows += o.BadRows
	s.HasNaN = s.HasNaN || o.HasNaN
}

// maxRowNorm bounds the L2 norm of a row of t, which is the weight or a view of it.
func (s *weightStats) maxRowNorm(t *ggml.Tensor) float32 {
	if t.Ne[0] <= s.Width && t.Nb[0] == t.Type.Bytes(t.Type.BlockLen()) {
		return s.Longest
	}
	return l2Norm(s.Max, t.Ne[0])
}

// A weightTable has what is known of the weights that a run's graphs read.
type weightTable struct {
	files Files
	scan  *Weights // nil if there are no files
	stats map[weightKey]*weightStats
	// rowNorms has the matrices, by name, whose running sums have been computed.
	rowNorms map[string][]float32
}

// A weightKey tells a weight from all others, also where it has no name.
type weightKey struct {
	name    string
	address uintptr
}

func newWeightTable(read *Weights) *weightTable {
	table := &weightTable{scan: read, stats: map[weightKey]*weightStats{}, rowNorms: map[string][]float32{}}
	if read != nil {
		table.files = read.files
	}
	return table
}

// of returns the stats of a node's i'th source. They are nil if it is no weight,
// or is in no file and cannot be read in place.
func (w *weightTable) of(n *Node, i int) *weightStats {
	name, isWeight := n.graph.weightName(n.source(i))
	if !isWeight {
		return nil
	}
	t := n.graph.root(n.source(i))
	key := weightKey{name, t.Data}
	stats, known := w.stats[key]
	if known {
		return stats
	}
	if w.scan != nil {
		<-w.scan.done
		stats = w.scan.find(name, t.Type)
	}
	if stats == nil {
		stats = n.graph.statsInMemory(t)
	}
	w.stats[key] = stats
	return stats
}

func (g *Graph) statsInMemory(t *ggml.Tensor) *weightStats {
	if name, copied := uncopiedName(t); copied { // the scheduler has yet to fill it
		t = g.find(name)
		if t == nil {
			return nil
		}
	}
	if !isPacked(t) || !t.Type.Decodes() || t.CheckReadable() != nil || isReordered(t) {
		return nil
	}
	return statsOf(t.Type, t.Ne[0], 0, t.Bytes(0, t.Size(), new([]byte)))
}

// isReordered reports whether a weight may read back in another layout than its
// type's. SYCL rearranges quantized ones in place.
func isReordered(t *ggml.Tensor) bool {
	d := t.Buffer.Device()
	return d != 0 && !t.Type.IsFloat() && strings.HasPrefix(d.Name(), "SYCL")
}
