// Layer normalisation, whose lines are dense.

__kernel void normalize_layer(INPUT(x), INPUT(scale), INPUT(bias), OUTPUT(y), int count, LINES,
                              float epsilon, int is_rms, int has_bias) {
  __local float values[GROUP];
  Line line = own_line(count, length, step, team);
  x += x_start + line.first;
  y += y_start + line.first;

  // Measured from one of the elements, so that a large mean costs no digits.
  float origin = is_rms ? 0.0f : x[0], sum = 0.0f, squares = 0.0f;
  for (int i = line.member; i < line.length; i += team) sum += x[i] - origin;
  sum = across_team(SUM, sum, team, values);
  float mean = is_rms ? 0.0f : sum / length;
  for (int i = line.member; i < line.length; i += team) {
    float centred = x[i] - origin - mean;
    squares += centred * centred;
  }
  float factor = rsqrt(across_team(SUM, squares, team, values) / length + epsilon);
  for (int i = line.member; i < line.length; i += team) {
    float result = (x[i] - origin - mean) * factor * scale[scale_start + i];
    y[i] = has_bias ? result + bias[bias_start + i] : result;
  }
}
