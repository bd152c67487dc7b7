package plan

import (
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/fix/solve"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// What a plan pays for, each far more than for the next.
const (
	costOutOfRange = 1 << 45
	costLessRoom   = 1 << 36 // for each halving of the room
	costResidual   = 1 << 30
	// costRounding is for each part of a weight in which something is rounded, and for each activation
	// that moves though the engine rounds it: its smallest elements then round in another way.
	costRounding = 1 << 20
	// costLessNormRoom is for a norm's input, which no ggml backend narrows.
	costLessNormRoom = 1 << 14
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
		values := c.choose()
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

// choose returns the best exponents, as if some obstacles were not there.
func (c *chooser) choose(ignored ...Obstacle) solve.Solution {
	heeds := func(o Obstacle) bool { return !slices.Contains(ignored, o) }
	var costs []solve.Cost
	for _, e := range c.edges {
		costs = append(costs, e.cost(heeds(OtherEdge)))
		if e.Problem == gate.Above && slices.Contains(roundedKinds, e.Kind) {
			costs = append(costs, unlessZero(e.v, costRounding))
		}
	}
	for _, p := range c.parts {
		if !heeds(Scales) {
			p.room = nil
		}
		costs = append(costs, p.cost())
	}
	costs = append(costs, unlessZero(c.residual, costResidual))
	for _, v := range c.epsilons {
		costs = append(costs, unlessZero(v, costChange))
	}
	if c.in.HasProjector && heeds(Projector) {
		costs = append(costs, unlessZero(c.residual, solve.Forbidden))
	}
	if heeds(Unread) {
		for _, v := range c.nearUnread() {
			costs = append(costs, unlessZero(v, solve.Forbidden))
		}
	}
	return c.Solve(c.reach, costs)
}

func unlessZero(v solve.Var, cost int64) solve.Cost {
	return solve.Cost{Var: v, Of: func(exponent int) int64 {
		if exponent == 0 {
			return 0
		}
		return cost
	}}
}

func (e edge) cost(strict bool) solve.Cost {
	perHalving := int64(costLessRoom)
	if e.Kind == profile.NormInput {
		perHalving = costLessNormRoom
	}
	return solve.Cost{Var: e.v, Of: func(exponent int) int64 {
		switch steps := e.steps(exponent); {
		case steps > e.allowed && strict:
			return solve.Forbidden
		case steps > e.fits && e.fits < 0:
			return costOutOfRange
		default:
			return perHalving * int64(max(0, steps-e.roomy))
		}
	}}
}

func (p part) cost() solve.Cost {
	return solve.Cost{Var: p.v, Of: func(exponent int) int64 {
		cost := costChange + costDoubling*int64(max(exponent, -exponent))
		switch {
		case exponent == 0:
			return 0
		case p.room == nil || isExact(p.room, exponent):
			return cost
		case p.room.Least <= exponent && exponent <= p.room.Most:
			return cost + costRounding
		}
		return solve.Forbidden
	}}
}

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
		still := c.outOfRange(c.choose(order[:i+1]...))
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
	return found
}

func (c *chooser) outOfRange(values solve.Solution) map[Target]bool {
	targets := map[Target]bool{}
	for _, e := range c.edges {
		if e.steps(values(e.v)) > e.fits {
			targets[e.Target] = true
		}
	}
	return targets
}
