// The real values of rows of a quantized table. The table is packed as filters are, so a model that
// ties its embedding to its last product keeps one copy. A work-item has one element.

__kernel void gather_rows(int count, TENSOR(indices), WEIGHTS, TENSOR(y), FAULT, int rows,
                          int columns, int span) {
  int index = get_global_id(0), pick = index;
  if (index >= count) return;
  OPEN(indices); OPEN_WEIGHTS; OPEN(y); OPEN(fault);
  int column = peel(&pick, columns), row = position(integer_at(indices, pick), rows, fault, layer);
  if (row < 0) return;
  int block = row / WIDTH, lane = row % WIDTH, at = block * columns + column;
  int group = block * divide_up(columns, span) + column / span;
  int stored = weights.format == UINT8 ? weights.data[at * WIDTH + lane]
                                       : *AT(uint, weights, at) >> 4 * lane & 15;
  int steps = stored - zeros.data[group * zero_step * WIDTH + lane];
  put(steps * element(scales, group * WIDTH + lane), y, index);
}
