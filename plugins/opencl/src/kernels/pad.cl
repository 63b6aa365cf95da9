// Padding, with its modes numbered as the ABI numbers them.

enum { CONSTANT = 1, REFLECT, SYMMETRIC, EDGE, WRAP };

// The element that a position along one axis repeats, or -1 for the constant.
int source(int at, int size, int mode) {
  if (at >= 0 && at < size) return at;
  if (mode == CONSTANT) return -1;
  if (mode == EDGE || size == 1) return clamp(at, 0, size - 1);
  int period = mode == WRAP ? size : mode == REFLECT ? 2 * size - 2 : 2 * size;
  at %= period;
  if (at < 0) at += period;
  return at < size ? at : period - at - (mode == SYMMETRIC);
}

__kernel void pad(INPUT(x), INPUT(value), OUTPUT(y), int count, int8 shape, int8 y_steps,
                  int8 x_shape, int8 x_steps, int8 before, int mode, int has_value) {
  int index = get_global_id(0);
  if (index >= count) return;
  int8 at = locate(index, shape), from = at - before;
  int first = from.s7, lanes = min(shape.s7 - at.s7, WIDTH);
  from = (int8)(source(from.s0, x_shape.s0, mode), source(from.s1, x_shape.s1, mode),
                source(from.s2, x_shape.s2, mode), source(from.s3, x_shape.s3, mode),
                source(from.s4, x_shape.s4, mode), source(from.s5, x_shape.s5, mode),
                source(from.s6, x_shape.s6, mode), 0);
  y += y_start + offset_of(at, y_steps);
  float constant_value = has_value ? value[value_start] : 0.0f;
  if (any(from < 0)) {
    store((vector)(constant_value), y, 1, lanes);
    return;
  }
  x += x_start + offset_of(from, x_steps);
  if (first >= 0 && first + lanes <= x_shape.s7) {
    store(load(x + first, 1, lanes), y, 1, lanes);
    return;
  }
  for (int i = 0; i < lanes; i++) {
    int column = source(first + i, x_shape.s7, mode);
    y[i] = column < 0 ? constant_value : x[column];
  }
}
