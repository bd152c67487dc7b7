package plan

import "slices"

// floatSize is the bytes in an element of a matmul's result.
const floatSize = 4

// viewedRows returns the spans of rows that a VIEW takes from a matmul's result, or
// from a reshaping of it. It returns nil if that may be any row.
func viewedRows(view *Tensor, width int) (rows [][2]int) {
	if view.Nb[0] != floatSize {
		return nil
	}
	starts := []int{viewOffset(view)}
	length := view.Ne[0]
	for d := 1; d < len(view.Ne); d++ {
		step := view.Nb[d] / floatSize
		switch {
		case view.Ne[d] == 1 || step%width == 0: // the same rows of the next token
		case step == length:
			length *= view.Ne[d]
		case len(starts)*view.Ne[d] > width:
			return nil
		default: // as where each head has its own Q, K and V side by side
			starts = repeatAt(starts, view.Ne[d], step)
		}
	}
	for _, start := range starts {
		from := start % width
		if from+length > width {
			return nil
		}
		rows = append(rows, [2]int{from, from + length})
	}
	return rows
}

// viewOffset returns where a VIEW starts in its source, in elements.
func viewOffset(view *Tensor) int {
	return (int(uint32(view.Params[0])) | int(view.Params[1])<<32) / floatSize
}

func repeatAt(starts []int, count, step int) (all []int) {
	for i := range count {
		for _, start := range starts {
			all = append(all, start+i*step)
		}
	}
	return all
}

// findCuts looks ahead from a matmul to where the graph takes its result apart.
func (w *walk) findCuts(matmul int) []int {
	width := w.graph[matmul].Ne[0]
	var cuts []int
	var visit func(int)
	visit = func(at int) {
		for _, i := range w.readers[at] {
			switch t := &w.graph[i]; {
			case t.Op == "VIEW":
				for _, span := range viewedRows(t, width) {
					cuts = append(cuts, span[0], span[1])
				}
			case gatedUnits[t.Op] && t.Sources[1] == Absent:
				cuts = append(cuts, width/2)
			case t.Op == "RESHAPE", t.Sources[0] == at && w.keepsRows(t):
				visit(i)
			}
		}
	}
	visit(matmul)
	slices.Sort(cuts)
	cuts = slices.DeleteFunc(slices.Compact(cuts), func(cut int) bool { return cut == 0 || cut == width })
	if len(cuts) == 0 {
		return nil
	}
	return cuts
}

// keepsRows reports whether a node adds a bias to its first source, or scales it.
func (w *walk) keepsRows(t *Tensor) bool {
	addsBias := (t.Op == "ADD" || t.Op == "ADD_ID") && w.graph[t.Sources[1]].Weight != ""
	return addsBias || t.Op == "MUL" || t.Op == "SCALE"
}
