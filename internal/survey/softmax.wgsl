// The softmax of one row in each workgroup.

@group(0) @binding(0) var<uniform> n: u32;
@group(0) @binding(1) var<storage> values: array<f32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;

var<workgroup> maxima: array<f32, THREADS>;
var<workgroup> sums: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = group.x * n;
    var largest = values[start];
    for (var i = thread; i < n; i += THREADS) {
        largest = max(largest, values[start + i]);
    }
    maxima[thread] = largest;
    workgroupBarrier(); // the maxima are stored
    for (var i = 0u; i < THREADS; i++) {
        largest = max(largest, maxima[i]);
    }
    var part = 0.0;
    for (var i = thread; i < n; i += THREADS) {
        part += exp(values[start + i] - largest);
    }
    sums[thread] = part;
    workgroupBarrier(); // the exponentials are summed
    var sum = 0.0;
    for (var i = 0u; i < THREADS; i++) {
        sum += sums[i];
    }
    for (var i = thread; i < n; i += THREADS) {
        result[start + i] = exp(values[start + i] - largest) / sum;
    }
}
