// Sums of products with weights. Quantized layers sum steps, exactly, in integers.

#if INTEGER
typedef int8 Sums;
#define to_sums convert_int8
#else
typedef float8 Sums;
#define to_sums convert_float8
#endif

// Quantized weights have a vector of scales, and one of zero points, for each *group*: the filters
// of a block, along some or all of their length. A `zero_step` of 0 says that all groups share one
// zero point. `ratio` is the input's scale over the output's.
#define WEIGHTS \
  TENSOR(weights), TENSOR(scales), TENSOR(zeros), int zero_step, TENSOR(bias), float ratio
#define OPEN_WEIGHTS OPEN(weights); OPEN(scales); OPEN(zeros); OPEN(bias)

#define SCALES_OF(group) load(scales, (group) * WIDTH, 1, WIDTH)
#define ZEROS_OF(group) to_sums(vload8((group) * zero_step, zeros.data))

INLINE Sums bias_at(Tensor bias, int at, int count) {
  if (bias.format == ABSENT) return (Sums)0;
#if INTEGER
  if (count >= WIDTH) return vload8(0, AT(int, bias, at));
  int8 lanes = 0;
#pragma unroll 1
  for (int i = 0; i < count; i++) lanes = select(lanes, (int8)*AT(int, bias, at + i), LANES == i);
  return lanes;
#else
  return load(bias, at, 1, count);
#endif
}

// The results of finished sums, before their rounding and their activation.
#if INTEGER
#define MULTIPLIERS_OF(block) (SCALES_OF(block) * ratio)
INLINE float8 results(int8 sums, int8 bias, float8 multipliers) {
  // A bias may use all of its 32 bits, so the halves are added.
  int8 half_total = (sums >> 1) + (bias >> 1), rest = (sums & 1) + (bias & 1);
  return (2.0f * convert_float8(half_total) + convert_float8(rest)) * multipliers;
}
#else
#define MULTIPLIERS_OF(block) ((float8)1.0f)
INLINE float8 results(float8 sums, float8 bias, float8 multipliers) { return sums + bias; }
#endif
