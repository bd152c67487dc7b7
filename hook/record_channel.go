//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// peakRounding is how far rounding can put the peak of a sum over V above its final value. A higher
// peak came earlier, and its largest element need not be where the result's is.
const peakRounding = 1.01

// A channelFinder returns the channel of the column at an index of a measurement's stats.
// It is valid only while the node's watchers run.
type channelFinder func(i int) profile.Channel

// channelsOf returns the finder for a job's columns, at the node that the job was done at.
func channelsOf(stop *Node, j *reduce.Job) channelFinder {
	return func(i int) profile.Channel { return channelOf(stop.columnOf(j, i)) }
}

// keepExtremes has the columns kept that noteExtremes may read for a kind.
func keepExtremes(j *reduce.Job, kind profile.Kind, axis tokenAxis, worstOnly bool) {
	j.Keep.Largest = j.Keep.Largest || kind != profile.Score
	j.Keep.Smallest = j.Keep.Smallest || kind.HasLowerEdge()
	// The smallest row is then that of a token's largest head.
	if kind.HasLowerEdge() && (worstOnly || kind != profile.Input) && axis.dim == 2 && j.Index(1, 0, 0) == 1 {
		j.Keep.Together = j.Tensor.Ne[1]
	}
}

// columnOf reads the column at an index of the stats of one of the node's jobs. It is nil if that was not kept.
func (n *Node) columnOf(j *reduce.Job, i int) []float32 {
	i, readable := j.Readable(i)
	if !readable {
		return nil
	}
	var at [4]int
	for d := 1; d < 4; d++ {
		var neighbour [4]int
		neighbour[d] = 1
		at[d] = i / j.At(neighbour) % j.Tensor.Ne[d]
	}
	values := columnsOf(j.Tensor, n, 1)(at)
	if maxAbsOf(values) != j.MaxAbs[i] { // no channel is better than that of other values
		return nil
	}
	return values
}

// except returns a finder that knows nothing of some columns.
func (find channelFinder) except(columns map[int]bool) channelFinder {
	return func(i int) profile.Channel {
		if columns[i] {
			return profile.Channel{}
		}
		return find(i)
	}
}

// blockSumsOf returns the magnitude of each block's sum.
func blockSumsOf(values []float32) (sums []float32) {
	for block := range slices.Chunk(values, reduce.BlockLen) {
		sums = append(sums, reduce.LargestBlockSum(block))
	}
	return sums
}

// channelOf finds the first of a column's largest elements. A column with NaN or inf has none.
func channelOf(values []float32) profile.Channel {
	largest, rms, nonfinite := reduce.Column(values)
	if len(values) == 0 || nonfinite > 0 || rms == 0 {
		return profile.Channel{}
	}
	index := slices.IndexFunc(values, func(v float32) bool { return abs(v) == largest })
	return profile.Channel{Index: index, Width: len(values), OverRMS: largest / rms}
}

// channelWithMedian is for a head of V, whose rms says nothing of the neighbours of several outliers.
func channelWithMedian(values []float32) profile.Channel {
	c := channelOf(values)
	if !c.Known() {
		return c
	}
	var magnitudes []float32
	for _, v := range values {
		if v != 0 {
			magnitudes = append(magnitudes, abs(v))
		}
	}
	slices.Sort(magnitudes)
	c.Median = magnitudes[len(magnitudes)/2]
	return c
}

// overflowChannel returns the channel of the tensor that a matmul's fault names, if that is a column.
func (r matmulColumn) overflowChannel(kind profile.Kind, running runningSum) profile.Channel {
	switch kind {
	case profile.Input, profile.Query:
		return channelOf(r.input)
	case profile.BlockSum:
		return channelOf(blockSumsOf(r.input))
	case profile.Output:
		return channelOf(r.result)
	case profile.RunningSum:
		return running.channel
	}
	return profile.Channel{}
}

// overflowChannel does the same for a fault of the flash attention n.
func (a AttentionColumn) overflowChannel(n *Node, kind profile.Kind) profile.Channel {
	switch {
	case kind == profile.Query:
		at := indexOf(a.Column, n.Ne)
		at[1], at[2] = at[2], at[1] // Q has tokens before heads
		return channelOf(readColumn(n.Src[0], at))
	case kind == profile.ValueSum && a.peak <= peakRounding*maxAbsOf(a.Result)/a.maxProb:
		return channelOf(a.Result)
	}
	return profile.Channel{}
}

