// Applies exact.wgsl to triples of operands.

@group(0) @binding(0) var<uniform> count: u32;
@group(0) @binding(1) var<storage> operands: array<u32>;
@group(0) @binding(2) var<storage, read_write> result: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < count {
        let at = 3u * id.x;
        result[at] = exact_fma(operands[at], operands[at + 1u], operands[at + 2u]);
        result[at + 1u] = exact_div(operands[at], operands[at + 1u]);
        result[at + 2u] = exact_sqrt(operands[at]);
    }
}
