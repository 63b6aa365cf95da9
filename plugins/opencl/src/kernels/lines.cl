// What the kernels that work along one axis share. A line is `length` elements that are `step`
// apart, and a team of neighbouring work-items has one. The team's size divides the work-group's.
// Every work-item must reach each barrier, so one without work gets a line of no elements.

#define LINES int count, int team, int length, int step

enum { SUM, MAX, MIN };

typedef struct {
  int index, first, member, length;
} Line;

#define OWN_LINE own_line(count, team, length, step)

INLINE Line own_line(LINES) {
  int item = get_global_id(0), index = min(item, count - 1) / team;
  Line line = {index, index / step * length * step + index % step, item % team,
               item < count ? length : 0};
  return line;
}

INLINE float combine(int function, float a, float b) {
  if (function == SUM) return a + b;
  return (function == MAX ? a > b : a < b) || isnan(a) ? a : b;
}

// Combines the values of a team, and gives each member the result.
INLINE float across_team(int function, float value, int team, __local float *values) {
  int item = get_local_id(0), leader = item - item % team;
  values[item] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  value = values[leader];
  for (int i = 1; i < team; i++) value = combine(function, value, values[leader + i]);
  barrier(CLK_LOCAL_MEM_FENCE);
  return value;
}
