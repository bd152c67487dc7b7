// Package oracle computes, in plain float64, what a synthetic model must give.
// It shares no arithmetic with any engine, and starts from the weights' stored
// bytes. Only tests import it.
package oracle

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/synth"
)

// A Pass is every tensor of interest in one forward pass.
type Pass struct {
	// Sites lists the matmuls, such as blk.0.attn_q and output, layer by layer.
	Sites []string
	// Products holds each site's columns by position. A MUL_MAT_ID has one for
	// each of a token's experts, the highest score first.
	Products map[string][]Column
	// NormInputs holds what each norm reads, by position: blk.0.attn_norm,
	// blk.0.ffn_norm, output_norm, and where they exist blk.0.attn_q_norm and
	// blk.0.attn_k_norm, with their heads end to end.
	NormInputs map[string][][]float64
	// Attention is indexed by layer, then position.
	Attention [][]Attention
}

// A Column is one activation of a matmul, and its result.
type Column struct {
	Position int
	Expert   int // -1 at a MUL_MAT
	Input    []float64
	Output   []float64
	// RunningSum is the largest magnitude of any sum of consecutive terms, in any row.
	RunningSum float64
}

// Attention is one token's attention in one layer. Each field is indexed by
// head; Key and Value have the KV heads.
type Attention struct {
	Query, Key, Value [][]float64 // after the heads' norms and RoPE
	Scores            [][]float64 // Q·K before the scale, for positions up to the token's own
	ValueSums         [][]float64 // the sum of V times exp(scaled score less the largest)
}

// MaxAbs returns the largest magnitude in the vectors, or NaN if they hold one.
func MaxAbs(vectors ...[]float64) float64 {
	var peak float64
	for _, v := range vectors {
		for _, x := range v {
			peak = max(peak, math.Abs(x))
		}
	}
	return peak
}

// BlockSums returns the signed sum of each block of 32, a last short one too.
func BlockSums(v []float64) []float64 {
	sums := make([]float64, (len(v)+31)/32)
	for i, x := range v {
		sums[i/32] += x
	}
	return sums
}

// Forward runs the model on one chunk of tokens, at positions from 0, with its
// adapter if it has one.
func Forward(spec synth.Spec, tokens []int32) (*Pass, error) {
	supported := []synth.Architecture{synth.Llama, synth.Qwen3, synth.Qwen3MoE, synth.Qwen2MoE}
	if !slices.Contains(supported, spec.Architecture) {
		return nil, fmt.Errorf("the oracle cannot run %s", spec.Architecture)
	}
	m, err := newModel(spec)
	if err != nil {
		return nil, err
	}
	embeddings := m.weights["token_embd.weight"]
	if spec.TiedHead {
		m.weights["output.weight"] = embeddings
	}
	for position, token := range tokens {
		if token < 0 || int(token) >= spec.Vocabulary {
			return nil, fmt.Errorf("token %d is outside the vocabulary of %d", token, spec.Vocabulary)
		}
		m.position = position
		x := embeddings[int(token)*spec.Width:][:spec.Width]
		for l := range spec.Layers {
			block := fmt.Sprintf("blk.%d.", l)
			x = addScaled(x, 1, m.attend(l, block, m.norm(block+"attn_norm", x)))
			x = addScaled(x, 1, m.feedForward(block, m.norm(block+"ffn_norm", x)))
		}
		m.matmul("output", noExpert, m.norm("output_norm", x))
	}
	return m.Pass, nil
}

const noExpert = -1

type model struct {
	synth.Spec
	*Pass
	weights  map[string][]float64
	position int
}

func newModel(spec synth.Spec) (*model, error) {
	stored, err := spec.Weights()
	if err != nil {
		return nil, err
	}
	m := &model{Spec: spec, weights: map[string][]float64{}, Pass: &Pass{
		Products:   map[string][]Column{},
		NormInputs: map[string][][]float64{},
		Attention:  make([][]Attention, spec.Layers),
	}}
	for name, w := range stored {
		m.weights[name] = Dequantize(w.Type, w.Data)
	}
	return m, nil
}

// matmul multiplies by a site's weights, and adds what an adapter makes of x.
func (m *model) matmul(site string, expert int, x []float64) []float64 {
	y := m.multiply(site, m.weights[site+".weight"], expert, x)
	a := m.weights[site+".weight.lora_a"]
	if a != nil {
		lowRank := m.multiply(site+".lora_a", a, expert, x)
		delta := m.multiply(site+".lora_b", m.weights[site+".weight.lora_b"], expert, lowRank)
		y = addScaled(y, synth.AdapterScale, delta)
	}
	return y
}

func (m *model) multiply(site string, w []float64, expert int, x []float64) []float64 {
	if expert != noExpert {
		size := len(w) / m.Experts
		w = w[expert*size:][:size]
	}
	y := make([]float64, len(w)/len(x))
	var running float64
	for r := range y {
		y[r] = dot(x, w[r*len(x):])
		var rising, falling float64 // the extreme sums that end at a term
		for i, v := range x {
			term := v * w[r*len(x)+i]
			rising = max(term, rising+term)
			falling = min(term, falling+term)
			running = max(running, rising, -falling)
		}
	}
	if m.Products[site] == nil {
		m.Sites = append(m.Sites, site)
	}
	m.Products[site] = append(m.Products[site], Column{m.position, expert, x, y, running})
	return y
}

