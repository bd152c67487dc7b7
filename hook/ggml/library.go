//go:build cgo

package ggml

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"unsafe"
)

// ErrUnsupported marks a library that loads but cannot be driven safely.
var ErrUnsupported = errors.New("cannot use this llama.cpp")

// c holds ggml's functions. Each field is looked up under its tag.
var c struct {
	init           function `c:"ggml_init"`
	reset          function `c:"ggml_reset"`
	free           function `c:"ggml_free"`
	tensorOverhead function `c:"ggml_tensor_overhead"`
	graphOverhead  function `c:"ggml_graph_overhead_custom"`
	opName         function `c:"ggml_op_name"`
	opDesc         function `c:"ggml_op_desc"`
	typeName       function `c:"ggml_type_name"`
	typeSize       function `c:"ggml_type_size"`
	blockSize      function `c:"ggml_blck_size"`
	typeTraits     function `c:"ggml_get_type_traits"`
	setName        function `c:"ggml_set_name"`
	newTensor      function `c:"ggml_new_tensor_4d"`
	newGraph       function `c:"ggml_new_graph_custom"`
	expand         function `c:"ggml_build_forward_expand"`
	graphLen       function `c:"ggml_graph_n_nodes"`
	graphNodes     function `c:"ggml_graph_nodes"`
	graphFind      function `c:"ggml_graph_get_tensor"`
	graphSize      function `c:"ggml_graph_size"`
	graphCopy      function `c:"ggml_graph_cpy"`

	sqr       function `c:"ggml_sqr"`
	sumRows   function `c:"ggml_sum_rows"`
	pool2D    function `c:"ggml_pool_2d"`
	pad       function `c:"ggml_pad"`
	cast      function `c:"ggml_cast"`
	mulMat    function `c:"ggml_mul_mat"`
	transpose function `c:"ggml_transpose"`
	getRows   function `c:"ggml_get_rows"`
	scale     function `c:"ggml_scale"`
	exp       function `c:"ggml_exp"`
	tanh      function `c:"ggml_tanh"`
	mul       function `c:"ggml_mul"`
	softMax   function `c:"ggml_soft_max_ext"`
	view      function `c:"ggml_view_1d"`
	cont      function `c:"ggml_cont"`
	concat    function `c:"ggml_concat"`
	relu      function `c:"ggml_relu"`
	clamp     function `c:"ggml_clamp"`
	argmax    function `c:"ggml_argmax"`
	argsort   function `c:"ggml_argsort"`

	schedulerAllocate function `c:"ggml_backend_sched_alloc_graph"`
	schedulerCallback function `c:"ggml_backend_sched_set_eval_callback"`

	bufferIsHost function `c:"ggml_backend_buffer_is_host"`
	bufferType   function `c:"ggml_backend_buffer_get_type"`
	bufferUsage  function `c:"ggml_backend_buffer_get_usage"`
	bufferBase   function `c:"ggml_backend_buffer_get_base"`
	bufferAlign  function `c:"ggml_backend_buffer_get_alignment"`
	bufferFree   function `c:"ggml_backend_buffer_free"`
	buftAlloc    function `c:"ggml_backend_buft_alloc_buffer"`
	buftDevice   function `c:"ggml_backend_buft_get_device"`
	buftIsHost   function `c:"ggml_backend_buft_is_host"`
	buftName     function `c:"ggml_backend_buft_name"`
	viewInit     function `c:"ggml_backend_view_init"`
	tensorAlloc  function `c:"ggml_backend_tensor_alloc"`
	tensorGet    function `c:"ggml_backend_tensor_get"`
	tensorSet    function `c:"ggml_backend_tensor_set"`

	deviceName        function `c:"ggml_backend_dev_name"`
	deviceDescription function `c:"ggml_backend_dev_description"`
	deviceMemory      function `c:"ggml_backend_dev_memory"`
	deviceType        function `c:"ggml_backend_dev_type"`
	deviceBufferType  function `c:"ggml_backend_dev_buffer_type"`
	deviceRegistry    function `c:"ggml_backend_dev_backend_reg"`
	deviceSupports    function `c:"ggml_backend_dev_supports_op"`
	deviceTakes       function `c:"ggml_backend_dev_supports_buft"`
	deviceInit        function `c:"ggml_backend_dev_init"`
	registryFunction  function `c:"ggml_backend_reg_get_proc_address"`
	backendCompute    function `c:"ggml_backend_graph_compute"`
	backendFree       function `c:"ggml_backend_free"`

	deviceCount    function `c:"ggml_backend_dev_count"`
	deviceGet      function `c:"ggml_backend_dev_get"`
	registryByName function `c:"ggml_backend_reg_by_name"`
	loadPlugin     function `c:"ggml_backend_load"`
	loadPlugins    function `c:"ggml_backend_load_all_from_path"`
}

// library is the one engine of this process.
var library handle

// Load opens the shared library at path, which is ggml or links to it, and
// checks its layouts. A process loads one library, before any other call here.
func Load(path string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var err error
	if library, err = open(path); err != nil {
		return fmt.Errorf("cannot load the engine: %w", err)
	}
	if err := bind(&c); err != nil {
		return err
	}
	return checkLayout()
}

// Symbol returns the address of a function of the loaded library, or nil.
func Symbol(name string) unsafe.Pointer { return library.lookup(name).address }

// bind fills a struct of functions from the loaded library.
func bind[T any](functions *T) error {
	if missing := bindFrom(library, functions); missing != "" {
		return unsupported("it lacks %s", missing)
	}
	return nil
}

// bindFrom fills a struct of functions from lib, and lists those that it lacks.
func bindFrom[T any](lib handle, functions *T) string {
	var missing []string
	for field := range reflect.TypeFor[T]().Fields() {
		f := lib.lookup(field.Tag.Get("c"))
		if !f.present() {
			missing = append(missing, field.Tag.Get("c"))
		}
		*(*function)(unsafe.Add(unsafe.Pointer(functions), field.Offset)) = f
	}
	list := strings.Join(missing[:min(len(missing), 3)], ", ")
	if len(missing) > 3 {
		list += fmt.Sprintf(" and %d more functions", len(missing)-3)
	}
	return list
}

func unsupported(format string, args ...any) error {
	reason := fmt.Sprintf(format, args...)
	return fmt.Errorf("%w: %s; use b5649 or later, or a fork that keeps its ABI", ErrUnsupported, reason)
}
