// Package probe tests kernels at each edge of f16, with no model.
//
// Whatever computes a matmul is a [Multiplier]. A [Kernel] is searched for the
// window in which it is right, a [Case] is one matmul of a sweep, and a
// [Saved] matmul is one that a model gave. Each makes a [Trial] that is run
// on every multiplier alike. Package devices has the multipliers.
//
// A result is judged against float64 arithmetic on the dequantized weights, never
// against another backend. A NaN fails every comparison. What a device cannot run,
// or crashes on, has an [Outcome] of its own, and never passes. Inputs are seeded,
// so a probe gives the same figures each time.
package probe
