// Elementwise layers on floats and on quantized tensors. Functions are numbered as the ABI numbers
// them, those of two operands from 64 on.

enum {
  IDENTITY, ABS, NEG, SIGN, SQUARE, CEIL, FLOOR, ROUND, SQRT, RSQRT, RECIPROCAL, EXP, LOG, SIN, COS,
  TAN, ASIN, ACOS, ATAN, SINH, COSH, TANH, ASINH, ACOSH, ATANH, ERF, SIGMOID, HARD_SIGMOID,
  HARD_SWISH, LEAKY_RELU, ELU, SOFTPLUS, GELU, GELU_TANH,
  ADD = 65, SUB, MUL, DIV, MIN, MAX, POW, SQUARED_DIFFERENCE, FLOOR_MOD = 74, REM, PRELU, ATAN2
};

// Where ties go, numbered as in the ABI. Floats are not rounded.
enum { UNROUNDED, AWAY_FROM_ZERO, TO_EVEN };

// The long functions take one lane at a time, which keeps the program small.
static float of_lane(int function, float x, float other, float alpha) {
  switch (function) {
#if RARE_FUNCTIONS
    case SIGN: return isnan(x) ? x : sign(x);
    case CEIL: return ceil(x);
    case FLOOR: return floor(x);
    case ROUND: return rint(x);
    case LOG: return log(x);
    case SIN: return sin(x);
    case COS: return cos(x);
    case TAN: return tan(x);
    case ASIN: return asin(x);
    case ACOS: return acos(x);
    case ATAN: return atan(x);
    case SINH: return sinh(x);
    case COSH: return cosh(x);
    case ASINH: return asinh(x);
    case ACOSH: return acosh(x);
    case ATANH: return atanh(x);
    case ERF: return erf(x);
    case ELU: return x < 0.0f ? alpha * expm1(x) : x;
    case SOFTPLUS: return fmax(x, 0.0f) + log1p(exp(-fabs(x)));
    case POW: return pow(x, other);
    case ATAN2: return atan2(x, other);
    case REM:
    case FLOOR_MOD: {
      float rest = fmod(x, other);
      bool differs = rest != 0.0f && (rest < 0.0f) != (other < 0.0f);
      return function == FLOOR_MOD && differs ? rest + other : rest;
    }
#endif
    case RSQRT: return rsqrt(x);
    case TANH: return tanh(x);
    default: return x * (0.5f * erfc(-x * M_SQRT1_2_F));  // GELU
  }
}

INLINE float8 of_vector(int function, float8 x, float8 other, float alpha, float beta) {
  switch (function) {
    case IDENTITY: return x;
    case ABS: return fabs(x);
    case NEG: return -x;
    case SQUARE: return x * x;
    case SQRT: return sqrt(x);
    case RECIPROCAL: return 1.0f / x;
    case HARD_SIGMOID: return within(alpha * x + beta, (float2)(0.0f, 1.0f));
    case HARD_SWISH: return x * (within(x + 3.0f, (float2)(0.0f, 6.0f)) / 6.0f);
    case LEAKY_RELU: return select(x, alpha * x, x < 0.0f);
    case ADD: return x + other;
    case SUB: return x - other;
    case MUL: return x * other;
    case DIV: return x / other;
    case MIN: return lesser(x, other);
    case MAX: return greater(x, other);
    case SQUARED_DIFFERENCE: return (x - other) * (x - other);
    case PRELU: return select(x, x * other, x < 0.0f);
    case EXP:
    case SIGMOID:
    case GELU_TANH: {
      // (1 + tanh(t)) / 2 is the logistic function of 2t, which does not cancel below zero.
      float8 t = function == GELU_TANH ? M_2_SQRTPI_F * M_SQRT2_F * (x + 0.044715f * x * x * x) : x;
      float8 power = exp(function == EXP ? t : -t);
      if (function == EXP) return power;
      float8 logistic = 1.0f / (1.0f + power);
      return function == SIGMOID ? logistic : x * logistic;
    }
  }
#pragma unroll 1
  for (int i = 0; i < WIDTH; i++, other = other.s12345670) {
    x = (float8)(x.s123, x.s4567, of_lane(function, x.s0, other.s0, alpha));
  }
  return x;
}

// How a layer ends: its activation, and for a quantized result the rounding to whole steps.
INLINE float8 settle(float8 value, int rounding, float2 bounds) {
  if (rounding != UNROUNDED) {
    value = select(rounding == TO_EVEN ? rint(value) : round(value), (float8)0.0f, value != value);
  }
  return within(value, bounds);
}

// One layer. `code` is its function, its rounding, whether `x` is its second operand, and whether
// the result is multiplied by `x`, as in SiLU. `numbers` is its alpha and beta; the scales of `x`,
// of the other operand and of the result; a spare; and its bounds.
INLINE float8 apply(float8 x, float8 other, int4 code, float8 numbers) {
  x *= numbers.s2;
  other *= numbers.s3;
  float8 y = of_vector(code.s0, code.s2 ? other : x, code.s2 ? x : other, numbers.s0, numbers.s1);
  if (code.s3) y *= x;
  if (code.s1 != UNROUNDED) y /= numbers.s4;
  return settle(y, code.s1, numbers.s67);
}
