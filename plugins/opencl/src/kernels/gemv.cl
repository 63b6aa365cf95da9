// The product of one row with packed weights (GEMV), as in a decoder's step. Too few results would
// leave the device idle, so a team has one block of filters, and its members take turns along the
// depth. A turn is one span. A block has either one group of scales, or one for each span.

__kernel void gemv(int count, int team, TENSOR(x), WEIGHTS, TENSOR(y), int depth, int span,
                   int groups, int filters, float2 bounds TAIL) {
  __local Sums shares[GROUP];
  OPEN_INPUT(x); OPEN_WEIGHTS; OPEN(y);
  int item = get_global_id(0), member = item % team, row = min(item, count - 1) / team;
  int block = peel(&row, divide_up(filters, WIDTH));
  int spans = divide_up(depth, span), loaded = -1;

  Sums sum = 0;
  Row zero = 0, scale = 1;
  for (int part = member; item < count && part < spans; part += team) {
#if IS_QUANTIZED
    int group = block * groups + (groups == 1 ? 0 : part);
    if (group != loaded) {
      zero = ZEROS_OF(loaded = group);
#if !INTEGER
      scale = SCALES_OF(group);
#endif
    }
#endif
    int k = part * span, end = min(k + span, depth);
    Row partial = 0, weight[4];
    for (; k + 4 <= end; k += 4) {
      rows_at(weights, block * depth + k, zero, weight);
      partial = add_products(partial, inputs_at(x, row * depth + k), weight);
    }
    for (; k < end; k++) {
      partial += input_at(x, row * depth + k) * row_at(weights, block * depth + k, zero);
    }
    sum += partial * scale;
  }

  shares[get_local_id(0)] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (member == 0 && item < count) {
    for (int i = 1; i < team; i++) sum += shares[get_local_id(0) + i];
    int filter = block * WIDTH, lanes = filters - filter;
    FINISH(results(sum, bias_at(bias, filter, lanes), MULTIPLIERS_OF(block)),
           row * filters + filter, lanes);
  }
}
