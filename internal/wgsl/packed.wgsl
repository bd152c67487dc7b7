// Reads the fields of ggml's blocks, which do not keep to whole words.

@group(0) @binding(1) var<storage> packed: array<u32>;

// Offsets count bytes, and every field of a block starts on an even one.
fn short_at(at: u32) -> u32 { return (packed[at / 4u] >> (8u * (at & 2u))) & 0xffffu; }
fn byte_at(at: u32) -> u32 { return (packed[at / 4u] >> (8u * (at & 3u))) & 0xffu; }
fn half_at(at: u32) -> f32 { return bitcast<f32>(widen(short_at(at))); }
fn shorts_at(at: u32) -> vec4u { return vec4(short_at(at), short_at(at + 2u), short_at(at + 4u), short_at(at + 6u)); }

// Returns `count` bits, from bit `first` up, of each of four bytes.
fn bits_at(at: u32, first: u32, count: u32) -> vec4u {
    let pairs = vec2(short_at(at), short_at(at + 2u));
    return (pairs.xxyy >> (first + vec4(0u, 8u, 0u, 8u))) & vec4((1u << count) - 1u);
}
