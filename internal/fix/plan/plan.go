// Package plan chooses the powers of two that bring a model's tensors into range and
// leave its logits alone.
//
// Each tensor of the engine's graphs gets an exponent: it becomes 2^exponent times
// its old value. Each operation says how its result's exponent follows from those of
// its sources, and the inputs and the logits stay at 0. No code knows an architecture.
//
//	rules.go      what each operation asks
//	equations.go  the walk through the graphs, and the weights' exponents
//	exponents.go  exponents for ranges of rows, and for single experts
//	rows.go       where a graph takes a fused result apart
//	epsilon.go    the norms' epsilons
//	targets.go    what the measured ranges ask
//	peaks.go      the range of each part of a tensor
//	parts.go      the parts of the weights, and the changes to them
//	stale.go      the scales in the file that a plan outdates
//	choose.go     which of the possible plans is best
package plan

import (
	"maps"
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// Input is all that a plan is made from.
type Input struct {
	Model  *gguf.Model
	Graphs []Graph
	Ranges *profile.Ranges
	// Peaks has those of each expert, by site.
	Peaks map[string][]Peaks
	// Limit says what the columns of a kind at a site should fit.
	Limit func(*profile.Site, profile.Kind) gate.Limit
	// Unproven are the types of weights that must not be rescaled.
	Unproven []gguf.Type
	// HasProjector says that embeddings from outside the file may join the residual stream.
	HasProjector bool
}

// A Plan is what to change in a model's file.
type Plan struct {
	Changes  []Change  `json:"changes"`
	Epsilons []Epsilon `json:"epsilons"`
	// Residual is the exponent of the residual stream.
	Residual int `json:"residual_exponent"`
	// StaleScales are in the file and in no graph, and were calibrated for a tensor that the plan moves.
	StaleScales []string `json:"stale_scales,omitempty"`
	// Obstacles says why the plan leaves each of these out of range.
	Obstacles map[Target]Obstacle `json:"-"`
}

// A Change multiplies a weight, or a part of one, by 2^Exponent.
type Change struct {
	Tensor string `json:"tensor"`
	// Expert is nil for all of them. Rows has the first row and the one after the last, and is nil for all.
	Expert   *int    `json:"expert"`
	Rows     *[2]int `json:"rows"`
	Exponent int     `json:"exponent"`
	// Exact is false if some of the smallest weights are rounded.
	Exact bool `json:"exact"`

	Span rescale.Span `json:"-"`
}

// An Obstacle is what keeps a plan from mending something.
type Obstacle string

// The obstacles, in the order that they are looked for.
const (
	// Scales: a weight's type cannot hold the factor exactly, or is unproven.
	Scales Obstacle = "scales"
	// Projector: it takes the residual stream, which a projector's embeddings must fit.
	Projector Obstacle = "projector"
	// Unread: it takes tensors that an unread matrix may depend on.
	Unread Obstacle = "unread"
	// OtherEdge: something else would be pushed out of range.
	OtherEdge Obstacle = "other_edge"
	// Operation: the graph fixes the tensor's scale.
	Operation Obstacle = "operation"
	// Effort: the search ended before it had tried everything.
	Effort Obstacle = "effort"
	// CacheType: the cache is too coarse for the tensor, which no plan looks at.
	CacheType Obstacle = "cache_type"
)

// Make returns the best plan. It has no changes if nothing is out of range, or can be mended.
func Make(in Input) (*Plan, error) {
	c := newChooser(&in)
	values, err := c.chooseWithinRoom()
	if err != nil {
		return nil, err
	}
	p := &Plan{Changes: c.changes(values), Epsilons: []Epsilon{}, Obstacles: c.obstacles(values)}
	keys := epsilonKeys(in.Model)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		old := keys[key]
		if exponent := values(c.epsilons[old]); exponent != 0 {
			p.Epsilons = append(p.Epsilons, Epsilon{key, old, scaleEpsilon(old, exponent)})
		}
	}
	p.Residual = values(c.residual)
	p.StaleScales = c.staleScales(values)
	return p, nil
}
