// Resizing. Output index i lies at (i * scale + shift) / divisor in the input: a fraction of
// integers, so no rounding error moves it across a sample. Each pair is along the height, then the
// width. A work-item has WIDTH channels of one output pixel.

// An unused sample must not spread its infinity or NaN.
vector between(vector a, vector b, float fraction) {
  return fraction == 0.0f ? a : a * (1.0f - fraction) + b * fraction;
}

__kernel void resize(INPUT(x), OUTPUT(y), int count, int2 in_size, int2 out_size, int channels,
                     int2 scale, int2 shift, int2 divisor, int is_bilinear) {
  int index = get_global_id(0);
  if (index >= count) return;
  int channel = peel(&index, divide_up(channels, WIDTH)) * WIDTH, lanes = channels - channel;
  y += y_start + index * channels + channel;
  int column = peel(&index, out_size.y), row = peel(&index, out_size.x);
  int2 steps = (int2)(in_size.y * channels, channels);
  x += x_start + index * in_size.x * steps.x + channel;

  int2 position = clamp((int2)(row, column) * scale + shift, (int2)(0), (in_size - 1) * divisor);
  int2 sample = position / divisor, before = sample * steps;
  vector result = load(x + before.x + before.y, 1, lanes);
  if (is_bilinear) {
    int2 after = min(sample + 1, in_size - 1) * steps;
    float2 fraction = convert_float2(position - sample * divisor) / convert_float2(divisor);
    vector upper = between(result, load(x + before.x + after.y, 1, lanes), fraction.y);
    vector lower = between(load(x + after.x + before.y, 1, lanes),
                           load(x + after.x + after.y, 1, lanes), fraction.y);
    result = between(upper, lower, fraction.x);
  }
  store(result, y, 1, lanes);
}
