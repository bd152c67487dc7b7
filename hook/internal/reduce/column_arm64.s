//go:build cgo

#include "textflag.h"

// SUM leaves the sum of the lanes of V8 in F0. It overwrites R3 and F1.
#define SUM \
	VMOV  V8.S[0], R3 \
	FMOVS R3, F0      \
	VMOV  V8.S[1], R3 \
	FMOVS R3, F1      \
	FADDS F1, F0      \
	VMOV  V8.S[2], R3 \
	FMOVS R3, F1      \
	FADDS F1, F0      \
	VMOV  V8.S[3], R3 \
	FMOVS R3, F1      \
	FADDS F1, F0

// ONES fills V15 with 1.0, so that a multiply-add by it is an add.
#define ONES \
	MOVW $0x3f800000, R3 \
	VDUP R3, V15.S4

// func maxSquaresVector(x []float32) (bits uint32, squares float32)
TEXT ·maxSquaresVector(SB), NOSPLIT, $0-32
	MOVD x_base+0(FP), R0
	MOVD x_len+8(FP), R1
	MOVW $0x7fffffff, R3
	VDUP R3, V14.S4              // every bit but the sign
	VEOR V4.B16, V4.B16, V4.B16  // maxima
	VEOR V8.B16, V8.B16, V8.B16  // V8 to V11: sums of squares
	VEOR V9.B16, V9.B16, V9.B16
	VEOR V10.B16, V10.B16, V10.B16
	VEOR V11.B16, V11.B16, V11.B16

half:
	VLD1.P 64(R0), [V0.S4, V1.S4, V2.S4, V3.S4]
	VAND   V14.B16, V0.B16, V0.B16
	VAND   V14.B16, V1.B16, V1.B16
	VAND   V14.B16, V2.B16, V2.B16
	VAND   V14.B16, V3.B16, V3.B16
	VFMLA  V0.S4, V0.S4, V8.S4
	VFMLA  V1.S4, V1.S4, V9.S4
	VFMLA  V2.S4, V2.S4, V10.S4
	VFMLA  V3.S4, V3.S4, V11.S4
	VUMAX  V1.S4, V0.S4, V0.S4
	VUMAX  V3.S4, V2.S4, V2.S4
	VUMAX  V2.S4, V0.S4, V0.S4
	VUMAX  V0.S4, V4.S4, V4.S4
	SUBS   $16, R1
	BNE    half

	VEXT  $8, V4.B16, V4.B16, V5.B16
	VUMAX V5.S4, V4.S4, V4.S4
	VEXT  $4, V4.B16, V4.B16, V5.B16
	VUMAX V5.S4, V4.S4, V4.S4
	VMOV  V4.S[0], R3
	MOVW  R3, bits+24(FP)

	ONES
	VFMLA V15.S4, V9.S4, V8.S4
	VFMLA V15.S4, V10.S4, V8.S4
	VFMLA V15.S4, V11.S4, V8.S4
	SUM
	FMOVS F0, squares+28(FP)
	RET

// func blockSumsVector(sums, x []float32)
TEXT ·blockSumsVector(SB), NOSPLIT, $0-48
	MOVD sums_base+0(FP), R2
	MOVD sums_len+8(FP), R1
	MOVD x_base+24(FP), R0
	ONES

block:
	VLD1.P  64(R0), [V8.S4, V9.S4, V10.S4, V11.S4]
	VLD1.P  64(R0), [V4.S4, V5.S4, V6.S4, V7.S4]
	VFMLA   V15.S4, V4.S4, V8.S4
	VFMLA   V15.S4, V5.S4, V9.S4
	VFMLA   V15.S4, V6.S4, V10.S4
	VFMLA   V15.S4, V7.S4, V11.S4
	VFMLA   V15.S4, V9.S4, V8.S4
	VFMLA   V15.S4, V11.S4, V10.S4
	VFMLA   V15.S4, V10.S4, V8.S4
	SUM
	FMOVS.P F0, 4(R2)
	SUBS    $1, R1
	BNE     block
	RET
