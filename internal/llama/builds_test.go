//go:build cgo && builds

package llama_test

import "testing"

// TestEveryBuild installs each llama.cpp that conda-forge has.
func TestEveryBuild(t *testing.T) {
	for _, build := range []int{5649, 6191, 6402, 6441, 6999, 7126, 7327, 7423, 7700, 7880, 8224, 8606, 8646, 9222} {
		g := target{build: build}
		t.Run(g.String(), func(t *testing.T) { knownActivations(t, g) })
		t.Run(g.String()+"-t5", func(t *testing.T) { encoderDecoder.check(t, g) })
		t.Run(g.String()+"-bert", func(t *testing.T) { encoder.check(t, g) })
	}
	g := target{build: 8224, vulkan: true}
	t.Run(g.String(), func(t *testing.T) { knownActivations(t, g) })
}
