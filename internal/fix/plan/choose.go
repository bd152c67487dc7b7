package plan

import (
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/fix/solve"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// What a plan pays for, each far more than for the next. A model can have a million parts.
const (
	// These are the major part of a price.
	costOutOfRange = 1 << 32
	costLessRoom   = 1 << 1 // for each halving of the room
	costResidual   = 1

	// costRounding is for each part of a weight in which something is rounded, and for each activation
	// that moves though the engine rounds it: its smallest elements then round in another way.
	costRounding = 1 << 41
	// costLessNormRoom is for a norm's input, which no ggml backend narrows.
	costLessNormRoom = 1 << 30
	costChange       = 1 << 10 // for each part of a weight that changes
	costDoubling     = 1       // of such a part
)

// roundedKinds are the activations that even the CPU casts or quantizes.
var roundedKinds = []profile.Kind{profile.Input, profile.Query, profile.Key, profile.Value, profile.Cast}

// maxReach is the largest exponent. An epsilon moves twice as far, and must stay a normal f32.
const maxReach = 40

// A chooser looks for the best exponents that meet the equations.
type chooser struct {
	*equations
	in    *Input
	edges []edge
	parts []part
	reach int
	// cutShort says that some search ran out of effort.
	cutShort bool
}

func newChooser(in *Input) *chooser {
	q := newEquations(in.Model, in.Graphs)
	c := &chooser{equations: q, in: in, edges: in.findEdges(q), parts: q.listParts(in.Unproven)}
	for _, e := range c.edges {
		// A weight may have to make up for two tensors that move opposite ways.
		c.reach = max(c.reach, min(maxReach, -2*e.roomy))
	}
	return c
}

// chooseWithinRoom returns the best exponents that the weights' types can hold. To
// know that of a weight is to read it, so it asks only about those that it would change.
func (c *chooser) chooseWithinRoom() (solve.Solution, error) {
	for {
		values := c.solve(slices.Concat(c.needs(), c.wishes()))
		settled := true
		for i := range c.parts {
			p := &c.parts[i]
			if p.room != nil || values(p.v) == 0 {
				continue
			}
			room, err := rescale.RoomOf(c.model, p.Span)
			if err != nil {
				return nil, err
			}
			p.room = &room
			settled = settled && isExact(p.room, values(p.v))
		}
		if settled {
			return values, nil
		}
	}
}

func (c *chooser) solve(costs []solve.Cost) solve.Solution {
	values, complete := c.Solve(c.reach, costs)
	c.cutShort = c.cutShort || !complete
	return values
}

// needs prices what is out of range, and forbids what the obstacles do, except for some.
func (c *chooser) needs(ignored ...Obstacle) (costs []solve.Cost) {
	heeds := func(o Obstacle) bool { return !slices.Contains(ignored, o) }
	for _, e := range c.edges {
		costs = append(costs, e.need(heeds(OtherEdge)))
	}
	for _, p := range c.parts {
		if p.room != nil && heeds(Scales) {
			costs = append(costs, within(p.v, p.room.Least, p.room.Most, solve.Forbidden))
		}
	}
	if c.in.HasProjector && heeds(Projector) {
		costs = append(costs, within(c.residual, 0, 0, solve.Forbidden))
	}
	if heeds(Unread) {
		for _, v := range c.nearUnread() {
			costs = append(costs, within(v, 0, 0, solve.Forbidden))
		}
	}
	return costs
}

// wishes prices all that sets apart the plans that mend as much.
func (c *chooser) wishes() []solve.Cost {
	rounding := solve.Price{Minor: costRounding}
	costs := []solve.Cost{within(c.residual, 0, 0, solve.Price{Major: costResidual})}
	for _, e := range c.edges {
		costs = append(costs, e.wish())
		if e.Problem == gate.Above && slices.Contains(roundedKinds, e.Kind) {
			costs = append(costs, within(e.v, 0, 0, rounding))
		}
	}
	for _, p := range c.parts {
		costs = append(costs, solve.Cost{Var: p.v, Of: priceOfChange})
		if p.room != nil {
			costs = append(costs, within(p.v, p.room.ExactLeast, p.room.ExactMost, rounding))
		}
	}
	for _, v := range c.epsilons {
		costs = append(costs, within(v, 0, 0, solve.Price{Minor: costChange}))
	}
	return costs
}

// within makes the exponents from least to most free, and gives the others a price.
func within(v solve.Var, least, most int, otherwise solve.Price) solve.Cost {
	return solve.Cost{Var: v, Of: func(exponent int) solve.Price {
		if least <= exponent && exponent <= most {
			return solve.Price{}
		}
		return otherwise
	}}
}

func priceOfChange(exponent int) solve.Price {
	if exponent == 0 {
		return solve.Price{}
	}
	return solve.Price{Minor: costChange + costDoubling*int64(max(exponent, -exponent))}
}

func (e edge) need(strict bool) solve.Cost {
	return solve.Cost{Var: e.v, Of: func(exponent int) solve.Price {
		switch {
		case e.steps(exponent) > e.allowed && strict:
			return solve.Forbidden
		case e.isLeft(exponent):
			return solve.Price{Major: costOutOfRange}
		}
		return solve.Price{}
	}}
}

func (e edge) wish() solve.Cost {
	return solve.Cost{Var: e.v, Of: func(exponent int) solve.Price {
		halvings := int64(max(0, e.steps(exponent)-e.roomy))
		switch {
		case e.isLeft(exponent):
			return solve.Price{}
		case e.Kind == profile.NormInput:
			return solve.Price{Minor: halvings * costLessNormRoom}
		}
		return solve.Price{Major: halvings * costLessRoom}
	}}
}

// isLeft reports whether the edge is crossed today, and with an exponent too.
func (e edge) isLeft(exponent int) bool { return e.fits < 0 && e.steps(exponent) > e.fits }

// layerOf matches the start of a tensor's name up to its layer, as GGUF spells it.
var layerOf = regexp.MustCompile(`^.*blk\.\d+\.`)

// nearUnread returns what must stay as it is for the sake of the matrices that no
// graph read: the residual stream, the weights in no layer, and those in a layer with one.
func (c *chooser) nearUnread() []solve.Var {
	unread := c.in.Ranges.Run.Unused
	if len(unread) == 0 {
		return nil
	}
	vars := []solve.Var{c.residual}
	for _, v := range c.epsilons {
		vars = append(vars, v)
	}
	layers := map[string]bool{"": true}
	for _, name := range unread {
		layers[layerOf.FindString(name)] = true
	}
	for _, p := range c.parts {
		if layers[layerOf.FindString(p.Tensor)] {
			vars = append(vars, p.v)
		}
	}
	return vars
}

// obstacles says why each target is left out of range. It takes the obstacles away
// one after another, and blames the one without which the target would fit.
func (c *chooser) obstacles(values solve.Solution) map[Target]Obstacle {
	left := c.outOfRange(values)
	found := map[Target]Obstacle{}
	order := []Obstacle{Scales, Projector, Unread, OtherEdge}
	for i := 0; i < len(order) && len(left) > 0; i++ {
		still := c.outOfRange(c.solve(c.needs(order[:i+1]...)))
		for target := range left {
			if !still[target] {
				found[target] = order[i]
				delete(left, target)
			}
		}
	}
	for target := range left {
		found[target] = Operation
	}
	if c.cutShort { // so none of that is known
		for target := range found {
			found[target] = Effort
		}
	}
	return found
}

func (c *chooser) outOfRange(values solve.Solution) map[Target]bool {
	targets := map[Target]bool{}
	for _, e := range c.edges {
		if e.isLeft(values(e.v)) {
			targets[e.Target] = true
		}
	}
	return targets
}
