//go:build cgo

// Package ggml binds a llama.cpp that is loaded at run time, without its
// headers. All of rangeprof's unsafe and cgo code for the engine is here.
//
// Nothing is keyed on a version, since forks have none that means anything.
// Functions are looked up by name, operations and types are known by the
// names that the library gives them, and each struct layout is checked against
// the library's own behaviour before it is used. A library that fails a check
// is refused with [ErrUnsupported].
//
// ggml aborts the process on what it dislikes, so programs that must survive
// that use this package in a child process.
package ggml
