// `IntegerMatMul`, whose zero points are tensors. Its tiles are those of `multiply`.

// `zero_steps` is from one row of `a_zero` to the next, and from one column of `b_zero`.
__kernel void multiply_integers(int count, TENSOR(a), TENSOR(b), TENSOR(a_zero), TENSOR(b_zero),
                                TENSOR(y), int8 batch, int8 a_steps, int8 b_steps, int8 a_zero_steps,
                                int8 b_zero_steps, int rows, int depth, int columns, int2 zero_steps) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(a); OPEN(b); OPEN(a_zero); OPEN(b_zero); OPEN(y);
  // Tells the compiler that `load` meets no floats.
  b.format = b_zero.format = b.format == INT8 ? INT8 : UINT8;
  int column = peel(&index, divide_up(columns, WIDTH)) * WIDTH, lanes = columns - column;
  int row = peel(&index, divide_up(rows, ROWS)) * ROWS;
  int8 at = locate(index, batch);
  int right_from = offset_of(at, b_steps) + column, from[ROWS], zero[ROWS];
  float8 right_zero =
      load(b_zero, offset_of(at, b_zero_steps) + column * zero_steps.y, zero_steps.y, lanes);

  // Unsigned, since a long sum wraps.
  uint8 sums[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    int own_row = min(row + i, rows - 1);
    from[i] = offset_of(at, a_steps) + own_row * depth;
    zero[i] = steps_at(a_zero, offset_of(at, a_zero_steps) + own_row * zero_steps.x);
    sums[i] = 0;
  }
  for (int k = 0; k < depth; k++) {
    int8 right = convert_int8(load(b, right_from + k * columns, 1, lanes) - right_zero);
#pragma unroll
    for (int i = 0; i < ROWS; i++) sums[i] += as_uint8((steps_at(a, from[i] + k) - zero[i]) * right);
  }
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    __global uint *to = AT(uint, y, (index * rows + row + i) * columns + column);
    if (row + i >= rows) return;
    if (lanes >= WIDTH) {
      vstore8(sums[i], 0, to);
    } else {
      for (int lane = 0; lane < lanes; lane++, sums[i] = sums[i].s12345670) to[lane] = sums[i].s0;
    }
  }
}
