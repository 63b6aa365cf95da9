// One float32 layer at a time, with what level 2 adds to it.

typedef struct {
  uint64_t shape[4];
  uint32_t rank, data_type;
  // The real values of a constant, and otherwise null.
  float *values;
} Operand;

typedef struct {
  uint32_t kind, input_count;
  uint32_t inputs[5], output;
  union {
    TenonFullyConnected fully_connected;
    TenonAttention attention;
    TenonRotary rotary;
    TenonUpdateSlice update;
  } as;
} Step;

static size_t product(const uint64_t *sizes, uint32_t first, uint32_t end) {
  size_t all = 1;
  for (uint32_t axis = first; axis < end; axis++) all *= sizes[axis];
  return all;
}

static size_t length(const Operand *operand) { return product(operand->shape, 0, operand->rank); }

// Each kernel gets the descriptions and the data of its inputs. It gives false for a bad index.

static bool fully_connected(const Step *step, const Operand **in, void **data, float *y) {
  const TenonFullyConnected *it = &step->as.fully_connected;
  const size_t depth = in[0]->shape[in[0]->rank - 1], units = in[1]->shape[it->transposed_weights];
  const float *x = data[0], *w = data[1], *bias = step->input_count > 2 ? data[2] : NULL;
  for (size_t row = 0; row < product(in[0]->shape, 0, in[0]->rank - 1); row++) {
    for (size_t unit = 0; unit < units; unit++) {
      double sum = bias ? bias[unit] : 0;
      for (size_t k = 0; k < depth; k++) {
        sum += (double)x[row * depth + k] *
               w[it->transposed_weights ? k * units + unit : unit * depth + k];
      }
      if (sum < it->activation.min) sum = it->activation.min;
      *y++ = sum > it->activation.max ? it->activation.max : (float)sum;
    }
  }
  return true;
}

static bool gather(const Operand **in, void **data, float *y) {
  const int64_t rows = in[0]->shape[0];
  const size_t columns = in[0]->shape[1];
  for (size_t pick = 0; pick < length(in[1]); pick++) {
    int64_t row = tenon_integer_at(data[1], in[1]->data_type, pick);
    if (row < 0) row += rows;
    if (row < 0 || row >= rows) return false;
    memcpy(y + pick * columns, (float *)data[0] + row * columns, columns * sizeof *y);
  }
  return true;
}

static bool update_slice(const Step *step, const Operand **in, void **data, float *y) {
  const uint32_t axis = step->as.update.axis;
  const uint64_t *shape = in[1]->shape;
  const size_t outer = product(shape, 0, axis), inner = product(shape, axis + 1, in[1]->rank);
  const int64_t size = in[0]->shape[axis];
  if (!step->as.update.in_place) memcpy(y, data[0], length(in[0]) * sizeof *y);
  for (size_t block = 0; block < outer; block++) {
    const int32_t start = ((int32_t *)data[2])[length(in[2]) == 1 ? 0 : block / (outer / shape[0])];
    for (int64_t row = 0; row < (int64_t)shape[axis]; row++) {
      const int64_t to = start + row < 0 ? start + row + size : start + row;
      if (to < 0 || to >= size) return false;
      const float *from = (float *)data[1] + (block * shape[axis] + row) * inner;
      memcpy(y + (block * size + to) * inner, from, inner * sizeof *y);
    }
  }
  return true;
}

static bool rotary(const Step *step, const Operand **in, void **data, float *y) {
  const uint64_t *shape = in[0]->shape, *angles = in[1]->shape;
  const float *x = data[0], *cosines = data[1], *sines = data[2];
  memcpy(y, x, length(in[0]) * sizeof *y);
  for (size_t head = 0; head < product(shape, 0, 3); head++, x += shape[3], y += shape[3]) {
    const size_t batch = head / (shape[1] * shape[2]) % angles[0], at = head % shape[2] % angles[1];
    for (size_t pair = 0; pair < angles[2]; pair++) {
      const size_t angle = (batch * angles[1] + at) * angles[2] + pair;
      const size_t a = step->as.rotary.interleaved ? 2 * pair : pair;
      const size_t b = a + (step->as.rotary.interleaved ? 1 : angles[2]);
      y[a] = x[a] * cosines[angle] - x[b] * sines[angle];
      y[b] = x[b] * cosines[angle] + x[a] * sines[angle];
    }
  }
  return true;
}

// It has no mask. The keys that a query sees are those from `first` up to `end`.
static bool attention(const Step *step, const Operand **in, void **data, float *y) {
  const TenonAttention *it = &step->as.attention;
  const uint64_t *shape = in[0]->shape;
  const int64_t heads = shape[1], queries = shape[2], depth = shape[3];
  const int64_t groups = in[2]->shape[1], capacity = in[2]->shape[2], width = in[2]->shape[3];
  for (int64_t row = 0; row < (int64_t)product(shape, 0, 3); row++, y += width) {
    const int64_t batch = row / (heads * queries), head = row / queries % heads;
    const int64_t base = (batch * groups + head / (heads / groups)) * capacity;
    int64_t count = it->counted ? ((int32_t *)data[3])[batch] : capacity;
    count = count < 0 ? 0 : count > capacity ? capacity : count;
    const int64_t own = row % queries + count - queries, end = it->causal ? own + 1 : count;
    const int64_t first = it->window > 0 && own >= it->window ? own - it->window + 1 : 0;
    const float *query = (float *)data[0] + row * depth;
    double highest = -INFINITY, total = 0;
    memset(y, 0, width * sizeof *y);
    for (int64_t key = base + first; key < base + end; key++) {
      double score = 0;
      for (int64_t k = 0; k < depth; k++) score += query[k] * ((float *)data[1])[key * depth + k];
      score *= it->scale;
      if (it->soft_cap != 0) score = it->soft_cap * tanh(score / it->soft_cap);
      const double raised = score > highest ? score : highest;
      const double decay = exp(highest - raised), weight = exp(score - raised);
      for (int64_t k = 0; k < width; k++) {
        y[k] = y[k] * decay + weight * ((float *)data[2])[key * width + k];
      }
      total = total * decay + weight, highest = raised;
    }
    for (int64_t k = 0; k < width; k++) {
      y[k] = it->zeroes_nan_weights && !(total > 0) ? 0 : y[k] / total;
    }
  }
  return true;
}
