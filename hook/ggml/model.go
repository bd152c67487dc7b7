//go:build cgo

package ggml

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/cgo"
)

// llama holds libllama's functions. Each field is looked up under its tag.
var llama struct {
	backendInit     function `c:"llama_backend_init"`
	maxDevices      function `c:"llama_max_devices"`
	modelDefaults   function `c:"llama_model_default_params"`
	modelLoad       function `c:"llama_model_load_from_file"`
	modelFree       function `c:"llama_model_free"`
	setLog          function `c:"llama_log_set"`
	modelVocabulary function `c:"llama_model_get_vocab"`
	trainedContext  function `c:"llama_model_n_ctx_train"`
	isRecurrent     function `c:"llama_model_is_recurrent"`
	hasEncoder      function `c:"llama_model_has_encoder"`
	hasDecoder      function `c:"llama_model_has_decoder"`
	decoderStart    function `c:"llama_model_decoder_start_token"`
	adapterLoad     function `c:"llama_adapter_lora_init"`

	tokenize        function `c:"llama_tokenize"`
	tokenText       function `c:"llama_token_to_piece"`
	vocabularyKind  function `c:"llama_vocab_type"`
	vocabularyLen   function `c:"llama_vocab_n_tokens"`
	bos             function `c:"llama_vocab_bos"`
	eos             function `c:"llama_vocab_eos"`
	addsBOS         function `c:"llama_vocab_get_add_bos"`
	addsEOS         function `c:"llama_vocab_get_add_eos"`
	tokenAttributes function `c:"llama_vocab_get_attr"`
	endsText        function `c:"llama_vocab_is_eog"`

	contextDefaults function `c:"llama_context_default_params"`
	contextNew      function `c:"llama_init_from_model"`
	contextFree     function `c:"llama_free"`
	contextLen      function `c:"llama_n_ctx"`
	ubatch          function `c:"llama_n_ubatch"`
	sequences       function `c:"llama_n_seq_max"`
	threads         function `c:"llama_n_threads"`
	batchThreads    function `c:"llama_n_threads_batch"`
	pooling         function `c:"llama_pooling_type"`
	setEmbeddings   function `c:"llama_set_embeddings"`
	memory          function `c:"llama_get_memory"`
	memoryClear     function `c:"llama_memory_clear"`
	lastPosition    function `c:"llama_memory_seq_pos_max"`
	synchronize     function `c:"llama_synchronize"`
	logits          function `c:"llama_get_logits_ith"`
}

// The layouts of the loaded build's parameter structs.
var (
	modelFields   modelLayout
	contextFields contextLayout
)

// LoadLlama is Load for libllama, and readies models and contexts as well.
// Plugins are the folders where its backends may be.
func LoadLlama(path string, plugins []string) error {
	err := Load(path)
	if err != nil {
		return err
	}
	if err := bind(&llama); err != nil {
		return err
	}
	if err := bindBatches(); err != nil {
		return err
	}
	if modelFields, err = findModelLayout(llama.modelDefaults.callReturningStruct()); err != nil {
		return err
	}
	flashIsEnum := library.lookup("llama_flash_attn_type_name").present()
	contextFields, err = findContextLayout(llama.contextDefaults.callReturningStruct(), flashIsEnum)
	if err != nil {
		return err
	}
	if err := loadPlugins(plugins); err != nil {
		return err
	}
	llama.backendInit.call()
	return nil
}

// ErrFailed means that llama.cpp refused. It gives its reason only in its log.
var ErrFailed = errors.New("llama.cpp failed")

// ModelOptions say how a model is read, and where its weights go.
type ModelOptions struct {
	Devices     []Device // nil for llama.cpp's choice; empty for the CPU alone
	GPULayers   int
	TensorSplit []float32
	SplitRows   bool // share each matrix among the GPUs, and not the layers
	NoMmap      bool
	NoRepack    bool
	Tensors     []TensorOverride // the first that matches counts
	Keys        []KeyOverride
}

// A Model is a llama_model. It stays loaded until it is closed, or the process ends.
type Model uintptr

