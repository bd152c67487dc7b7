//go:build cgo

package ggml

import (
	"errors"
	"math"
	"slices"
	"testing"
)

// defaults lays out a struct from its 32-bit fields. A pointer is two zeros.
func defaults(fields ...int32) *blob {
	var b blob
	copy(b.ints(), fields)
	return &b
}

var minusOne = int32(math.Float32bits(-1))

// The offsets are those of llama.h, in bytes.
func TestContextFieldsAreFound(t *testing.T) {
	m := minusOne
	for name, c := range map[string]struct {
		defaults                       *blob
		threads, flash, rope, callback int
	}{
		"b5649": {defaults(512, 2048, 512, 1, 4, 4, -1, -1, -1,
			0, 0, m, 1<<30, 1<<30, 1<<30, 0, m, 0, 0, 0, 0, 0, 1, 1), 16, 0, 36, 72},
		"b6441": {defaults(512, 2048, 512, 1, 4, 4, -1, -1, -1, -1,
			0, 0, m, m, m, m, 0, m, 0, 0, 0, 0, 1, 1), 16, 36, 40, 72},
		"b9222": {defaults(512, 2048, 512, 1, 0, 4, 4, 0, -1, -1, -1, -1,
			0, 0, m, m, m, m, 0, m, 0, 0, 0, 0, 1, 1), 20, 44, 48, 80},
		"later": {defaults(512, 2048, 512, 1, 0, 0, 1, 4, 4, 0, -1, -1, -1, -1,
			0, 0, m, m, m, m, 0, 0, 0, 0, 0, 0, 1, 1), 28, 52, 56, 88},
	} {
		got, err := findContextLayout(c.defaults, c.flash != 0)
		offsets := []int{4 * got.threads, 4 * got.flashEnum, 4 * got.ropeBase, 8 * got.callback}
		if want := []int{c.threads, c.flash, c.rope, c.callback}; err != nil || !slices.Equal(offsets, want) {
			t.Errorf("%s: got %v, %v; want %v", name, offsets, err, want)
		}
	}
}

func TestUnclearContextIsRefused(t *testing.T) {
	for name, b := range map[string]*blob{
		"no cache types":    defaults(512, 2048, 512, 1, 4, 4, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 8, 8),
		"two callbacks":     defaults(512, 2048, 512, 1, 4, 4, -1, -1, -1, -1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1),
		"three fours":       defaults(512, 2048, 512, 4, 4, 4, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 1, 1),
		"one enum too many": defaults(512, 2048, 512, 1, 4, 4, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 1, 1),
	} {
		if l, err := findContextLayout(b, true); !errors.Is(err, ErrUnsupported) {
			t.Errorf("%s: got %+v, %v", name, l, err)
		}
	}
}

func TestModelFieldsAreFound(t *testing.T) {
	for name, c := range map[string]struct {
		defaults    *blob
		tensorSplit int
	}{
		"b5649": {defaults(0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1<<8), 32},
		"later": {defaults(0, 0, 0, 0, -1, 1, -1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1<<16), 40},
	} {
		if got, err := findModelLayout(c.defaults); err != nil || got != (modelLayout{16 / 4, c.tensorSplit / 8}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if l, err := findModelLayout(defaults(0, 0, 0, 0, 7, 7)); !errors.Is(err, ErrUnsupported) {
		t.Errorf("a foreign struct gives %+v, %v", l, err)
	}
}