// norm applies an RMS norm to each run of x that is as long as its weights.
func (m *model) norm(site string, x []float64) []float64 {
	m.NormInputs[site] = append(m.NormInputs[site], x)
	w := m.weights[site+".weight"]
	y := make([]float64, 0, len(x))
	for run := range slices.Chunk(x, len(w)) {
		rms := math.Sqrt(dot(run, run)/float64(len(run)) + synth.NormEpsilon)
		for i, v := range run {
			y = append(y, v/rms*w[i])
		}
	}
	return y
}

func (m *model) attend(layer int, block string, x []float64) []float64 {
	q := m.matmul(block+"attn_q", noExpert, x)
	k := m.matmul(block+"attn_k", noExpert, x)
	v := m.matmul(block+"attn_v", noExpert, x)
	if m.weights[block+"attn_q_norm.weight"] != nil {
		q = m.norm(block+"attn_q_norm", q)
		k = m.norm(block+"attn_k_norm", k)
	}
	m.Attention[layer] = append(m.Attention[layer],
		Attention{Query: m.rope(q), Key: m.rope(k), Value: slices.Collect(slices.Chunk(v, m.HeadSize))})
	visible := m.Attention[layer]
	own := &visible[m.position]

	var heads []float64
	for h, query := range own.Query {
		kv := h / (m.Heads / m.KVHeads)
		scores := make([]float64, len(visible))
		for p := range visible {
			scores[p] = dot(query, visible[p].Key[kv])
		}
		top := slices.Max(scores)
		total := 0.0
		sum := make([]float64, m.HeadSize)
		for p, score := range scores {
			weight := math.Exp((score - top) / math.Sqrt(float64(m.HeadSize)))
			total += weight
			for i, value := range visible[p].Value[kv] {
				sum[i] += weight * value
			}
		}
		own.Scores = append(own.Scores, scores)
		own.ValueSums = append(own.ValueSums, sum)
		for _, s := range sum {
			heads = append(heads, s/total)
		}
	}
	return m.matmul(block+"attn_output", noExpert, heads)
}

// rope returns the heads of x, each rotated for the current position.
func (m *model) rope(x []float64) [][]float64 {
	heads := slices.Collect(slices.Chunk(slices.Clone(x), m.HeadSize))
	for pair := range m.HeadSize / 2 {
		i, j := pair, pair+m.HeadSize/2
		if m.Architecture == synth.Llama {
			i, j = 2*pair, 2*pair+1
		}
		sin, cos := math.Sincos(float64(m.position) * math.Pow(synth.RopeBase, -2*float64(pair)/float64(m.HeadSize)))
		for _, h := range heads {
			h[i], h[j] = h[i]*cos-h[j]*sin, h[i]*sin+h[j]*cos
		}
	}
	return heads
}

func (m *model) feedForward(block string, x []float64) []float64 {
	if m.Experts == 0 {
		return m.swiGLU(block, "", noExpert, x)
	}
	logits := m.matmul(block+"ffn_gate_inp", noExpert, x)
	ranked := make([]int, m.Experts)
	for e := range ranked {
		ranked[e] = e
	}
	slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })

	total := 0.0
	sum := make([]float64, len(x))
	for place, e := range ranked {
		weight := math.Exp(logits[e] - logits[ranked[0]])
		if place < m.ExpertsUsed {
			sum = addScaled(sum, weight, m.swiGLU(block, "_exps", e, x))
		}
		// Qwen3 takes its softmax over the experts that it uses, and Qwen2 over all.
		if place < m.ExpertsUsed || m.Architecture == synth.Qwen2MoE {
			total += weight
		}
	}
	return addScaled(m.sharedExpert(block, x), 1/total, sum)
}

// sharedExpert returns zeros if the model has none.
func (m *model) sharedExpert(block string, x []float64) []float64 {
	zeros := make([]float64, len(x))
	if m.Architecture != synth.Qwen2MoE {
		return zeros
	}
	logit := m.matmul(block+"ffn_gate_inp_shexp", noExpert, x)[0]
	return addScaled(zeros, 1/(1+math.Exp(-logit)), m.swiGLU(block, "_shexp", noExpert, x))
}

func (m *model) swiGLU(block, suffix string, expert int, x []float64) []float64 {
	gate := m.matmul(block+"ffn_gate"+suffix, expert, x)
	up := m.matmul(block+"ffn_up"+suffix, expert, x)
	hidden := make([]float64, len(gate))
	for i, g := range gate {
		hidden[i] = g / (1 + math.Exp(-g)) * up[i]
	}
	return m.matmul(block+"ffn_down"+suffix, expert, hidden)
}

// dot multiplies a by the start of b.
func dot(a, b []float64) (sum float64) {
	for i, x := range a {
		sum += x * b[i]
	}
	return sum
}

// addScaled returns a + factor·b in a new slice, since a Pass keeps the old ones.
func addScaled(a []float64, factor float64, b []float64) []float64 {
	sum := make([]float64, len(a))
	for i := range sum {
		sum[i] = a[i] + factor*b[i]
	}
	return sum
}
