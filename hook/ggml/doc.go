//go:build cgo

// Package ggml binds a llama.cpp that is loaded at run time, without its headers. All of rangeprof's unsafe and
// cgo code for the engine is here.
//
// Nothing depends on a version number, since forks have none that means anything. Functions are looked up by name,
// operations and types are known by the names that the library gives them, and each struct layout is checked
// against the library's own behaviour before it is used. A library that fails a check is refused with
// [ErrUnsupported].
//
// ggml aborts the process on a failed assertion, so a program that must survive one uses this package in a child.
//
//	library.go, call.go, callback.go       loading the library, and calls in both directions
//	layout.go, params.go                   checking ggml's structs, and finding the fields of llama.cpp's
//	tensor.go, types.go, graph.go          ggml's tensors, element types and graphs
//	stop.go                                whether a graph can be stopped at a node, and running a part of one
//	backend.go                             devices, backends and buffers
//	builder.go, standalone.go              small graphs of one's own
//	model.go, context.go, vocabulary.go    libllama
package ggml
