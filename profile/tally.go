package profile

import (
	"math"
)

// magnitudeBits is how many bits a float32 has besides its sign. As integers,
// they sort just as the magnitudes do.
const magnitudeBits = 31

func magnitude(v float32) uint32 { return math.Float32bits(v) & (1<<magnitudeBits - 1) }

// A mark is a row that is worth coming back to. Of two, the one with the
// smaller key is kept, and of equals the earlier in the file.
type mark struct {
	set        bool
	key        int64
	batch, row int
}

func (m *mark) offer(o mark) {
	if o.set && (!m.set || o.key < m.key || o.key == m.key && o.batch < m.batch) {
		*m = o
	}
}

// A tally is what one pass learns of a series.
type tally struct {
	Counts
	// digest is the same for two series with the same values, in any order.
	digest                                          uint64
	smallest, largest, firstNonfinite, firstClamped mark
	experts                                         []bool // which were reached, at a site that has any
}

// newCounts returns zeros, with a place for each window.
func newCounts(windows int) Counts {
	return Counts{Below: make([]int64, windows), Above: make([]int64, windows)}
}

// tallied returns the fields that a tally needs of this profile.
func (p *Profile) tallied() []field {
	fields := []field{fieldMaxAbs, fieldNonfinite}
	if hasBounds(p.Run.Sites) {
		fields = append(fields, fieldBound)
	}
	return fields
}

// add counts rows from..to of a page.
func (t *tally) add(pg *page, kind Kind, from, to int, windows []Window) {
	values := pg.maxAbs[from:to]
	low := uint32(math.MaxUint32)
	high := uint32(0)
	var lowAt, highAt, zeros int
	var digest uint64
	for i, v := range values {
		m := magnitude(v)
		if m == 0 {
			zeros++
			continue
		}
		digest += uint64(m) * uint64(m)
		if m < low {
			low, lowAt = m, i
		}
		if m > high {
			high, highAt = m, i
		}
	}
	t.digest += digest
	t.Columns += int64(len(values))
	t.Zero += int64(zeros)
	t.addNonfinite(pg, from, to)
	if bounds := pg.ints[fieldBound]; bounds != nil && kind.traits().bounded {
		for _, bound := range bounds[from:to] {
			t.Bounds += int64(bound)
		}
	}
	if kind == Output && high >= magnitude(F16Max) {
		t.addClamped(pg, from, to)
	}
	if high == 0 {
		return
	}
	t.smallest.offer(mark{true, int64(low), pg.batch, from + lowAt})
	t.largest.offer(mark{true, -int64(high), pg.batch, from + highAt})
	for i, w := range windows {
		if w.Side(float64(values[lowAt])) == 0 && w.Side(float64(values[highAt])) == 0 {
			continue
		}
		for _, v := range values {
			side := w.Side(float64(v))
			if side > 0 {
				t.Above[i]++
			} else if side < 0 && v != 0 {
				t.Below[i]++
			}
		}
	}
}

func (t *tally) addNonfinite(pg *page, from, to int) {
	for i, n := range pg.ints[fieldNonfinite][from:to] {
		if n == 0 {
			continue
		}
		t.Nonfinite++
		t.digest++
		t.firstNonfinite.offer(mark{true, 0, pg.batch, from + i})
		if pg.maxAbs[from+i] == 0 {
			t.Zero-- // it may have no finite value at all, and is not exact
		}
	}
}

func (t *tally) addClamped(pg *page, from, to int) {
	for i, v := range pg.maxAbs[from:to] {
		if v == F16Max {
			t.Clamped++
			t.firstClamped.offer(mark{true, 0, pg.batch, from + i})
		}
	}
}

func (t *tally) addExperts(ids []int32, experts int) {
	if t.experts == nil {
		t.experts = make([]bool, experts)
	}
	for _, id := range ids {
		if uint32(id) < uint32(len(t.experts)) {
			t.experts[id] = true
		}
	}
}

func (t *tally) reached() (n int) {
	for _, reached := range t.experts {
		if reached {
			n++
		}
	}
	return n
}

func (t *tally) merge(o *tally) {
	t.Counts.add(o.Counts)
	t.digest += o.digest
	t.smallest.offer(o.smallest)
	t.largest.offer(o.largest)
	t.firstNonfinite.offer(o.firstNonfinite)
	t.firstClamped.offer(o.firstClamped)
	for i, reached := range o.experts {
		t.experts[i] = t.experts[i] || reached
	}
}
