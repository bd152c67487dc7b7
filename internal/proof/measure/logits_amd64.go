package measure

import "golang.org/x/sys/cpu"

var vectorized = cpu.X86.HasAVX2 && cpu.X86.HasFMA

// largestVector takes whole lanes. Poison is 0, or NaN unless all are finite.
//
//go:noescape
func largestVector(x []float32) (best, poison float32)

// exponentialsVector is exponentials for whole lanes of finite values.
//
//go:noescape
func exponentialsVector(a, b []float32, aMax, bMax float32) (base, other, gap float64)
