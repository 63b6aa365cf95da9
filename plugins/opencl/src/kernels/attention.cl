// What the two kernels of attention share. The queries of all heads that share their keys are cut
// into tiles of ROWS, so those heads read a cache once. Only the keys that a tile sees are visited.
// Between the kernels, each tile has a `float4` of weights for each key.

// `shape` is the groups, the heads in a group, the queries of a head, and the room for keys.
#define ATTENTION TENSOR(counts), int4 shape, int is_causal, int window
#define OWN_TILE(index) own_tile(index, counts, shape, is_causal, window)

typedef struct {
  int batch, group, rows;
  // For each row, of which the last is repeated to fill the tile. It sees `from` up to `to`.
  int4 head, query, from, to;
  // The keys that any row sees.
  int first, end;
} Tile;

INLINE Tile own_tile(int index, Tensor counts, int4 shape, int is_causal, int window) {
  Tile tile;
  int length = shape.s2, rows = shape.s1 * length;
  int first_row = peel(&index, divide_up(rows, ROWS)) * ROWS;
  tile.group = peel(&index, shape.s0);
  tile.batch = index;
  tile.rows = rows - first_row;
  int4 row = min(first_row + LANES.lo, (int4)(rows - 1));
  tile.head = tile.group * shape.s1 + row / length;
  tile.query = row % length;

  int keys = counts.format == ABSENT ? shape.s3 : clamp(*AT(int, counts, index), 0, shape.s3);
  int4 after_own = max(tile.query + 1 + keys - length, (int4)0);
  tile.from = window == 0 ? (int4)0 : max(after_own - window, (int4)0);
  tile.to = is_causal ? after_own : (int4)keys;
  tile.first = min(min(tile.from.s0, tile.from.s1), min(tile.from.s2, tile.from.s3));
  tile.end = max(max(tile.to.s0, tile.to.s1), max(tile.to.s2, tile.to.s3));
  return tile;
}

// Where each row begins in a tensor `[batch, heads, queries, ..]`.
INLINE int4 rows_of(Tile tile, int4 steps) {
  return tile.batch * steps.s0 + tile.head * steps.s1 + tile.query * steps.s2;
}
