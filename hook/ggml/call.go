//go:build cgo

package ggml

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

typedef uintptr_t word;

// x86-64 and arm64 assign integer and float arguments separately and let a
// callee ignore the ones that it does not have, so one signature serves every
// function of scalars.
static word call_scalars(void *f, word a, word b, word c, word d, word e, word g, word h, word i, float x, float y) {
	return ((word (*)(word, word, word, word, word, word, word, word, float, float))f)(a, b, c, d, e, g, h, i, x, y);
}

// Both also pass and return a struct of more than 16 bytes in memory, where a
// callee touches only as much as it knows of. So one oversized struct stands
// for any that llama.cpp takes by value.
typedef struct { word words[64]; } blob;

static void call_returning_struct(void *f, blob *out) { *out = ((blob (*)(void))f)(); }
static word call_struct(void *f, blob *s) { return ((word (*)(blob))f)(*s); }
static word call_word_struct(void *f, word a, blob *s) { return ((word (*)(word, blob))f)(a, *s); }
static word call_words_struct(void *f, word a, word b, blob *s) { return ((word (*)(word, word, blob))f)(a, b, *s); }
static word call_four_words_struct(void *f, word a, word b, word c, word d, blob *s) {
	return ((word (*)(word, word, word, word, blob))f)(a, b, c, d, *s);
}
*/
import "C"

import (
	"errors"
	"unsafe"
)

// A function is the address of a C function, or nil if the library lacks it.
type function struct{ address unsafe.Pointer }

// A word is a C function's result: an integer, a bool or a pointer.
type word uintptr

func (w word) int() int   { return int(int32(w)) }
func (w word) bool() bool { return uint8(w) != 0 }

func (w word) pointer() unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&w)) }
func (w word) tensor() *Tensor         { return (*Tensor)(w.pointer()) }
func (w word) string() string          { return C.GoString((*C.char)(w.pointer())) }

// A blob holds a struct that is passed by value.
type blob [64]uint64

func (f function) present() bool { return f.address != nil }

//go:uintptrescapes
func (f function) call(args ...uintptr) word { return f.callFloats(0, 0, args...) }

// callFloats passes x and y as the function's first two float arguments,
// wherever those stand among the others.
//
//go:uintptrescapes
func (f function) callFloats(x, y float32, args ...uintptr) word {
	var a [8]C.word
	for i, arg := range args {
		a[i] = C.word(arg)
	}
	return word(C.call_scalars(f.address, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], C.float(x), C.float(y)))
}

func (f function) callReturningStruct() *blob {
	var out blob
	C.call_returning_struct(f.address, out.c())
	return &out
}

func (f function) callStruct(s *blob) word { return word(C.call_struct(f.address, s.c())) }

//go:uintptrescapes
func (f function) callWordStruct(a uintptr, s *blob) word {
	return word(C.call_word_struct(f.address, C.word(a), s.c()))
}

//go:uintptrescapes
func (f function) callWordsStruct(a, b uintptr, s *blob) word {
	return word(C.call_words_struct(f.address, C.word(a), C.word(b), s.c()))
}

func (f function) callFourWordsStruct(a [4]uintptr, s *blob) word {
	return word(C.call_four_words_struct(f.address, C.word(a[0]), C.word(a[1]), C.word(a[2]), C.word(a[3]), s.c()))
}

func (b *blob) c() *C.blob { return (*C.blob)(unsafe.Pointer(b)) }

// cString returns s with a final NUL, for a call that does not keep it.
func cString(s string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(s), 0)[0]) }

// cArray copies values to C memory, where the engine may keep them for as long
// as it likes. It is for the few small arrays of a run, and is never freed.
func cArray[T any](values []T) uintptr {
	p := C.calloc(C.size_t(len(values)+1), C.size_t(unsafe.Sizeof(values[0])))
	copy(unsafe.Slice((*T)(p), len(values)), values)
	return uintptr(p)
}

// getenv is the environment as the engine sees it. Go's copy lacks what C has set.
func getenv(name string) string { return C.GoString(C.getenv((*C.char)(cString(name)))) }

func flag(b bool) uintptr {
	if b {
		return 1
	}
	return 0
}

// A handle is an open shared library, with those that it depends on.
type handle struct{ p unsafe.Pointer }

// open must run on a locked thread, since dlerror is per thread.
func open(path string) (handle, error) {
	p := C.dlopen((*C.char)(cString(path)), C.RTLD_NOW|C.RTLD_LOCAL)
	if p == nil {
		return handle{}, errors.New(C.GoString(C.dlerror()))
	}
	return handle{p}, nil
}

func (h handle) lookup(name string) function {
	return function{C.dlsym(h.p, (*C.char)(cString(name)))}
}
