// Quantizes one block of 32 to Q8_0 in each invocation, rounding as ggml's
// quantize_row_q8_0_ref does. A block comes out as floats: its scale, then its levels.

@group(0) @binding(0) var<uniform> blocks: u32;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= blocks {
        return;
    }
    var largest = 0u;
    for (var i = 0u; i < 32u; i++) {
        largest = max(largest, values[32u * id.x + i] & ~SIGN);
    }
    let d = exact_div(largest, bitcast<u32>(127.0f));
    let inverse = select(exact_div(ONE, d), 0u, d == 0u);
    result[33u * id.x] = bitcast<f32>(narrow(d, 0, INFINITY));
    for (var i = 0u; i < 32u; i++) {
        // C's roundf takes a tie away from zero, and WGSL's round to even.
        let x = bitcast<f32>(exact_mul(values[32u * id.x + i], inverse));
        result[33u * id.x + 1u + i] = trunc(x) + select(0.0, sign(x), abs(x - trunc(x)) >= 0.5);
    }
}
