// Sums, means and extremes of lines, which is also how global pooling arrives. `ratio` is the
// input's scale over the output's.

__kernel void reduce(LINES, TENSOR(x), TENSOR(y), int function, int is_mean, float ratio) {
  __local float values[GROUP];
  OPEN(x); OPEN(y);
  Line line = OWN_LINE;

  float result = function == SUM ? 0.0f : element(x, line.first);
  for (int i = line.member; i < line.length; i += team) {
    result = combine(function, result, element(x, line.first + i * step));
  }
  result = across_team(function, result, team, values);
  // A second pass takes out a mean's rounding, so that equal values have their own mean.
  float mean = result / length, rest = 0.0f;
  for (int i = line.member; is_mean && i < line.length; i += team) {
    rest += element(x, line.first + i * step) - mean;
  }
  rest = across_team(SUM, rest, team, values) / length;
  if (is_mean) result = isfinite(rest) ? mean + rest : mean;
  if (line.member == 0 && line.length > 0) put(result * ratio, y, line.index);
}
