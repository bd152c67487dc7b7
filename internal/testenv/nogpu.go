//go:build !gpu

package testenv

// RealGPU is false without the gpu tag: device tests run on lavapipe.
const RealGPU = false
