// What every program begins with. The build defines WIDTH, the lanes of a vector, and ROWS, the
// rows of a tile.
//
// Each kernel is launched over one dimension, rounded up to whole work-groups. Its arguments are
// its tensors, the number of work-items that have work, and its layer's sizes.

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define vector JOIN(float, WIDTH)
#define load_vector(from) JOIN(vload, WIDTH)(0, from)
#define store_vector(value, to) JOIN(vstore, WIDTH)(value, 0, to)

// A tensor is a buffer and the index of its first element, which the kernel adds to the pointer.
#define INPUT(name) __global const float *name, uint name##_start
#define OUTPUT(name) __global float *name, uint name##_start

// The first `count` lanes, from elements that are `step` apart. The other lanes are zero.
vector load(__global const float *from, int step, int count) {
  if (step == 1 && count >= WIDTH) return load_vector(from);
  if (step == 0) return (vector)(*from);
  float lanes[WIDTH];
  for (int i = 0; i < WIDTH; i++) lanes[i] = i < count ? from[i * step] : 0.0f;
  return load_vector(lanes);
}

void store(vector value, __global float *to, int step, int count) {
  if (step == 1 && count >= WIDTH) {
    store_vector(value, to);
    return;
  }
  float lanes[WIDTH];
  store_vector(value, lanes);
  for (int i = 0; i < min(count, WIDTH); i++) to[i * step] = lanes[i];
}

// The fused activation. Unlike `clamp`, it keeps NaN.
vector within(vector value, float2 bounds) {
  value = select(value, (vector)(bounds.s0), value < bounds.s0);
  return select(value, (vector)(bounds.s1), value > bounds.s1);
}

// Unlike `fmax` and `fmin`, these give NaN if either operand is.
vector greater(vector a, vector b) { return select(b, a, (a > b) | (a != a)); }
vector lesser(vector a, vector b) { return select(b, a, (a < b) | (a != a)); }

int divide_up(int a, int b) { return (a + b - 1) / b; }

// Takes the innermost axis, of this size, off a flat index.
int peel(int *index, int size) {
  if (size == 1) return 0;
  int position = *index % size;
  *index /= size;
  return position;
}

// Where the `index`th vector of a tensor begins, if no vector spans two rows. The innermost axis
// is the last.
int8 locate(int index, int8 shape) {
  int8 at;
  at.s7 = peel(&index, divide_up(shape.s7, WIDTH)) * WIDTH;
  at.s6 = peel(&index, shape.s6);
  at.s5 = peel(&index, shape.s5);
  at.s4 = peel(&index, shape.s4);
  at.s3 = peel(&index, shape.s3);
  at.s2 = peel(&index, shape.s2);
  at.s1 = peel(&index, shape.s1);
  at.s0 = index;
  return at;
}

int offset_of(int8 at, int8 steps) {
  int8 parts = at * steps;
  int4 sums = parts.lo + parts.hi;
  return sums.s0 + sums.s1 + sums.s2 + sums.s3;
}

// How a window slides. Each pair is along the height, then the width.
#define WINDOW int2 in_size, int2 out_size, int2 taps, int2 strides, int2 dilations, int2 pads
