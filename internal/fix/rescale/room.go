package rescale

import (
	"errors"
	"math"
	"math/bits"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// Room is the exponents that a span can take: Least <= ExactLeast <= 0 <= ExactMost <= Most.
//
// From ExactLeast to ExactMost every stored number is scaled exactly. A block's scale is never lowered
// into or among the subnormal numbers, even where that would be exact: GPU kernels multiply it in f16,
// which loses bits there, and a device may flush it to zero.
//
// Least is lower only for plain floats. Down to it small weights may round, but that adds to no row
// more than a quarter of the error of the type's own rounding.
type Room struct{ Least, ExactLeast, ExactMost, Most int }

// unlimited is the room of zeros, either way. It is more than any other number has.
const unlimited = 300

// RoomOf reads a span. There is no room in a type that it does not know, or with a NaN or an infinity.
func RoomOf(m *gguf.Model, s Span) (Room, error) {
	p, err := locate(m, s)
	if errors.Is(err, errUnknownType) {
		return Room{}, nil
	}
	if err != nil {
		return Room{}, err
	}
	e := newExtremes(p.layout)
	rowBytes := p.tensor.Size
	if len(p.tensor.Shape) > 0 {
		rowBytes = p.tensor.Shape[0] / int64(p.elements) * int64(p.bytes)
	}
	buffer := make([]byte, min(p.step(), p.to-p.from))
	for at := p.from; at < p.to; {
		data := buffer[:min(p.step(), p.to-at)]
		if err := m.ReadTensorAt(s.Tensor, data, at); err != nil {
			return Room{}, err
		}
		for len(data) > 0 {
			n := min(int64(len(data)), rowBytes-at%rowBytes)
			e.add(data[:n])
			data = data[n:]
			at += n
			if at%rowBytes == 0 || at == p.to {
				e.endRow()
			}
		}
	}
	return e.room(), nil
}

// extremes are the numbers of a span that limit its room. Sizes are in units of the smallest subnormal number.
type extremes struct {
	*layout
	largest        uint32  // magnitude
	stepsDown      int     // that every number can take exactly
	leastRowSquare float64 // the least mean square of a row of plain floats that has more than zeros

	rowSquares float64
	rowLength  int
}

func newExtremes(l *layout) *extremes {
	return &extremes{layout: l, stepsDown: unlimited, leastRowSquare: math.Inf(1)}
}

// add takes whole blocks of one row.
func (e *extremes) add(blocks []byte) {
	if e.isPlain() {
		e.addFloats(blocks)
		return
	}
	for ; len(blocks) > 0; blocks = blocks[e.bytes:] {
		for _, offset := range e.offsets {
			magnitude := e.get(blocks[offset:]) &^ e.format.sign
			if magnitude != 0 {
				e.largest = max(e.largest, magnitude)
				e.stepsDown = min(e.stepsDown, e.format.normalStepsDown(magnitude))
			}
		}
	}
}

func (e *extremes) addFloats(data []byte) {
	// Locals stay in registers, which makes this several times as fast.
	f := e.format
	largest := e.largest
	stepsDown := e.stepsDown
	squares := 0.0
	for at := 0; at < len(data); at += f.bytes {
		magnitude := f.load(data[at:]) &^ f.sign
		if magnitude == 0 {
			continue
		}
		significand, shift := f.split(magnitude)
		size := float64(significand) * powerOfTwo(shift)
		squares += size * size
		largest = max(largest, magnitude)
		stepsDown = min(stepsDown, shift+bits.TrailingZeros32(significand))
	}
	e.largest = largest
	e.stepsDown = stepsDown
	e.rowSquares += squares
	e.rowLength += len(data) / f.bytes
}

// powerOfTwo is math.Ldexp(1, n) for a normal result, and several times as fast.
func powerOfTwo(n int) float64 { return math.Float64frombits(uint64(1023+n) << 52) }

func (e *extremes) endRow() {
	if e.rowSquares > 0 {
		e.leastRowSquare = min(e.leastRowSquare, e.rowSquares/float64(e.rowLength))
	}
	e.rowSquares = 0
	e.rowLength = 0
}

func (e *extremes) room() Room {
	switch {
	case e.largest == 0:
		return Room{-unlimited, -unlimited, unlimited, unlimited}
	case e.largest > e.format.largest:
		return Room{}
	}
	up := e.format.stepsUp(e.largest)
	room := Room{-e.stepsDown, -e.stepsDown, up, up}
	if e.isPlain() {
		// Rounding moves a weight by up to half a unit, and the type's own rounding by up to 2^-(mantissa+1)
		// of it. The first is a quarter of the second while a row's RMS is 2^(mantissa+2) units.
		rms := math.Sqrt(e.leastRowSquare)
		room.Least = min(room.Least, int(e.format.mantissa)+2-math.Ilogb(rms))
	}
	return room
}
