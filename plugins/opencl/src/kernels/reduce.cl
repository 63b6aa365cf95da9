// Sums, means and extremes of lines, which is also how global pooling arrives.

__kernel void reduce(INPUT(x), OUTPUT(y), int count, LINES, int function, int is_mean) {
  __local float values[GROUP];
  Line line = own_line(count, length, step, team);
  x += x_start + line.first;

  float result = function == SUM ? 0.0f : x[0];
  for (int i = line.member; i < line.length; i += team) {
    result = combine(function, result, x[i * step]);
  }
  result = across_team(function, result, team, values);
  if (is_mean) {
    // A second pass takes out the first one's rounding, so that equal values have their own mean.
    float mean = result / length, rest = 0.0f;
    for (int i = line.member; i < line.length; i += team) rest += x[i * step] - mean;
    rest = across_team(SUM, rest, team, values) / length;
    result = isfinite(rest) ? mean + rest : mean;
  }
  if (line.member == 0 && line.length > 0) y[y_start + line.index] = result;
}
