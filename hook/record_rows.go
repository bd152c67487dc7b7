//go:build cgo

package hook

import (
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// A measurement is a reduced tensor, with what it takes to label its columns.
type measurement struct {
	batch *Batch
	axis  tokenAxis
	ne    [4]int
	steps [4]int // how far apart in stats two neighbours in each dimension are
	stats *reduce.Stats
	// experts is set for a MUL_MAT_ID: one for each slot of each token.
	experts []int32
	// bounds, if set, says which of stats are only upper bounds.
	bounds []bool
	// worstOnly asks for one row a token, also of a kind that keeps every column.
	worstOnly bool
	// channel is nil for what has no channels, such as scores.
	channel channelFinder
}

func newMeasurement(batch *Batch, axis tokenAxis, j *reduce.Job) measurement {
	steps := [4]int{0, j.Index(1, 0, 0), j.Index(0, 1, 0), j.Index(0, 0, 1)}
	return measurement{batch: batch, axis: axis, ne: j.Tensor.Ne, steps: steps, stats: &j.Stats}
}

// setExperts gives the measurement a column for each of a token's experts. They may all
// read the one that is stored.
func (t *measurement) setExperts(experts []int32) {
	if experts == nil {
		return
	}
	if t.ne[1] == 1 {
		t.steps[1] = 0
	}
	t.experts = experts
	t.ne[1] = len(experts) / t.ne[2]
}

// layout returns how many tokens the measurement has, how far apart they are in stats,
// and where the columns of the first one are. With no token dimension, all the
// columns of a sequence are taken for one token's.
func (t *measurement) layout() (tokens, step int, columns []int) {
	inner := t.ne
	tokens = 1
	if t.axis.dim != 0 {
		tokens = t.ne[t.axis.dim] / t.axis.per
		step = t.steps[t.axis.dim] * t.axis.per
		inner[t.axis.dim] = t.axis.per
	}
	if t.isPooled() {
		return t.ne[1], t.steps[1], []int{0}
	}
	if t.axis.inner != 0 {
		outer := t.axis.dim + t.axis.outer
		tokens *= t.ne[outer]
		inner[outer] = 1
	}
	columns = make([]int, inner[1]*inner[2]*inner[3])
	for i := range columns {
		index := indexOf(i, inner)
		columns[i] = index[1]*t.steps[1] + index[2]*t.steps[2] + index[3]*t.steps[3]
	}
	return tokens, step, columns
}

// isPooled reports whether the measurement has one column for each of the batch's Sequences.
func (t *measurement) isPooled() bool {
	return t.axis.dim == 0 && t.ne == [4]int{t.ne[0], len(t.batch.Sequences), 1, 1}
}

// A rowPlace says which column of a measurement a row is about.
type rowPlace struct {
	part                   int // of the batch
	token, column, columns int // it is that one among the token's columns
	// at is where it is in stats. The row has the magnitudes of the column at largest.
	at, largest int
}

// eachRow calls f for each column of an input. Of the rest it does so for each token's
// largest, and for its smallest if that is too small for f16.
func (t *measurement) eachRow(kind profile.Kind, f func(rowPlace)) {
	every := kind == profile.Input && !t.worstOnly
	lowerEdge := kind != profile.Input && kind.HasLowerEdge()
	_, step, columns := t.layout()
	for part, s := range t.batch.Parts {
		first, end := s.First+s.Skip, s.First+s.Len
		if t.axis.dim == 0 && first < end {
			first, end = part, part+1
		}
		for token := first; token < end; token++ {
			base := t.base(token, step)
			if every {
				for c, at := range columns {
					f(rowPlace{part, token, c, len(columns), base + at, base + at})
				}
				continue
			}
			c, largest := worstColumn(t.stats, base, columns)
			f(rowPlace{part, token, c, len(columns), base + columns[c], largest})
			if !lowerEdge {
				continue
			}
			tiny := smallestTinyColumn(t.stats, base, columns)
			if tiny >= 0 && tiny != c && base+columns[tiny] != largest {
				f(rowPlace{part, token, tiny, len(columns), base + columns[tiny], base + columns[tiny]})
			}
		}
	}
}

// base returns where a token's columns start in stats. Step is that of layout.
func (t *measurement) base(token, step int) int {
	if a := t.axis; a.inner != 0 {
		return token%a.inner*step + token/a.inner*t.steps[a.dim+a.outer]
	}
	return token * step
}

func (t *measurement) isBound(row rowPlace) bool {
	return t.bounds != nil && t.bounds[row.largest] && t.stats.Nonfinite[row.at] == 0
}

func (t *measurement) position(row rowPlace) int32 {
	switch {
	case t.axis.dim == 0:
		return t.batch.position(-1)
	case t.batch.Sequences != nil:
		return t.batch.Sequences[row.part].PositionOf(row.token)
	}
	return t.batch.position(row.token)
}

// expertAndHead returns None for either that the row lacks.
func (t *measurement) expertAndHead(row rowPlace) (expert, head int32) {
	switch {
	case t.experts != nil:
		return t.experts[row.token*row.columns+row.column], profile.None
	case row.columns > 1 && t.axis.dim != 0:
		return profile.None, int32(row.column)
	}
	return profile.None, profile.None
}

// worstColumn returns the column with the most NaN and inf, or if none has any the
// largest. It also gives where in stats the largest is.
func worstColumn(s *reduce.Stats, base int, columns []int) (column, largest int) {
	var magnitude float32
	var nonfinite int32
	largest = base + columns[0]
	broken := -1
	for c, at := range columns {
		if v := s.MaxAbs[base+at]; v > magnitude {
			column = c
			largest = base + at
			magnitude = v
		}
		if n := s.Nonfinite[base+at]; n > nonfinite {
			broken = c
			nonfinite = n
		}
	}
	if broken >= 0 {
		column = broken
	}
	return column, largest
}

// smallestTinyColumn returns the smallest of the columns that are too small for f16, or -1.
func smallestTinyColumn(s *reduce.Stats, base int, columns []int) int {
	column := -1
	for c, at := range columns {
		if v := s.MaxAbs[base+at]; isTiny(v) && (column < 0 || v < s.MaxAbs[base+columns[column]]) {
			column = c
		}
	}
	return column
}
