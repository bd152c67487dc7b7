package plan

import (
	"slices"
	"testing"
)

func TestViewedRows(t *testing.T) {
	const width = 24 // of a fused result with 5 tokens
	view := func(offset int, ne, steps [3]int) *Tensor {
		v := &Tensor{Op: "VIEW", Ne: [4]int{ne[0], ne[1], ne[2], 1}}
		v.Params[0] = int32(offset * floatSize)
		for d, step := range steps {
			v.Nb[d] = step * floatSize
		}
		return v
	}
	for name, c := range map[string]struct {
		view *Tensor
		want [][2]int
	}{
		"the second half":          {view(12, [3]int{12, 5, 1}, [3]int{1, width, 0}), [][2]int{{12, 24}}},
		"V, split into two heads":  {view(16, [3]int{4, 2, 5}, [3]int{1, 4, width}), [][2]int{{16, 24}}},
		"each head's gate":         {view(6, [3]int{6, 2, 5}, [3]int{1, 12, width}), [][2]int{{6, 12}, {18, 24}}},
		"a part of the last token": {view(4*width+8, [3]int{8, 1, 1}, [3]int{1, 8, 8}), [][2]int{{8, 16}}},
		"across two tokens":        {view(20, [3]int{8, 1, 1}, [3]int{1, 8, 8}), nil},
		"every other element":      {view(0, [3]int{12, 5, 1}, [3]int{2, width, 0}), nil},
	} {
		if got := viewedRows(c.view, width); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
