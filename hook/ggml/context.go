//go:build cgo

package ggml

import (
	"fmt"
	"runtime/cgo"
	"slices"
	"unsafe"
)

// Flash is llama.cpp's choice of flash attention.
type Flash int32

// The values of llama_flash_attn_type. In builds before b6325, auto is off.
const (
	FlashAuto Flash = -1
	FlashOff  Flash = 0
	FlashOn   Flash = 1
)

const poolingRank = 4 // LLAMA_POOLING_TYPE_RANK

// ContextOptions size a context and hook it.
type ContextOptions struct {
	Len          int // in tokens
	Batch        int // the most tokens in one graph
	Threads      int
	Flash        Flash
	TypeK, TypeV Type
	Rank         bool // the pooling that SetEmbeddings turns on is a reranker's
	Adapters     []Adapter
	Callback     Callback // nil for no hook
}

// A Context is a llama_context with one sequence.
type Context struct {
	address    uintptr
	vocabulary Vocabulary
	callback   cgo.Handle
}

// NewContext makes a context, and checks that llama.cpp took each option as it
// was meant. Whether it took the callback shows only when a graph runs.
func (m Model) NewContext(o ContextOptions) (*Context, error) {
	ctx := &Context{vocabulary: m.Vocabulary(), callback: cgo.NewHandle(o.Callback)}
	params := llama.contextDefaults.callReturningStruct()
	at := contextFields
	ints := params.ints()
	ints[0] = int32(o.Len)   // n_ctx
	ints[1] = int32(o.Batch) // n_batch
	ints[2] = int32(o.Batch) // n_ubatch
	ints[at.threads] = int32(o.Threads)
	ints[at.threads+1] = int32(o.Threads)
	ints[2*at.callback+4] = int32(o.TypeK)
	ints[2*at.callback+5] = int32(o.TypeV)
	if at.flashEnum != 0 {
		ints[at.flashEnum] = int32(o.Flash)
	} else if o.Flash == FlashOn {
		params.bytes()[at.flashBool()] = 1
	}
	if o.Rank { // pooling_type is the second of the enums that start unspecified
		ints[slices.Index(ints, -1)+1] = poolingRank
	}
	if o.Callback != nil {
		params[at.callback] = evalAddress()
		params[at.callback+1] = uint64(ctx.callback)
	}
	ctx.address = uintptr(llama.contextNew.callWordStruct(uintptr(m), params))
	if ctx.address == 0 {
		ctx.callback.Delete()
		return nil, fmt.Errorf("%w to make a context of %d tokens", ErrFailed, o.Len)
	}
	err := ctx.checkOptions(o)
	if err == nil {
		err = ctx.setAdapters(o.Adapters)
	}
	if err != nil {
		ctx.Close()
		return nil, err
	}
	return ctx, nil
}

func (ctx *Context) checkOptions(o ContextOptions) error {
	get := func(f function) int { return f.call(ctx.address).int() }
	// The length is rounded up, to a multiple of 256 at most.
	if n := get(llama.contextLen); n < o.Len || n >= o.Len+512 {
		return unsupported("asked for a context of %d tokens, it made one of %d", o.Len, n)
	}
	if n := get(llama.ubatch); n != o.Batch {
		return unsupported("asked for batches of %d tokens, it took %d", o.Batch, n)
	}
	if o.Rank && get(llama.pooling) != poolingRank {
		return unsupported("pooling_type is not at the expected offset in llama_context_params")
	}
	if n, batch := get(llama.threads), get(llama.batchThreads); n != o.Threads || batch != o.Threads {
		return unsupported("asked for %d threads, it took %d and %d", o.Threads, n, batch)
	}
	return nil
}

func (ctx *Context) setAdapters(adapters []Adapter) error {
	if len(adapters) == 0 {
		return nil
	}
	status := 0
	if setAll := library.lookup("llama_set_adapters_lora"); setAll.present() {
		scales := slices.Repeat([]float32{1}, len(adapters))
		status = setAll.call(ctx.address, cArray(adapters), uintptr(len(adapters)), cArray(scales)).int()
	} else if setOne := library.lookup("llama_set_adapter_lora"); setOne.present() {
		for _, a := range adapters {
			status |= setOne.callFloats(1, 0, ctx.address, uintptr(a)).int()
		}
	} else {
		return unsupported("it has no function that applies a LoRA adapter")
	}
	if status != 0 {
		return fmt.Errorf("%w to apply the adapter", ErrFailed)
	}
	return nil
}

// Close frees the context.
func (ctx *Context) Close() {
	llama.contextFree.call(ctx.address)
	ctx.callback.Delete()
}

// SetEmbeddings turns the model's pooling, and the head that follows it, on or
// off for the coming batches. While it is on, recent builds compute no logits.
func (ctx *Context) SetEmbeddings(on bool) { llama.setEmbeddings.call(ctx.address, flag(on)) }

// HasMemory reports whether one batch can continue from the one before.
func (ctx *Context) HasMemory() bool { return llama.memory.call(ctx.address) != 0 }

// ClearMemory starts the sequence afresh. It zeroes the cache too: flash attention
// multiplies masked cells by zero, which would keep a NaN of an earlier chunk.
func (ctx *Context) ClearMemory() {
	if memory := llama.memory.call(ctx.address); memory != 0 {
		llama.memoryClear.call(uintptr(memory), flag(true))
	}
}

// Logits returns the logits of the last batch's i'th token, or nil if the model
// has none. They are valid until the next batch.
func (ctx *Context) Logits(i int) []float32 {
	p := llama.logits.call(ctx.address, uintptr(i)).pointer()
	if p == nil {
		return nil
	}
	return unsafe.Slice((*float32)(p), ctx.vocabulary.Len())
}
