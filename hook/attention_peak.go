//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// Flash attention weights each cell relative to the largest score so far, and scales its sum down when a larger
// one comes. So the sum over V can overflow on its way to a small result. This file finds that peak, by way of
// ever tighter bounds.

// earlyCells is how many of the first cells AttentionColumn.earlyMaxProb covers.
const earlyCells = 256

// valuePeaks calls f with the columns whose sum over V exceeds f16 on its way.
func (a *Attention) valuePeaks(seen batchBounds, f func(column int, peak float32)) error {
	op := a.flash()
	heads := op.q.Ne[2]
	atRisk := func(k *kvBounds, kvHead int) bool {
		return !k.valuesKnown || min(k.sums[kvHead], k.maxValue*float32(op.v.Ne[1])) > profile.F16Max
	}
	headsAtRisk := func() []int {
		return slices.DeleteFunc(Indices(op.k.Ne[2]), func(kvHead int) bool {
			return !slices.ContainsFunc(seen.parts, func(k *kvBounds) bool { return atRisk(k, kvHead) })
		})
	}
	if err := seen.tightenSums(a, headsAtRisk(), profile.F16Max); err != nil || len(headsAtRisk()) == 0 {
		return err
	}
	columns := slices.DeleteFunc(Indices(a.node.Columns()), func(c int) bool {
		return !atRisk(seen.of(c/heads), op.kvHead(c%heads))
	})
	if seen.parts[0].valuesKnown && a.scoreWorkspace() != nil {
		// Once a cell has been met, no later one weighs more against it than it does in the end.
		var left []int
		err := a.recomputeScores(columns, func(c AttentionColumn) {
			if !(seen.of(c.Column/heads).maxValue*max(earlyCells, 1/c.earlyMaxProb) <= profile.F16Max) {
				left = append(left, c.Column)
			}
		})
		if err != nil {
			return err
		}
		columns = left
	}
	return a.recomputeOnHost(columns, hostAttention{peaks: true}, func(c AttentionColumn) {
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
