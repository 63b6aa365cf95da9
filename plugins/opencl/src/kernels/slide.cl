// Depthwise convolution and pooling. A work-item has WIDTH channels of one output pixel.

enum { WEIGHTED, GREATEST, AVERAGE, L2 };

// How many taps, the first being at `corner`, lie before `limit`.
INLINE int2 taps_before(int2 limit, int2 corner, int2 dilations, int2 taps) {
  return min((max(limit - corner, (int2)0) + dilations - 1) / dilations, taps);
}

// The input of output channels from `first`, where `multiplier` of them read each input channel.
INLINE float8 load_channels(Tensor x, int pixel, int first, int multiplier, int count) {
  if (multiplier == 1) return load(x, pixel + first, 1, count);
  float8 lanes = 0.0f;
#pragma unroll 1
  for (int i = 0; i < min(count, WIDTH); i++) {
    lanes = select(lanes, (float8)element(x, pixel + (first + i) / multiplier), LANES == i);
  }
  return lanes;
}

// The weights are not packed. A mean divides by the number of taps that lie from `counted.lo` to
// before `counted.hi`.
__kernel void slide(int count, TENSOR(x), WEIGHTS, TENSOR(y), WINDOW, int function, int channels,
                    int multiplier, int4 counted, float2 bounds TAIL) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN_INPUT(x); OPEN_WEIGHTS; OPEN(y);
  int outputs = channels * multiplier, block = peel(&index, divide_up(outputs, WIDTH));
  int channel = block * WIDTH, lanes = outputs - channel, to = index * outputs + channel;
  int column = peel(&index, out_size.y), row = peel(&index, out_size.x);

  int2 corner = (int2)(row, column) * strides - pads;
  int2 first = taps_before((int2)0, corner, dilations, taps);
  int2 end = taps_before(in_size, corner, dilations, taps);
  Sums sum = 0;
  float8 result = -INFINITY, zero = 0.0f;
  if (INTEGER && function == WEIGHTED) zero = convert_float8(ZEROS_OF(block));
  for (int tap_y = first.x; tap_y < end.x; tap_y++) {
    for (int tap_x = first.y; tap_x < end.y; tap_x++) {
      int2 at = corner + (int2)(tap_y, tap_x) * dilations;
      int pixel = ((index * in_size.x + at.x) * in_size.y + at.y) * channels;
      float8 value = load_channels(x, pixel, channel, multiplier, lanes);
      if (function == WEIGHTED) {
        float8 weight = load(weights, (tap_y * taps.y + tap_x) * outputs + channel, 1, lanes);
        sum += to_sums(value * (weight - zero));
      } else if (function == GREATEST) {
        result = greater(result, value);
      } else {
        sum += to_sums(function == L2 ? value * value : value);
      }
    }
  }
  if (function == WEIGHTED) {
    result = results(sum, bias_at(bias, channel, lanes), MULTIPLIERS_OF(block));
  } else if (function != GREATEST) {
    int2 cells = taps_before(counted.hi, corner, dilations, taps) -
                 taps_before(counted.lo, corner, dilations, taps);
    result = convert_float8(sum) / fmax((float)cells.x * (float)cells.y, 1.0f);
    if (function == L2) result = sqrt(result);
  }
  FINISH(result, to, lanes);
}
