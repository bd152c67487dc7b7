//go:build cgo

package reduce

import "golang.org/x/sys/cpu"

var vectorized = cpu.X86.HasAVX2 && cpu.X86.HasFMA
