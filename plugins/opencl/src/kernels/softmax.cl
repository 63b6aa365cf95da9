// Softmax, and its logarithm.

__kernel void softmax(INPUT(x), OUTPUT(y), int count, LINES, float beta, int is_log) {
  __local float values[GROUP];
  Line line = own_line(count, length, step, team);
  x += x_start + line.first;
  y += y_start + line.first;

  // Subtracted before `beta` is applied, so that large logits neither overflow nor lose digits.
  int extreme = beta < 0.0f ? MIN : MAX;
  float peak = x[0];
  for (int i = line.member; i < line.length; i += team) peak = combine(extreme, peak, x[i * step]);
  peak = across_team(extreme, peak, team, values);
  float total = 0.0f;
  for (int i = line.member; i < line.length; i += team) total += exp(beta * (x[i * step] - peak));
  total = across_team(SUM, total, team, values);
  float log_total = log(total);
  for (int i = line.member; i < line.length; i += team) {
    float logit = beta * (x[i * step] - peak);
    y[i * step] = is_log ? logit - log_total : exp(logit) / total;
  }
}
