// Elementwise layers with integers or booleans on either side. A work-item has one element, since
// these are mostly masks and positions.

// The ABI's functions of one operand, of two from 64 on, and its comparisons from 96 on. A cast is
// the identity, or a comparison with an absent operand, which is zero.
enum {
  IDENTITY, ABS, NEG, SIGN, SQUARE, NOT = 34, IS_NAN,
  ADD = 65, SUB, MUL, DIV, MIN, MAX, SQUARED_DIFFERENCE = 72, FLOOR_DIV, FLOOR_MOD, REM, PRELU,
  AND = 78, OR, XOR, SHIFT_LEFT, SHIFT_RIGHT,
  EQUAL = 97, NOT_EQUAL, LESS, LESS_OR_EQUAL, GREATER, GREATER_OR_EQUAL,
  SELECT = 128
};

// All three are false if an operand is NaN.
INLINE bool holds(int function, bool is_less, bool is_equal, bool is_greater) {
  switch (function) {
    case EQUAL: return is_equal;
    case LESS: return is_less;
    case LESS_OR_EQUAL: return is_less || is_equal;
    case GREATER: return is_greater;
    case GREATER_OR_EQUAL: return is_greater || is_equal;
    case IS_NAN: return !(is_less || is_equal || is_greater);
    default: return !is_equal;
  }
}

// The divisor is not zero.
INLINE long divide(int function, long a, long b) {
  long quotient = b == -1 ? -(ulong)a : a / b, rest = a - (ulong)quotient * b;
  bool is_floored = function != DIV && function != REM && rest != 0 && (rest < 0) != (b < 0);
  if (function == DIV || function == FLOOR_DIV) return quotient - is_floored;
  return is_floored ? rest + b : rest;
}

// Whatever may overflow is unsigned, and so wraps.
INLINE long of_integers(int function, long a, long b) {
  ulong left = a, right = b;
  switch (function) {
    case ABS: return abs(a);
    case NEG: return -left;
    case SIGN: return (a > 0) - (a < 0);
    case SQUARE: return left * left;
    case NOT: return ~a;
    case ADD: return left + right;
    case SUB: return left - right;
    case MUL: return left * right;
    case MIN: return min(a, b);
    case MAX: return max(a, b);
    case SQUARED_DIFFERENCE: return (left - right) * (left - right);
    case PRELU: return a < 0 ? left * right : left;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case SHIFT_LEFT: return right < 64 ? left << right : 0;
    case SHIFT_RIGHT: return a >> min(right, 63UL);
    case DIV:
    case FLOOR_DIV:
    case FLOOR_MOD:
    case REM: return divide(function, a, b);
    default: return a;
  }
}

// `range` is the least and the greatest value of the output's type, and `bounds` the activation.
__kernel void evaluate(int count, TENSOR(a), TENSOR(b), TENSOR(c), TENSOR(y), FAULT, int8 shape,
                       int8 a_steps, int8 b_steps, int8 c_steps, int function, long2 range,
                       long2 bounds) {
  int index = get_global_id(0);
  if (index >= count) return;
  OPEN(a); OPEN(b); OPEN(c); OPEN(y); OPEN(fault);
  int8 at = locate(index, shape);
  int a_at = offset_of(at, a_steps), b_at = offset_of(at, b_steps);
  bool is_test = function == IS_NAN || function >= EQUAL;

  if (function == SELECT) {
    bool is_set = a.data[a_at];
    if (!is_set) b = c;
    move(b, is_set ? b_at : offset_of(at, c_steps), 0, y, index, 0, 1);
  } else if (is_float(a)) {
    float left = element(a, a_at), right = b.format == ABSENT ? 0.0f : element(b, b_at);
    long result = holds(function, left < right, left == right, left > right);
    if (!is_test) {
      result = isnan(left) ? 0 : left <= range.s0 ? range.s0 : left >= range.s1 ? range.s1 : (long)left;
    }
    put_integer(result, y, index);
  } else {
    long left = integer_at(a, a_at), right = b.format == ABSENT ? 0 : integer_at(b, b_at);
    if (is_float(y)) {
      put((float)left, y, index);
    } else if (is_test) {
      put_integer(holds(function, left < right, left == right, left > right), y, index);
    } else if (right == 0 && (function == DIV || (function >= FLOOR_DIV && function <= REM))) {
      report(fault, layer, 0, 0);
    } else {
      // The result wraps into its type before the activation.
      ulong least = range.s0, mask = range.s1 - least;
      long result = ((of_integers(function, left, right) - least) & mask) + least;
      put_integer(min(max(result, bounds.s0), bounds.s1), y, index);
    }
  }
}
