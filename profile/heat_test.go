package profile

import (
	"math"
	"slices"
	"testing"
)

func TestLayersAgreeWithTheRows(t *testing.T) {
	c := newCorpus(3, []int{batchRows / 2, 9}, []int{30})
	p, r := openAndMeasure(t, c.save(t, 0, 0))
	sets := [][]*Activation{r.Activations[:1], r.Activations[1:]}
	split := must(p.Layers(t.Context(), sets...))
	if len(split[0]) != 1 || len(split[1]) != 2 {
		t.Fatalf("got %d and %d layers", len(split[0]), len(split[1]))
	}
	run, blocks := c.run(0, 0)
	for set, layers := range split {
		for _, layer := range layers {
			var values []float32
			for _, b := range blocks {
				if run.Sites[b.Site].Layer == layer.Number && min(b.Site, 1) == set {
					values = append(values, b.MaxAbs...)
				}
			}
			if got, want := figuresOf(layer.Row), bySorting(values); got != want {
				t.Errorf("layer %d of set %d has %v, want %v", layer.Number, set, got, want)
			}
		}
	}
}

func addToCell(cell *HeatCell, b *Block, row int) {
	v := b.MaxAbs[row]
	if v > 0 && (v < cell.Smallest || cell.Smallest == 0) {
		cell.Smallest = v
		cell.SmallestPrompt = b.Prompt
	}
	if b.Nonfinite[row] > 0 {
		v = float32(math.Inf(1))
	}
	if v > cell.Largest {
		cell.Largest = v
		cell.LargestPrompt = b.Prompt
	}
}

func TestHeatGivesEachColumnToItsOwnPrompt(t *testing.T) {
	c := newCorpus(3, []int{batchRows / 2, 9}, []int{30}, []int{1}, []int{7, 7}, []int{2})
	c.blocks[2][3].Nonfinite[29] = 1
	p, r := openAndMeasure(t, c.save(t, 0, 0))
	for _, limit := range []int{2, 4, 5, 100} {
		heat := must(p.Heat(t.Context(), r.Activations, limit))
		count := len(heat.Stretches)
		if count > limit || count <= limit/2 {
			t.Errorf("got %d stretches of %d", count, limit)
		}
		for _, s := range heat.Stretches {
			if s.Prompt != s.LastPrompt && limit >= 5 {
				t.Errorf("%+v has two prompts, though each could have a stretch", s)
			}
		}
		want := make([]HeatCell, corpusSites*count)
		for _, b := range slices.Concat(c.blocks...) {
			for i := range b.MaxAbs {
				stretch := slices.IndexFunc(heat.Stretches, func(s Stretch) bool {
					return b.Prompt < s.LastPrompt || b.Prompt == s.LastPrompt && b.Position[i] <= s.Last
				})
				s := heat.Stretches[stretch]
				if b.Prompt < s.Prompt || b.Prompt == s.Prompt && b.Position[i] < s.First {
					t.Fatalf("no stretch has token %d of prompt %d", b.Position[i], b.Prompt)
				}
				addToCell(&want[b.Site*count+stretch], b, i)
			}
		}
		if !slices.Equal(heat.Cells, want) {
			t.Errorf("in %d stretches the cells are\n%v, want\n%v", count, heat.Cells, want)
		}
	}
}
