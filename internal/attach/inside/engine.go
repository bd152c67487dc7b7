//go:build cgo

package inside

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook/ggml"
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

// loadedLibrary returns the file of a library that this process has loaded, or "".
func loadedLibrary(stem string) string {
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
		path := loadedLibrary("ggml")
		if path == "" {
			path = base
			if beside, _ := filepath.Glob(filepath.Join(filepath.Dir(base), "libggml.so*")); len(beside) > 0 {
				path = beside[0]
			}
		}
		engine.library = cmp.Or(loadedLibrary("llama"), path)
		engine.err = ggml.Load(path)
	})
	if engine.err == nil && ggml.Symbol("ggml_backend_sched_set_eval_callback") != setter {
		return "", errors.New("a process has two copies of ggml, and only one can be watched")
	}
	return engine.library, engine.err
}
