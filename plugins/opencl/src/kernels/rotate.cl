// Rotary embeddings. A work-item has WIDTH pairs of one head. `shape` is the heads, the tokens, the
// depth and the pairs. `angle_steps` is along the batch, then the tokens.

__kernel void rotate_pairs(int count, TENSOR(x), TENSOR(cosines), TENSOR(sines), TENSOR(y),
                           int4 shape, int4 x_steps, int2 angle_steps, int is_interleaved) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(x); OPEN(cosines); OPEN(sines); OPEN(y);
  int pairs = shape.s3, pair = peel(&index, divide_up(pairs, WIDTH)) * WIDTH, lanes = pairs - pair;
  int step = is_interleaved ? 2 : 1, partner = is_interleaved ? 1 : pairs;
  int to = index * shape.s2 + pair * step;
  int token = peel(&index, shape.s1), head = peel(&index, shape.s0);
  int from = index * x_steps.s0 + head * x_steps.s1 + token * x_steps.s2 + pair * step;
  int angle = index * angle_steps.s0 + token * angle_steps.s1 + pair;

  float8 a = load(x, from, step, lanes), b = load(x, from + partner, step, lanes);
  float8 cosine = load(cosines, angle, 1, lanes), sine = load(sines, angle, 1, lanes);
  store(a * cosine - b * sine, y, to, step, lanes);
  store(b * cosine + a * sine, y, to + partner, step, lanes);
}
