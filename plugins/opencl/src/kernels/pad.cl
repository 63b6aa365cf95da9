// Padding, with its modes numbered as the ABI numbers them.

enum { CONSTANT = 1, REFLECT, SYMMETRIC, EDGE, WRAP };

// The element that a position along one axis repeats, or -1 for the constant.
static int source(int at, int size, int mode) {
  if (at >= 0 && at < size) return at;
  if (mode == CONSTANT) return -1;
  if (mode == EDGE || size == 1) return clamp(at, 0, size - 1);
  int period = mode == WRAP ? size : mode == REFLECT ? 2 * size - 2 : 2 * size;
  at %= period;
  if (at < 0) at += period;
  return at < size ? at : period - at - (mode == SYMMETRIC);
}

// `value` always exists: without one in the layer, it is a constant that holds real zero.
__kernel void pad(int count, TENSOR(x), TENSOR(value), TENSOR(y), int8 shape, int8 y_steps,
                  int8 x_shape, int8 x_steps, int8 before, int mode) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(x); OPEN(value); OPEN(y);
  int8 at = locate(index, shape), from = at - before;
  int first = from.s7, lanes = min(shape.s7 - at.s7, WIDTH), to = offset_of(at, y_steps);
  from = (int8)(source(from.s0, x_shape.s0, mode), source(from.s1, x_shape.s1, mode),
                source(from.s2, x_shape.s2, mode), source(from.s3, x_shape.s3, mode),
                source(from.s4, x_shape.s4, mode), source(from.s5, x_shape.s5, mode),
                source(from.s6, x_shape.s6, mode), 0);
  bool is_outside = any(from < 0);
  // A vector that crosses an end of the row goes one element at a time.
  int run = is_outside || (first >= 0 && first + lanes <= x_shape.s7) ? lanes : 1;
#pragma unroll 1
  for (int i = 0; i < lanes; i += run) {
    int column = is_outside ? -1 : source(first + i, x_shape.s7, mode);
    Tensor origin = x;
    if (column < 0) origin = value;
    move(origin, column < 0 ? 0 : offset_of(from, x_steps) + column, column >= 0, y, to + i, 1, run);
  }
}
