//go:build cgo

package inside

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A mapping is a file in this process's memory.
type mapping struct {
	from, to uintptr
	path     string
}

func mappings() (list []mapping) {
	text, _ := os.ReadFile("/proc/self/maps") // without it less is known
	for line := range strings.Lines(string(text)) {
		var m mapping
		span, path, isFile := strings.Cut(line, "/")
		if _, err := fmt.Sscanf(span, "%x-%x", &m.from, &m.to); err == nil && isFile {
			m.path = "/" + strings.TrimSuffix(path, "\n")
			list = append(list, m)
		}
	}
	return list
}

// loaded returns the file of a library that this process has loaded, or "".
func loaded(stem string) string {
	// A Python wheel adds a hash to the names of the libraries that it bundles.
	name := regexp.MustCompile(`/lib` + stem + `(-[0-9a-f]{8})?\.so[^/]*$`)
	for _, m := range mappings() {
		if name.MatchString(m.path) {
			return m.path
		}
	}
	return ""
}

var engine struct {
	once    sync.Once
	library string
	err     error
}

// bindEngine binds the ggml that has the scheduler, and returns the library that
// identifies it. Base is the scheduler's library and setter one of its functions.
func bindEngine(base string, setter unsafe.Pointer) (library string, err error) {
	engine.once.Do(func() {
		// The list of devices is in libggml, which links to the scheduler's library.
		beside, _ := filepath.Glob(filepath.Join(filepath.Dir(base), "libggml.so*"))
		path := cmp.Or(loaded("ggml"), append(beside, base)[0])
		engine.library, engine.err = cmp.Or(loaded("llama"), path), ggml.Load(path)
	})
	if engine.err == nil && ggml.Symbol("ggml_backend_sched_set_eval_callback") != setter {
		return "", errors.New("a process has two copies of ggml, and only one can be watched")
	}
	return engine.library, engine.err
}

// modelOf returns the GGUF file that a graph's weights come from, or nil: the one
// that they are mapped from, or else that of llama.cpp's -m or its variable, if it
// has them.
func modelOf(nodes []*ggml.Tensor) (path string, model *gguf.Model) {
	var weights []*ggml.Tensor
	for _, n := range nodes {
		if t := n.Src[0]; t != nil && t.Op() == "NONE" && t.Buffer.HoldsWeights() {
			weights = append(weights, t)
		}
	}
	var candidates []string
	for _, m := range mappings() {
		if slices.ContainsFunc(weights, func(t *ggml.Tensor) bool { return m.from <= t.Data && t.Data < m.to && t.Buffer.IsHost() }) {
			candidates = append(candidates, m.path)
		}
	}
	for i, arg := range slices.Backward(os.Args) { // the last one prevails
		if (arg == "-m" || arg == "--model") && i+1 < len(os.Args) {
			candidates = append(candidates, os.Args[i+1])
		}
	}
	for _, path := range append(candidates, os.Getenv("LLAMA_ARG_MODEL")) {
		// A pipe or a device is the program's to read.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if model, err := gguf.Open(path); err == nil && holds(model, weights) {
			path, _ = filepath.Abs(model.Files[0]) // only the current folder's loss can fail it
			return path, model
		}
	}
	return "", nil
}

// readings has one reading of each model's weights, which all of its contexts share.
var readings struct {
	sync.Mutex
	byPath map[string]*hook.Weights
}

// weightsOf returns the reading of a model that the program has loaded, or nil for nil.
func weightsOf(model *gguf.Model) *hook.Weights {
	if model == nil {
		return nil
	}
	readings.Lock()
	defer readings.Unlock()
	if readings.byPath == nil {
		readings.byPath = map[string]*hook.Weights{}
	}
	path := model.Files[0]
	if readings.byPath[path] == nil {
		readings.byPath[path] = hook.ReadWeights(hook.Files{model}, runtime.GOMAXPROCS(0))
	}
	return readings.byPath[path]
}

// holds reports whether the model has some of the weights, and none in another shape.
func holds(model *gguf.Model, weights []*ggml.Tensor) (some bool) {
	for _, t := range weights {
		if stored, ok := model.Tensor(t.Name()); ok {
			if ggml.Type(stored.Type) != t.Type || int(stored.Shape[0]) != t.Ne[0] {
				return false
			}
			some = true
		}
	}
	return some
}
