package profile

import (
	"math"
	"math/bits"
)

// percentiles are those of a Row, in hundredths.
var percentiles = [...]int64{1, 50, 99}

const (
	// histogramBins bounds the counters of all workers together, to 64 MiB.
	histogramBins = 8 << 20
	// maxDigit settles a float in two passes, with histograms that fit a core's cache.
	maxDigit = 16
	// With under fewRows, clearing those histograms costs more than a third pass.
	fewRows, fewRowsDigit = 1 << 20, 11
)

// A selection finds the percentiles of each of some groups of magnitudes by
// radix selection. Each pass over the values counts their next few bits, among
// those that agree with what is known of a percentile so far. The more groups,
// the fewer bits a pass takes, so memory does not grow with groups or values.
type selection struct {
	targets [][len(percentiles)]target // by group
	workers int
	widest  uint // the most bits that a pass takes
	unknown uint // how many low bits of each target are still to be found
	digit   uint // how many of them this pass finds
	each    int  // histograms that a group has in this pass
	// counts holds each worker's histograms, made when they are first needed.
	counts [][]int64
}

type target struct {
	prefix uint32 // the bits that are known
	rank   int64  // from 1, among the values with that prefix
}

func (p *Profile) newSelection(groups, workers int) *selection {
	s := &selection{
		targets: make([][len(percentiles)]target, groups), workers: workers, unknown: magnitudeBits, widest: maxDigit,
	}
	if len(p.batches)*p.largest < fewRows {
		s.widest = fewRowsDigit
	}
	s.plan(1) // nothing tells a group's targets apart yet
	return s
}

func (s *selection) plan(each int) {
	histograms := s.workers * len(s.targets) * each
	fit := bits.Len(uint(histogramBins/max(1, histograms))) - 1
	s.digit = min(uint(max(1, fit)), s.widest, s.unknown)
	s.each = each
	s.counts = make([][]int64, histograms)
}

func (s *selection) done() bool { return s.unknown == 0 }

// histogram returns where a worker counts for target t of a group.
func (s *selection) histogram(worker, group, t int) []int64 {
	h := &s.counts[(worker*len(s.targets)+group)*s.each+t]
	if *h == nil {
		*h = make([]int64, 1<<s.digit)
	}
	return *h
}

// add counts values of a group, zeros apart. Workers may call it concurrently.
func (s *selection) add(worker, group int, values []float32) {
	// Masking the shifts spares the loop a check on each.
	known := s.unknown & 31
	next := (s.unknown - s.digit) & 31
	mask := uint32(1)<<s.digit - 1
	if s.each == 1 {
		counts := s.histogram(worker, group, 0)
		for _, v := range values {
			if m := magnitude(v); m != 0 {
				counts[m>>next&mask]++
			}
		}
		return
	}
	// Few values agree with any target, so one loop passes over most at once.
	targets := s.targets[group]
	a := targets[0].prefix
	b := targets[1].prefix
	c := targets[2].prefix
	for _, v := range values {
		m := magnitude(v)
		if prefix := m >> known; (prefix == a || prefix == b || prefix == c) && m != 0 {
			for t := range targets {
				if targets[t].prefix == prefix {
					s.histogram(worker, group, t)[m>>next&mask]++
				}
			}
		}
	}
}

// advance ends a pass.
func (s *selection) advance() {
	for group := range s.targets {
		for t := range s.each {
			for worker := 1; worker < s.workers; worker++ {
				addTo(s.histogram(0, group, t), s.counts[(worker*len(s.targets)+group)*s.each+t])
			}
		}
		for t, percent := range percentiles {
			target := &s.targets[group][t]
			counts := s.histogram(0, group, t%s.each)
			if s.unknown == magnitudeBits {
				target.rank = nearestRank(percent, counts)
			}
			target.descend(counts, s.digit)
		}
	}
	s.unknown -= s.digit
	s.plan(len(percentiles))
}

// nearestRank is ceil(percent/100 · n), in integers: 0.01 is not exact in binary.
func nearestRank(percent int64, counts []int64) int64 {
	var n int64
	for _, c := range counts {
		n += c
	}
	return (percent*n + 99) / 100
}

func (t *target) descend(counts []int64, digit uint) {
	bin := 0
	for ; bin < len(counts)-1 && t.rank > counts[bin]; bin++ {
		t.rank -= counts[bin]
	}
	t.prefix = t.prefix<<digit | uint32(bin)
}

// result returns percentile t of a group that has values, once s is done.
func (s *selection) result(group, t int) float32 {
	return math.Float32frombits(s.targets[group][t].prefix)
}
