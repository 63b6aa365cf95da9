// Functions of one element, numbered as the ABI numbers them, with 0 for none. The cheap ones take
// a vector at a time. The others take a lane, which keeps the program small.

enum {
  IDENTITY, ABS, NEG, SIGN, SQUARE, CEIL, FLOOR, ROUND, SQRT, RSQRT, RECIPROCAL, EXP, LOG, SIN, COS,
  TAN, ASIN, ACOS, ATAN, SINH, COSH, TANH, ASINH, ACOSH, ATANH, ERF, SIGMOID, HARD_SIGMOID,
  HARD_SWISH, LEAKY_RELU, ELU, SOFTPLUS, GELU, GELU_TANH
};

float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }

float of_lane(int function, float x, float alpha) {
  switch (function) {
    case SIGN: return isnan(x) ? x : sign(x);
    case CEIL: return ceil(x);
    case FLOOR: return floor(x);
    case ROUND: return rint(x);
    case SQRT: return sqrt(x);
    case RSQRT: return rsqrt(x);
    case EXP: return exp(x);
    case LOG: return log(x);
    case SIN: return sin(x);
    case COS: return cos(x);
    case TAN: return tan(x);
    case ASIN: return asin(x);
    case ACOS: return acos(x);
    case ATAN: return atan(x);
    case SINH: return sinh(x);
    case COSH: return cosh(x);
    case TANH: return tanh(x);
    case ASINH: return asinh(x);
    case ACOSH: return acosh(x);
    case ATANH: return atanh(x);
    case ERF: return erf(x);
    case SIGMOID: return logistic(x);
    case ELU: return x < 0.0f ? alpha * expm1(x) : x;
    case SOFTPLUS: return fmax(x, 0.0f) + log1p(exp(-fabs(x)));
    case GELU: return x * (0.5f * erfc(-x * M_SQRT1_2_F));
    // (1 + tanh(t)) / 2 is the logistic function of 2t, which does not cancel below zero.
    default: return x * logistic(M_2_SQRTPI_F * M_SQRT2_F * (x + 0.044715f * x * x * x));
  }
}

vector of_vector(int function, vector x, float alpha, float beta) {
  switch (function) {
    case IDENTITY: return x;
    case ABS: return fabs(x);
    case NEG: return -x;
    case SQUARE: return x * x;
    case RECIPROCAL: return 1.0f / x;
    case HARD_SIGMOID: return within(alpha * x + beta, (float2)(0.0f, 1.0f));
    case HARD_SWISH: return x * (within(x + 3.0f, (float2)(0.0f, 6.0f)) / 6.0f);
    case LEAKY_RELU: return select(x, alpha * x, x < 0.0f);
  }
  float lanes[WIDTH];
  store_vector(x, lanes);
#pragma unroll 1
  for (int i = 0; i < WIDTH; i++) lanes[i] = of_lane(function, lanes[i], alpha);
  return load_vector(lanes);
}

__kernel void unary(INPUT(x), OUTPUT(y), int count, int length, int function, float alpha,
                    float beta, float2 bounds) {
  int index = get_global_id(0);
  if (index >= count) return;
  int at = index * WIDTH;
  vector result = of_vector(function, load(x + x_start + at, 1, length - at), alpha, beta);
  store(within(result, bounds), y + y_start + at, 1, length - at);
}
