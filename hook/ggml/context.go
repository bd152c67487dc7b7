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

// Poolings are the names of enum llama_pooling_type, in its order.
var Poolings = []string{"none", "mean", "cls", "last", "rank"}

// ContextOptions size a context and hook it.
type ContextOptions struct {
	Len          int // in tokens
	Batch        int // the most tokens in one graph
	Sequences    int // that share the Len, up to [Model.MaxSequences]; 0 means one
	Threads      int
	Flash        Flash
	TypeK, TypeV Type
	Pooling      string // what SetEmbeddings turns on: one of Poolings, or empty for the model's
	RoPE         RoPE
	CacheOnHost  bool
	NoOpOffload  bool // a GPU computes nothing with the weights in host memory
	Adapters     []Adapter
	Callback     Callback // nil for no hook
}

// A Context is a llama_context.
type Context struct {
	address    uintptr
	vocabulary Vocabulary
	callback   cgo.Handle
}

// NewContext makes a context, and checks that llama.cpp took each option as it
// was meant. Some, such as the callback, show only when a graph runs: see CheckInGraph.
func (m Model) NewContext(o ContextOptions) (*Context, error) {
	params, err := o.params()
	if err != nil {
		return nil, err
	}
	ctx := &Context{vocabulary: m.Vocabulary(), callback: cgo.NewHandle(o.Callback)}
	if o.Callback != nil {
		params[contextFields.callback] = evalAddress()
		params[contextFields.callback+1] = uint64(ctx.callback)
	}
	ctx.address = uintptr(llama.contextNew.callWordStruct(uintptr(m), params))
	if ctx.address == 0 {
		ctx.callback.Delete()
		return nil, fmt.Errorf("%w to make a context of %d tokens", ErrFailed, o.Len)
	}
	err = ctx.checkOptions(o)
	if err == nil {
		err = ctx.setAdapters(o.Adapters)
	}
	if err != nil {
		ctx.Close()
		return nil, err
	}
	return ctx, nil
}

func (o ContextOptions) params() (*blob, error) {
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
	if o.Pooling != "" {
		ints[at.enums+1] = int32(slices.Index(Poolings, o.Pooling))
	}
	if (o.CacheOnHost || o.NoOpOffload) && at.offloadKQV == 0 {
		return nil, unsupported("offload_kqv and op_offload cannot be found in llama_context_params")
	}
	if o.Sequences > 1 {
		ints[3] = int32(o.Sequences) // n_seq_max
		// With a cache for each sequence, llama.cpp would split a batch whose sequences differ in length.
		params.bytes()[at.unifiedCache] = 1
	}
	if o.CacheOnHost {
		params.bytes()[at.offloadKQV] = 0
	}
	if o.NoOpOffload {
		params.bytes()[at.opOffload] = 0
	}
	return params, o.RoPE.set(ints, at)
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
	if n := get(llama.sequences); n != max(1, o.Sequences) {
		return unsupported("asked for %d sequences, it took %d", o.Sequences, n)
	}
	if perSequence := library.lookup("llama_n_ctx_seq"); perSequence.present() && get(perSequence) < o.Len {
		return unsupported("kv_unified is not at the expected offset in llama_context_params")
	}
	if o.Pooling != "" && get(llama.pooling) != slices.Index(Poolings, o.Pooling) {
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
		var addresses []uintptr
		var scales []float32
		for _, a := range adapters {
			addresses = append(addresses, a.address)
			scales = append(scales, a.scale)
		}
		status = setAll.call(ctx.address, cArray(addresses), uintptr(len(adapters)), cArray(scales)).int()
	} else if setOne := library.lookup("llama_set_adapter_lora"); setOne.present() {
		for _, a := range adapters {
			status |= setOne.callFloats(a.scale, 0, ctx.address, a.address).int()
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

// SetCallback turns the callback off or on, for the graph that the context's scheduler has. llama.cpp
// turns it on whenever it builds another.
func (ctx *Context) SetCallback(s Scheduler, on bool) {
	c.schedulerCallback.call(uintptr(s), flag(on)*uintptr(evalAddress()), uintptr(ctx.callback))
}

// HasMemory reports whether one batch can continue from the one before.
func (ctx *Context) HasMemory() bool { return llama.memory.call(ctx.address) != 0 }

// ClearMemory starts every sequence afresh. It zeroes the cache too: flash attention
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
