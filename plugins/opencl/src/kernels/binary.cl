// Functions of two elements, numbered as the ABI numbers them. An operand broadcasts along the axes
// where its step is zero.

enum {
  ADD = 1, SUB, MUL, DIV, MIN, MAX, POW, SQUARED_DIFFERENCE, FLOOR_MOD = 10, REM, PRELU, ATAN2
};

float of_lanes(int function, float a, float b) {
  if (function == POW) return pow(a, b);
  if (function == ATAN2) return atan2(a, b);
  float rest = fmod(a, b);
  return function == FLOOR_MOD && rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

vector of_vectors(int function, vector a, vector b) {
  switch (function) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case MIN: return lesser(a, b);
    case MAX: return greater(a, b);
    case SQUARED_DIFFERENCE: return (a - b) * (a - b);
    case PRELU: return select(a, a * b, a < 0.0f);
  }
  float left[WIDTH], right[WIDTH];
  store_vector(a, left);
  store_vector(b, right);
#pragma unroll 1
  for (int i = 0; i < WIDTH; i++) left[i] = of_lanes(function, left[i], right[i]);
  return load_vector(left);
}

__kernel void binary(INPUT(a), INPUT(b), OUTPUT(y), int count, int8 shape, int8 a_steps,
                     int8 b_steps, int8 y_steps, int function, float2 bounds) {
  int index = get_global_id(0);
  if (index >= count) return;
  int8 at = locate(index, shape);
  int lanes = shape.s7 - at.s7;
  vector left = load(a + a_start + offset_of(at, a_steps), a_steps.s7, lanes);
  vector right = load(b + b_start + offset_of(at, b_steps), b_steps.s7, lanes);
  vector result = within(of_vectors(function, left, right), bounds);
  store(result, y + y_start + offset_of(at, y_steps), 1, lanes);
}
