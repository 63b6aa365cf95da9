// Plain integers and booleans, which are computed in 64 bits, and the faults that they can cause.

INLINE long integer_at(Tensor t, int at) {
  switch (t.format) {
    case INT8: return *AT(char, t, at);
    case UINT8: return *AT(uchar, t, at);
    case INT16: return *AT(short, t, at);
    case UINT16: return *AT(ushort, t, at);
    case INT32: return *AT(int, t, at);
    case UINT32: return *AT(uint, t, at);
    default: return *AT(long, t, at);
  }
}

// The value wraps.
INLINE void put_integer(long value, Tensor t, int at) {
  if (t.format <= UINT8) {
    *AT(uchar, t, at) = value;
  } else if (t.format <= UINT16) {
    *AT(ushort, t, at) = value;
  } else if (t.format <= UINT32) {
    *AT(uint, t, at) = value;
  } else {
    *AT(long, t, at) = value;
  }
}

// The run's first fault, which the host reads as a `Fault`. Later kernels still run, on anything,
// so none may trust an index.
#define FAULT TENSOR(fault), int layer

// A `size` of 0 stands for a division by zero.
INLINE void report(Tensor fault, int layer, long index, int size) {
  if (atomic_cmpxchg(AT(int, fault, 0), 0, layer + 1) == 0) {
    *AT(int, fault, 1) = size;
    *AT(long, fault, 1) = index;
  }
}

// The position that an index names on an axis, or -1 after a fault.
INLINE int position(long index, int size, Tensor fault, int layer) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  report(fault, layer, index, size);
  return -1;
}
