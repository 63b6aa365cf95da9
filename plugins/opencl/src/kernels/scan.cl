// Layers along an axis that give integers: reductions, running sums, and the index of an extreme.
// Each member of a team has a stretch of the line, so that the stretches can be combined in order.

enum { RUNNING_SUM = MIN + 1, INDEX_OF_MAX, INDEX_OF_MIN };

// An integer that is ordered as the element is, with NaN above every number.
INLINE long rank_at(Tensor x, int at) {
  if (!is_float(x)) return integer_at(x, at);
  float value = element(x, at);
  int magnitude = as_int(fabs(value));
  return isnan(value) ? LONG_MAX : value < 0.0f ? -magnitude : magnitude;
}

// A result so far, and for an extreme its index, which is -1 before the first element.
INLINE long2 join(int function, long2 before, long2 after) {
  if (function == SUM || function == RUNNING_SUM) return (long2)((ulong)before.s0 + after.s0, 0);
  bool wants_least = function == MIN || function == INDEX_OF_MIN;
  bool is_better = wants_least ? after.s0 < before.s0 : after.s0 > before.s0;
  return before.s1 < 0 || (after.s1 >= 0 && is_better) ? after : before;
}

// With `is_reversed` the line is walked from its end, so the last of equal extremes wins.
__kernel void scan(LINES, TENSOR(x), TENSOR(y), int function, int is_reversed, int is_exclusive) {
  __local long2 shares[GROUP];
  OPEN(x); OPEN(y);
  Line line = OWN_LINE;
  int stretch = divide_up(length, team), first = line.member * stretch;
  int end = min(first + stretch, line.length), leader = get_local_id(0) - line.member;
#define INDEX(i) (is_reversed ? length - 1 - (i) : (i))

  long2 result = (long2)(0, -1);
  for (int i = first; i < end; i++) {
    result = join(function, result, (long2)(rank_at(x, line.first + INDEX(i) * step), INDEX(i)));
  }
  shares[get_local_id(0)] = result;
  barrier(CLK_LOCAL_MEM_FENCE);

  if (function == RUNNING_SUM) {
    ulong sum = 0;
    for (int i = 0; i < line.member; i++) sum += shares[leader + i].s0;
    for (int i = first; i < end; i++) {
      int at = line.first + INDEX(i) * step;
      ulong next = sum + integer_at(x, at);
      put_integer(is_exclusive ? sum : next, y, at);
      sum = next;
    }
  } else if (line.member == 0 && line.length > 0) {
    for (int i = 1; i < team; i++) result = join(function, result, shares[leader + i]);
    put_integer(function > RUNNING_SUM ? result.s1 : result.s0, y, line.index);
  }
}
