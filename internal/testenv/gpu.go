//go:build gpu

package testenv

// RealGPU says that device tests run on the machine's own GPU.
const RealGPU = true
