//go:build cgo

package gpu

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
*/
import "C"

import (
	"os"
	"unsafe"
)

// LoaderVariable names a Vulkan loader for Open to use if the system has none.
const LoaderVariable = "RANGEPROF_VULKAN_LOADER"

// loadVulkan makes sure of a loader. The WebGPU library asks for one by its bare name, which
// also finds one that this process has loaded by its path.
func loadVulkan() {
	spare := os.Getenv(LoaderVariable)
	if spare != "" && !loadLibrary("libvulkan.so.1") {
		loadLibrary(spare)
	}
}

func loadLibrary(name string) (loaded bool) {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.dlopen(text, C.RTLD_NOW|C.RTLD_LOCAL) != nil
}
