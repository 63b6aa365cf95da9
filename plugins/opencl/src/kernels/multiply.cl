// Matrix products whose right side is dense, [depth][columns]. A work-item keeps a tile of ROWS by
// WIDTH results in registers, and its neighbours have the next columns.

// `batch` is the shape of the leading axes, with a last axis of 1. `multiplier` turns a sum of
// steps into the output's steps.
__kernel void multiply(int count, TENSOR(a), TENSOR(b), TENSOR(bias), TENSOR(y), int8 batch,
                       int8 a_batch_steps, int8 b_batch_steps, int rows, int depth, int columns,
                       int2 a_steps, float multiplier, float2 bounds TAIL) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN_INPUT(a); OPEN_INPUT(b); OPEN(bias); OPEN(y);
  int column = peel(&index, divide_up(columns, WIDTH)) * WIDTH, lanes = columns - column;
  int row = peel(&index, divide_up(rows, ROWS)) * ROWS;
  int8 at = locate(index, batch);
  int from[ROWS], right_from = offset_of(at, b_batch_steps) + column;

  Sums sums[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    from[i] = offset_of(at, a_batch_steps) + min(row + i, rows - 1) * a_steps.x;
    sums[i] = 0;
  }
  for (int k = 0; k < depth; k++) {
    Sums right = to_sums(load(b, right_from + k * columns, 1, lanes));
#pragma unroll
    for (int i = 0; i < ROWS; i++) sums[i] += (Sums)element(a, from[i] + k * a_steps.y) * right;
  }
  Sums offsets = bias_at(bias, column, lanes);
  FINISH_TILE(sums, results(sums[0], offsets, (float8)multiplier),
              (index * rows + row) * columns + column, columns, rows - row, lanes)
}
