package profile

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
)

// A Layer is the inputs of the matmuls with a weight in one layer. Its Roles
// and Group are empty.
type Layer struct {
	Stack  string // such as "enc.", in a model with more than one
	Number int32  // None for the sites that are in no layer
	Row
}

// layers returns the layers without their percentiles, and the index of each
// series that is counted.
func (p *Profile) layers(r *Ranges) ([]Layer, grouping) {
	type place struct {
		stack  string
		number int32
	}
	members := map[place][]*Activation{}
	stacks := numbering{}
	for _, a := range r.Activations {
		if !a.heldLow() {
			continue
		}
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
	var layers []Layer
	g := grouping{rowOf: slices.Repeat([]int{None}, p.seriesCount())}
	places := slices.SortedFunc(maps.Keys(members), func(a, b place) int {
		return cmp.Or(cmp.Compare(order(a), order(b)), cmp.Compare(a.number, b.number), cmp.Compare(a.stack, b.stack))
	})
	for i, at := range places {
		layers = append(layers, Layer{Stack: at.stack, Number: at.number, Row: Row{Kind: Input}})
		for _, a := range members[at] {
			layers[i].add(a)
			g.rowOf[a.series[0]] = i
		}
	}
	return layers, g
}

// Layers returns what r measured by layer, in the model's order.
func (p *Profile) Layers(ctx context.Context, r *Ranges) ([]Layer, error) {
	layers, g := p.layers(r)
	ranks := p.newSelection(len(layers), p.workers())
	if err := p.finishSelection(ctx, ranks, g.pass(ranks)); err != nil {
		return nil, p.explain(err)
	}
	for i := range layers {
		layers[i].setPercentiles(ranks, i)
	}
	return layers, nil
}
