// Attention's weighted means of values. A team has WIDTH columns of a tile, and its members take
// turns at the keys.

// A weight of zero leaves its value out, since a hidden value may be NaN or infinite.
INLINE float8 add_weighted(float8 sum, float weight, float8 value) {
  return weight == 0.0f ? sum : sum + weight * value;
}

__kernel void mix_values(int count, int team, ATTENTION, TENSOR(weights), TENSOR(values), TENSOR(y),
                         int4 value_steps, int4 y_steps, int width, int zeroes_nan_weights) {
  __local float8 shares[GROUP][ROWS];
  __local float4 totals[GROUP];
  OPEN(counts); OPEN(weights); OPEN_INPUT(values); OPEN(y);
  int item = get_global_id(0), member = item % team, index = min(item, count - 1) / team;
  int column = peel(&index, divide_up(width, WIDTH)) * WIDTH, lanes = width - column;
  Tile tile = OWN_TILE(index);
  int first = tile.batch * value_steps.s0 + tile.group * value_steps.s1 + column;

  float8 sums[ROWS] = {0.0f, 0.0f, 0.0f, 0.0f};
  float4 total = 0.0f;
  for (int source = tile.first + member; item < count && source < tile.end; source += team) {
    float8 value = load(values, first + source * value_steps.s2, 1, lanes);
    float4 weight = *AT(float4, weights, index * shape.s3 + source);
    total += weight;
#pragma unroll
    for (int i = 0; i < ROWS; i++, weight = weight.s1230) {
      sums[i] = add_weighted(sums[i], weight.s0, value);
    }
  }

  int own = get_local_id(0);
  totals[own] = total;
#pragma unroll
  for (int i = 0; i < ROWS; i++) shares[own][i] = sums[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (member != 0 || item >= count) return;
  for (int other = 1; other < team; other++) total += totals[own + other];
  int4 to = rows_of(tile, y_steps) + column;
#pragma unroll 1
  for (int i = 0; i < min(tile.rows, ROWS); i++, total = total.s1230, to = to.s1230) {
    float8 sum = 0.0f;
    for (int other = 0; other < team; other++) sum += shares[own + other][i];
    // The total is at least 1, unless the weights are NaN or there is no key.
    store(zeroes_nan_weights && !(total.s0 > 0.0f) ? (float8)0.0f : sum / total.s0, y, to.s0, 1, lanes);
  }
}
