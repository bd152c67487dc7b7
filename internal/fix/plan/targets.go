package plan

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/solve"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// wantedRoom is what a plan leaves between an edge and whatever it moves towards that.
const wantedRoom = 4

// A Target is one edge of the columns of one kind at one site.
type Target struct {
	Site    string
	Kind    profile.Kind
	Problem gate.Problem // Above or Below
}

// An edge is what a Target asks of one exponent. Its steps are doublings towards
// the edge, so for a lower one they are the exponent's negative.
type edge struct {
	Target
	v solve.Var
	// Up to allowed steps, all that fits today still does, and nothing gets worse.
	allowed int
	// Up to fits steps the gate passes, and up to roomy steps there is wantedRoom.
	fits, roomy int
}

func (e edge) steps(exponent int) int {
	if e.Problem == gate.Below {
		return -exponent
	}
	return exponent
}

// doublings returns how often a figure can be doubled within some room. It is
// negative if there is none.
func doublings(room float64) int { return math.Ilogb(room) }

// newEdge takes the room that there is in plain f16, the room at the limit that
// counts, and the margin that the gate wants there.
func newEdge(target Target, v solve.Var, plainRoom, room, margin float64, gated bool) edge {
	e := edge{Target: target, v: v, allowed: max(0, doublings(plainRoom))}
	e.fits = doublings(room / margin)
	e.roomy = doublings(room / max(wantedRoom, margin))
	if e.fits >= 0 || !gated {
		e.fits = max(0, e.fits)
		e.roomy = max(0, e.roomy)
		e.allowed = min(e.allowed, e.fits)
	}
	return e
}

// findEdges returns what every column of a profile asks of the exponents.
func (in *Input) findEdges(q *equations) (edges []edge) {
	for _, a := range in.Ranges.WithWeights() {
		if a.Largest == nil {
			continue
		}
		for _, site := range a.Sites {
			limit := in.Limit(site, a.Kind)
			tensors := q.recorded[recording{site.Name, a.Kind}]
			if tensors == nil {
				tensors = []exponents{whole(solve.Zero)}
			}
			for _, e := range tensors {
				edges = append(edges, in.edgesOf(a, site, limit, e)...)
			}
		}
	}
	return edges
}

// edgesOf returns the edges of each part of a tensor.
func (in *Input) edgesOf(a *profile.Activation, site *profile.Site, limit gate.Limit, e exponents) (edges []edge) {
	// A backend can narrow these too, though no gate asks.
	keptLow := slices.Contains([]profile.Kind{profile.Output, profile.Query, profile.Cast}, a.Kind)
	for i, v := range e.vars {
		least, most := in.rangeOf(a, site, e.division, i)
		if most > 0 {
			target := Target{site.Name, a.Kind, gate.Above}
			room := limit.Window.High / most
			edges = append(edges, newEdge(target, v, profile.F16Max/most, room, limit.Top, limit.Gates))
		}
		if least > 0 && (site.HeldLow(a.Kind) || keptLow && least >= profile.F16Min) {
			target := Target{site.Name, a.Kind, gate.Below}
			room := least / profile.F16Min
			edges = append(edges, newEdge(target, v, room, room, limit.Bottom, limit.Gates && limit.Lower))
		}
	}
	return edges
}
