// `Gather`, `GatherElements` and `GatherNd`. Each output element has a tuple of up to four indices,
// into axes of these `sizes` and `strides`. The lanes of a vector share their tuple.

__kernel void gather(int count, TENSOR(x), TENSOR(indices), TENSOR(y), FAULT, int8 shape,
                     int8 x_steps, int8 index_steps, int8 y_steps, int coordinates, int4 sizes,
                     int4 strides) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(x); OPEN(indices); OPEN(y); OPEN(fault);
  int8 at = locate(index, shape);
  int from = offset_of(at, x_steps), tuple = offset_of(at, index_steps);
  for (int i = 0; i < coordinates; i++, sizes = sizes.s1230, strides = strides.s1230) {
    int picked = position(integer_at(indices, tuple + i), sizes.s0, fault, layer);
    if (picked < 0) return;
    from += picked * strides.s0;
  }
  move(x, from, x_steps.s7, y, offset_of(at, y_steps), y_steps.s7, shape.s7 - at.s7);
}
