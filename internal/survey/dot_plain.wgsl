// One row of one token in each invocation.
@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= params.rows {
        return;
    }
    var sum = 0u;
    for (var block = 0u; block < params.blocks; block++) {
        sum = add_block(sum, row_block(id.x, block), column_block(id.y, block));
    }
    result[id.y * params.rows + id.x] = sum;
}
