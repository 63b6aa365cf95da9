// What the C test plugins compute: Add, Mul and Neg on float32 tensors of one shape.

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tenon_plugin.h"

enum { MAX_TENSORS = 32, MAX_RANK = 8 };

// FUSED is `a * b + c`, the custom layer that a plugin may substitute.
typedef enum { UNKNOWN, ADD, MUL, NEG, FUSED } Operation;

typedef struct {
  Operation operation;
  uint32_t inputs[3], output;
} Step;

// It holds no pointer, so its bytes can be stored.
typedef struct {
  uint32_t step_count, tensor_count;
  uint32_t inputs[MAX_TENSORS], outputs[MAX_TENSORS];
  uint64_t lengths[MAX_TENSORS];
  Step steps[MAX_TENSORS];
} Program;

static TenonStatus fail(const TenonMessage *message, TenonStatus status, const char *reason) {
  message->write(message->context, reason);
  return status;
}

static uint64_t length_of(const TenonTensor *tensor) {
  uint64_t length = 1;
  for (uint32_t axis = 0; axis < tensor->rank; axis++) length *= tensor->shape[axis];
  return length;
}

static const TenonAttribute *attribute(const TenonLayer *layer, uint32_t key) {
  for (uint32_t i = 0; i < layer->attribute_count; i++) {
    if (layer->attributes[i].key == key) return &layer->attributes[i];
  }
  return NULL;
}

static bool has_choice(const TenonLayer *layer, uint32_t key, int64_t choice) {
  return attribute(layer, key) && *(const int64_t *)attribute(layer, key)->values == choice;
}

// It looks only at the attributes of level 1, as a careless plugin would.
static Operation operation_of(const TenonGraph *graph, const TenonLayer *layer) {
  uint64_t length = length_of(&graph->tensors[layer->outputs[0]]);
  for (uint32_t i = 0; i < layer->input_count; i++) {
    const TenonTensor *input = &graph->tensors[layer->inputs[i]];
    bool is_float = input->data_type == TENON_DATA_TYPE_FLOAT32;
    if (!is_float || input->constant || length_of(input) != length) return UNKNOWN;
    if (input->rank > MAX_RANK) return UNKNOWN;
  }
  if (layer->kind == TENON_LAYER_BINARY && !attribute(layer, TENON_BINARY_ACTIVATION)) {
    if (!attribute(layer, TENON_BINARY_FUNCTION)) return ADD;
    if (has_choice(layer, TENON_BINARY_FUNCTION, TENON_BINARY_FUNCTION_MUL)) return MUL;
  }
  if (layer->kind == TENON_LAYER_UNARY) {
    if (has_choice(layer, TENON_UNARY_FUNCTION, TENON_UNARY_FUNCTION_NEG)) return NEG;
  }
  return layer->kind == TENON_LAYER_CUSTOM && layer->input_count == 3 ? FUSED : UNKNOWN;
}

static inline bool translate(const TenonGraph *graph, Program *program) {
  if (graph->tensor_count > MAX_TENSORS) return false;
  *program = (Program){.step_count = graph->layer_count, .tensor_count = graph->tensor_count};
  for (uint32_t i = 0; i < graph->input_count; i++) program->inputs[i] = graph->inputs[i];
  for (uint32_t i = 0; i < graph->output_count; i++) program->outputs[i] = graph->outputs[i];
  for (uint32_t i = 0; i < graph->tensor_count; i++) {
    program->lengths[i] = length_of(&graph->tensors[i]);
  }
  for (uint32_t i = 0; i < graph->layer_count; i++) {
    const TenonLayer *layer = &graph->layers[i];
    Step *step = &program->steps[i];
    *step = (Step){.operation = operation_of(graph, layer), .output = layer->outputs[0]};
    if (step->operation == UNKNOWN) return false;
    for (uint32_t k = 0; k < 3; k++) step->inputs[k] = layer->inputs[k % layer->input_count];
  }
  return true;
}

// Copies a buffer's elements to `dense`, or from it.
typedef void Transfer(const TenonBuffer *buffer, float *dense, bool to_buffer);

static inline void execute(const Program *program, const TenonRun *run, Transfer *transfer) {
  float *values[MAX_TENSORS];
  for (uint32_t i = 0; i < program->tensor_count; i++) {
    values[i] = calloc(program->lengths[i] + 1, sizeof(float));
  }
  for (uint32_t i = 0; i < run->input_count; i++) {
    transfer(&run->inputs[i], values[program->inputs[i]], false);
  }
  for (const Step *step = program->steps; step < program->steps + program->step_count; step++) {
    for (uint64_t i = 0; i < program->lengths[step->output]; i++) {
      float a = values[step->inputs[0]][i], b = values[step->inputs[1]][i];
      float c = values[step->inputs[2]][i];
      float results[] = {[ADD] = a + b, [MUL] = a * b, [NEG] = -a, [FUSED] = a * b + c};
      values[step->output][i] = results[step->operation];
    }
  }
  for (uint32_t i = 0; i < run->output_count; i++) {
    transfer(&run->outputs[i], values[program->outputs[i]], true);
  }
  for (uint32_t i = 0; i < program->tensor_count; i++) free(values[i]);
}
