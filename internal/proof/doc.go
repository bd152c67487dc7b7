// Package proof has what simulate, verify and compare find, and judges it. It
// needs no engine: package run does the inference, and package measure the
// arithmetic.
//
// The reference is the same model with every matmul done in f32 from
// dequantized weights. A proof that compared nothing, missed a site or ended
// early can fail, but never pass.
package proof
