// Attention's weights, before they are divided by their sum. A team has a tile, and its members
// take turns at four keys each.

INLINE float4 elements(Tensor t, int4 at) {
  return (float4)(element(t, at.s0), element(t, at.s1), element(t, at.s2), element(t, at.s3));
}

// A hidden key's score is its mask, so that nothing in that key can show.
__kernel void score(int count, int team, ATTENTION, TENSOR(queries), TENSOR(keys), TENSOR(mask),
                    TENSOR(weights), int4 query_steps, int4 key_steps, int4 mask_steps, int depth,
                    float scale, float cap, float hiding_mask) {
  __local float4 peaks[GROUP];
  OPEN(counts); OPEN(queries); OPEN_INPUT(keys); OPEN(mask); OPEN(weights);
  int item = get_global_id(0), member = item % team, index = min(item, count - 1) / team;
  Tile tile = OWN_TILE(index);
  int4 query = rows_of(tile, query_steps), term_rows = rows_of(tile, mask_steps);
  int first = tile.first + 4 * member, end = item < count ? tile.end : 0;
  __global float4 *scores = AT(float4, weights, index * shape.s3);

  float4 peak = -INFINITY;
  for (int source = first; source < end; source += 4 * team) {
    int4 key = min(source + LANES.lo, (int4)(end - 1)) * key_steps.s2;
    key += tile.batch * key_steps.s0 + tile.group * key_steps.s1;
    // For each key, its products with the four queries.
    float4 sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    int k = 0;
    for (; k + 4 <= depth; k += 4) {
      float4 q0 = load4(queries, query.s0 + k), q1 = load4(queries, query.s1 + k);
      float4 q2 = load4(queries, query.s2 + k), q3 = load4(queries, query.s3 + k);
#pragma unroll
      for (int j = 0; j < 4; j++, key = key.s1230) {
        float4 part = load4(keys, key.s0 + k);
        sums[j] += (float4)(dot(part, q0), dot(part, q1), dot(part, q2), dot(part, q3));
      }
    }
#pragma unroll 1
    for (; k < depth; k++) {
      float4 q = elements(queries, query + k), part = elements(keys, key + k);
      sums[0] += part.s0 * q, sums[1] += part.s1 * q, sums[2] += part.s2 * q, sums[3] += part.s3 * q;
    }
#pragma unroll 1
    for (int at = source; at < min(source + 4, end); at++) {
      float4 value = scale * sums[0], term = 0.0f;
      if (cap != 0.0f) value = cap * tanh(value / cap);
      if (mask.format != ABSENT) term = elements(mask, term_rows + at * mask_steps.s3);
      term = select(term, (float4)-INFINITY, (at < tile.from) | (at >= tile.to));
      scores[at] = value = select(value + term, term, term <= hiding_mask);
      peak = fmax(peak, value);
      sums[0] = sums[1], sums[1] = sums[2], sums[2] = sums[3];
    }
  }

  peaks[get_local_id(0)] = peak;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = 0; i < team; i++) peak = fmax(peak, peaks[get_local_id(0) - member + i]);
  for (int source = first; source < end; source += 4 * team) {
#pragma unroll 1
    for (int at = source; at < min(source + 4, end); at++) scores[at] = exp(scores[at] - peak);
  }
}
