package measure

import (
	"math"
	"slices"
)

// A Place is a token of a prompt, or one generated after it.
type Place struct {
	Prompt   int32 `json:"prompt"`
	Position int32 `json:"position"` // -1 for a column that is no one token's
}

// Logits say how a run's logits compare with a base's. With a position that is
// not finite, or with none at all, the divergences and the ratio are NaN.
type Logits struct {
	Positions int64 `json:"positions"`
	Differing int64 `json:"differing"` // positions that are not the same bit for bit
	// Nonfinite and BaseNonfinite count the positions with a NaN or inf.
	Nonfinite      int64  `json:"nonfinite"`
	BaseNonfinite  int64  `json:"base_nonfinite"`
	FirstNonfinite *Place `json:"first_nonfinite"`

	// An error is the standard error of a mean over positions.
	MeanKL      Figure `json:"mean_kl"`
	MeanKLError Figure `json:"mean_kl_error"`
	P99KL       Figure `json:"p99_kl"` // by nearest rank
	MaxKL       Figure `json:"max_kl"`
	MaxAt       *Place `json:"max_kl_at"`
	Top1        Figure `json:"top1"` // the share of positions with the base's likeliest token

	// Perplexity is over the positions whose next token is the prompt's.
	BasePerplexity Figure `json:"base_perplexity"`
	Ratio          Figure `json:"perplexity_ratio"`
	RatioError     Figure `json:"perplexity_ratio_error"`
}

// A Tally adds positions up. It keeps four bytes of each, for the percentile. A copy of one
// can take its place later, to undo what has been added since.
type Tally struct {
	counts                  Logits
	agreeing                int64
	kl, baseLoss, extraLoss moments
	divergences             []float32
}

// Add takes in one position.
func (t *Tally) Add(at Place, p Position) {
	c := &t.counts
	c.Positions++
	c.Differing += oneIf(!p.Identical)
	c.Nonfinite += oneIf(!p.Finite)
	c.BaseNonfinite += oneIf(!p.BaseFinite)
	t.agreeing += oneIf(p.Finite && p.Top == p.BaseTop)
	if c.FirstNonfinite == nil && (!p.Finite || !p.BaseFinite) {
		c.FirstNonfinite = &at
	}
	if p.KL > float64(c.MaxKL) {
		c.MaxKL = Figure(p.KL)
		c.MaxAt = &at
	}
	t.kl.add(p.KL)
	t.divergences = append(t.divergences, float32(p.KL))
	if p.HasNext {
		t.baseLoss.add(p.BaseLoss)
		t.extraLoss.add(p.Loss - p.BaseLoss)
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// AllFinite reports whether no position so far has had NaN or inf, on either side.
func (t *Tally) AllFinite() bool { return t.counts.FirstNonfinite == nil }

// Logits returns the measures so far.
func (t *Tally) Logits() Logits {
	l := t.counts
	nan := Figure(math.NaN())
	l.Top1 = Figure(t.agreeing) / Figure(l.Positions)
	if l.Positions == 0 || !t.AllFinite() {
		l.MeanKL, l.MeanKLError, l.P99KL, l.MaxKL = nan, nan, nan, nan
		l.BasePerplexity, l.Ratio, l.RatioError = nan, nan, nan
		l.MaxAt = nil
		return l
	}
	sorted := slices.Clone(t.divergences)
	slices.Sort(sorted)
	l.P99KL = min(l.MaxKL, Figure(sorted[(99*l.Positions+99)/100-1]))
	l.MeanKL = Figure(t.kl.mean())
	l.MeanKLError = Figure(t.kl.standardError())
	l.BasePerplexity = Figure(math.Exp(t.baseLoss.mean()))
	l.Ratio = Figure(math.Exp(t.extraLoss.mean()))
	l.RatioError = l.Ratio * Figure(t.extraLoss.standardError())
	return l
}

// moments give a mean, which is NaN for no values, and its error, which needs two.
type moments struct{ n, sum, squares float64 }

func (m *moments) add(v float64) {
	m.n++
	m.sum += v
	m.squares += v * v
}

func (m moments) mean() float64 { return m.sum / m.n }

func (m moments) standardError() float64 {
	return math.Sqrt(max(0, m.squares/m.n-m.mean()*m.mean()) / (m.n - 1))
}
