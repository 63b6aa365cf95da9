// What every program begins with: tensors, and arithmetic on their indices. `mod.rs` defines the
// macros that choose a program's variant.
//
// Each kernel is launched over one dimension, rounded up to whole work-groups. Its first argument
// is the number of work-items that have work.

#define INLINE static inline __attribute__((always_inline))

// Sums are `ROWS` vectors of `WIDTH` lanes.
#define WIDTH 8
#define ROWS 4
#define LANES ((int8)(0, 1, 2, 3, 4, 5, 6, 7))

// How elements are stored, numbered as in `Format`. `load` and `store` take the first four.
#define FLOAT32 0
#define FLOAT16 1
#define INT8 2
#define UINT8 3
#define INT16 4
#define UINT16 5
#define INT32 6
#define UINT32 7
#define INT64 8
#define UINT4 9
#define ABSENT 10

// Kernels see a quantized element as its *steps*: the stored integer minus the zero point.
typedef struct {
  __global uchar *data;
  int format, zero;
} Tensor;

// A tensor's arguments: its buffer, then its offset in bytes, its format and its zero point.
#define TENSOR(name) __global uchar *name##_buffer, int4 name##_info
#define OPEN(name) \
  Tensor name = {name##_buffer + (uint)name##_info.s0, name##_info.s1, name##_info.s2}

// A tensor that an inner loop reads. If the variant names its format, the loop has no branch on it.
#ifdef INPUT_FORMAT
#define OPEN_INPUT(name) \
  Tensor name = {name##_buffer + (uint)name##_info.s0, INPUT_FORMAT, name##_info.s2}
#else
#define OPEN_INPUT OPEN
#endif

#define AT(type, tensor, at) ((__global type *)(tensor).data + (at))
#define HALF_AT(tensor, at) ((__global half *)AT(ushort, tensor, at))

INLINE bool is_float(Tensor t) { return t.format <= FLOAT16; }

// Flipping its top bit makes a signed byte an unsigned one that is greater by 128.
INLINE int flip(Tensor t) { return t.format == INT8 ? 128 : 0; }

INLINE int steps_at(Tensor t, int at) { return (t.data[at] ^ flip(t)) - (t.zero + flip(t)); }

INLINE float element(Tensor t, int at) {
  if (t.format == FLOAT32) return *AT(float, t, at);
  if (t.format == FLOAT16) return vload_half(0, HALF_AT(t, at));
  return steps_at(t, at);
}

// Four neighbouring floats.
INLINE float4 load4(Tensor t, int at) {
  return t.format == FLOAT32 ? vload4(0, AT(float, t, at)) : vload_half4(0, HALF_AT(t, at));
}

// The first `count` lanes, from elements that are `step` apart. The other lanes hold anything.
INLINE float8 load(Tensor t, int at, int step, int count) {
  if (step == 1 && count >= WIDTH) {
    if (t.format == FLOAT32) return vload8(0, AT(float, t, at));
    if (t.format == FLOAT16) return vload_half8(0, HALF_AT(t, at));
    return convert_float8((convert_int8(vload8(0, t.data + at)) ^ flip(t)) - (t.zero + flip(t)));
  }
  float8 lanes = element(t, at);
#pragma unroll 1
  for (int i = 1; step != 0 && i < min(count, WIDTH); i++) {
    lanes = select(lanes, (float8)element(t, at + i * step), LANES == i);
  }
  return lanes;
}

// Steps are rounded, and saturate.
INLINE void put(float value, Tensor t, int at) {
  if (t.format == FLOAT32) {
    *AT(float, t, at) = value;
  } else if (t.format == FLOAT16) {
    vstore_half_rte(value, 0, HALF_AT(t, at));
  } else {
    t.data[at] = (int)fmin(fmax(round(value) + (t.zero + flip(t)), 0.0f), 255.0f) ^ flip(t);
  }
}

INLINE void store(float8 value, Tensor t, int at, int step, int count) {
  if (step != 1 || count < WIDTH) {
#pragma unroll 1
    for (int i = 0; i < min(count, WIDTH); i++, value = value.s12345670) {
      put(value.s0, t, at + i * step);
    }
  } else if (t.format == FLOAT32) {
    vstore8(value, 0, AT(float, t, at));
  } else if (t.format == FLOAT16) {
    vstore_half8_rte(value, 0, HALF_AT(t, at));
  } else {
    value = fmin(fmax(round(value) + (float)(t.zero + flip(t)), (float8)0.0f), (float8)255.0f);
    vstore8(convert_uchar8(convert_int8(value) ^ flip(t)), 0, t.data + at);
  }
}

// Copies up to `WIDTH` elements of any type. Floats may change their format on the way.
INLINE void move(Tensor from, int at, int step, Tensor to, int to_at, int to_step, int count) {
  if (from.format <= UINT8) {
    store(load(from, at, step, count), to, to_at, to_step, count);
    return;
  }
  int size = from.format == INT64 ? 4 : from.format >= INT32 ? 2 : 1;
#pragma unroll 1
  for (int i = 0; i < min(count, WIDTH); i++, at += step, to_at += to_step) {
    __global ushort *source = AT(ushort, from, (ptrdiff_t)at * size);
    __global ushort *target = AT(ushort, to, (ptrdiff_t)to_at * size);
    for (int part = 0; part < size; part++) target[part] = source[part];
  }
}

// Unlike `clamp`, it keeps NaN.
INLINE float8 within(float8 value, float2 bounds) {
  value = select(value, (float8)bounds.s0, value < bounds.s0);
  return select(value, (float8)bounds.s1, value > bounds.s1);
}

// Unlike `fmax` and `fmin`, these give NaN if either operand is.
INLINE float8 greater(float8 a, float8 b) { return select(b, a, (a > b) | (a != a)); }
INLINE float8 lesser(float8 a, float8 b) { return select(b, a, (a < b) | (a != a)); }

INLINE int divide_up(int a, int b) { return (a + b - 1) / b; }

// Takes the innermost axis, of this size, off a flat index.
INLINE int peel(int *index, int size) {
  if (size == 1) return 0;
  int position = *index % size;
  *index /= size;
  return position;
}

// Where the `index`th vector of a tensor begins, if no vector spans two rows. The innermost axis
// is the last.
INLINE int8 locate(int index, int8 shape) {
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

INLINE int offset_of(int8 at, int8 steps) {
  int8 parts = at * steps;
  int4 sums = parts.lo + parts.hi;
  return sums.s0 + sums.s1 + sums.s2 + sums.s3;
}

// How a window slides. Each pair is along the height, then the width.
#define WINDOW int2 in_size, int2 out_size, int2 taps, int2 strides, int2 dilations, int2 pads
