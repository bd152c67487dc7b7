//go:build !amd64

package measure

var vectorized = false

func largestVector([]float32) (best, nan float32) { panic("measure: no vector code") }

func exponentialsVector(_, _ []float32, _, _ float32) (base, other, gap float64) {
	panic("measure: no vector code")
}
