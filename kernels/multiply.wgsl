// Multiplies one tile of rows by one tile of columns in each workgroup, and
// scales back as it stores. A step brings 16 values of every row and column
// into workgroup memory. An invocation keeps BLOCKS by BLOCKS matrices of 4 by 4
// sums in registers: with two, each value that it reads serves eight products.

struct Params {
    rows: u32, // of one expert
    stride: u32, // vec4s in a padded row or column
    first_column: u32, // the one that the result starts with
    overflow: u32,
}

// Columns that share an expert.
struct Tile {
    first_row: u32, // the expert's
    first_column: u32,
    columns: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> weights: array<vec4f>;
@group(0) @binding(2) var<storage> narrowed: array<vec4f>;
@group(0) @binding(3) var<storage> shifts: array<i32>;
@group(0) @binding(4) var<storage> tiles: array<Tile>;
@group(0) @binding(5) var<storage, read_write> result: array<f32>;

const QUADS = 4u; // vec4s in a step
const THREADS = ROW_THREADS * COLUMN_THREADS;
const ROWS = 4u * BLOCKS * ROW_THREADS;
const COLUMNS = 4u * BLOCKS * COLUMN_THREADS;

var<workgroup> row_tile: array<vec4f, (QUADS * ROWS)>;
var<workgroup> column_tile: array<vec4f, (QUADS * COLUMNS)>;

// Returns where a tile of `lines` rows or columns keeps one quad of one line.
// The xor spreads neighbouring writes over all the banks of workgroup memory.
fn cell(quad: u32, line: u32, lines: u32) -> u32 {
    return quad * lines + (line ^ (2u * quad));
}

// An invocation's rows are ROW_THREADS apart, so that neighbours read and store
// side by side. Each column of the result is one value of k.
fn four_rows(quad: u32, first: u32) -> mat4x4f {
    return transpose(mat4x4f(
        row_tile[cell(quad, first, ROWS)], row_tile[cell(quad, first + ROW_THREADS, ROWS)],
        row_tile[cell(quad, first + 2u * ROW_THREADS, ROWS)], row_tile[cell(quad, first + 3u * ROW_THREADS, ROWS)]));
}

fn four_columns(quad: u32, first: u32) -> mat4x4f {
    return mat4x4f(
        column_tile[cell(quad, first, COLUMNS)], column_tile[cell(quad, first + COLUMN_THREADS, COLUMNS)],
        column_tile[cell(quad, first + 2u * COLUMN_THREADS, COLUMNS)],
        column_tile[cell(quad, first + 3u * COLUMN_THREADS, COLUMNS)]);
}

fn add_column(sums: vec4f, w: mat4x4f, x: vec4f) -> vec4f {
    return fma(w[3], x.wwww, fma(w[2], x.zzzz, fma(w[1], x.yyyy, fma(w[0], x.xxxx, sums))));
}

fn add_block(sums: mat4x4f, w: mat4x4f, x: mat4x4f) -> mat4x4f {
    return mat4x4f(add_column(sums[0], w, x[0]), add_column(sums[1], w, x[1]),
                   add_column(sums[2], w, x[2]), add_column(sums[3], w, x[3]));
}

fn round_column(sums: vec4f) -> vec4f {
    return bitcast<vec4f>(narrow4(bitcast<vec4u>(sums), 0, params.overflow));
}

fn round_block(sums: mat4x4f) -> mat4x4f {
    return mat4x4f(round_column(sums[0]), round_column(sums[1]), round_column(sums[2]), round_column(sums[3]));
}

fn store_column(tile: Tile, row: u32, column: u32, sums: vec4f) {
    if column >= tile.columns {
        return;
    }
    let at = tile.first_column + column;
    let values = sums * bitcast<f32>(u32(127 - shifts[at]) << 23u);
    for (var i = 0u; i < 4u; i++) {
        let r = row + i * ROW_THREADS;
        if r < params.rows {
            result[(at - params.first_column) * params.rows + r] = values[i];
        }
    }
}

fn store_block(tile: Tile, row: u32, column: u32, sums: mat4x4f) {
    store_column(tile, row, column, sums[0]);
    store_column(tile, row, column + COLUMN_THREADS, sums[1]);
    store_column(tile, row, column + 2u * COLUMN_THREADS, sums[2]);
    store_column(tile, row, column + 3u * COLUMN_THREADS, sums[3]);
}

// Lines past the edge repeat the last one. Their sums are not stored.
fn load_step(tile: Tile, first_row: u32, start: u32, thread: u32) {
    let quad = thread % QUADS;
    for (var i = 0u; i < ROWS; i += THREADS / QUADS) {
        let line = i + thread / QUADS;
        let row = tile.first_row + min(first_row + line, params.rows - 1u);
        row_tile[cell(quad, line, ROWS)] = weights[row * params.stride + start + quad];
    }
    for (var i = 0u; i < COLUMNS; i += THREADS / QUADS) {
        let line = i + thread / QUADS;
        if THREADS / QUADS <= COLUMNS || line < COLUMNS {
            let column = tile.first_column + min(line, tile.columns - 1u);
            column_tile[cell(quad, line, COLUMNS)] = narrowed[column * params.stride + start + quad];
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tiles[group.y];
    let first_row = group.x * ROWS;
    // Where this invocation's first and second blocks start within the tile.
    let row = thread % ROW_THREADS + vec2(0u, 4u * ROW_THREADS);
    let column = thread / ROW_THREADS + vec2(0u, 4u * COLUMN_THREADS);
    var sums00 = mat4x4f();
    var sums01 = mat4x4f();
    var sums10 = mat4x4f();
    var sums11 = mat4x4f();
    for (var start = 0u; start < params.stride; start += QUADS) {
        load_step(tile, first_row, start, thread);
        workgroupBarrier(); // the step is loaded
        for (var quad = 0u; quad < QUADS; quad++) {
            let w0 = four_rows(quad, row.x);
            let x0 = four_columns(quad, column.x);
            sums00 = add_block(sums00, w0, x0);
            if BLOCKS == 2u {
                let w1 = four_rows(quad, row.y);
                sums10 = add_block(sums10, w1, x0);
                let x1 = four_columns(quad, column.y);
                sums01 = add_block(sums01, w0, x1);
                sums11 = add_block(sums11, w1, x1);
            }
        }
        if HALF_SUM {
            sums00 = round_block(sums00);
            sums01 = round_block(sums01);
            sums10 = round_block(sums10);
            sums11 = round_block(sums11);
        }
        workgroupBarrier(); // the step is used up
    }
    store_block(tile, first_row + row.x, column.x, sums00);
    if BLOCKS == 2u {
        store_block(tile, first_row + row.x, column.y, sums01);
        store_block(tile, first_row + row.y, column.x, sums10);
        store_block(tile, first_row + row.y, column.y, sums11);
    }
}