// LoadModel loads a GGUF file, or the first shard of a split one, and checks that
// llama.cpp took each override. Other options show only in a graph: see CheckInGraph.
func LoadModel(path string, o ModelOptions) (Model, error) {
	params, err := o.params()
	if err != nil {
		return 0, err
	}
	var called bool
	handle := cgo.NewHandle(&called)
	defer handle.Delete()
	params[modelFields.tensorSplit+1] = loadingAddress()
	params[modelFields.tensorSplit+2] = uint64(handle)

	var m Model
	log := withLog(func() { m = Model(llama.modelLoad.callWordStruct(uintptr(cString(path)), params)) })
	if m == 0 {
		return 0, fmt.Errorf("%w to load the model", ErrFailed)
	}
	if !called {
		return 0, unsupported("progress_callback is not at the expected offset in llama_model_params")
	}
	return m, cmp.Or(checkKeyOverrides(o.Keys, log), checkTensorOverrides(o.Tensors, log))
}

func (o ModelOptions) params() (*blob, error) {
	const splitModeRow, loadModeNone = 2, 0
	params := llama.modelDefaults.callReturningStruct()
	at := modelFields
	if o.Devices != nil {
		params[0] = uint64(cArray(o.Devices))
	}
	params.ints()[at.gpuLayers] = int32(o.GPULayers)
	if o.SplitRows {
		params.ints()[at.gpuLayers+1] = splitModeRow
	}
	if o.TensorSplit != nil {
		split := make([]float32, llama.maxDevices.call())
		if len(o.TensorSplit) > len(split) {
			return nil, fmt.Errorf("-ts names %d devices, and llama.cpp takes at most %d",
				len(o.TensorSplit), len(split))
		}
		copy(split, o.TensorSplit)
		params[at.tensorSplit] = uint64(cArray(split))
	}
	if o.NoRepack {
		repack := at.findRepack(params)
		if repack == 0 {
			return nil, errors.New("--no-repack: this llama.cpp is too old to have it; leave it out")
		}
		params.bytes()[repack] = 0
	}
	if o.NoMmap && library.lookup("llama_load_mode_name").present() {
		params.ints()[at.gpuLayers+2] = loadModeNone
	} else if o.NoMmap {
		params.bytes()[at.bools()+1] = 0
	}
	if len(o.Keys) > 0 {
		params[at.tensorSplit+3] = uint64(keyOverrideArray(o.Keys))
	}
	if len(o.Tensors) == 0 {
		return params, nil
	}
	// It is the one pointer between devices and n_gpu_layers.
	if at.gpuLayers != 4 {
		return nil, unsupported("tensor_buft_overrides cannot be found in llama_model_params")
	}
	array, err := tensorOverrideArray(o.Tensors)
	params[1] = uint64(array)
	return params, err
}

// Close frees the model and its adapters.
func (m Model) Close() { llama.modelFree.call(uintptr(m)) }

// TrainedContext returns the context length that the model was trained on.
func (m Model) TrainedContext() int { return llama.trainedContext.call(uintptr(m)).int() }

// MaxSequences returns how many sequences of any lengths can share one graph. That is one for a
// model with a recurrent state, whose batches llama.cpp splits into sequences of equal length.
func (m Model) MaxSequences() int {
	hybrid := library.lookup("llama_model_is_hybrid")
	most := library.lookup("llama_max_parallel_sequences")
	switch {
	case contextFields.unifiedCache == 0, !hybrid.present(), !most.present():
		return 1
	case llama.isRecurrent.call(uintptr(m)).bool(), hybrid.call(uintptr(m)).bool():
		return 1
	}
	return most.call().int()
}

// HasEncoder reports whether the model has an encoder of its own, as T5 does.
// llama.cpp runs BERT as a decoder with no memory.
func (m Model) HasEncoder() bool { return llama.hasEncoder.call(uintptr(m)).bool() }

// HasDecoder is false for a model that is T5's encoder alone.
func (m Model) HasDecoder() bool { return llama.hasDecoder.call(uintptr(m)).bool() }

// DecoderStart returns the token that an encoder-decoder's output starts from.
func (m Model) DecoderStart() int32 {
	if token := llama.decoderStart.call(uintptr(m)).int(); token >= 0 {
		return int32(token)
	}
	return m.Vocabulary().BOS()
}

// An Adapter is a LoRA adapter.
type Adapter struct {
	address uintptr
	scale   float32
}

// LoadAdapter loads a LoRA adapter for the model, to be applied times scale.
func (m Model) LoadAdapter(path string, scale float32) (Adapter, error) {
	a := Adapter{uintptr(llama.adapterLoad.call(uintptr(m), uintptr(cString(path)))), scale}
	if a.address == 0 {
		return a, fmt.Errorf("%w to load the adapter %s", ErrFailed, path)
	}
	return a, nil
}
