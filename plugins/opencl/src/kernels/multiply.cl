// Matrix products whose right side is dense, [depth][columns]. A work-item keeps a tile of ROWS by
// WIDTH results in registers, and its neighbours have the next columns.

// `batch` is the shape of the leading axes, with a last axis of 1.
__kernel void multiply(INPUT(a), INPUT(b), INPUT(bias), OUTPUT(y), int count, int8 batch,
                       int8 a_batch_steps, int8 b_batch_steps, int rows, int depth, int columns,
                       int2 a_steps, int has_bias, float2 bounds) {
  int index = get_global_id(0);
  if (index >= count) return;
  int column = peel(&index, divide_up(columns, WIDTH)) * WIDTH, lanes = columns - column;
  int row = peel(&index, divide_up(rows, ROWS)) * ROWS;
  int8 at = locate(index, batch);
  a += a_start + offset_of(at, a_batch_steps);
  b += b_start + offset_of(at, b_batch_steps) + column;
  y += y_start + (index * rows + row) * columns + column;

  __global const float *from[ROWS];
  vector sums[ROWS], start = has_bias ? load(bias + bias_start + column, 1, lanes) : (vector)(0.0f);
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    from[i] = a + min(row + i, rows - 1) * a_steps.x;
    sums[i] = start;
  }
  for (int k = 0; k < depth; k++) {
    vector right = load(b + k * columns, 1, lanes);
#pragma unroll
    for (int i = 0; i < ROWS; i++) sums[i] += from[i][k * a_steps.y] * right;
  }
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    if (row + i < rows) store(within(sums[i], bounds), y + i * columns, 1, lanes);
  }
}
