package measure

import "golang.org/x/sys/cpu"

var vectorized = cpu.X86.HasAVX2 && cpu.X86.HasFMA

// largestVector takes whole lanes. The second result is 0 if all are finite, and else NaN.
//
//go:noescape
func largestVector(x []float32) (best, nan float32)

// exponentialsVector is exponentials for whole lanes of finite values.
//
//go:noescape
func exponentialsVector(a, b []float32, aMax, bMax float32) (base, other, gap float64)
