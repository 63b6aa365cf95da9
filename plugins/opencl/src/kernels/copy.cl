// Copies between two strided views: transposes, slices, broadcasts and the parts of a join.

__kernel void copy(int count, TENSOR(x), TENSOR(y), int8 shape, int8 x_steps, int8 y_steps) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(x); OPEN(y);
  int8 at = locate(index, shape);
  move(x, offset_of(at, x_steps), x_steps.s7, y, offset_of(at, y_steps), y_steps.s7,
       shape.s7 - at.s7);
}
