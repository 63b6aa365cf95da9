// Copies between two strided views: transposes, slices, broadcasts and the parts of a join.

__kernel void copy(INPUT(x), OUTPUT(y), int count, int8 shape, int8 x_steps, int8 y_steps,
                   int x_first, int y_first) {
  int index = get_global_id(0);
  if (index >= count) return;
  int8 at = locate(index, shape);
  int lanes = shape.s7 - at.s7;
  vector value = load(x + x_start + (x_first + offset_of(at, x_steps)), x_steps.s7, lanes);
  store(value, y + y_start + (y_first + offset_of(at, y_steps)), y_steps.s7, lanes);
}
