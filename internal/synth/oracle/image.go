package oracle

import (
	"fmt"
	"image"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/synth"
)

const patchesOnASide = synth.ImageSize / synth.PatchSize

// Encode runs a model's Gemma3Projector on a picture of the encoder's own size. A column's
// Position is its patch. The embeddings are the results of mm.input_projection.
func Encode(spec synth.Spec, picture *image.RGBA) (*Pass, error) {
	m, err := newModel(spec)
	if err != nil {
		return nil, err
	}
	patches := make([][]float64, patchesOnASide*patchesOnASide)
	for m.position = range patches {
		embedded := m.matmul("v.patch_embd", noExpert, pixelsOf(picture, m.position))
		patches[m.position] = addScaled(embedded, 1, m.weights["v.position_embd.weight"][m.position*synth.VisionWidth:])
	}
	for layer := range synth.VisionLayers {
		m.encoderLayer(fmt.Sprintf("v.blk.%d.", layer), patches)
	}
	const side = patchesOnASide / synth.MergeSize
	pooled := slices.Repeat([][]float64{make([]float64, synth.VisionWidth)}, side*side)
	for p, x := range patches {
		at := p/patchesOnASide/synth.MergeSize*side + p%patchesOnASide/synth.MergeSize
		pooled[at] = addScaled(pooled[at], 1.0/(synth.MergeSize*synth.MergeSize), m.layerNorm("v.post_ln", x))
	}
	projection := transposed(m.weights["mm.input_projection.weight"], spec.Width)
	for m.position = range pooled {
		m.multiply("mm.input_projection", projection, noExpert, m.norm("mm.soft_emb_norm", pooled[m.position]))
	}
	return m.Pass, nil
}

// pixelsOf returns a patch from -1 to 1, colour by colour and row by row.
func pixelsOf(picture *image.RGBA, patch int) (pixels []float64) {
	left := patch % patchesOnASide * synth.PatchSize
	top := patch / patchesOnASide * synth.PatchSize
	for colour := range 3 {
		for i := range synth.PatchSize * synth.PatchSize {
			value := picture.Pix[picture.PixOffset(left+i%synth.PatchSize, top+i/synth.PatchSize)+colour]
			pixels = append(pixels, float64(value)/127.5-1)
		}
	}
	return pixels
}

func (m *model) encoderLayer(block string, patches [][]float64) {
	var queries, keys, values [][]float64
	for m.position = range patches {
		x := m.layerNorm(block+"ln1", patches[m.position])
		queries = append(queries, m.linear(block+"attn_q", x))
		keys = append(keys, m.linear(block+"attn_k", x))
		values = append(values, m.linear(block+"attn_v", x))
	}
	for m.position = range patches {
		heads := attendToAll(queries[m.position], keys, values)
		x := addScaled(patches[m.position], 1, m.linear(block+"attn_out", heads))
		hidden := m.linear(block+"ffn_up", m.layerNorm(block+"ln2", x))
		for i, v := range hidden {
			hidden[i] = v / (1 + math.Exp(-v))
		}
		patches[m.position] = addScaled(x, 1, m.linear(block+"ffn_down", hidden))
	}
}

func attendToAll(query []float64, keys, values [][]float64) (heads []float64) {
	const size = synth.VisionWidth / synth.VisionHeads
	for at := 0; at < len(query); at += size {
		total := 0.0
		sum := make([]float64, size)
		for p := range keys {
			weight := math.Exp(dot(query[at:at+size], keys[p][at:]) / math.Sqrt(size))
			total += weight
			sum = addScaled(sum, weight, values[p][at:])
		}
		for _, s := range sum {
			heads = append(heads, s/total)
		}
	}
	return heads
}

func (m *model) linear(site string, x []float64) []float64 {
	return addScaled(m.matmul(site, noExpert, x), 1, m.weights[site+".bias"])
}

// layerNorm is an RMS norm of x less its mean.
func (m *model) layerNorm(site string, x []float64) []float64 {
	ones := slices.Repeat([]float64{1}, len(x))
	y := m.norm(site, addScaled(x, -dot(x, ones)/float64(len(x)), ones))
	m.NormInputs[site][len(m.NormInputs[site])-1] = x
	return y
}

func transposed(w []float64, width int) []float64 {
	t := make([]float64, len(w))
	for i, v := range w {
		t[i%width*(len(w)/width)+i/width] = v
	}
	return t
}
