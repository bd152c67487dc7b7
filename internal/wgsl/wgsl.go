// Package wgsl holds the functions that shaders share. WGSL has no imports, so
// a shader's text is joined from these and its own.
package wgsl

import _ "embed" // for the sources

var (
	// Half has narrow and widen: f16 in integer arithmetic.
	//
	//go:embed half.wgsl
	Half string

	// Packed binds ggml's blocks at 1 and reads their fields. It needs Half.
	//
	//go:embed packed.wgsl
	Packed string
)
