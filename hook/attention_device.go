//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// scoreTensors is more than deviceScores.add ever makes.
const scoreTensors = 64

// recomputeScores is recompute without results, on the node's device where that can be done: on the host, a long
// context would take many times longer than the model. It fills in only the scores and the probabilities.
func (a *Attention) recomputeScores(columns []int, f func(AttentionColumn)) error {
	if len(columns) == 0 {
		return nil
	}
	workspace := a.scoreWorkspace()
	if workspace == nil {
		return a.recompute(columns, false, f)
	}
	op := a.flash()
	heads := a.node.Ne[1]
	byHead := make([][]int, heads)
	for _, c := range columns {
		byHead[c%heads] = append(byHead[c%heads], c)
	}
	// add holds five values for each cell of each column, and some small ones.
	most := max(1, scratch.WorkBytes/(4*6*(op.k.Ne[1]+op.q.Ne[0]+earlyCells)))
	d := deviceScores{workspace: workspace, flash: op, found: f}
	workspace.Reset()
	for _, columns := range byHead {
		for part := range slices.Chunk(columns, min(most, scratch.ResultBytes/32)) {
			if !workspace.HasRoom(scoreTensors, 7*4*len(part)) {
				d.flush()
			}
			d.add(part)
		}
	}
	d.flush()
	return a.recompute(d.left, false, f)
}

// scoreWorkspace returns the device's memory for scores, or nil if the host has to compute them.
func (a *Attention) scoreWorkspace() *scratch.Workspace {
	op := a.flash()
	isPlain := op.mask != nil && op.cells == nil && op.q.Ne[3] <= 1 && op.mask.Ne[2] <= 1
	if a.node.restored || a.node.IsFrozen() || !isPlain {
		return nil
	}
	return a.node.graph.hook.reducer.WorkspaceFor(a.node.Buffer)
}

type deviceScores struct {
	flash
	workspace *scratch.Workspace
	found     func(AttentionColumn)
	pending   []pendingScores
	left      []int // columns that the device could not do
}

type pendingScores struct {
	columns       []int
	scores, probs reduce.Summary
	early         reduce.Summary // of the first cells' probabilities
}

// add adds the nodes for some columns of one head.
func (d *deviceScores) add(columns []int) {
	s := d.workspace.Step()
	heads := d.q.Ne[2]
	head := columns[0] % heads
	kvHead := d.kvHead(head)
	plane := func(t *ggml.Tensor, i int) *ggml.Tensor {
		return s.Alias(t, i*t.Nb[2], [4]int{t.Ne[0], t.Ne[1], 1, 1}, t.Nb)
	}
	tokens := s.Result(s.Leaf(ggml.I32, len(columns)))
	mask := s.Work(s.Gather(plane(d.mask, 0), tokens))
	keys := plane(d.k, kvHead)
	queries := s.Work(s.Gather(plane(d.q, head), tokens))
	scores := s.Work(s.MulMat(keys, queries))
	scores.AccumulateInF32()
	bias := s.Work(s.Scale(mask, d.slope(head)))
	p := pendingScores{columns: columns}
	p.scores = reduce.AddSummary(s.Nodes(), reduce.AddMasking(s.Nodes(), scores, mask))

	scale := d.scale
	if d.softcap != 0 {
		scores = s.InPlace(s.Scale(scores, scale/d.softcap))
		scores = s.InPlace(s.Tanh(scores))
		scale = d.softcap
	}
	var sink *ggml.Tensor
	if d.sinks != nil {
		sink = s.Work(s.Cast(s.Alias(d.sinks, 4*head, [4]int{1, 1, 1, 1}, d.sinks.Nb), ggml.F32))
	}
	probs := s.InPlace(s.SoftMax(scores, bias, sink, scale))
	p.early = reduce.AddSummary(s.Nodes(), s.Work(s.Cast(s.Leading(probs, earlyCells), ggml.F32)))
	p.probs = reduce.AddSummary(s.Nodes(), probs)
	aligned := scratch.Aligned(d.k, kvHead*d.k.Nb[2]) && scratch.Aligned(d.q, head*d.q.Nb[2])
	if !aligned || s.Commit() != nil {
		d.left = append(d.left, columns...)
		return
	}
	ids := make([]int32, len(columns))
	for i, c := range columns {
		ids[i] = int32(c / heads)
	}
	tokens.Write(0, ggml.Raw(ids))
	d.pending = append(d.pending, p)
}

func (d *deviceScores) flush() {
	err := d.workspace.Compute()
	for _, p := range d.pending {
		if err != nil {
			d.left = append(d.left, p.columns...)
			continue
		}
		scores, squares := p.scores.Read(d.workspace.Result)
		probs, probSquares := p.probs.Read(d.workspace.Result)
		early, _ := p.early.Read(d.workspace.Result)
		for i, c := range p.columns {
			// The device narrows Q and may clamp the scores, so the host computes those that are near the limit.
			if !(squares[i] <= math.MaxFloat32 && probSquares[i] > 0 && scores[i] < nearLimit) {
				d.left = append(d.left, c)
				continue
			}
			rms := float32(math.Sqrt(float64(squares[i]) / float64(d.k.Ne[1])))
			d.found(AttentionColumn{
				Column: c, maxScore: scores[i], scoreRMS: rms, maxProb: probs[i], earlyMaxProb: early[i],
			})
		}
	}
	d.pending = d.pending[:0]
	d.workspace.Reset()
}
