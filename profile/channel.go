package profile

import (
	"math"
	"slices"
)

// A Channel says where in a column its largest element is. It is zero if that is not known.
type Channel struct {
	Index int `json:"index"`
	Width int `json:"width"` // the column's length
	// OverRMS is the element's magnitude over the column's rms. It is 0 for a running sum, of
	// which only the largest elements are computed.
	OverRMS float32 `json:"over_rms"`
	// Median is that of the column's magnitudes, zeros apart. It is read only for V, before any rotation.
	Median float32 `json:"median,omitempty"`
	// Common says that the columns of most other tokens in its batch peak there too, going by a sample.
	Common bool `json:"common,omitempty"`
	// FirstToken says that the column's token is the first in its context.
	FirstToken bool `json:"first_token,omitempty"`
}

// Known reports whether the channel was read.
func (c Channel) Known() bool { return c.Width > 0 }

// IsSpike reports whether the element stands far above the rest of its column.
func (c Channel) IsSpike() bool {
	// The largest of a million normal values is 5 times their rms. In a short column nothing can be
	// 6 times the rms, so there it is enough to have half of the sum of squares.
	const spike = 6
	return c.Known() && float64(c.OverRMS) >= min(spike, math.Sqrt(float64(c.Width)/2))
}

// An Extreme is the largest or the smallest column of one kind at a site. Only these have their
// channel in a profile: to find every column's would slow a run down.
type Extreme struct {
	Kind     Kind    `json:"kind"`
	Smallest bool    `json:"smallest,omitempty"`
	Prompt   int32   `json:"prompt"`
	Position int32   `json:"position"`
	Expert   int32   `json:"expert"`
	Head     int32   `json:"head"`
	MaxAbs   float32 `json:"max_abs"`
	Channel  Channel `json:"channel,omitzero"`
}

func (s *Site) extremeIndex(e Extreme) int {
	return slices.IndexFunc(s.Extremes, func(o Extreme) bool { return o.Kind == e.Kind && o.Smallest == e.Smallest })
}

// IsNewExtreme reports whether e is further out than the site's. As in a report, the first of
// equals counts, and a column of zeros does not.
func (s *Site) IsNewExtreme(e Extreme) bool {
	i := s.extremeIndex(e)
	switch {
	case e.MaxAbs == 0:
		return false
	case i < 0:
		return true
	case e.Smallest:
		return e.MaxAbs < s.Extremes[i].MaxAbs
	}
	return e.MaxAbs > s.Extremes[i].MaxAbs
}

// AddExtreme keeps e if it is a new extreme.
func (s *Site) AddExtreme(e Extreme) {
	i := s.extremeIndex(e)
	switch {
	case !s.IsNewExtreme(e):
	case i < 0:
		s.Extremes = append(s.Extremes, e)
	default:
		s.Extremes[i] = e
	}
}

// channelOf returns the channel of one of the site's columns, if that very column is an extreme.
func (s *Site) channelOf(kind Kind, c *Column) Channel {
	for _, e := range s.Extremes {
		samePlace := e.Prompt == c.Prompt && e.Position == c.Position && e.Expert == c.Expert && e.Head == c.Head
		if e.Kind == kind && samePlace && e.MaxAbs == c.MaxAbs && !c.Bound {
			return e.Channel
		}
	}
	return Channel{}
}

// A Pattern is what the peak of a row has in common with the peaks of the row's other layers.
type Pattern struct {
	// Layers counts the layers whose peak is a spike in the same channel, if they are many.
	// Otherwise it is 0. Of counts all of the row's layers.
	Layers, Of int
	// Massive says that those spikes, or else the row's alone, are all on first tokens and far above the
	// row's median. A first token attends only to itself, so what follows it cannot change them.
	Massive bool
}

// Pattern describes the peak of a row that Measure made.
func (r *Row) Pattern() (p Pattern) {
	const (
		fewestLayers = 3
		leastShare   = 4  // one layer in this many
		overMedian   = 16 // ordinary peaks are a few times the median, and massive ones hundreds
	)
	if r.Largest == nil || !r.Largest.Channel.IsSpike() {
		return p
	}
	peak := r.Largest.Channel
	isFarOut := func(c *Column) bool { return c.MaxAbs >= overMedian*r.P50 }
	p.Massive = peak.FirstToken && isFarOut(r.Largest)
	p.Of = len(r.activations)
	for _, a := range r.activations {
		c := a.Largest
		if c == nil || !c.Channel.IsSpike() || c.Channel.Index != peak.Index {
			continue
		}
		p.Layers++
		if isFarOut(c) && !c.Channel.FirstToken {
			p.Massive = false
		}
	}
	if p.Layers < fewestLayers || p.Layers*leastShare < p.Of {
		p.Layers = 0
	}
	return p
}
