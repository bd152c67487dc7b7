//go:build cgo

package ggml

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"
)

// extended holds the functions of llama_batch_ext, in builds that have llama_process.
var extended struct {
	process      function `c:"llama_process"`
	init         function `c:"llama_batch_ext_init"`
	free         function `c:"llama_batch_ext_free"`
	addToken     function `c:"llama_batch_ext_add_token"`
	addEmbedding function `c:"llama_batch_ext_add_embd"`
	setPosition  function `c:"llama_batch_ext_set_pos"`
	setOutput    function `c:"llama_batch_ext_set_output_logits"`
}

// classic holds the functions that take a llama_batch, in the other builds.
var classic struct {
	encode function `c:"llama_encode"`
	decode function `c:"llama_decode"`
}

func bindBatches() error {
	if library.lookup("llama_process").present() {
		return bind(&extended)
	}
	return bind(&classic)
}

// maxAxes is how many positions M-RoPE gives an embedding: t, y, x and z.
const maxAxes = 4

// An Input is a batch of tokens, or of embeddings that stand in for them.
type Input struct {
	Tokens []int32
	// Embeddings, if there are no Tokens, are rows of Width elements.
	Embeddings []float32
	Width      int
	// Positions has one for each row, or is nil for those that follow the cache's last.
	// Embeddings for a model with M-RoPE have four for each: every t, then every y, x and z.
	Positions []int32
	// Sequences has the sequence of each row, or is nil for sequence 0. It needs Positions.
	Sequences []int32
	// Outputs has the rows that get logits, in order, or is nil for all. The last layer and
	// the head see no others.
	Outputs []int
}

func (in Input) isOutput(row int) bool {
	_, found := slices.BinarySearch(in.Outputs, row)
	return found || in.Outputs == nil
}

func (in Input) rows() int {
	if len(in.Tokens) > 0 {
		return len(in.Tokens)
	}
	return len(in.Embeddings) / in.Width
}

// Decode runs tokens as the next batch, with logits for every one of them.
// Without that, the last layer and the head would see only the last token.
func (ctx *Context) Decode(tokens []int32) error { return ctx.DecodeInput(Input{Tokens: tokens}) }

// DecodeInput runs tokens or embeddings as the next batch.
func (ctx *Context) DecodeInput(in Input) error { return ctx.run(in, false) }

// Encode runs tokens through the model's encoder.
func (ctx *Context) Encode(in Input) error { return ctx.run(in, true) }

func (ctx *Context) run(in Input, encode bool) error {
	if in.Positions == nil {
		in.Positions = ctx.nextPositions(in.rows())
	}
	if in.Sequences == nil { // 0 is the default, but b7700's encoder crashes unless it is named
		in.Sequences = make([]int32, in.rows())
	}
	// The engine reads as many axes as the model has, however many it is given.
	in.Positions = slices.Concat(in.Positions, make([]int32, maxAxes*in.rows()-len(in.Positions)))
	submit := ctx.submitClassic
	if extended.process.present() {
		submit = ctx.submitExtended
	}
	if status := submit(in, encode); status != 0 {
		return fmt.Errorf("%w to run a batch of %d tokens (status %d)", ErrFailed, in.rows(), status)
	}
	llama.synchronize.call(ctx.address)
	return nil
}

func (ctx *Context) nextPositions(n int) []int32 {
	next := 0
	if memory := llama.memory.call(ctx.address); memory != 0 {
		next = llama.lastPosition.call(uintptr(memory), 0).int() + 1
	}
	return Consecutive(int32(next), n)
}

// Consecutive returns n positions from first on.
func Consecutive(first int32, n int) []int32 {
	positions := make([]int32, n)
	for i := range positions {
		positions[i] = first + int32(i)
	}
	return positions
}

// invalidBatch is llama_process's status for a batch that it cannot take.
const invalidBatch = -1

func (ctx *Context) submitExtended(in Input, encode bool) (status int) {
	batch := uintptr(extended.init.call(ctx.address))
	defer extended.free.call(batch)
	rows := in.rows()
	for i := range rows {
		var position [maxAxes]int32
		for axis := range position {
			position[axis] = in.Positions[axis*rows+i]
		}
		added := addRow(batch, in, i) == i &&
			extended.setPosition.call(batch, uintptr(i), uintptr(unsafe.Pointer(&position))).bool() &&
			extended.setOutput.call(batch, uintptr(i), flag(in.isOutput(i))).bool()
		if !added {
			return invalidBatch
		}
	}
	// enum llama_process_type is 0 to encode and 1 to decode.
	return extended.process.call(ctx.address, flag(!encode), batch).int()
}

// addRow adds the input's i'th row to its sequence, and returns its index in the batch.
func addRow(batch uintptr, in Input, i int) int {
	if len(in.Tokens) > 0 {
		return extended.addToken.call(batch, uintptr(in.Sequences[i]), uintptr(in.Tokens[i])).int()
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	// struct llama_embd: data, n_rows, n_embd.
	row := blob{pin(&pinner, in.Embeddings[i*in.Width:]), 1, uint64(in.Width)}
	return extended.addEmbedding.callWordsStruct(batch, uintptr(in.Sequences[i]), &row).int()
}

func (ctx *Context) submitClassic(in Input, encode bool) (status int) {
	rows := in.rows()
	outputs := make([]int8, rows)
	for i := range outputs {
		outputs[i] = int8(flag(in.isOutput(i)))
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	counts := slices.Repeat([]int32{1}, rows)
	sequences := make([]uint64, rows)
	first := pin(&pinner, in.Sequences)
	for i := range sequences {
		sequences[i] = first + 4*uint64(i)
	}
	// struct llama_batch: n_tokens, token, embd, pos, n_seq_id, seq_id, logits.
	batch := blob{
		uint64(rows), pin(&pinner, in.Tokens), pin(&pinner, in.Embeddings), pin(&pinner, in.Positions),
		pin(&pinner, counts), pin(&pinner, sequences), pin(&pinner, outputs),
	}
	if encode {
		return classic.encode.callWordStruct(ctx.address, &batch).int()
	}
	return classic.decode.callWordStruct(ctx.address, &batch).int()
}

// pin returns the address of values, which stay there until the pinner lets go, or 0 for none.
func pin[T any](pinner *runtime.Pinner, values []T) uint64 {
	if len(values) == 0 {
		return 0
	}
	pinner.Pin(&values[0])
	return uint64(uintptr(unsafe.Pointer(&values[0])))
}