// noteExtremes reads a measurement's largest and smallest rows, if they are new extremes of the site.
// After the first batches they seldom are.
func (r *Recorder) noteExtremes(site siteRef, kind profile.Kind, t measurement) error {
	if t.channel == nil || t.batch.Phase == profile.PhaseWarmup {
		return nil
	}
	s := &r.coverage.Sites[site.index]
	r.noteContext(site, t.batch)
	least, most := spanOf(t.stats.MaxAbs)
	for _, e := range []profile.Extreme{{Kind: kind, MaxAbs: most}, {Kind: kind, MaxAbs: least, Smallest: true}} {
		if e.Smallest && !kind.HasLowerEdge() || !s.IsNewExtreme(e) {
			continue
		}
		row, found := t.extremeRow(kind, e.Smallest)
		e.MaxAbs = t.stats.MaxAbs[row.largest]
		if !found || !s.IsNewExtreme(e) { // not every column has a row
			continue
		}
		part := t.batch.part(row.part)
		e.Prompt = part.Prompt
		e.Position = t.position(row)
		e.Expert, e.Head = t.expertAndHead(row)
		if row.at == row.largest { // otherwise the row names a column with NaN, and has another's magnitudes
			e.Channel = t.channel(row.at)
		}
		if !e.Channel.Known() && e.MaxAbs >= r.guard.exactFrom && r.before != nil && r.before.isFrozen {
			return ErrRunAgain // a finding has its channel
		}
		e.Channel.FirstToken = e.Channel.Known() && !t.batch.isImage &&
			e.Position == r.contextStart(site, t.batch, part)
		e.Channel.Common = !e.Smallest && e.Channel.IsSpike() &&
			(wasCommon(s, e) || t.mostTokensPeakAt(e.Channel.Index, row))
		r.changeSite(site).AddExtreme(e)
	}
	return nil
}

// wasCommon reports whether most tokens peaked in an extreme's channel when the site had its last.
func wasCommon(s *profile.Site, e profile.Extreme) bool {
	return slices.ContainsFunc(s.Extremes, func(last profile.Extreme) bool {
		sameColumn := last.Kind == e.Kind && last.Head == e.Head
		return sameColumn && last.Channel.Common && last.Channel.Index == e.Channel.Index
	})
}

// spanOf returns the least magnitude that is not zero, and the greatest.
func spanOf(magnitudes []float32) (least, most float32) {
	low, high := uint32(math.MaxUint32), uint32(0)
	for _, v := range magnitudes {
		bits := math.Float32bits(v)
		low = min(low, bits-1) // zero wraps round to the top
		high = max(high, bits)
	}
	return math.Float32frombits(low + 1), math.Float32frombits(high)
}

// extremeRow returns the first of the largest or smallest rows that are neither zeros nor bounds.
func (t *measurement) extremeRow(kind profile.Kind, smallest bool) (best rowPlace, found bool) {
	var bestValue float32
	t.eachRow(kind, func(row rowPlace) {
		v := t.stats.MaxAbs[row.largest]
		better := !found || smallest && v < bestValue || !smallest && v > bestValue
		if better && v > 0 && !t.isBound(row) {
			best = row
			bestValue = v
			found = true
		}
	})
	return best, found
}

// mostTokensPeakAt samples other tokens of the batch, in the row's own head. Where they
// do not share the channel, it stops after a few reads.
func (t *measurement) mostTokensPeakAt(channel int, row rowPlace) bool {
	const sampled, mostMisses = 8, 1
	tokens, step, columns := t.layout()
	if tokens < 2*sampled {
		return false
	}
	misses := 0
	for i := 0; i < sampled && misses <= mostMisses; i++ {
		token := (row.token + (i+1)*tokens/(sampled+1)) % tokens
		other := t.channel(t.base(token, step) + columns[row.column])
		if !other.Known() || other.Index != channel {
			misses++
		}
	}
	return misses <= mostMisses
}
