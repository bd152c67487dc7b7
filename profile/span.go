package profile

import (
	"context"
	"math"
	"slices"
)

// A Span is the extremes of some columns, among those that are held to
// each edge. Either is nil if there are none.
type Span struct{ Smallest, Largest *Column }

func (s *Span) add(a *Activation, site *Site) {
	if a.Largest == nil {
		return
	}
	s.Largest = larger(s.Largest, a.Largest.At(site))
	if site.HeldLow(a.Kind) {
		s.Smallest = smaller(s.Smallest, a.Smallest.At(site))
	}
}

// Join returns the span of the columns of both.
func (s Span) Join(o Span) Span {
	return Span{smaller(s.Smallest, o.Smallest), larger(s.Largest, o.Largest)}
}

// Prescales returns the exponents, among those that a flag takes, between which
// every prescale holds the span. If none does, least > most.
func (s Span) Prescales() (least, most int) {
	least, most = -MaxExponent, MaxExponent
	if s.Smallest != nil {
		// F16Min is a power of two, so the exponents alone decide.
		least = max(least, math.Ilogb(F16Min)-math.Ilogb(float64(s.Smallest.MaxAbs)))
	}
	if s.Largest != nil {
		v := float64(s.Largest.MaxAbs)
		top := math.Ilogb(F16Max) - math.Ilogb(v)
		if Prescaled(top).Side(v) > 0 {
			top--
		}
		most = min(most, top)
	}
	return least, most
}

// Room returns the factors between the extremes and the edges of w. They are
// less than 1 outside it, and infinite at an edge that nothing is held to.
func (s Span) Room(w Window) (top, bottom float64) {
	top = math.Inf(1)
	bottom = math.Inf(1)
	if s.Largest != nil {
		top = w.High / float64(s.Largest.MaxAbs)
	}
	if s.Smallest != nil {
		bottom = float64(s.Smallest.MaxAbs) / w.Low
	}
	return top, bottom
}

// Best returns the prescale that leaves the most room at its tighter edge, and
// whether any holds. With no lower edge to balance, it is plain f16 if that
// leaves a factor of 2, and otherwise the mildest that does.
func (s Span) Best() (w Window, holds bool) {
	least, most := s.Prescales()
	if s.Smallest == nil {
		return Prescaled(max(least, min(0, most-1))), least <= most
	}
	best := 0.0
	for exponent := least; exponent <= most; exponent++ {
		// Of equals the first stays, which has more room at the top, where a miss
		// is inf and not just a few lost bits.
		top, bottom := s.Room(Prescaled(exponent))
		room := min(top, bottom)
		if room > best {
			w = Prescaled(exponent)
			best = room
		}
	}
	return w, least <= most
}

// A NamedSpan is the span of a role or a site.
type NamedSpan struct {
	Name string
	Span
}

// SpanOf returns the span of all the input columns of some runs.
func SpanOf(runs ...*Ranges) (all Span) {
	for _, s := range Spans(runs, func(*Site) string { return "all" }) {
		all = s.Span
	}
	return all
}

// Spans returns the span of the input columns for each name that a site is
// given, in graph order. Sites that are named "" are left out.
func Spans(runs []*Ranges, name func(*Site) string) (spans []NamedSpan) {
	index := map[string]int{}
	for _, r := range runs {
		for _, a := range r.Activations {
			for _, site := range a.Sites {
				key := name(site)
				if a.Kind != Input || key == "" {
					continue
				}
				if _, ok := index[key]; !ok {
					index[key] = len(spans)
					spans = append(spans, NamedSpan{Name: key})
				}
				spans[index[key]].add(a, site)
			}
		}
	}
	return spans
}

// WidestTensor returns the span with the largest ratio that any one input tensor
// can have had. A profile does not say where batches were cut, so it takes each
// site's chunk for one tensor, which can only be wider.
func (p *Profile) WidestTensor(ctx context.Context) (widest Span, err error) {
	type tensor struct {
		chunk     ChunkID
		low, high Column
	}
	orders := make([]*chunkOrder, len(p.Run.Sites))
	open := make([][]tensor, len(p.Run.Sites))
	for i := range orders {
		orders[i] = p.newChunkOrder()
	}
	err = p.Scan(ctx, func(b *Block) error {
		site := &p.Run.Sites[b.Site]
		if b.Kind != Input || !site.HasWeight() || b.Phase == PhaseWarmup {
			return nil
		}
		order := orders[b.Site]
		if err := order.see(b.chunkID()); err != nil {
			return err
		}
		at := slices.IndexFunc(open[b.Site], func(t tensor) bool { return t.chunk == b.chunkID() })
		if at < 0 {
			ended := func(t tensor) bool { return t.chunk.compare(order.firstOpen) < 0 }
			open[b.Site] = append(slices.DeleteFunc(open[b.Site], ended), tensor{chunk: b.chunkID()})
			at = len(open[b.Site]) - 1
		}
		t := &open[b.Site][at]
		for i, v := range b.MaxAbs {
			if v > t.high.MaxAbs {
				t.high = b.column(site, i)
			}
			if v > 0 && (v < t.low.MaxAbs || t.low.MaxAbs == 0) {
				t.low = b.column(site, i)
			}
		}
		span := Span{&t.low, &t.high}
		if span.Ratio() > widest.Ratio() {
			widest = Span{new(t.low), new(t.high)}
		}
		return nil
	})
	return widest, err
}

func (b *Block) column(site *Site, i int) Column {
	return Column{
		Site: site, Prompt: b.Prompt, Position: b.Position[i], Expert: None, Head: None, MaxAbs: b.MaxAbs[i],
		RMS: b.RMS[i],
	}
}

// Ratio returns the largest over the smallest, or 0 if either is missing.
func (s Span) Ratio() float64 {
	if s.Smallest == nil || s.Largest == nil || s.Smallest.MaxAbs == 0 {
		return 0
	}
	return float64(s.Largest.MaxAbs) / float64(s.Smallest.MaxAbs)
}
