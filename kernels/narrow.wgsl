// Scales and narrows one activation column in each workgroup. Columns come out
// in the order of `sources`, padded with zeros to whole steps of the matmul.

struct Params {
    k: u32,
    stride: u32, // vec4s in a padded column
    scale: u32,
    prescale: i32, // as an exponent
    tensor_max: u32,
    overflow: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> activations: array<u32>;
@group(0) @binding(2) var<storage> sources: array<u32>;
@group(0) @binding(3) var<storage, read_write> shifts: array<i32>;
@group(0) @binding(4) var<storage, read_write> narrowed: array<vec4u>;

const THREADS = 64u;
var<workgroup> column_max: atomic<u32>;

// Returns the shift that takes a magnitude into [2^14, 2^15).
fn shift_for(magnitude: u32) -> i32 {
    return 14 - (i32(magnitude >> 23u) - 127);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = sources[group.x] * params.k;
    var shift = params.prescale;
    if params.scale == TENSOR_MAX {
        shift += shift_for(params.tensor_max);
    }
    if params.scale == COLUMN_MAX {
        var largest = 0u;
        for (var i = thread; i < params.k; i += THREADS) {
            let magnitude = activations[start + i] & ~SIGN;
            largest = max(largest, select(0u, magnitude, magnitude < INFINITY));
        }
        atomicMax(&column_max, largest);
        workgroupBarrier(); // the maximum is complete
        shift += shift_for(atomicLoad(&column_max));
    }
    shift = clamp(shift, MIN_SHIFT, MAX_SHIFT);
    if thread == 0u {
        shifts[group.x] = shift;
    }
    for (var i = thread; i < params.stride; i += THREADS) {
        let index = 4u * i + vec4(0u, 1u, 2u, 3u);
        let at = start + min(index, vec4(params.k - 1u));
        var v = vec4(activations[at.x], activations[at.y], activations[at.z], activations[at.w]);
        if params.scale != UNNARROWED {
            v = narrow4(v, shift, params.overflow);
        }
        narrowed[group.x * params.stride + i] = select(vec4(0u), v, index < vec4(params.k));
    }
}
