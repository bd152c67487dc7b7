//go:build cgo

package reduce

// SetColumn replaces the result for the column at index i by that of other values.
func (j *Job) SetColumn(i int, values []float32) {
	j.set(i, summarize(values))
	if j.WithSums {
		sums := make([]float32, ceilDiv(len(values), BlockLen))
		blockSums(sums, values)
		j.Sums.set(i, summarize(sums))
	}
}
