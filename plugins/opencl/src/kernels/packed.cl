// Reads packed weights, and the inputs that they multiply.
//
// Filters come in blocks of WIDTH. A block has a *row* for each position along its filters, with
// one weight of each. Quantized weights are unsigned, and a row of 4-bit weights is one word.

#define IS_QUANTIZED (WEIGHT_FORMAT == UINT8 || WEIGHT_FORMAT == UINT4)

#if INTEGER
typedef int Term;
typedef int4 Term4;
typedef int8 Row;
#elif HALF_PRODUCTS
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Term;
typedef half4 Term4;
typedef half8 Row;
#else
typedef float Term;
typedef float4 Term4;
typedef float8 Row;
#endif

INLINE Term input_at(Tensor x, int at) {
#if INTEGER
  return steps_at(x, at);
#else
  return (Term)element(x, at);
#endif
}

INLINE Term4 inputs_at(Tensor x, int at) {
#if INTEGER
  return (convert_int4(vload4(0, x.data + at)) ^ flip(x)) - (x.zero + flip(x));
#elif HALF_PRODUCTS
  return x.format == FLOAT16 ? vload4(0, HALF_AT(x, at)) : convert_half4(load4(x, at));
#else
  return load4(x, at);
#endif
}

#define NIBBLES(word) to_sums(((uint8)(word) >> as_uint8(4 * LANES)) & 15u)

// Quantized weights come as steps from `zero`.
INLINE Row row_at(Tensor weights, int row, Row zero) {
#if HALF_PRODUCTS
  return vload8(row, HALF_AT(weights, 0));
#elif WEIGHT_FORMAT == FLOAT32
  return vload8(row, AT(float, weights, 0));
#elif WEIGHT_FORMAT == FLOAT16
  return vload_half8(row, HALF_AT(weights, 0));
#elif WEIGHT_FORMAT == UINT8
  return to_sums(vload8(row, weights.data)) - zero;
#else
  return NIBBLES(*AT(uint, weights, row)) - zero;
#endif
}

// Four rows, in loads of 16 bytes or more.
INLINE void rows_at(Tensor weights, int row, Row zero, Row rows[4]) {
#if WEIGHT_FORMAT == UINT4
  uint4 words = vload4(0, AT(uint, weights, row));
  rows[0] = NIBBLES(words.s0) - zero, rows[1] = NIBBLES(words.s1) - zero;
  rows[2] = NIBBLES(words.s2) - zero, rows[3] = NIBBLES(words.s3) - zero;
#elif WEIGHT_FORMAT == UINT8
  uchar16 a = vload16(0, weights.data + row * WIDTH), b = vload16(1, weights.data + row * WIDTH);
  rows[0] = to_sums(a.lo) - zero, rows[1] = to_sums(a.hi) - zero;
  rows[2] = to_sums(b.lo) - zero, rows[3] = to_sums(b.hi) - zero;
#else
#pragma unroll
  for (int i = 0; i < 4; i++) rows[i] = row_at(weights, row + i, zero);
#endif
}

INLINE Row add_products(Row sum, Term4 inputs, const Row rows[4]) {
  sum += inputs.s0 * rows[0];
  sum += inputs.s1 * rows[1];
  sum += inputs.s2 * rows[2];
  return sum + inputs.s3 * rows[3];
}
