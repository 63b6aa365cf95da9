// Writes the rows of an `UpdateSlice`, along an axis of this `size` and `stride`. `y_steps` leaves
// that axis out. `row_steps` counts the update's rows, and `start_steps` finds their start.

__kernel void update(int count, TENSOR(x), TENSOR(starts), TENSOR(y), FAULT, int8 shape,
                     int8 x_steps, int8 y_steps, int8 row_steps, int8 start_steps, int size,
                     int stride) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(x); OPEN(starts); OPEN(y); OPEN(fault);
  int8 at = locate(index, shape);
  long start = integer_at(starts, offset_of(at, start_steps));
  int row = position(start + offset_of(at, row_steps), size, fault, layer);
  if (row < 0) return;
  move(x, offset_of(at, x_steps), x_steps.s7, y, offset_of(at, y_steps) + row * stride, y_steps.s7,
       shape.s7 - at.s7);
}
