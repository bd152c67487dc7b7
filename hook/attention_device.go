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

// score is Redo without results, on the node's device where that can be done:
// on the host, a long context would take many times longer than the model. It
// fills in only the scores and the shares.
func (a *Attention) score(columns []int, f func(Attended) error) error {
	if len(columns) == 0 {
		return nil
	}
	pad := a.scorePad()
	if pad == nil {
		return a.Redo(columns, false, f)
	}
	op := a.flash()
	heads := a.node.Ne[1]
	byHead := make([][]int, heads)
	for _, c := range columns {
		byHead[c%heads] = append(byHead[c%heads], c)
	}
	// add holds five values for each cell of each column, and some small ones.
	most := max(1, scratch.WorkBytes/(4*6*(op.k.Ne[1]+op.q.Ne[0]+earlyCells)))
	d := deviceScores{pad: pad, flash: op, heads: heads}
	pad.Reset()
	for _, columns := range byHead {
		for part := range slices.Chunk(columns, min(most, scratch.ResultBytes/32)) {
			if !pad.HasRoom(scoreTensors, 7*4*len(part)) {
				d.flush()
			}
			d.add(part)
		}
	}
	d.flush()
	for _, attended := range d.done {
		if err := f(attended); err != nil {
			return err
		}
	}
	return a.Redo(d.left, false, f)
}

// scorePad returns the device's memory for scores, or nil if the host has to compute them.
func (a *Attention) scorePad() *scratch.Pad {
	op := a.flash()
	if a.node.restored || op.mask == nil || op.cells != nil || op.q.Ne[3] > 1 || op.mask.Ne[2] > 1 {
		return nil
	}
	return a.node.graph.hook.reducer.PadFor(a.node.Buffer)
}

type deviceScores struct {
	flash
	pad     *scratch.Pad
	heads   int
	pending []pendingScores
	done    []Attended
	left    []int // columns that the device could not do
}

type pendingScores struct {
	columns        []int
	tokens         *ggml.Tensor
	scores, shares []*ggml.Tensor // maxima, and sums of squares
	early          []*ggml.Tensor // likewise, of the first cells' shares
}

// add adds the nodes for some columns of one head.
func (d *deviceScores) add(columns []int) {
	s := d.pad.Step()
	head := columns[0] % d.heads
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
	p := pendingScores{columns: columns, tokens: tokens}
	p.scores = reduce.AddSummary(s, reduce.AddMasking(s, scores, mask))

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
	shares := s.InPlace(s.SoftMax(scores, bias, sink, scale))
	p.early = reduce.AddSummary(s, s.Work(s.Cast(s.Leading(shares, earlyCells), ggml.F32)))
	p.shares = reduce.AddSummary(s, shares)
	aligned := scratch.Aligned(d.k, kvHead*d.k.Nb[2]) && scratch.Aligned(d.q, head*d.q.Nb[2])
	if !aligned || s.Commit() != nil {
		d.left = append(d.left, columns...)
		return
	}
	ids := make([]int32, len(columns))
	for i, c := range columns {
		ids[i] = int32(c / d.heads)
	}
	tokens.Write(0, ggml.Raw(ids))
	d.pending = append(d.pending, p)
}

func (d *deviceScores) flush() {
	err := d.pad.Compute()
	for _, p := range d.pending {
		if err != nil {
			d.left = append(d.left, p.columns...)
			continue
		}
		scores, squares := d.pad.Result(p.scores[0]), d.pad.Result(p.scores[1])
		shares, shareSquares := d.pad.Result(p.shares[0]), d.pad.Result(p.shares[1])
		early := d.pad.Result(p.early[0])
		for i, c := range p.columns {
			// The device narrows Q and may clamp the scores, which is just what is in question.
			if !(squares[i] <= math.MaxFloat32 && shareSquares[i] > 0 && scores[i] < nearLimit) {
				d.left = append(d.left, c)
				continue
			}
			rms := float32(math.Sqrt(float64(squares[i]) / float64(d.k.Ne[1])))
			d.done = append(d.done, Attended{
				Column: c, Score: scores[i], ScoreRMS: rms, Share: shares[i], EarlyShare: early[i],
			})
		}
	}
	d.pending = d.pending[:0]
	d.pad.Reset()
}
