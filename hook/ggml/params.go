//go:build cgo

package ggml

import (
	"slices"
	"unsafe"
)

// llama.cpp's parameter structs are passed by value and gain fields in the
// middle from one build to the next. The functions here find fields by their
// default values. Each guess is then checked, by a getter or by a callback
// firing, where it is used.

func (b *blob) ints() []int32 { return unsafe.Slice((*int32)(unsafe.Pointer(b)), 2*len(b)) }
func (b *blob) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(b)), 8*len(b)) }

// contextLayout locates the fields of llama_context_params that move. The
// struct starts with n_ctx, n_batch and n_ubatch.
type contextLayout struct {
	threads   int // in ints: n_threads, n_threads_batch
	flashEnum int // in ints: flash_attn_type, or 0 in a build that has the bool
	callback  int // in words: cb_eval, its user data, then type_k and type_v
}

// flashBool returns the byte offset of flash_attn, in builds before b6325. It
// follows the cache types, the abort callback's two words and two other bools.
func (l contextLayout) flashBool() int { return 8*(l.callback+5) + 2 }

func findContextLayout(defaults *blob, flashIsEnum bool) (contextLayout, error) {
	const bothF16 = uint64(F16)<<32 | uint64(F16)
	l := contextLayout{callback: find(defaults[:32], 0, 0, bothF16)}
	if l.callback < 0 {
		return l, unsupported("cb_eval cannot be found in llama_context_params")
	}
	ints := defaults.ints()[:2*l.callback]
	l.threads = find(ints, 4, 4)
	if l.threads < 3 {
		return l, unsupported("n_threads cannot be found in llama_context_params")
	}
	if !flashIsEnum {
		return l, nil
	}
	// The RoPE scaling, pooling, attention and flash attention enums all start
	// unspecified, and the RoPE frequency after them at 0.
	enums := find(ints, -1, -1, -1, -1, 0)
	if enums < l.threads || ints[enums-1] == -1 {
		return l, unsupported("flash_attn_type cannot be found in llama_context_params")
	}
	l.flashEnum = enums + 3
	return l, nil
}

// modelLayout locates the fields of llama_model_params. The struct starts with
// the device list.
type modelLayout struct {
	gpuLayers   int // in ints
	tensorSplit int // in words: tensor_split, progress_callback, its user data
}

func findModelLayout(defaults *blob) (modelLayout, error) {
	var l modelLayout
	// After the null pointers come n_gpu_layers and split_mode, which is "layer".
	first := slices.IndexFunc(defaults[:8], func(w uint64) bool { return w != 0 })
	if first < 1 || defaults.ints()[2*first+1] != 1 {
		return l, unsupported("n_gpu_layers cannot be found in llama_model_params")
	}
	l.gpuLayers = 2 * first
	// Four null pointers stand before the bools, some of which are true.
	for w := first + 1; w < 24; w++ {
		bools := defaults.bytes()[8*(w+4):][:4]
		if slices.Max(defaults[w:w+4]) == 0 && slices.Max(bools) == 1 {
			l.tensorSplit = w
			return l, nil
		}
	}
	return l, unsupported("tensor_split cannot be found in llama_model_params")
}

// find returns the index of pattern in values, or -1 unless it occurs just once.
func find[T comparable](values []T, pattern ...T) int {
	at := -1
	for i := 0; i+len(pattern) <= len(values); i++ {
		if slices.Equal(values[i:i+len(pattern)], pattern) {
			if at >= 0 {
				return -1
			}
			at = i
		}
	}
	return at
}
