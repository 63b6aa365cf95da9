// Depthwise convolution and pooling. A work-item has WIDTH channels of one output pixel.

enum { WEIGHTED, MAX, AVERAGE, L2 };

// How many taps, the first being at `corner`, lie before `limit`.
int2 taps_before(int2 limit, int2 corner, int2 dilations, int2 taps) {
  return min((max(limit - corner, 0) + dilations - 1) / dilations, taps);
}

// The input of output channels from `first`, where `multiplier` of them read each input channel.
vector load_channels(__global const float *pixel, int first, int multiplier, int count) {
  if (multiplier == 1) return load(pixel + first, 1, count);
  float lanes[WIDTH];
  for (int i = 0; i < WIDTH; i++) lanes[i] = i < count ? pixel[(first + i) / multiplier] : 0.0f;
  return load_vector(lanes);
}

// A mean divides by the number of taps that lie from `counted.lo` to before `counted.hi`.
__kernel void slide(INPUT(x), INPUT(weights), INPUT(bias), OUTPUT(y), int count, WINDOW,
                    int function, int channels, int multiplier, int has_bias, int4 counted,
                    float2 bounds) {
  int index = get_global_id(0);
  if (index >= count) return;
  int outputs = channels * multiplier;
  int channel = peel(&index, divide_up(outputs, WIDTH)) * WIDTH, lanes = outputs - channel;
  y += y_start + index * outputs + channel;
  int column = peel(&index, out_size.y), row = peel(&index, out_size.x);
  x += x_start + index * in_size.x * in_size.y * channels;
  weights += weights_start;

  int2 corner = (int2)(row, column) * strides - pads;
  int2 first = taps_before((int2)(0), corner, dilations, taps);
  int2 end = taps_before(in_size, corner, dilations, taps);
  vector result = (vector)(function == MAX ? -INFINITY : 0.0f);
  if (has_bias) result = load(bias + bias_start + channel, 1, lanes);
  for (int tap_y = first.x; tap_y < end.x; tap_y++) {
    for (int tap_x = first.y; tap_x < end.y; tap_x++) {
      int2 at = corner + (int2)(tap_y, tap_x) * dilations;
      __global const float *pixel = x + (at.x * in_size.y + at.y) * channels;
      vector value = load_channels(pixel, channel, multiplier, lanes);
      if (function == WEIGHTED) {
        result += value * load(weights + (tap_y * taps.y + tap_x) * outputs + channel, 1, lanes);
      } else if (function == MAX) {
        result = greater(result, value);
      } else {
        result += function == L2 ? value * value : value;
      }
    }
  }
  if (function == AVERAGE || function == L2) {
    int2 cells = taps_before(counted.hi, corner, dilations, taps) -
                 taps_before(counted.lo, corner, dilations, taps);
    result /= fmax((float)cells.x * (float)cells.y, 1.0f);
  }
  store(within(function == L2 ? sqrt(result) : result, bounds), y, 1, lanes);
}
