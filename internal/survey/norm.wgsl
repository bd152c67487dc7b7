// An RMS norm of one row in each workgroup, with every rounding pinned:
//     invocation t sums the squares of values t, t + THREADS, ... by fma
//     the upper half of those sums is added to the lower, until one is left
//     y = x * (1 / sqrt(sum / n + epsilon))
// If FUSED, y is then multiplied by a weight, as a separate kernel would.

struct Params {
    n: u32,
    epsilon: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>; // the weights, then the rows
@group(0) @binding(2) var<storage, read_write> result: array<u32>;

var<workgroup> sums: array<u32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = (group.x + 1u) * params.n;
    var sum = 0u;
    for (var i = thread; i < params.n; i += THREADS) {
        sum = exact_fma(values[start + i], values[start + i], sum);
    }
    sums[thread] = sum;
    workgroupBarrier(); // each invocation's sum is stored
    for (var width = THREADS / 2u; width > 0u; width /= 2u) {
        if thread < width {
            sums[thread] = exact_add(sums[thread], sums[thread + width]);
        }
        workgroupBarrier(); // the sums are halved
    }
    let mean = exact_div(sums[0], bitcast<u32>(f32(params.n)));
    let scale = exact_div(ONE, exact_sqrt(exact_add(mean, params.epsilon)));
    for (var i = thread; i < params.n; i += THREADS) {
        var y = exact_mul(values[start + i], scale);
        if FUSED {
            y = exact_mul(y, values[i]);
        }
        result[group.x * params.n + i] = y;
    }
}
