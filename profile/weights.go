package profile

import "slices"

// A WeightRange describes the largest magnitudes of a weight's rows. It is all
// that a profile keeps of the kind Weight, since a large model has more rows of
// weights than a run has columns.
type WeightRange struct {
	Rows int64   `json:"rows"`
	Max  float32 `json:"max"`
	// Min and MinRMS are of the row with the least maximum. Rows that f16 holds
	// exactly, such as zeros, do not count. They are 0 if no row is left.
	Min    float32 `json:"min"`
	MinRMS float32 `json:"min_rms"`
	// Below and Above count the rows that are outside plain f16's window.
	Below int64 `json:"below,omitempty"`
	Above int64 `json:"above,omitempty"`
}

// A NonfiniteWeight is a tensor of a model or an adapter that has NaN or inf.
type NonfiniteWeight struct {
	Name string `json:"name"` // as in the file
	Type string `json:"type"`
	// Expert is the index in the third dimension of the first such row, or None.
	Expert   int32 `json:"expert"`
	Rows     int64 `json:"rows"` // how many have any
	Elements int32 `json:"elements"`
	// OnlyInf says that none is NaN, as when a conversion to F16 overflowed.
	OnlyInf bool `json:"only_inf,omitempty"`
}

// weights returns the weights as activations, so that they are judged as
// columns are. Those with NaN or inf come first.
func (r *Ranges) weights() (list []*Activation) {
	add := func(site *Site) *Activation {
		a := &Activation{Kind: Weight, Sites: []*Site{site}, First: site, Counts: newCounts(len(r.Windows))}
		list = append(list, a)
		return a
	}
	for _, bad := range r.Run.NonfiniteWeights {
		site := &Site{Name: bad.Name, Layer: None, WeightType: bad.Type}
		a := add(site)
		a.Columns, a.Nonfinite = bad.Rows, bad.Rows
		a.FirstNonfinite = weightRow(site, 0, 0)
		a.FirstNonfinite.Expert = bad.Expert
		a.FirstNonfinite.Nonfinite = bad.Elements
	}
	for i := range r.Run.Sites {
		site := &r.Run.Sites[i]
		if w := site.Weights; w != nil && w.Max > 0 {
			w.describe(add(site), r.Windows)
		}
	}
	return list
}

// describe fills in a weight's activation. Only the counts outside plain f16 are
// known, and at least the extreme row is outside any other window that it passes.
func (w *WeightRange) describe(a *Activation, windows []Window) {
	a.Columns = w.Rows
	a.Largest = weightRow(a.First, w.Max, 0)
	if w.Min > 0 {
		a.Smallest = weightRow(a.First, w.Min, w.MinRMS)
	}
	a.Costliest = slices.Repeat([]*Column{a.Smallest}, len(windows))
	for i, window := range windows {
		if window.Side(float64(w.Max)) > 0 {
			a.Above[i] = max(1, w.Above)
		}
		if w.Min > 0 && window.Side(float64(w.Min)) < 0 {
			a.Below[i] = w.Below
			if window.Low > F16Min {
				a.Below[i] = w.Rows // any may be, so no share of them can be allowed
			}
		}
	}
}

func weightRow(site *Site, maxAbs, rms float32) *Column {
	return &Column{Site: site, Prompt: None, Position: None, Expert: None, Head: None, MaxAbs: maxAbs, RMS: rms}
}

// WithWeights returns all that a gate looks at: the weights, then the activations.
func (r *Ranges) WithWeights() []*Activation { return slices.Concat(r.Weights, r.Activations) }
