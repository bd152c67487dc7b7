// One row of TOKENS tokens in each invocation. The workgroup unpacks a tile of
// the columns together, one block in each invocation.

const SPAN = THREADS / TOKENS; // a token's blocks in a tile
var<workgroup> tile: array<Block, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_token = id.y * TOKENS;
    var sums = array<u32, TOKENS>();
    for (var start = 0u; start < params.blocks; start += SPAN) {
        let token = min(first_token + thread / SPAN, params.tokens - 1u);
        tile[thread] = column_block(token, min(start + thread % SPAN, params.blocks - 1u));
        workgroupBarrier(); // the blocks are unpacked
        for (var i = 0u; i < min(SPAN, params.blocks - start); i++) {
            let w = row_block(min(id.x, params.rows - 1u), start + i);
            for (var t = 0u; t < TOKENS; t++) {
                sums[t] = add_block(sums[t], w, tile[t * SPAN + i]);
            }
        }
        workgroupBarrier(); // the blocks are used up
    }
    for (var t = 0u; t < TOKENS; t++) {
        if id.x < params.rows && first_token + t < params.tokens {
            result[(first_token + t) * params.rows + id.x] = sums[t];
        }
    }
}
