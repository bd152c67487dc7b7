//go:build cgo

package ggml

import (
	"fmt"
	"os"
	"runtime"
	"runtime/cgo"
)

// mtmd holds the functions of libmtmd, llama.cpp's library for images.
var mtmd struct {
	defaults   function `c:"mtmd_context_params_default"`
	marker     function `c:"mtmd_default_marker"`
	init       function `c:"mtmd_init_from_file"`
	free       function `c:"mtmd_free"`
	nonCausal  function `c:"mtmd_decode_use_non_causal"`
	usesMRoPE  function `c:"mtmd_decode_use_mrope"`
	encode     function `c:"mtmd_encode_chunk"`
	embeddings function `c:"mtmd_get_output_embd"`

	decodeImage function `c:"mtmd_helper_bitmap_init_from_buf"`
	freeImage   function `c:"mtmd_bitmap_free"`
	imageWidth  function `c:"mtmd_bitmap_get_nx"`
	isAudio     function `c:"mtmd_bitmap_is_audio"`
	setImageID  function `c:"mtmd_bitmap_set_id"`

	tokenize       function `c:"mtmd_tokenize"`
	chunksNew      function `c:"mtmd_input_chunks_init"`
	chunksFree     function `c:"mtmd_input_chunks_free"`
	chunksLen      function `c:"mtmd_input_chunks_size"`
	chunk          function `c:"mtmd_input_chunks_get"`
	chunkText      function `c:"mtmd_input_chunk_get_tokens_text"`
	chunkImage     function `c:"mtmd_input_chunk_get_tokens_image"`
	chunkID        function `c:"mtmd_input_chunk_get_id"`
	chunkTokens    function `c:"mtmd_input_chunk_get_n_tokens"`
	chunkPositions function `c:"mtmd_input_chunk_get_n_pos"`

	// These are of libllama, which it links to.
	inputWidth function `c:"llama_model_n_embd_inp"`
	setCausal  function `c:"llama_set_causal_attn"`
}

// ErrEncoderUnseen means that libmtmd ignores cb_eval, or has none.
var ErrEncoderUnseen = noImages("its libmtmd encoded an image without showing the eval callback all of it")

func noImages(reason string) error {
	return fmt.Errorf("this llama.cpp cannot profile images: %s; use a build from b9222 on that has its tools "+
		"(-DLLAMA_BUILD_TOOLS=ON), or the one from rangeprof engine install", reason)
}

// ProjectorOptions say how an image encoder is run.
type ProjectorOptions struct {
	Library string // the path of libmtmd
	UseGPU  bool
	Device  Device // 0 for libmtmd's choice
	Threads int
	Flash   Flash
	// MinTokens and MaxTokens limit an image, where its size is not fixed. 0 is the model's own limit.
	MinTokens, MaxTokens int
	Callback             Callback
}

// A Projector is an mtmd_context: an image encoder, and the projector that turns its
// result into embeddings for a model.
type Projector struct {
	address uintptr
	width   int      // of an embedding
	grid    function // gives an image's positions, for a model with M-RoPE
	images  []uintptr
}

// LoadProjector loads libmtmd, and with it a projector's file for the model.
func (m Model) LoadProjector(path string, o ProjectorOptions) (*Projector, error) {
	lib, err := openMtmd(o.Library)
	if err != nil {
		return nil, err
	}
	params, err := projectorParams(o)
	if err != nil {
		return nil, err
	}
	p := &Projector{width: mtmd.inputWidth.call(uintptr(m)).int()}
	p.address = uintptr(mtmd.init.callWordsStruct(uintptr(cString(path)), uintptr(m), params))
	if p.address == 0 {
		return nil, fmt.Errorf("%w to load the projector", ErrFailed)
	}
	if mtmd.usesMRoPE.call(p.address).bool() {
		p.grid = lib.lookup("mtmd_helper_image_get_decoder_pos")
		if !p.grid.present() {
			return nil, noImages("its libmtmd does not tell an image's positions for M-RoPE")
		}
	}
	return p, nil
}

// Close frees the projector and its images.
func (p *Projector) Close() {
	for _, image := range p.images {
		mtmd.freeImage.call(image)
	}
	mtmd.free.call(p.address)
}

func openMtmd(path string) (handle, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	lib, err := open(path)
	if err != nil {
		return lib, noImages(fmt.Sprintf("libmtmd cannot be loaded (%v)", err))
	}
	if lib.lookup("llama_init_from_model") != llama.contextNew {
		return lib, noImages("its libmtmd is linked to another libllama")
	}
	if missing := bindFrom(lib, &mtmd); missing != "" {
		return lib, noImages("its libmtmd lacks " + missing)
	}
	return lib, nil
}

func projectorParams(o ProjectorOptions) (*blob, error) {
	params := mtmd.defaults.callReturningStruct()
	at, found := findProjectorLayout(params, uint64(mtmd.marker.call()))
	if !found {
		return nil, noImages("cb_eval cannot be found in mtmd_context_params")
	}
	params.bytes()[0] = byte(flag(o.UseGPU))
	ints := params.ints()
	ints[at.threads] = int32(o.Threads)
	ints[at.flash] = int32(o.Flash)
	ints[at.flash+1] = 0 // a warm-up reserves memory for the largest image there can be
	if o.MinTokens > 0 {
		ints[at.flash+2] = int32(o.MinTokens)
	}
	if o.MaxTokens > 0 {
		ints[at.flash+3] = int32(o.MaxTokens)
	}
	params[at.callback] = evalAddress()
	params[at.callback+1] = uint64(cgo.NewHandle(o.Callback))
	switch {
	case o.Device == 0:
	case at.device != 0:
		params[at.device] = uint64(o.Device)
	default: // builds without the field read this
		return params, os.Setenv("MTMD_BACKEND_DEVICE", o.Device.Name())
	}
	return params, nil
}

// SetCausal says whether the coming batches' tokens attend to earlier ones only.
// It needs a loaded projector.
func (ctx *Context) SetCausal(on bool) { mtmd.setCausal.call(ctx.address, flag(on)) }
