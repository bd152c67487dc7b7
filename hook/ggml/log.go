//go:build cgo

package ggml

/*
#include <stdint.h>

extern void rangeprofLog(int level, char *text, uintptr_t handle);
*/
import "C"

import (
	"os"
	"runtime/cgo"
	"strings"
	"sync"
	"unsafe"
)

type logCopy struct {
	sync.Mutex
	text strings.Builder
}

// withLog returns what the engine logs while f runs. That goes to stderr too, as always.
func withLog(f func()) string {
	var log logCopy
	handle := cgo.NewHandle(&log)
	defer handle.Delete()
	llama.setLog.call(uintptr(C.rangeprofLog), uintptr(handle))
	f()
	llama.setLog.call(0, 0)
	return log.text.String()
}

//export rangeprofLog
func rangeprofLog(_ C.int, text *C.char, handle C.uintptr_t) {
	log := cgo.Handle(handle).Value().(*logCopy)
	line := word(unsafe.Pointer(text)).string()
	log.Lock()
	defer log.Unlock()
	log.text.WriteString(line)
	_, _ = os.Stderr.WriteString(line)
}
