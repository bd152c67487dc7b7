//go:build cgo

package hook

import (
	"errors"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// A matmul is a MUL_MAT or a MUL_MAT_ID, with what bounds its running sums.
//
// A kernel adds up a row's terms in order, or in consecutive parts where it splits
// K. So the most that its accumulator holds is the largest sum of consecutive
// terms, which is at most the L2 norm of the row times that of the column.
type matmul struct {
	*Node
	inputs *reduce.Job
	weight *weightStats // of its first source, if that is a weight that can be read
	rows   *reduce.Job  // of its first source, if that is no weight

	guard    *guard
	computed map[int]runningSum // by column of the result; nil until they are
}

// A runningSum is that of one column, or an upper bound on it.
type runningSum struct {
	value   float32
	bound   bool
	channel profile.Channel // the row that has it, unless it is a bound
}

// boundSlack covers the rounding of lengths and sums in f32.
const boundSlack = 1.001

// matmulOf returns the node as a matmul. Its activation must be of floats.
func (g *guard) matmulOf(n *Node) *matmul {
	if n.matmul != nil {
		return n.matmul
	}
	m := &matmul{Node: n, inputs: n.measureInput(), guard: g}
	m.inputs.Keep.Longest = max(m.inputs.Keep.Longest, g.needs[n.Site.Name].columns)
	m.weight = g.weights.of(n, 0)
	if !n.graph.isWeight(n.source(0)) && !m.isAttention() && n.Src[0].Type.IsFloat() {
		m.rows = n.measure(n.Src[0])
	}
	n.matmul = m
	return m
}

// isBounded reports whether its running sums can be known.
func (m *matmul) isBounded() bool { return m.weight != nil || m.rows != nil }

// boundPerRMS returns the bound on a running sum for an activation with an rms of 1.
func (m *matmul) boundPerRMS() float32 {
	width := m.Src[0].Ne[0]
	if m.weight != nil {
		return l2Norm(boundSlack*m.weight.maxRowNorm(m.Src[0]), width)
	}
	return l2Norm(boundSlack*l2Norm(slices.Max(m.rows.RMS), width), width)
}

// inputIndex returns where in inputs the activation of a result's column is.
func (m *matmul) inputIndex(column int) int {
	if m.Ne[1] == m.Columns() && m.Src[1].Ne[1] == m.Ne[1] {
		return column
	}
	return m.inputs.At(m.inputOf(column))
}

// nearSums computes the running sums whose bounds come near the limit, once.
func (m *matmul) nearSums() (map[int]runningSum, error) {
	if m.computed != nil || !m.isBounded() {
		return m.computed, nil
	}
	perRMS := m.boundPerRMS()
	if perRMS*slices.Max(m.inputs.RMS) < m.guard.exactFrom {
		return nil, nil
	}
	var near []int
	for c := range m.Columns() {
		i := m.inputIndex(c)
		if perRMS*m.inputs.RMS[i] >= m.guard.exactFrom && m.inputs.Nonfinite[i] == 0 {
			near = append(near, c)
		}
	}
	if needs := m.guard.needs[m.Site.Name]; len(near) > needs.columns {
		needs.columns = 2 * len(near)
		m.guard.needs[m.Site.Name] = needs
	}
	m.computed = map[int]runningSum{}
	err := m.eachMatrix(near, m.guard.weights.files, func(matrix Matrix, columns []int, x []float32) error {
		sums, err := m.compute(matrix, x)
		for i, sum := range sums {
			m.computed[columns[i]] = sum
		}
		return err
	})
	if errors.Is(err, ErrUnreadable) {
		err = nil // their bounds stay, and keep a gate from passing
	}
	return m.computed, err
}

// compute returns the running sums of a matrix with the columns in x. Adding up
// terms one by one is slow, so it does that only where two tighter bounds still
// reach exactFrom: that of the row's own norm, and the sum of its terms' magnitudes.
func (m *matmul) compute(matrix Matrix, x []float32) ([]runningSum, error) {
	width := matrix.Width
	rowNorms, err := m.guard.weights.rowNormsOf(matrix)
	if err != nil {
		return nil, err
	}
	var columnNorms []float32
	for column := range slices.Chunk(x, width) {
		_, rms, _ := reduce.Column(column)
		columnNorms = append(columnNorms, l2Norm(boundSlack*rms, width))
	}
	maxColumnNorm := slices.Max(columnNorms)
	var largeRows []int
	var maxOtherNorm float32
	for row, length := range rowNorms {
		if length*maxColumnNorm >= m.guard.exactFrom {
			largeRows = append(largeRows, row)
		} else {
			maxOtherNorm = max(maxOtherNorm, length)
		}
	}
	searches := make([]sumSearch, len(columnNorms))
	for c := range searches {
		searches[c] = sumSearch{column: x[c*width:][:width], bound: maxOtherNorm * columnNorms[c]}
	}
	for tile := range slices.Chunk(largeRows, max(1, recomputeValues/2/max(width, len(searches)))) {
		rows, err := matrix.pick(tile)
		if err != nil {
			return nil, err
		}
		bounds, err := m.graph.hook.F32().multiply(floatMatrix(magnitudes(rows), width), magnitudes(x))
		if err != nil {
			return nil, err
		}
		m.graph.hook.reducer.Parallel(len(searches), 1, func(from, to int) {
			for c := from; c < to; c++ {
				searches[c].try(tile, rows, bounds[c*len(tile):][:len(tile)], m.guard.exactFrom)
			}
		})
	}
	sums := make([]runningSum, len(searches))
	for c, s := range searches {
		sums[c] = runningSum{value: min(max(s.largest, s.bound), math.MaxFloat32), bound: s.bound > s.largest}
		if !sums[c].bound {
			sums[c].channel = profile.Channel{Index: s.row, Width: matrix.Rows}
		}
	}
	return sums, nil
}

// A sumSearch looks for the row that gives one column its largest running sum.
type sumSearch struct {
	column  []float32
	largest float32 // of the rows that were added up
	row     int     // the one that has it
	bound   float32 // on the others
}

// try adds up the rows whose bounds matter. The likeliest goes first, since its
// sum rules out most of the rest.
func (s *sumSearch) try(indices []int, rows, bounds []float32, from float32) {
	width := len(s.column)
	likeliest := max(0, slices.Index(bounds, slices.Max(bounds)))
	for i := range bounds {
		row := (likeliest + i) % len(bounds)
		bound := boundSlack * bounds[row]
		if bound < from || bound <= s.largest {
			s.bound = max(s.bound, bound)
			continue
		}
		sum := largestPartialSum(rows[row*width:][:width], s.column)
		if sum > s.largest {
			s.largest = sum
			s.row = indices[row]
		}
	}
}

// largestPartialSum returns the largest magnitude among the sums of consecutive terms of
// a dot product. It stops counting at a NaN.
func largestPartialSum(row, column []float32) float32 {
	var sum, high, low float64
	for i, weight := range row {
		sum += float64(weight) * float64(column[i])
		if sum > high {
			high = sum
		}
		if sum < low {
			low = sum
		}
	}
	return float32(min(high-low, math.MaxFloat32))
}

// rowNormsOf returns the L2 norm of each row of a matrix.
func (w *weightTable) rowNormsOf(m Matrix) ([]float32, error) {
	if norms := w.rowNorms[m.Name]; norms != nil {
		return norms, nil
	}
	var norms []float32
	err := m.eachRow(func(row []float32) {
		_, rms, _ := reduce.Column(row)
		norms = append(norms, l2Norm(rms, m.Width))
	})
	if err == nil && m.Name != "" {
		w.rowNorms[m.Name] = norms
	}
	return norms, err
}

func magnitudes(values []float32) []float32 {
	all := make([]float32, len(values))
	for i, v := range values {
		all[i] = abs(v)
	}
	return all
}
