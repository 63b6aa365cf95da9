// Convolution as a matrix product that gathers its left side on the way. A work-item keeps a tile
// of ROWS pixels by WIDTH filters in registers. Its neighbours have other pixels and the same
// filters, so they all read the same weights at once.
//
// `weights` is `depth` zeros, which stand in for a pixel of padding, rounded up to a whole vector.
// Then come the blocks of WIDTH filters of each group, each laid out [tap][depth][WIDTH].

// The input row or column that a tap of an output one reads, or -1.
int source(int position, int tap, int size, int stride, int pad, int is_transposed) {
  int at = position * stride + tap - pad;
  if (is_transposed) {
    at = position + pad - tap;
    at = at % stride == 0 ? at / stride : -1;
  }
  return at < size ? at : -1;
}

__kernel void convolve(INPUT(x), INPUT(weights), INPUT(bias), OUTPUT(y), int count, WINDOW,
                       int pixels, int groups, int depth, int filters, int is_transposed,
                       int has_bias, float2 bounds) {
  int index = get_global_id(0);
  if (index >= count) return;
  int first_pixel = peel(&index, divide_up(pixels, ROWS)) * ROWS;
  __global const float *zeros = weights + weights_start;
  __global const float *w =
      zeros + (divide_up(depth, WIDTH) + index * taps.x * taps.y * depth) * WIDTH;
  int filter = peel(&index, divide_up(filters, WIDTH)) * WIDTH, group = index;
  int lanes = filters - filter;
  filter += group * filters;
  x += x_start + group * depth;

  int top[ROWS], row[ROWS], column[ROWS];
  vector sums[ROWS], start = has_bias ? load(bias + bias_start + filter, 1, lanes) : (vector)(0.0f);
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    int pixel = min(first_pixel + i, pixels - 1);
    column[i] = peel(&pixel, out_size.y);
    row[i] = peel(&pixel, out_size.x);
    top[i] = pixel * in_size.x;
    sums[i] = start;
  }

  for (int tap_y = 0; tap_y < taps.x; tap_y++) {
    for (int tap_x = 0; tap_x < taps.y; tap_x++, w += depth * WIDTH) {
      __global const float *from[ROWS];
      bool meets_input = false;
#pragma unroll
      for (int i = 0; i < ROWS; i++) {
        int r = source(row[i], tap_y * dilations.x, in_size.x, strides.x, pads.x, is_transposed);
        int c = source(column[i], tap_x * dilations.y, in_size.y, strides.y, pads.y, is_transposed);
        bool is_inside = r >= 0 && c >= 0;
        from[i] = is_inside ? x + ((top[i] + r) * in_size.y + c) * groups * depth : zeros;
        meets_input |= is_inside;
      }
      if (!meets_input) continue;
      int k = 0;
#if WIDTH < 16
      // A GPU loads four floats as fast as one. A CPU has no registers left for this.
      for (; k + 4 <= depth; k += 4) {
        __global const float *block = w + k * WIDTH;
        vector w0 = load_vector(block), w1 = load_vector(block + WIDTH);
        vector w2 = load_vector(block + 2 * WIDTH), w3 = load_vector(block + 3 * WIDTH);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
          float4 values = vload4(0, from[i] + k);
          sums[i] += values.s0 * w0;
          sums[i] += values.s1 * w1;
          sums[i] += values.s2 * w2;
          sums[i] += values.s3 * w3;
        }
      }
#endif
      for (; k < depth; k++) {
        vector w0 = load_vector(w + k * WIDTH);
#pragma unroll
        for (int i = 0; i < ROWS; i++) sums[i] += from[i][k] * w0;
      }
    }
  }

  y += y_start + filter;
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    int pixel = first_pixel + i;
    if (pixel < pixels) store(within(sums[i], bounds), y + pixel * groups * filters, 1, lanes);
  }
}
