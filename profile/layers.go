package profile

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
)

// A Layer is some activations of one kind in one layer. Its Roles and Group are empty.
type Layer struct {
	Stack  string // such as "enc.", in a model with more than one
	Number int32  // None for the sites that are in no layer
	Row
}

// Activations returns those that a Layer, or a row that Measure made, counts.
func (r *Row) Activations() []*Activation { return r.activations }

// layersOf returns the layers in the model's order, without their percentiles.
func layersOf(activations []*Activation) (layers []Layer) {
	type place struct {
		stack  string
		number int32
	}
	members := map[place][]*Activation{}
	stacks := numbering{}
	for _, a := range activations {
		at := place{number: a.Sites[0].Layer}
		if stack, _, ok := strings.Cut(a.Sites[0].Name, "blk."); ok {
			at.stack = stack
			stacks.number(stack)
		}
		members[at] = append(members[at], a)
	}
	order := func(at place) int32 {
		if at.number == None {
			return math.MaxInt32
		}
		return stacks[at.stack]
	}
	places := slices.SortedFunc(maps.Keys(members), func(a, b place) int {
		return cmp.Or(cmp.Compare(order(a), order(b)), cmp.Compare(a.number, b.number), cmp.Compare(a.stack, b.stack))
	})
	for i, at := range places {
		layers = append(layers, Layer{Stack: at.stack, Number: at.number, Row: Row{Kind: members[at][0].Kind}})
		for _, a := range members[at] {
			layers[i].add(a)
		}
	}
	return layers
}

// Layers splits each of some sets of activations by layer. No activation may be in two sets.
func (p *Profile) Layers(ctx context.Context, sets ...[]*Activation) (split [][]Layer, err error) {
	g := grouping{rowOf: slices.Repeat([]int{None}, p.seriesCount())}
	var all []*Layer
	for _, set := range sets {
		layers := layersOf(set)
		for i := range layers {
			for _, a := range layers[i].activations {
				g.rowOf[a.series[0]] = len(all)
			}
			all = append(all, &layers[i])
		}
		split = append(split, layers)
	}
	ranks := p.newSelection(len(all), p.workers())
	if err := p.finishSelection(ctx, ranks, g.pass(ranks)); err != nil {
		return nil, p.explain(err)
	}
	for i, layer := range all {
		layer.setPercentiles(ranks, i)
	}
	return split, nil
}
