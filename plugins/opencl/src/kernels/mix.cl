// Attention's weighted sums of values. A work-item has a tile of ROWS by WIDTH results of one head.

// A weight of zero leaves its value out, since a hidden value may be NaN or infinite.
__kernel void mix_values(INPUT(weights), INPUT(values), OUTPUT(y), int count, int rows, int sources,
                         int width, int heads_per_group) {
  int index = get_global_id(0);
  if (index >= count) return;
  int column = peel(&index, divide_up(width, WIDTH)) * WIDTH, lanes = width - column;
  int row = peel(&index, divide_up(rows, ROWS)) * ROWS;
  weights += weights_start + index * rows * sources;
  values += values_start + index / heads_per_group * sources * width + column;
  y += y_start + (index * rows + row) * width + column;

  vector sums[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; i++) sums[i] = (vector)(0.0f);
  for (int source = 0; source < sources; source++) {
    vector value = load(values + source * width, 1, lanes);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      float weight = weights[min(row + i, rows - 1) * sources + source];
      if (weight != 0.0f) sums[i] += weight * value;
    }
  }
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    if (row + i < rows) store(sums[i], y + i * width, 1, lanes);
  }
}
