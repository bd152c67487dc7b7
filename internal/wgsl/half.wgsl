// f16 in integer arithmetic. A compiler may remove a round trip through
// pack2x16float, as NVIDIA's does, and WGSL leaves its overflow open.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const HALF_MAX = 0x477fe000u; // 65504

// Returns value * 2^shift rounded to f16, ties to even. Both are the bits of an
// f32. An overflow gives the magnitude `overflow`. With a shift of at most 100,
// f32's subnormals round to zero.
fn narrow(value: u32, shift: i32, overflow: u32) -> u32 {
    let sign = value & SIGN;
    let magnitude = value & ~SIGN;
    let exponent = i32(magnitude >> 23u) - 127 + shift;
    let significand = (magnitude & 0x7fffffu) | 0x800000u;
    // f16 has 13 bits fewer, and loses one more for each binade below 2^-14.
    let lost = u32(13 + clamp(-14 - exponent, 0, 12));
    let odd = (significand >> lost) & 1u;
    let kept = ((significand + (1u << (lost - 1u)) - 1u + odd) >> lost) << lost;
    // The leading bit of kept, and any carry, add to the exponent.
    var rounded = select((u32(min(exponent, 16) + 126) << 23u) + kept, 0u, kept == 0u);
    rounded = select(rounded, overflow, rounded > HALF_MAX);
    return select(sign | rounded, value, magnitude >= INFINITY);
}

fn narrow4(v: vec4u, shift: i32, overflow: u32) -> vec4u {
    return vec4(narrow(v.x, shift, overflow), narrow(v.y, shift, overflow),
                narrow(v.z, shift, overflow), narrow(v.w, shift, overflow));
}

// Returns the bits of the f32 that equals the f16 in the low 16 bits.
fn widen(half: u32) -> u32 {
    let magnitude = half & 0x7fffu;
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    let rebias = select(127u - 15u, 255u - 31u, magnitude >= 0x7c00u) << 23u;
    return ((half & 0x8000u) << 16u) | select((magnitude << 13u) + rebias, subnormal, magnitude < 0x400u);
}
