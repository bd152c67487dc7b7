package profile

import (
	"math"
	"math/bits"
	"slices"
)

// A Growing is something that adds up over the context, and so can grow with it.
type Growing string

// What is sampled, as profiles and reports spell it.
const (
	GrowingValueSum    Growing = "value_sum"    // attention's sum over V
	GrowingState       Growing = "state"        // a recurrent state, which exists only after a batch
	GrowingStateOutput Growing = "state_output" // what each token reads out of that state
)

// A GrowthSample is the true magnitude of something at one length of the context.
type GrowthSample struct {
	Of     Growing `json:"of"`
	Tokens int     `json:"tokens"`
	// MaxAbs is 0 for a sum over V that is too small to overflow within the trained context.
	MaxAbs float32 `json:"max_abs"`
}

// shortestSample is the context, in tokens, below which a few tokens decide a sum.
const shortestSample = 64

// halfOctave numbers the lengths so that there are two numbers for each doubling.
func halfOctave(tokens int) int { return bits.Len64(uint64(tokens) * uint64(tokens)) }

// WantsSample reports whether a context is clearly longer than any that the site has a sample of.
// So a run takes only a few samples, however many prompts it has.
func (s *Site) WantsSample(of Growing, tokens int) bool {
	covers := func(g GrowthSample) bool { return g.Of == of && halfOctave(g.Tokens) >= halfOctave(tokens) }
	return tokens >= shortestSample && !slices.ContainsFunc(s.Growth, covers)
}

// AddSample keeps a sample if the site wants it.
func (s *Site) AddSample(g GrowthSample) {
	if s.WantsSample(g.Of, g.Tokens) {
		s.Growth = append(s.Growth, g)
	}
}

// An Estimate is the length of context at which something that grows steadily would exceed F16Max.
type Estimate struct {
	Site   *Site
	Last   GrowthSample // the longest that it rests on
	Tokens int
}

// Estimates lists what would overflow within the model's trained context, the soonest first.
// It leaves out a sum that the run has already seen overflow.
func (r *Ranges) Estimates() (list []Estimate) {
	overflowed := map[string]bool{}
	for _, a := range r.Activations {
		if a.Kind == ValueSum && a.Largest != nil && !a.Largest.Bound && a.Largest.MaxAbs > F16Max {
			overflowed[a.First.Name] = true
		}
	}
	for i := range r.Run.Sites {
		site := &r.Run.Sites[i]
		for _, of := range []Growing{GrowingValueSum, GrowingState, GrowingStateOutput} {
			samples := slices.DeleteFunc(slices.Clone(site.Growth), func(g GrowthSample) bool { return g.Of != of })
			tokens := overflowLength(samples)
			if !(tokens <= float64(r.Run.Model.TrainedContext)) || overflowed[site.Name] {
				continue
			}
			e := Estimate{Site: site, Last: samples[len(samples)-1], Tokens: int(tokens)}
			if !e.mayStopAt(r.Run.Model.SlidingWindow) {
				list = append(list, e)
			}
		}
	}
	slices.SortStableFunc(list, func(a, b Estimate) int { return a.Tokens - b.Tokens })
	return list
}

// mayStopAt reports whether a sliding window could end the growth first. Which layers have
// one is not known, so the sum must have been seen to grow well past it.
func (e Estimate) mayStopAt(window int) bool {
	return e.Last.Of == GrowingValueSum && e.Tokens > window && e.Last.Tokens < 2*window
}

// overflowLength extends the last samples, as a power of the length, up to F16Max. It is
// infinite unless each of them has grown steadily from the one before.
func overflowLength(samples []GrowthSample) float64 {
	const (
		fewest, most = 3, 4 // samples
		// A sum of terms with random signs grows as the power 0.5, and one of equal terms as the power 1.
		leastPower = 0.7
	)
	samples = samples[max(0, len(samples)-most):]
	if len(samples) < fewest {
		return math.Inf(1)
	}
	for i := 1; i < len(samples); i++ {
		if samples[i-1].MaxAbs == 0 || !(powerBetween(samples[i-1], samples[i]) >= leastPower) {
			return math.Inf(1)
		}
	}
	last := samples[len(samples)-1]
	power := min(1, powerBetween(samples[0], last))
	return float64(last.Tokens) * math.Pow(F16Max/float64(last.MaxAbs), 1/power)
}

func powerBetween(a, b GrowthSample) float64 {
	return math.Log(float64(b.MaxAbs)/float64(a.MaxAbs)) / math.Log(float64(b.Tokens)/float64(a.Tokens))
}
