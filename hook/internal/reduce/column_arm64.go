//go:build cgo

package reduce

// Every arm64 has NEON.
var vectorized = true
