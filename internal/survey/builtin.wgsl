// Applies an expression to pairs of operands, which no compiler can foresee.

@group(0) @binding(0) var<uniform> count: u32;
@group(0) @binding(1) var<storage> operands: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < count {
        result[id.x] = apply(operands[id.x].x, operands[id.x].y);
    }
}
