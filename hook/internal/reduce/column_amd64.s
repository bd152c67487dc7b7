//go:build cgo

#include "textflag.h"

// func maxSquaresVector(x []float32) (bits uint32, squares float32)
TEXT ·maxSquaresVector(SB), NOSPLIT, $0-32
	MOVQ     x_base+0(FP), SI
	MOVQ     x_len+8(FP), CX
	VPCMPEQD Y14, Y14, Y14
	VPSRLD   $1, Y14, Y14 // every bit but the sign
	VPXOR    Y4, Y4, Y4   // Y4, Y5: maxima
	VPXOR    Y5, Y5, Y5
	VPXOR    Y8, Y8, Y8   // Y8 to Y11: sums of squares
	VPXOR    Y9, Y9, Y9
	VPXOR    Y10, Y10, Y10
	VPXOR    Y11, Y11, Y11

block:
	VPAND       (SI), Y14, Y0
	VPAND       32(SI), Y14, Y1
	VPAND       64(SI), Y14, Y2
	VPAND       96(SI), Y14, Y3
	VFMADD231PS Y0, Y0, Y8
	VFMADD231PS Y1, Y1, Y9
	VFMADD231PS Y2, Y2, Y10
	VFMADD231PS Y3, Y3, Y11
	VPMAXUD     Y0, Y4, Y4
	VPMAXUD     Y1, Y5, Y5
	VPMAXUD     Y2, Y4, Y4
	VPMAXUD     Y3, Y5, Y5
	ADDQ        $128, SI
	SUBQ        $32, CX
	JNZ         block

	VPMAXUD      Y5, Y4, Y4
	VEXTRACTI128 $1, Y4, X5
	VPMAXUD      X5, X4, X4
	VPSHUFD      $0x4e, X4, X5
	VPMAXUD      X5, X4, X4
	VPSHUFD      $0xb1, X4, X5
	VPMAXUD      X5, X4, X4
	VMOVD        X4, AX
	MOVL         AX, bits+24(FP)

	VADDPS       Y9, Y8, Y8
	VADDPS       Y11, Y10, Y10
	VADDPS       Y10, Y8, Y8
	VEXTRACTF128 $1, Y8, X9
	VADDPS       X9, X8, X8
	VHADDPS      X8, X8, X8
	VHADDPS      X8, X8, X8
	VMOVSS       X8, squares+28(FP)
	VZEROUPPER
	RET

// func blockSumsVector(sums, x []float32)
TEXT ·blockSumsVector(SB), NOSPLIT, $0-48
	MOVQ sums_base+0(FP), DI
	MOVQ sums_len+8(FP), CX
	MOVQ x_base+24(FP), SI

block:
	VMOVUPS      (SI), Y0
	VMOVUPS      32(SI), Y1
	VADDPS       64(SI), Y0, Y0
	VADDPS       96(SI), Y1, Y1
	VADDPS       Y1, Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VADDPS       X1, X0, X0
	VMOVHLPS     X0, X0, X1
	VADDPS       X1, X0, X0
	VMOVSHDUP    X0, X1
	VADDSS       X1, X0, X0
	VMOVSS       X0, (DI)
	ADDQ         $128, SI
	ADDQ         $4, DI
	DECQ         CX
	JNZ          block
	VZEROUPPER
	RET
