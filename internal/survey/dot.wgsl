// Q1_0 rows times Q8_0 columns. ggml's order of summation differs from one CPU
// to the next, so this is our own: for each block of 32 in turn,
//     sum = multiply_add(row's d * column's d, the signed sum of the levels, sum)
// Both factors are exact, so only multiply_add rounds.

struct Params {
    blocks: u32, // of 32, in a row
    rows: u32,
    tokens: u32,
    columns_at: u32, // in bytes: the columns follow the rows
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> result: array<u32>;

struct Block {
    d: f32,
    levels: array<vec4i, 8>,
}

struct Signs {
    d: f32,
    bits: u32, // lowest first, 1 for +d
}

fn column_block(token: u32, block: u32) -> Block {
    let at = params.columns_at + (token * params.blocks + block) * 34u;
    var b = Block();
    b.d = half_at(at);
    for (var i = 0u; i < 8u; i++) {
        b.levels[i] = vec4i(bits_at(at + 2u + 4u * i, 0u, 8u) ^ vec4(128u)) - 128;
    }
    return b;
}

// A block of Q1_0 spans four of Q8_0.
fn row_block(row: u32, block: u32) -> Signs {
    let at = (row * params.blocks + block) / 4u * 18u;
    let bits_start = at + 2u + block % 4u * 4u;
    return Signs(half_at(at), short_at(bits_start) | (short_at(bits_start + 2u) << 16u));
}

fn add_block(sum: u32, w: Signs, x: Block) -> u32 {
    var levels = x.levels;
    var total = vec4(0);
    for (var i = 0u; i < 8u; i++) {
        let positive = (vec4(w.bits >> (4u * i)) & vec4(1u, 2u, 4u, 8u)) != vec4(0u);
        total += select(-levels[i], levels[i], positive);
    }
    return multiply_add(w.d * x.d, f32(total.x + total.y + total.z + total.w), sum);
}
