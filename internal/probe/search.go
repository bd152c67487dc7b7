package probe

import (
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

const (
	// maxExponent bounds the search of a matmul: from 2^-maxExponent to 2^maxExponent.
	maxExponent = 48
	// stride is how many powers of two lie between the magnitudes that are tried
	// first. f16's window spans 30, so no prescale can fall between them.
	stride = 8
	// searchBound keeps every weight below 1 even when quantized, so that a
	// column with one element gives no result larger than that element, and an
	// f16 accumulator does not hide the input's ceiling.
	searchBound = 0.5
	// f32Noise is an NMSE above what summing in f32 costs, and a thousand times
	// below what losing f16's last bit does.
	f32Noise = 1e-10
)

// A Window is the magnitudes at which a kernel was found to be right.
type Window struct {
	// Score is the kernel's at its best. Unless that holds there is no window.
	Score
	// Floor is the smallest power of two at which the kernel's NMSE is within twice
	// its best. Attention has none.
	Floor Edge
	// Ceiling is the largest magnitude, to f16's 11 bits, at which it holds.
	Ceiling Edge
	// Above is what the kernel gives past the ceiling, if it has one.
	Above Outcome
	// LosesNaN says that a NaN in its input gave a finite result.
	LosesNaN bool
}

// An Edge is one end of a window.
type Edge struct {
	At float64
	// Found is false if the search ended here with the kernel still right.
	Found bool
}

// Covers reports whether the kernel is right throughout want.
func (w Window) Covers(want profile.Window) bool {
	return w.Outcome == Holds && w.Floor.At <= want.Low && w.Ceiling.At >= want.High
}

// ParseExpected reads a prescale whose window a search can reach.
func ParseExpected(prescale string) (*profile.Window, error) {
	w, err := profile.ParsePrescale(prescale)
	if err == nil && (w.Low < power(-maxExponent).magnitude() || w.High > power(maxExponent).magnitude()) {
		err = fmt.Errorf("its window lies outside the search, which goes from 2^-%d to 2^%[1]d", maxExponent)
	}
	return &w, err
}

// Search makes the trial that finds a kernel's window.
func (s *Source) Search(k Kernel) (Trial[Window], error) {
	if !k.Op.IsMatmul() {
		return s.searchAttention(k), nil
	}
	full, weights, err := s.matmul(k, searchBound)
	if err != nil {
		return nil, err
	}
	// For the floor, every element uses all 11 bits in [1, 2), so that f16 stores
	// it exactly down to 2^-14 and no further. For the ceiling a column has one.
	single := *full
	r := random(activationStream)
	single.Activation = make([]float32, len(full.Activation))
	for i := range full.Activation {
		full.Activation[i] = sign(r) * (1 + float32(r.IntN(octave)|1)/octave)
	}
	for column := range slices.Chunk(single.Activation, k.K) {
		column[r.IntN(k.K)] = sign(r)
	}
	fullExact := full.Exact(weights)
	singleExact := single.Exact(weights)

	return func(_ Target, m Multiplier) Window {
		se := search{limit: s.Limit}
		small := scaled(m, full, fullExact)
		large := scaled(m, &single, singleExact)
		w, start := se.floor(small)
		if w.Outcome == Holds {
			se.ceiling(&w, large, start, power(maxExponent))
		}
		if w.Outcome == Holds {
			w.LosesNaN = se.losesNaN(matmulWithNaN(m, full, start.magnitude()))
		}
		return se.result(w)
	}, nil
}

// An experiment runs a kernel at a magnitude, and gives the exact result too.
type experiment func(magnitude float64) (got []float32, want []float64, err error)

// scaled returns the experiment that multiplies p's activation by the magnitude.
func scaled(m Multiplier, p *Matmul, exact []float64) experiment {
	q := *p
	want := make([]float64, len(exact))
	q.Activation = make([]float32, len(p.Activation))
	return func(magnitude float64) ([]float32, []float64, error) {
		for i, v := range p.Activation {
			q.Activation[i] = v * float32(magnitude)
		}
		for i, v := range exact {
			want[i] = v * magnitude
		}
		got, err := m.Multiply(&q)
		return got, want, err
	}
}

// A level numbers the magnitudes that have 11 significant bits. Level 0 is 1.
type level int

// octave is how many levels double a magnitude.
const octave = 1 << 10

func power(exponent int) level { return level(exponent * octave) }

func (l level) magnitude() float64 { return math.Ldexp(1+float64(l&(octave-1))/octave, int(l>>10)) }

// A search keeps the first matmul that could not run, and runs none after it.
type search struct {
	limit   float64
	stopped *Score
}

func (s *search) try(e experiment, l level) (Score, []float32) {
	if s.stopped != nil {
		return *s.stopped, nil
	}
	got, want, err := e(l.magnitude())
	score := Compare(got, want, s.limit)
	if err != nil {
		score = ScoreOfError(err)
	}
	if !score.Outcome.Ran() {
		s.stopped = &score
	}
	return score, got
}

func (s *search) result(w Window) Window {
	if s.stopped != nil {
		return Window{Score: *s.stopped}
	}
	return w
}

// floor finds the kernel's best score and its floor, and a level where it is at
// its best.
func (s *search) floor(e experiment) (w Window, start level) {
	// Outwards from 1, so that of equal scores the most ordinary is kept.
	scores := map[level]Score{}
	w.Score, _ = s.try(e, 0)
	scores[0] = w.Score
	for distance := stride; distance <= maxExponent; distance += stride {
		for _, l := range []level{power(-distance), power(distance)} {
			score, _ := s.try(e, l)
			scores[l] = score
			if score.Outcome == Holds && (w.Outcome != Holds || w.NMSE > tolerance(score)) {
				w.Score = score
				start = l
			}
		}
	}
	if w.Outcome != Holds {
		return w, 0
	}
	last, found := lastGood(start, power(-maxExponent), octave, func(l level) bool {
		score, known := scores[l]
		if !known {
			score, _ = s.try(e, l)
		}
		return score.Outcome == Holds && score.NMSE <= tolerance(w.Score)
	})
	w.Floor = Edge{last.magnitude(), found}
	return w, start
}

// tolerance returns the NMSE up to which a result is as good as best.
func tolerance(best Score) float64 { return max(2*best.NMSE, f32Noise) }

// ceiling fills in w's ceiling, which lies from start to end.
func (s *search) ceiling(w *Window, e experiment, start, end level) {
	score, _ := s.try(e, start)
	if score.Outcome != Holds {
		*w = Window{Score: score}
		return
	}
	last, found := lastGood(start, end, 1, func(l level) bool {
		score, _ := s.try(e, l)
		if score.Outcome != Holds {
			w.Above = score.Outcome // the last to fail is the nearest
		}
		return score.Outcome == Holds
	})
	if w.Above == Wrong && last+2*octave <= end {
		last = s.clamp(w, e, start, last)
	}
	w.Ceiling = Edge{last.magnitude(), found}
}

// clamp tells whether the results stop growing above last. A clamped input
// stays within the limit for 2% past the clamp, so the ceiling is then moved
// down to where they stopped.
func (s *search) clamp(w *Window, e experiment, start, last level) level {
	_, stuck := s.try(e, last+2*octave)
	moves := func(l level) bool {
		_, got := s.try(e, l)
		return !slices.Equal(got, stuck)
	}
	if moves(last+octave) || !slices.ContainsFunc(stuck, func(v float32) bool { return v != 0 }) {
		return last
	}
	w.Above = Clamped
	if moves(last) {
		return last
	}
	below, _ := lastGood(max(start, last-octave), last, 1, moves)
	return below + 1
}

// lastGood goes in strides from a level where good is true towards end, and then
// halves the stride in which it turned false. It returns the last good level,
// to a multiple of unit, and whether it met one that is not.
func lastGood(from, end, unit level, good func(level) bool) (last level, found bool) {
	for last = from; last != end; {
		next := min(max(end, last-power(stride)), last+power(stride))
		if good(next) {
			last = next
			continue
		}
		for half := (next - last) / unit / 2 * unit; half != 0; half = (next - last) / unit / 2 * unit {
			if good(last + half) {
				last += half
			} else {
				next = last + half
			}
		}
		return last, true
	}
	return last, false
}
