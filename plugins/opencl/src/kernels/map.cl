// An elementwise layer and its tail. An operand broadcasts along the axes where its step is zero.

__kernel void map(int count, TENSOR(a), TENSOR(b), TENSOR(y), int8 shape, int8 a_steps,
                  int8 b_steps, int8 y_steps, int4 code, float8 numbers TAIL) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(a); OPEN(b); OPEN(y);
  int8 at = locate(index, shape);
  int lanes = shape.s7 - at.s7, first = offset_of(at, y_steps);
  float8 value = load(a, offset_of(at, a_steps), a_steps.s7, lanes), other = 0.0f;
  if (b.format != ABSENT) other = load(b, offset_of(at, b_steps), b_steps.s7, lanes);
  store(WITH_TAIL(apply(value, other, code, numbers), first, lanes), y, first, 1, lanes);
}
