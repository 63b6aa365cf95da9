// Softmax, and its logarithm. `beta` includes the input's scale, and `gain` undoes the output's.

__kernel void softmax(LINES, TENSOR(x), TENSOR(y), float beta, int is_log, float gain) {
  __local float values[GROUP];
  OPEN(x); OPEN(y);
  Line line = OWN_LINE;

  // Subtracted before `beta` is applied, so that large logits neither overflow nor lose digits.
  int extreme = beta < 0.0f ? MIN : MAX;
  float peak = element(x, line.first), total = 0.0f;
  for (int i = line.member; i < line.length; i += team) {
    peak = combine(extreme, peak, element(x, line.first + i * step));
  }
  peak = across_team(extreme, peak, team, values);
  for (int i = line.member; i < line.length; i += team) {
    total += exp(beta * (element(x, line.first + i * step) - peak));
  }
  total = across_team(SUM, total, team, values);
  float log_total = log(total);
  for (int i = line.member; i < line.length; i += team) {
    float logit = beta * (element(x, line.first + i * step) - peak);
    put((is_log ? logit - log_total : exp(logit) / total) * gain, y, line.first + i * step);
  }
}
