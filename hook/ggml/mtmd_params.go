//go:build cgo

package ggml

import "slices"

// projectorLayout locates the fields of mtmd_context_params that move. The struct
// starts with use_gpu.
type projectorLayout struct {
	device   int // in words, or 0 in a build that has none
	threads  int // in ints
	flash    int // in ints: flash_attn_type, warmup, image_min_tokens, image_max_tokens
	callback int // in words: cb_eval, then its user data
}

// findProjectorLayout goes by media_marker, whose default is the given address.
// A build whose struct ends before cb_eval never calls it, and is caught by that.
func findProjectorLayout(defaults *blob, marker uint64) (projectorLayout, bool) {
	const defaultThreads = 4
	at := find(defaults[:16], marker) - 1 // the deprecated image_marker comes first
	if at < 1 {
		return projectorLayout{}, false
	}
	l := projectorLayout{threads: 2*at - 1, flash: 2 * (at + 2), callback: at + 4}
	if at > 1 && defaults[1] == 0 {
		l.device = 1
	}
	ints := defaults.ints()
	unspecified := []int32{ints[l.flash], ints[l.flash+2], ints[l.flash+3]}
	warmup := defaults.bytes()[4*(l.flash+1)]
	inPlace := ints[l.threads] == defaultThreads && slices.Equal(unspecified, []int32{-1, -1, -1}) && warmup == 1
	return l, inPlace && defaults[l.callback] == 0 && defaults[l.callback+1] == 0
}
