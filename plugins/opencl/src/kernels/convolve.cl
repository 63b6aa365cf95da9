// Convolution as a matrix product that gathers its left side on the way. A work-item keeps a tile
// of ROWS pixels by WIDTH filters in registers. Its neighbours have other pixels and the same
// filters, so they all read the same weights at once.
//
// A filter is laid out [tap][depth]. The depth is summed in spans, each of which has one scale.
// With HALF_PRODUCTS, a span is summed in float16, and the spans in float32.

// The input row or column that a tap of an output one reads, or -1.
INLINE int source(int position, int tap, int size, int stride, int pad, int is_transposed) {
  int at = position * stride + tap - pad;
  if (is_transposed) {
    at = position + pad - tap;
    at = at % stride == 0 ? at / stride : -1;
  }
  return at < size ? at : -1;
}

__kernel void convolve(int count, TENSOR(x), WEIGHTS, TENSOR(y), WINDOW, int pixels, int groups,
                       int depth, int span, int filters, int is_transposed, float2 bounds TAIL) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN_INPUT(x); OPEN_WEIGHTS; OPEN(y);
  int first_pixel = peel(&index, divide_up(pixels, ROWS)) * ROWS, block = index;
  int filter = peel(&index, divide_up(filters, WIDTH)) * WIDTH, group = index;
  int lanes = filters - filter, first_row = block * taps.x * taps.y * depth;
  int spans = divide_up(depth, span);
  filter += group * filters;

  int top[ROWS], row[ROWS], column[ROWS];
  Sums sums[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    int pixel = min(first_pixel + i, pixels - 1);
    column[i] = peel(&pixel, out_size.y);
    row[i] = peel(&pixel, out_size.x);
    top[i] = pixel * in_size.x;
    sums[i] = 0;
  }

  for (int tap_y = 0; tap_y < taps.x; tap_y++) {
    for (int tap_x = 0; tap_x < taps.y; tap_x++, first_row += depth) {
      // A pixel of padding reads the first pixel, and drops what it has read.
      int from[ROWS];
      bool is_inside[ROWS], meets_input = false;
#pragma unroll
      for (int i = 0; i < ROWS; i++) {
        int r = source(row[i], tap_y * dilations.x, in_size.x, strides.x, pads.x, is_transposed);
        int c = source(column[i], tap_x * dilations.y, in_size.y, strides.y, pads.y, is_transposed);
        is_inside[i] = r >= 0 && c >= 0;
        from[i] = is_inside[i] ? (((top[i] + r) * in_size.y + c) * groups + group) * depth : 0;
        meets_input |= is_inside[i];
      }
      if (!meets_input) continue;

      for (int part = 0, k = 0; part < spans; part++) {
        int end = min(k + span, depth);
        Row zero = 0, scale = 1, weight[4];
#if IS_QUANTIZED
        zero = ZEROS_OF(block * spans + part);
#if !INTEGER
        scale = SCALES_OF(block * spans + part);
#endif
#endif
#if HALF_PRODUCTS
        Row partial[ROWS] = {0, 0, 0, 0};
#else
#define partial sums
#endif
        for (; k + 4 <= end; k += 4) {
          rows_at(weights, first_row + k, zero, weight);
#pragma unroll
          for (int j = 0; j < 4; j++) weight[j] *= scale;
#pragma unroll
          for (int i = 0; i < ROWS; i++) {
            Term4 inputs = inputs_at(x, from[i] + k);
            partial[i] = add_products(partial[i], is_inside[i] ? inputs : (Term4)0, weight);
          }
        }
        for (; k < end; k++) {
          weight[0] = row_at(weights, first_row + k, zero) * scale;
#pragma unroll
          for (int i = 0; i < ROWS; i++) {
            Term input = input_at(x, from[i] + k);
            partial[i] += (is_inside[i] ? input : (Term)0) * weight[0];
          }
        }
#if HALF_PRODUCTS
#pragma unroll
        for (int i = 0; i < ROWS; i++) sums[i] += to_sums(partial[i]);
#endif
      }
    }
  }

  Sums offsets = bias_at(bias, filter, lanes);
  float8 multipliers = MULTIPLIERS_OF(block);
  int channels = groups * filters;
  FINISH_TILE(sums, results(sums[0], offsets, multipliers), first_pixel * channels + filter,
              channels, pixels - first_pixel, lanes)
}
