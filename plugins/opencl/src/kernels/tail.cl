// A kernel's *tail*: up to three elementwise layers, which it applies to its results while those
// are in registers. The layers are arguments, so one program serves every tail.

#if HAS_TAIL

#define LAYER(n) TENSOR(operand##n), int4 runs##n, int4 code##n, float8 numbers##n
#define PASS_LAYER(n) operand##n##_buffer, operand##n##_info, runs##n, code##n, numbers##n
#define TAIL , int layers, LAYER(0), LAYER(1), LAYER(2)
#define WITH_TAIL(value, at, count) \
  run_tail(value, at, count, layers, PASS_LAYER(0), PASS_LAYER(1), PASS_LAYER(2))

// A choice among arguments, since an array with a variable index would be copied to memory.
#define OF_LAYER(name, suffix) \
  (i == 0 ? name##0##suffix : i == 1 ? name##1##suffix : name##2##suffix)

// The position of the output's element `at` along a run of axes: its step, and its size.
INLINE int along(int at, int2 run) {
  if (run.s1 == 1) return 0;
  if (run.s0 != 1) at /= run.s0;
  return at < run.s1 ? at : at % run.s1;
}

// A layer's second operand has two runs of the output's axes, and broadcasts along the others.
INLINE float8 run_tail(float8 value, int at, int count TAIL) {
#pragma unroll 1
  for (int i = 0; i < layers; i++) {
    __global uchar *operand_buffer = OF_LAYER(operand, _buffer);
    int4 operand_info = OF_LAYER(operand, _info), runs = OF_LAYER(runs, );
    OPEN(operand);
    float8 other = 0.0f;
    if (operand.format != ABSENT) {
      int first = along(at, runs.lo) * runs.s3 + along(at, runs.hi);
      other = load(operand, first, runs.s2 == 1 && runs.s3 > 1, count);
    }
    value = apply(value, other, OF_LAYER(code, ), OF_LAYER(numbers, ));
  }
  return value;
}

#else

#define TAIL
#define WITH_TAIL(value, at, count) (value)

#endif

// Ends a layer that has `bounds`, and stores `count` results in `y`, from its element `at`.
#define FINISH(value, at, count) \
  store(WITH_TAIL(settle(value, INTEGER ? AWAY_FROM_ZERO : UNROUNDED, bounds), at, count), y, at, 1, count)

// The same for a tile, of which `rows` rows exist. The sums move up through their registers, so
// that the tail is compiled once and the array needs no variable index.
#define FINISH_TILE(sums, result, at, row_step, rows, count)               \
  _Pragma("unroll 1") for (int row_ = 0; row_ < min(rows, ROWS); row_++) { \
    FINISH(result, at + row_ * row_step, count);                           \
    sums[0] = sums[1], sums[1] = sums[2], sums[2] = sums[3];               \
  }
