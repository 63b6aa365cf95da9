// The masked scores of attention. A work-item has one key and ROWS queries of one head.

// `shape` is the heads, the queries, the keys and their depth. A hidden key's score is its mask, so
// that nothing in that key can show.
__kernel void score(INPUT(queries), INPUT(keys), INPUT(mask), OUTPUT(y), int count, int4 shape,
                    int heads_per_group, float scale, int is_causal, int has_mask, int4 mask_steps,
                    float hiding_mask) {
  int index = get_global_id(0);
  if (index >= count) return;
  int heads = shape.s0, rows = shape.s1, sources = shape.s2, depth = shape.s3;
  int source = peel(&index, sources), row = peel(&index, divide_up(rows, ROWS)) * ROWS;
  queries += queries_start + index * rows * depth;
  keys += keys_start + (index / heads_per_group * sources + source) * depth;
  mask += mask_start + index / heads * mask_steps.s0 + index % heads * mask_steps.s1;
  y += y_start + index * rows * sources + source;

  vector sums[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; i++) sums[i] = (vector)(0.0f);
  for (int k = 0; k < depth; k += WIDTH) {
    vector key = load(keys + k, 1, depth - k);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      sums[i] += key * load(queries + min(row + i, rows - 1) * depth + k, 1, depth - k);
    }
  }
  for (int i = 0; i < min(ROWS, rows - row); i++) {
    float lanes[WIDTH], product = 0.0f;
    store_vector(sums[i], lanes);
    for (int lane = 0; lane < WIDTH; lane++) product += lanes[lane];
    float term = has_mask ? mask[(row + i) * mask_steps.s2 + source * mask_steps.s3] : 0.0f;
    if (is_causal && source > row + i + sources - rows) term = -INFINITY;
    y[(row + i) * sources] = term <= hiding_mask ? term : scale * product + term;
  }
}
