//go:build cgo

// Package interpose defines some of ggml's functions in the program, to do what llama.cpp's API cannot.
// Each passes the call on to ggml's own.
//
// That works where the dynamic linker prefers the program's definition, as on Linux. Elsewhere these
// are never called, and only time is lost.
package interpose
