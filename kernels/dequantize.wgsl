// Expands rows of ggml weights to f32, four weights in each invocation, padded
// with zeros to whole steps of the matmul. The layouts are ggml-common.h's.
// Every product here is exact, so fusing cannot change a bit.

struct Params {
    k: u32,
    stride: u32, // vec4s in a padded row
    row_bytes: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> weights: array<vec4u>;

// Each of these returns the bits of weights i to i + 3 of the row at `row`.

fn read_f32(row: u32, i: u32) -> vec4u {
    let at = row / 4u + i;
    return vec4(packed[at], packed[at + 1u], packed[at + 2u], packed[at + 3u]);
}

fn read_f16(row: u32, i: u32) -> vec4u {
    let v = shorts_at(row + 2u * i);
    return vec4(widen(v.x), widen(v.y), widen(v.z), widen(v.w));
}

fn read_bf16(row: u32, i: u32) -> vec4u {
    return shorts_at(row + 2u * i) << vec4(16u);
}

fn read_q4_0(row: u32, i: u32) -> vec4u {
    let block = row + i / 32u * 18u;
    let levels = bits_at(block + 2u + i % 16u, i % 32u / 16u * 4u, 4u);
    return bitcast<vec4u>(vec4f(vec4i(levels) - 8) * half_at(block));
}

fn read_q8_0(row: u32, i: u32) -> vec4u {
    let block = row + i / 32u * 34u;
    let levels = bits_at(block + 2u + i % 32u, 0u, 8u) ^ vec4(128u);
    return bitcast<vec4u>(vec4f(vec4i(levels) - 128) * half_at(block));
}

// Q4_K and Q5_K give each group of 32 a 6-bit step and drop, packed in 12 bytes.
fn scale_group(block: u32, group: u32, levels: vec4u) -> vec4u {
    let at = block + 4u + group % 4u;
    let early = vec2(byte_at(at), byte_at(at + 4u));
    let nibbles = (vec2(byte_at(at + 8u)) >> vec2(0u, 4u)) & vec2(15u);
    let late = nibbles | ((early >> vec2(6u)) << vec2(4u));
    let scales = vec2f(select(late, early & vec2(63u), group < 4u)) * vec2(half_at(block), half_at(block + 2u));
    return bitcast<vec4u>(scales.x * vec4f(levels) - scales.y);
}

fn read_q4_K(row: u32, i: u32) -> vec4u {
    let block = row + i / 256u * 144u;
    let group = i % 256u / 32u;
    return scale_group(block, group, bits_at(block + 16u + group / 2u * 32u + i % 32u, group % 2u * 4u, 4u));
}

fn read_q5_K(row: u32, i: u32) -> vec4u {
    let block = row + i / 256u * 176u;
    let group = i % 256u / 32u;
    let low = bits_at(block + 48u + group / 2u * 32u + i % 32u, group % 2u * 4u, 4u);
    return scale_group(block, group, low + 16u * bits_at(block + 16u + i % 32u, group, 1u));
}

fn read_q6_K(row: u32, i: u32) -> vec4u {
    let block = row + i / 256u * 210u;
    let side = i % 256u / 128u;
    let low = bits_at(block + side * 64u + i % 64u, i % 128u / 64u * 4u, 4u);
    let high = bits_at(block + 128u + side * 32u + i % 32u, i % 128u / 32u * 2u, 2u);
    let scale = i32(byte_at(block + 192u + i % 256u / 16u) ^ 128u) - 128;
    return bitcast<vec4u>(half_at(block + 208u) * f32(scale) * vec4f(vec4i(low + 16u * high) - 32));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < params.stride {
        let inside = 4u * id.x + vec4(0u, 1u, 2u, 3u) < vec4(params.k);
        weights[id.y * params.stride + id.x] = select(vec4(0u), read(id.y * params.row_bytes, 4u * id.x), inside);
    }
}
