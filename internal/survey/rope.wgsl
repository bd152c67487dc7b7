// RoPE in NeoX's layout: each invocation turns values i and i + pairs of one
// token by position * base^(-i / pairs).

struct Params {
    pairs: u32,
    step: f32, // -1 / pairs
    base: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> positions: array<u32>;
@group(0) @binding(2) var<storage> values: array<f32>;
@group(0) @binding(3) var<storage, read_write> result: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= params.pairs {
        return;
    }
    let angle = f32(positions[id.y]) * pow(params.base, f32(id.x) * params.step);
    let first = 2u * params.pairs * id.y + id.x;
    let second = first + params.pairs;
    result[first] = values[first] * cos(angle) - values[second] * sin(angle);
    result[second] = values[first] * sin(angle) + values[second] * cos(angle);
}
