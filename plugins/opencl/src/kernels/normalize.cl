// Layer normalisation, whose lines are dense.

__kernel void normalize_layer(LINES, TENSOR(x), TENSOR(scale), TENSOR(bias), TENSOR(y),
                              float epsilon, int is_rms) {
  __local float values[GROUP];
  OPEN(x); OPEN(scale); OPEN(bias); OPEN(y);
  Line line = OWN_LINE;

  // Measured from one of the elements, so that a large mean costs no digits.
  float origin = is_rms ? 0.0f : element(x, line.first), sum = 0.0f, squares = 0.0f;
  for (int i = line.member; !is_rms && i < line.length; i += team) {
    sum += element(x, line.first + i) - origin;
  }
  float mean = across_team(SUM, sum, team, values) / length;
  for (int i = line.member; i < line.length; i += team) {
    float centred = element(x, line.first + i) - origin - mean;
    squares += centred * centred;
  }
  float factor = rsqrt(across_team(SUM, squares, team, values) / length + epsilon);
  for (int i = line.member; i < line.length; i += team) {
    float result = (element(x, line.first + i) - origin - mean) * factor * element(scale, i);
    put(bias.format == ABSENT ? result : result + element(bias, i), y, line.first + i);
  }
}
