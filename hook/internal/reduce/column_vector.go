//go:build cgo && (amd64 || arm64)

package reduce

// maxSquaresVector is maxSquares for one or more whole blocks.
//
//go:noescape
func maxSquaresVector(x []float32) (bits uint32, squares float32)

// blockSumsVector is blockSums for one or more whole blocks.
//
//go:noescape
func blockSumsVector(sums, x []float32)
