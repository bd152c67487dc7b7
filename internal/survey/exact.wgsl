// IEEE 754 arithmetic on the bits of f32, in integers. WGSL lets an adapter fuse
// or not, flush subnormals, and be some units off in a quotient or a root.

const ONE = 0x3f800000u;
const NAN = 0x7fc00000u;

// A magnitude as significand * 2^exponent, with bit 23 the significand's first.
struct Parts {
    significand: u32,
    exponent: i32,
}

fn is_zero(x: u32) -> bool { return (x & ~SIGN) == 0u; }
fn is_inf(x: u32) -> bool { return (x & ~SIGN) == INFINITY; }
fn is_nan(x: u32) -> bool { return (x & ~SIGN) > INFINITY; }

fn parts(x: u32) -> Parts {
    let biased = (x & ~SIGN) >> 23u;
    let significand = (x & 0x7fffffu) | select(0x800000u, 0u, biased == 0u);
    let up = 23u - firstLeadingBit(significand | 1u);
    return Parts(significand << up, i32(max(biased, 1u)) - 150 - i32(up));
}

// A 64-bit integer is a vec2u, its low word first. Shifting it right sets the
// last bit if any was lost, which is all that rounding needs of them.
fn shift_right(x: vec2u, by: u32) -> vec2u {
    let words = select(x, vec2(x.y | u32(x.x != 0u), 0u), by >= 32u);
    let n = select(by % 32u, 31u, by >= 64u);
    let lost = (words << vec2(31u - n)) << vec2(1u);
    return vec2((words.x >> n) | lost.y | u32(lost.x != 0u), words.y >> n);
}

// Rounds significand * 2^exponent, ties to even. An inexact significand has at
// least 26 bits, and its last is set.
fn round_to_f32(significand: u32, exponent: i32) -> u32 {
    let top = firstLeadingBit(significand | 1u);
    let biased = exponent + i32(top) + 127;
    let guarded = shift_right(vec2(significand << (31u - top), 0u), u32(6 + max(0, 1 - biased))).x;
    let kept = (guarded + 1u + ((guarded >> 2u) & 1u)) >> 2u;
    return select(min((u32(clamp(biased, 1, 255) - 1) << 23u) + kept, INFINITY), 0u, significand == 0u);
}

// Returns a * b + c, rounded once.
fn exact_fma(a: u32, b: u32, c: u32) -> u32 {
    let sign = (a ^ b) & SIGN;
    let opposite = sign != (c & SIGN);
    let no_product = is_zero(a) || is_zero(b);
    let infinite = is_inf(a) || is_inf(b);
    if is_nan(a) || is_nan(b) || is_nan(c) || (infinite && (no_product || (is_inf(c) && opposite))) {
        return NAN;
    }
    if infinite {
        return sign | INFINITY;
    }
    if no_product || is_inf(c) {
        return select(c, c & sign, is_zero(c));
    }
    // Both terms are put just under 2^62, and then on the larger exponent.
    let x = parts(a);
    let y = parts(b);
    let z = parts(c);
    let left = x.significand << 7u;
    let right = y.significand << 7u;
    let low = (left & 0xffffu) * (right & 0xffffu);
    let middle = (left >> 16u) * (right & 0xffffu) + (left & 0xffffu) * (right >> 16u) + (low >> 16u);
    let product_exponent = x.exponent + y.exponent - 14;
    let addend_exponent = select(z.exponent - 38, product_exponent, is_zero(c));
    let exponent = max(product_exponent, addend_exponent);
    let high = (left >> 16u) * (right >> 16u) + (middle >> 16u);
    let p = shift_right(vec2(left * right, high), u32(exponent - product_exponent));
    let q = shift_right(vec2(0u, z.significand << 6u), u32(exponent - addend_exponent));

    let addend_wins = q.y > p.y || (q.y == p.y && q.x > p.x);
    let large = select(p, q, addend_wins);
    let small = select(q, p, addend_wins);
    let carry = vec2(0u, u32(large.x > ~small.x));
    let borrow = vec2(0u, u32(large.x < small.x));
    let sum = select(large + small + carry, large - small - borrow, opposite);
    if (sum.x | sum.y) == 0u {
        return 0u;
    }
    let excess = select(firstLeadingBit(sum.y) + 1u, 0u, sum.y == 0u);
    return select(sign, c & SIGN, addend_wins) | round_to_f32(shift_right(sum, excess).x, exponent + i32(excess));
}

fn exact_mul(a: u32, b: u32) -> u32 { return exact_fma(a, b, SIGN); }
fn exact_add(a: u32, b: u32) -> u32 { return exact_fma(a, ONE, b); }

fn exact_div(a: u32, b: u32) -> u32 {
    let sign = (a ^ b) & SIGN;
    if is_nan(a) || is_nan(b) || (is_zero(a) && is_zero(b)) || (is_inf(a) && is_inf(b)) {
        return NAN;
    }
    if is_inf(a) || is_zero(b) || is_inf(b) {
        return sign | select(INFINITY, 0u, is_inf(b));
    }
    let x = parts(a);
    let y = parts(b);
    var quotient = 0u;
    var rest = x.significand;
    for (var i = 0u; i < 28u; i++) {
        let fits = rest >= y.significand;
        quotient = 2u * quotient + u32(fits);
        rest = 2u * select(rest, rest - y.significand, fits);
    }
    return sign | round_to_f32(quotient | u32(rest != 0u), x.exponent - y.exponent - 27);
}

fn exact_sqrt(a: u32) -> u32 {
    if is_zero(a) || a >= INFINITY {
        return select(NAN, a, is_zero(a) || a == INFINITY);
    }
    // The exponent is made even. Each round takes two bits from the top of
    // `digits`, so that the root is that of digits * 2^24.
    let x = parts(a);
    let up = 8 - (x.exponent & 1);
    var digits = x.significand << u32(up);
    var root = 0u;
    var rest = 0u;
    for (var i = 0u; i < 28u; i++) {
        rest = 4u * rest + (digits >> 30u);
        digits <<= 2u;
        let fits = rest > 4u * root;
        rest = select(rest, rest - 4u * root - 1u, fits);
        root = 2u * root + u32(fits);
    }
    return round_to_f32(root | u32(rest != 0u), (x.exponent - up - 24) / 2);
}
