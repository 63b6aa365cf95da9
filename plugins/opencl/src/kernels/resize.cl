// Resizing. Output index i lies at (i * scale + shift) / divisor in the input: a fraction of
// integers, so no rounding error moves it across a sample. Each pair is along the height, then the
// width. A work-item has WIDTH channels of one output pixel.

// An unused sample must not spread its infinity or NaN.
INLINE float8 between(float8 a, float8 b, float fraction) {
  return fraction == 0.0f ? a : a * (1.0f - fraction) + b * fraction;
}

__kernel void resize(int count, TENSOR(x), TENSOR(y), int2 in_size, int2 out_size, int channels,
                     int2 scale, int2 shift, int2 divisor, int is_bilinear) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(x); OPEN(y);
  int channel = peel(&index, divide_up(channels, WIDTH)) * WIDTH, lanes = channels - channel;
  int to = index * channels + channel;
  int column = peel(&index, out_size.y), row = peel(&index, out_size.x);
  int2 steps = (int2)(in_size.y * channels, channels);
  int first = index * in_size.x * steps.x + channel;

  int2 position = clamp((int2)(row, column) * scale + shift, (int2)0, (in_size - 1) * divisor);
  int2 sample = position / divisor, before = sample * steps;
  float8 result = load(x, first + before.x + before.y, 1, lanes);
  if (is_bilinear) {
    int2 after = min(sample + 1, in_size - 1) * steps;
    float2 fraction = convert_float2(position - sample * divisor) / convert_float2(divisor);
    float8 upper = between(result, load(x, first + before.x + after.y, 1, lanes), fraction.y);
    float8 lower = between(load(x, first + after.x + before.y, 1, lanes),
                           load(x, first + after.x + after.y, 1, lanes), fraction.y);
    result = between(upper, lower, fraction.x);
  }
  store(result, y, to, 1, lanes);
}
