package reports

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A heat map has as many stretches as keep it within heatCells, at 11 bytes of the page each.
const (
	leastStretches, mostStretches = 32, 256
	heatCells                     = 48_000
)

// A heatMap is what assets/heat.js draws. It has a cell for each site and stretch.
type heatMap struct {
	Prompts   int        `json:"prompts"`
	Stretches [][4]int32 `json:"stretches"` // as in a profile.Stretch
	Sites     []heatSite `json:"sites"`
	Views     []heatView `json:"views"`
	Largest   heatValues `json:"largest"`
	Smallest  heatValues `json:"smallest"`
}

type heatSite struct {
	Name  string `json:"name"`
	Lower bool   `json:"lower"` // whether the window's lower edge counts
}

type heatValues struct {
	Values []byte `json:"values"` // little-endian float32, which JSON writes in base64
	// Prompts counts from each stretch's first. It is left out unless a stretch has several.
	Prompts []int32 `json:"prompts,omitempty"`
}

type heatView struct {
	Layers []heatLayer `json:"layers"`
	Window *heatWindow `json:"window"` // nil for the slider's
}

type heatLayer struct {
	Name  string `json:"name"`
	Sites []int  `json:"sites"`
}

type heatWindow struct {
	Name string  `json:"name"`
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

func newHeatWindow(w profile.Window) heatWindow { return heatWindow{w.Name(), w.Low, w.High} }

func (w wording) heatMap(views []view) (heatMap, error) {
	m := heatMap{Prompts: len(w.facts().Prompts), Stretches: [][4]int32{}}
	var activations []*profile.Activation
	index := map[*profile.Activation]int{}
	for _, v := range views {
		shown := heatView{Layers: []heatLayer{}}
		if !v.isLive() {
			shown.Window = new(newHeatWindow(v.window))
		}
		for _, l := range v.layers {
			row := heatLayer{Name: l.name()}
			for _, a := range l.activations {
				if _, known := index[a]; !known {
					index[a] = len(activations)
					activations = append(activations, a)
					lower := v.isLive() && a.Sites[0].HasWeight()
					m.Sites = append(m.Sites, heatSite{w.quote.Site(a.Sites[0].Name), lower})
				}
				row.Sites = append(row.Sites, index[a])
			}
			shown.Layers = append(shown.Layers, row)
		}
		m.Views = append(m.Views, shown)
	}
	stretches := min(mostStretches, max(leastStretches, heatCells/max(1, len(activations))))
	err := w.reopen(func(ctx context.Context, p *profile.Profile) error {
		heat, err := p.Heat(ctx, activations, stretches)
		if err == nil {
			m.setCells(heat)
		}
		return err
	})
	return m, err
}

func (m *heatMap) setCells(heat *profile.Heat) {
	for _, s := range heat.Stretches {
		m.Stretches = append(m.Stretches, [4]int32{s.Prompt, s.LastPrompt, s.First, s.Last})
	}
	grouped := slices.ContainsFunc(heat.Stretches, func(s profile.Stretch) bool { return s.LastPrompt != s.Prompt })
	add := func(to *heatValues, value float32, prompt int32) {
		to.Values = binary.LittleEndian.AppendUint32(to.Values, math.Float32bits(value))
		if grouped {
			to.Prompts = append(to.Prompts, max(0, prompt)) // an empty cell has none
		}
	}
	for i, cell := range heat.Cells {
		first := heat.Stretches[i%len(heat.Stretches)].Prompt
		add(&m.Largest, cell.Largest, cell.LargestPrompt-first)
		add(&m.Smallest, cell.Smallest, cell.SmallestPrompt-first)
	}
}
