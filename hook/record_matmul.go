//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// watchMatmul records n's activation when the first matmul that has the same
// one runs, so that it is reduced once however many read it.
func (r *Recorder) watchMatmul(n *Node) {
	site := r.coverage.site(n)
	axis := n.tokenAxis()
	gap := func(reason string) {
		for _, kind := range []profile.Kind{profile.Input, profile.BlockSum, profile.Output, profile.RunningSum} {
			if r.records(kind) {
				r.coverage.gap(n.Site.Name, kind, reason)
			}
		}
	}
	r.noteWeightRange(n, site, n.weightSource())
	if t := n.Src[1-n.weightSource()].Type; !t.IsFloat() {
		gap("its activation is " + t.String())
		return
	}
	if n.IsMulMatID() {
		n.firstReader.measure(n.firstReader.Src[2]) // the experts
	}
	var input *reduce.Job
	if n.weightSource() == 1 {
		input = n.measure(n.Src[0])
	} else {
		input = n.measureInput()
		// Only a driver that chose the batch can have asked for all of it.
		perToken := n.Site.weight != "" && !FollowsPooling(n.Site.weight)
		if perToken && !n.Batch().inferred && n.lacksTokens() && n.graph.dropsTokens() {
			gap("the engine computes it for only some of the tokens")
		}
	}
	input.WithSums = r.records(profile.BlockSum)
	r.record(n.firstReader, n, site, profile.Input, input, axis)
	if n.Site.weight != "" {
		r.watchZeros(n.firstReader, n.source(1-n.weightSource()), site, input)
	}
	if input.WithSums {
		r.record(n.firstReader, n, site, profile.BlockSum, input, axis)
	}
	// Attention's scores are a kind of their own, which leaves out masked ones.
	if r.records(profile.Output) && !n.isKQ {
		r.record(n, n, site, profile.Output, n.measure(n.Tensor), axis)
	}
	if r.records(profile.RunningSum) && !n.isAttention() {
		r.watchRunningSums(n, site, axis)
	}
}

func (n *Node) lacksTokens() bool { return n.Src[1].Columns() < len(n.Batch().Tokens) }

// dropsTokens reports whether tokens may be missing at the model's last matmul. Those that an engine drops stay
// dropped, while a branch that compresses several into one column, as DeepSeek's indexer does, loses none.
func (g *Graph) dropsTokens() bool {
	for _, n := range slices.Backward(g.Nodes) {
		if n.IsMatmul() && n.Site.weight != "" && !FollowsPooling(n.Site.weight) {
			return n.IsMulMatID() || n.lacksTokens()
		}
	}
	return false
}

// watchRunningSums records a bound on each column's running sum, or the sum itself
// where that comes near the limit.
func (r *Recorder) watchRunningSums(n *Node, site siteRef, axis tokenAxis) {
	if !n.Src[1].Type.IsFloat() || !r.guard.matmulOf(n).isBounded() {
		r.coverage.gap(site.name, profile.RunningSum, "the matrix that it multiplies by cannot be read")
		return
	}
	m := n.matmul
	results := n.measure(n.Tensor)
	n.Watch(func() error {
		computed, err := m.nearSums()
		if err != nil {
			return err
		}
		t := newMeasurement(n.Batch(), axis, results)
		t.stats = reduce.NewStats(n.Columns())
		t.bounds = slices.Repeat([]bool{true}, n.Columns())
		perRMS := m.boundPerRMS()
		for c := range t.bounds {
			t.stats.MaxAbs[c] = min(perRMS*m.inputs.RMS[m.inputIndex(c)], math.MaxFloat32)
		}
		for c, sum := range computed {
			t.stats.MaxAbs[c] = sum.value
			t.bounds[c] = sum.bound
		}
		if len(computed) > 0 { // otherwise all are bounds
			t.channel = func(c int) profile.Channel { return computed[c].channel }
		}
		return r.emitMatmul(n, site, profile.RunningSum, t)
	})
}

// emitMatmul sends the rows of a matmul that has just run, with their experts if it has any.
func (r *Recorder) emitMatmul(matmul *Node, site siteRef, kind profile.Kind, t measurement) error {
	experts, err := matmul.experts()
	if err != nil {
		return err
	}
	t.setExperts(experts)
	return r.emit(site, kind, t)
}

// noteWeightRange gives a site the range of its weight, which is the node's i'th source.
func (r *Recorder) noteWeightRange(n *Node, site siteRef, i int) {
	s := &r.coverage.Sites[site.index]
	if s.Weights != nil {
		return
	}
	name, isWeight := n.graph.weightName(n.source(i))
	if !isWeight {
		return
	}
	stats := r.guard.weights.of(n, i)
	if stats == nil {
		r.coverage.gap(site.name, profile.Weight,
			"its weight is in none of the model's files, and cannot be read from memory")
		return
	}
	s.Weights = &stats.WeightRange
	r.coverage.noteWeight(name, s.Shape, stats)
}

// watchMatmulLike records a row for each token of each operand, that of its worst head.
func (r *Recorder) watchMatmulLike(n *Node) {
	site := r.coverage.site(n)
	op := matmulLikeOps[n.Op()]
	r.noteWeightRange(n, site, 0)
	for _, i := range op.inputs {
		t := n.Src[i]
		switch {
		case n.graph.isWeight(n.source(i)):
		case n.graph.isCastInto(n.source(i).Storage()): // it is measured at the cast
		case !t.Type.IsFloat():
			r.coverage.gap(site.name, profile.Input, "its activation is "+t.Type.String())
		default:
			r.record(n, n, site, profile.Input, n.measure(t), findTokenAxis(t, n.Batch(), false))
		}
	}
	if op.recurrent {
		r.watchRecurrence(n, site, n.Src[op.likeOutput])
	}
	if op.result && r.records(profile.Output) {
		r.record(n, n, site, profile.Output, n.measure(n.Tensor), findTokenAxis(n.Tensor, n.Batch(), false))
	}
}
