#include "textflag.h"

// SPLAT defines eight copies of an f32, given by its bits.
#define SPLAT(name, bits) \
	DATA name+0(SB)/4, bits;  \
	DATA name+4(SB)/4, bits;  \
	DATA name+8(SB)/4, bits;  \
	DATA name+12(SB)/4, bits; \
	DATA name+16(SB)/4, bits; \
	DATA name+20(SB)/4, bits; \
	DATA name+24(SB)/4, bits; \
	DATA name+28(SB)/4, bits; \
	GLOBL name(SB), RODATA|NOPTR, $32

SPLAT(log2e<>, $0x3fb8aa3b) // 1/ln 2
SPLAT(ln2High<>, $0x3f317218) // the f32 nearest ln 2
SPLAT(ln2Low<>, $0xb102e308) // what that lacks
SPLAT(negligible<>, $0xc2700000) // as in logits.go
SPLAT(over5040<>, $0x39500d01) // 1/7!
SPLAT(over720<>, $0x3ab60b61) // 1/6!
SPLAT(over120<>, $0x3c088889) // 1/5!
SPLAT(over24<>, $0x3d2aaaab) // 1/4!
SPLAT(over6<>, $0x3e2aaaab) // 1/3!
SPLAT(over2<>, $0x3f000000) // 1/2!
SPLAT(over1<>, $0x3f800000) // 1/1!

// EXP sets e to e^x, and keep to all ones, where x is above negligible. Elsewhere both
// are 0. With x = n·ln 2 + r and |r| ≤ 0.35, Taylor's series of e^r to the 7th
// power is off by 5e-9, and 2^n is added to its exponent.
#define EXP(x, e, keep, n, r) \
	VCMPPS       $30, negligible<>(SB), x, keep; \
	VANDPS       keep, x, r;                \
	VMULPS       log2e<>(SB), r, n;         \
	VROUNDPS     $8, n, n;                  \
	VFNMADD231PS ln2High<>(SB), n, r;       \
	VFNMADD231PS ln2Low<>(SB), n, r;        \
	VMOVUPS      over5040<>(SB), e;         \
	VFMADD213PS  over720<>(SB), r, e;       \
	VFMADD213PS  over120<>(SB), r, e;       \
	VFMADD213PS  over24<>(SB), r, e;        \
	VFMADD213PS  over6<>(SB), r, e;         \
	VFMADD213PS  over2<>(SB), r, e;         \
	VFMADD213PS  over1<>(SB), r, e;         \
	VFMADD213PS  over1<>(SB), r, e;         \
	VCVTPS2DQ    n, n;                      \
	VPSLLD       $23, n, n;                 \
	VPADDD       n, e, e;                   \
	VANDPS       keep, e, e

// WIDEN adds eight f32, in y whose lower half is x, to four f64.
#define WIDEN(y, x, sum) \
	VCVTPS2PD    x, Y10;       \
	VEXTRACTF128 $1, y, X9;    \
	VCVTPS2PD    X9, Y9;       \
	VADDPD       Y9, Y10, Y10; \
	VADDPD       Y10, sum, sum

// TOTAL adds up the four f64 of y into the first of x, its lower half.
#define TOTAL(y, x) \
	VEXTRACTF128 $1, y, X0; \
	VADDPD       X0, x, x;  \
	VHADDPD      x, x, x

// func exponentialsVector(a, b []float32, aMax, bMax float32) (base, other, gap float64)
TEXT ·exponentialsVector(SB), NOSPLIT, $0-80
	MOVQ         a_base+0(FP), SI
	MOVQ         a_len+8(FP), CX
	MOVQ         b_base+24(FP), DI
	MOVSS        aMax+48(FP), X0
	MOVSS        bMax+52(FP), X1
	VBROADCASTSS X0, Y14
	VBROADCASTSS X1, Y15
	VXORPD       Y11, Y11, Y11
	VXORPD       Y12, Y12, Y12
	VXORPD       Y13, Y13, Y13

lanes:
	VMOVUPS (SI), Y0
	VMOVUPS (DI), Y1
	VSUBPS  Y14, Y0, Y0
	VSUBPS  Y15, Y1, Y1
	EXP(Y0, Y2, Y4, Y6, Y7)
	EXP(Y1, Y3, Y5, Y6, Y8)
	VSUBPS  Y1, Y0, Y0
	VANDPS  Y4, Y0, Y0
	VMULPS  Y2, Y0, Y0
	WIDEN(Y2, X2, Y11)
	WIDEN(Y3, X3, Y12)
	WIDEN(Y0, X0, Y13)
	ADDQ    $32, SI
	ADDQ    $32, DI
	SUBQ    $8, CX
	JNZ     lanes

	TOTAL(Y11, X11)
	TOTAL(Y12, X12)
	TOTAL(Y13, X13)
	VMOVSD X11, base+56(FP)
	VMOVSD X12, other+64(FP)
	VMOVSD X13, gap+72(FP)
	VZEROUPPER
	RET

// func largestVector(x []float32) (best, nan float32)
TEXT ·largestVector(SB), NOSPLIT, $0-32
	MOVQ    x_base+0(FP), SI
	MOVQ    x_len+8(FP), CX
	VMOVUPS (SI), Y0
	VXORPS  Y1, Y1, Y1

lanes:
	VMOVUPS (SI), Y2
	VMAXPS  Y2, Y0, Y0
	VSUBPS  Y2, Y2, Y2 // 0, or NaN for NaN and inf
	VORPS   Y2, Y1, Y1
	ADDQ    $32, SI
	SUBQ    $8, CX
	JNZ     lanes

	VEXTRACTF128 $1, Y0, X2
	VMAXPS       X2, X0, X0
	VPSHUFD      $0x4e, X0, X2
	VMAXPS       X2, X0, X0
	VPSHUFD      $0xb1, X0, X2
	VMAXPS       X2, X0, X0
	VMOVSS       X0, best+24(FP)

	VEXTRACTF128 $1, Y1, X2
	VORPS        X2, X1, X1
	VHADDPS      X1, X1, X1
	VHADDPS      X1, X1, X1
	VMOVSS       X1, nan+28(FP)
	VZEROUPPER
	RET
