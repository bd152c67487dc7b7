//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// Flash attention weights each cell relative to the largest score so far, and scales its sum down when a larger
// one comes. So the sum over V can overflow on its way to a small result. This file finds that peak, by way of
// ever tighter bounds.

// earlyCells is how many of the first cells AttentionColumn.earlyMaxProb covers.
const earlyCells = 256

// largestSum returns the largest magnitude that a sum of these rows can have, each with a weight from 0 to 1.
func largestSum(rows []float32, width int) (largest float32) {
	sums, magnitudes := make([]float32, width), make([]float32, width)
	for row := range slices.Chunk(rows, width) {
		for i, v := range row {
			sums[i] += v
			magnitudes[i] += abs(v)
		}
	}
	for i := range sums {
		largest = max(largest, (magnitudes[i]+abs(sums[i]))/2) // the terms of one sign
	}
	return largest
}

// valuePeaks calls f with the columns whose sum over V exceeds f16 on its way.
func (a *Attention) valuePeaks(seen *kvBounds, f func(column int, peak float32)) error {
	op := a.flash()
	seen.streams[op.v.Data] = true
	atRisk := func(head int) bool {
		return !seen.valuesKnown || min(seen.sums[head], seen.maxValue*float32(op.v.Ne[1])) > profile.F16Max
	}
	if !slices.ContainsFunc(Indices(op.k.Ne[2]), atRisk) {
		return nil
	}
	columnsAtRisk := func(columns []int) []int {
		return slices.DeleteFunc(columns, func(c int) bool { return !atRisk(op.kvHead(c % op.q.Ne[2])) })
	}
	columns := columnsAtRisk(Indices(a.node.Columns()))
	if seen.valuesKnown && a.scoreWorkspace() != nil {
		// Once a cell has been met, no later one weighs more against it than it does in the end.
		var left []int
		err := a.recomputeScores(columns, func(c AttentionColumn) {
			if !(seen.maxValue*max(earlyCells, 1/c.earlyMaxProb) <= profile.F16Max) {
				left = append(left, c.Column)
			}
		})
		columns = left
		if err != nil || columns == nil {
			return err
		}
	}
	seesWholeCache := len(seen.streams) == 1 && op.v.Ne[3] == 1 && op.cells == nil
	if seesWholeCache {
		h := hostAttention{flash: op, node: a.node, reads: map[*ggml.Tensor]readFunc{}}
		for head := range seen.sums {
			if !atRisk(head) {
				continue
			}
			values, err := h.head(op.v, [4]int{2: head})
			if err != nil {
				return err
			}
			seen.sums[head] = largestSum(values, op.v.Ne[0])
		}
	}
	return a.recomputeOnHost(columnsAtRisk(columns), hostAttention{peaks: true}, func(c AttentionColumn) {
		if c.peak > profile.F16Max {
			f(c.Column, c.peak)
		}
	})
}

// peakOf returns the largest magnitude that the sum over V has as its cells are
// added in order, or 0 if that cannot exceed f16. No value exceeds largestValue.
func peakOf(logits, values []float32, largestValue float32) float32 {
	eachCell := func(add func(cell int, rescale, weight float32)) {
		top := float32(-math.MaxFloat32)
		for cell, logit := range logits {
			switch {
			case logit > top:
				add(cell, float32(math.Exp(float64(top)-float64(logit))), 1)
				top = logit
			case logit-top >= negligibleLogit:
				add(cell, 1, float32(math.Exp(float64(logit-top))))
			}
		}
	}
	var weights, mostWeight float32
	eachCell(func(_ int, rescale, weight float32) {
		weights = weights*rescale + weight
		mostWeight = max(mostWeight, weights)
	})
	if mostWeight*largestValue <= profile.F16Max {
		return 0
	}
	var peak float32
	sum := make([]float32, len(values)/len(logits))
	eachCell(func(cell int, rescale, weight float32) {
		for i, v := range values[cell*len(sum):][:len(sum)] {
			sum[i] = sum[i]*rescale + weight*v
			if abs(sum[i]) > peak {
				peak = abs(sum[i])
			}
		}
	})
	return min(peak, math.MaxFloat32)
}
