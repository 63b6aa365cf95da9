// SampleC: a small Tenon backend that computes in float32 on the CPU.
//
// The host asks `supports` about each layer, gives connected layers to `create_workload`, and then
// calls `run`, perhaps from many threads at once. The table at the end of the file lists it all.

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tenon_layers.h"
#include "tenon_plugin.h"

enum { MAX_RANK = 8, MAX_INPUTS = 3 };

// The custom operator: [.., K] gives [..], the sum of the squares along the last axis.
static const char SUM_OF_SQUARES[] = "SumOfSquares";

typedef struct {
  const TenonServices *services;
  uint64_t grain;
} Backend;

// One layer, with all that a run needs of it: a graph is only lent for the call that it comes with.
typedef struct Step Step;
struct Step {
  float (*element)(const Step *step, const float *const *inputs, uint64_t index);
  uint32_t inputs[MAX_INPUTS], input_count, output;
  uint64_t element_count;
  TenonBounds bounds;
  // For sums along the last axis.
  uint64_t depth, units;
  // For broadcasting: the output's shape, and each input's strides in elements.
  uint32_t rank;
  uint64_t shape[MAX_RANK], strides[2][MAX_RANK];
};

// Where a tensor is during a run.
typedef struct {
  enum { IN_SCRATCH, IN_INPUT, IN_OUTPUT, IN_CONSTANT } kind;
  // The offset in the scratch, or the index of the buffer.
  uint64_t at;
  const uint8_t *constant;
} Place;

typedef struct {
  const Backend *backend;
  Step *steps;
  uint32_t step_count;
  Place *places;
} Workload;

static TenonStatus fail(const TenonMessage *message, TenonStatus status, const char *reason) {
  message->write(message->context, reason);
  return status;
}

// ---- Kernels: each gives one element of a layer's output ----

static uint64_t broadcast_index(const Step *step, int input, uint64_t index) {
  uint64_t source = 0;
  for (uint32_t axis = step->rank; axis-- > 0; index /= step->shape[axis]) {
    source += index % step->shape[axis] * step->strides[input][axis];
  }
  return source;
}

static float add(const Step *step, const float *const *inputs, uint64_t index) {
  return inputs[0][broadcast_index(step, 0, index)] + inputs[1][broadcast_index(step, 1, index)];
}

static float multiply(const Step *step, const float *const *inputs, uint64_t index) {
  return inputs[0][broadcast_index(step, 0, index)] * inputs[1][broadcast_index(step, 1, index)];
}

static float identity(const Step *step, const float *const *inputs, uint64_t index) {
  (void)step;
  return inputs[0][index];
}

static float dot(const float *a, uint64_t row_a, const float *b, uint64_t row_b, uint64_t depth) {
  float sum = 0;
  for (uint64_t k = 0; k < depth; k++) sum += a[row_a * depth + k] * b[row_b * depth + k];
  return sum;
}

static float fully_connected(const Step *step, const float *const *inputs, uint64_t index) {
  uint64_t row = index / step->units, unit = index % step->units;
  float bias = step->input_count == 3 ? inputs[2][unit] : 0;
  return dot(inputs[0], row, inputs[1], unit, step->depth) + bias;
}

static float sum_of_squares(const Step *step, const float *const *inputs, uint64_t index) {
  return dot(inputs[0], index, inputs[0], index, step->depth);
}

// ---- Reading layers: each function gives null, or the reason for refusing ----

// A reader such as `tenon_read_binary` gives a layer's attributes with their defaults. One that is
// ignored is a wrong answer, so handle or refuse each member that the plugin's level has.

static uint64_t count_elements(const TenonTensor *tensor) {
  uint64_t count = 1;
  for (uint32_t axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
  return count;
}

static const char *check_tensors(const TenonGraph *graph, const uint32_t *ids, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    const TenonTensor *tensor = &graph->tensors[ids[i]];
    if (tensor->data_type != TENON_DATA_TYPE_FLOAT32 || tensor->attribute_count > 0) {
      return "only plain float32 is supported";
    }
    if (tensor->rank > MAX_RANK) return "a tensor has more than 8 axes";
  }
  return NULL;
}

static const char *read_binary(const TenonGraph *graph, const TenonLayer *layer, Step *step) {
  TenonBinary binary = tenon_read_binary(layer);
  step->bounds = binary.activation;
  switch (binary.function) {
    case TENON_BINARY_FUNCTION_ADD: step->element = add; break;
    case TENON_BINARY_FUNCTION_MUL: step->element = multiply; break;
    default: return "only Add and Mul are supported";
  }
  // The host has made the ranks equal, and has checked the shapes.
  const TenonTensor *output = &graph->tensors[layer->outputs[0]];
  step->rank = output->rank;
  for (int input = 0; input < 2; input++) {
    const uint64_t *shape = graph->tensors[layer->inputs[input]].shape;
    uint64_t stride = 1;
    for (uint32_t axis = step->rank; axis-- > 0; stride *= shape[axis]) {
      step->shape[axis] = output->shape[axis];
      step->strides[input][axis] = shape[axis] == 1 ? 0 : stride;
    }
  }
  return NULL;
}

static const char *read_clamp(const TenonLayer *layer, Step *step) {
  step->element = identity;
  step->bounds = tenon_read_clamp(layer).bounds;
  return NULL;
}

static const char *read_fully_connected(const TenonGraph *graph, const TenonLayer *layer,
                                        Step *step) {
  const TenonTensor *weights = &graph->tensors[layer->inputs[1]];
  step->element = fully_connected;
  step->units = weights->shape[0];
  step->depth = weights->shape[1];
  step->bounds = tenon_read_fully_connected(layer).activation;
  return NULL;
}

// The custom operator's shape rule. The host cannot validate a custom layer, so this does.
static const char *infer_output(const TenonGraph *graph, const TenonLayer *layer,
                                TenonTensor *output) {
  TenonCustom custom = tenon_read_custom(layer);
  if (custom.operator_name.count != strlen(SUM_OF_SQUARES) ||
      memcmp(custom.operator_name.values, SUM_OF_SQUARES, custom.operator_name.count) != 0) {
    return "the only custom operator is SumOfSquares";
  }
  if (layer->input_count != 1 || graph->tensors[layer->inputs[0]].rank == 0) {
    return "SumOfSquares takes one input that has an axis";
  }
  const TenonTensor *input = &graph->tensors[layer->inputs[0]];
  *output = (TenonTensor){
      .name = "", .data_type = input->data_type, .shape = input->shape, .rank = input->rank - 1};
  return custom.options.count == 0 ? NULL : "SumOfSquares has no options";
}

static const char *read_custom(const TenonGraph *graph, const TenonLayer *layer, Step *step) {
  TenonTensor inferred;
  const char *refusal = infer_output(graph, layer, &inferred);
  if (refusal) return refusal;
  const TenonTensor *declared = &graph->tensors[layer->outputs[0]];
  bool fits = declared->rank == inferred.rank;
  for (uint32_t axis = 0; fits && axis < inferred.rank; axis++) {
    fits = declared->shape[axis] == inferred.shape[axis];
  }
  step->element = sum_of_squares;
  step->depth = inferred.shape[inferred.rank];
  return fits ? NULL : "the output must be the input without its last axis";
}

// Serves both `supports` and `create_workload`, which therefore cannot disagree.
static const char *read_layer(const TenonGraph *graph, const TenonLayer *layer, Step *step) {
  if (layer->input_count > MAX_INPUTS || layer->output_count != 1) return "no such layer here";
  const char *refusal = check_tensors(graph, layer->inputs, layer->input_count);
  if (refusal || (refusal = check_tensors(graph, layer->outputs, 1))) return refusal;

  *step = (Step){.input_count = layer->input_count,
                 .output = layer->outputs[0],
                 .element_count = count_elements(&graph->tensors[layer->outputs[0]]),
                 .bounds = {-INFINITY, INFINITY}};
  for (uint32_t i = 0; i < layer->input_count; i++) step->inputs[i] = layer->inputs[i];
  switch (layer->kind) {
    case TENON_LAYER_BINARY: return read_binary(graph, layer, step);
    case TENON_LAYER_CLAMP: return read_clamp(layer, step);
    case TENON_LAYER_FULLY_CONNECTED: return read_fully_connected(graph, layer, step);
    case TENON_LAYER_CUSTOM: return read_custom(graph, layer, step);
    default: return "no such layer here";
  }
}

static TenonStatus supports(void *backend, const TenonGraph *graph, const TenonMessage *message) {
  (void)backend;
  Step step;
  const char *refusal = read_layer(graph, &graph->layers[0], &step);
  return refusal ? fail(message, TENON_UNSUPPORTED, refusal) : TENON_OK;
}

static TenonStatus infer_custom(void *backend, const TenonGraph *graph,
                                const TenonTensorSink *outputs, const TenonMessage *message) {
  (void)backend;
  TenonTensor output;
  const char *refusal = infer_output(graph, &graph->layers[0], &output);
  if (refusal) return fail(message, TENON_UNSUPPORTED, refusal);
  outputs->push(outputs->context, &output);
  return TENON_OK;
}

// ---- Workloads ----

// Gives every tensor a place, and returns the size of the scratch or UINT64_MAX. The host lays the
// scratch out, so that tensors that are not needed at the same time share memory.
static uint64_t place_tensors(const TenonCompile *request, Place *places) {
  const TenonGraph *graph = request->graph;
  for (uint32_t i = 0; i < graph->tensor_count; i++) {
    // A constant's data stays valid for as long as the workload lives.
    const TenonConstant *constant = graph->tensors[i].constant;
    places[i] = constant ? (Place){IN_CONSTANT, 0, constant->data} : (Place){IN_SCRATCH, 0, NULL};
  }
  for (uint32_t i = 0; i < graph->input_count; i++) {
    places[graph->inputs[i]] = (Place){IN_INPUT, i, NULL};
  }
  for (uint32_t i = 0; i < graph->output_count; i++) {
    places[graph->outputs[i]] = (Place){IN_OUTPUT, i, NULL};
  }

  // One block for each tensor; those that are elsewhere keep a size of zero.
  TenonMemoryBlock *blocks = calloc(graph->tensor_count, sizeof *blocks);
  if (!blocks) return UINT64_MAX;
  for (uint32_t step = 0; step < graph->layer_count; step++) {
    const TenonLayer *layer = &graph->layers[step];
    for (uint32_t i = 0; i < layer->input_count; i++) blocks[layer->inputs[i]].last_step = step;
    uint32_t output = layer->outputs[0];
    if (places[output].kind == IN_SCRATCH) {
      uint64_t size = count_elements(&graph->tensors[output]) * sizeof(float);
      blocks[output] = (TenonMemoryBlock){.size = size, .first_step = step, .last_step = step};
    }
  }
  uint64_t total = request->plan_memory(request->context, blocks, graph->tensor_count);
  for (uint32_t i = 0; i < graph->tensor_count; i++) {
    if (places[i].kind == IN_SCRATCH) places[i].at = blocks[i].offset;
  }
  free(blocks);
  return total;
}

static void destroy_workload(void *object) {
  Workload *workload = object;
  free(workload->steps);
  free(workload->places);
  free(workload);
}

static TenonStatus prepare(Workload *workload, const TenonCompile *request, uint64_t *scratch_size,
                           const TenonMessage *message) {
  const TenonGraph *graph = request->graph;
  workload->step_count = graph->layer_count;
  workload->steps = calloc(graph->layer_count, sizeof(Step));
  workload->places = calloc(graph->tensor_count, sizeof(Place));
  if (!workload->steps || !workload->places) {
    return fail(message, TENON_OUT_OF_MEMORY, "no memory for a workload");
  }
  for (uint32_t i = 0; i < graph->layer_count; i++) {
    const char *refusal = read_layer(graph, &graph->layers[i], &workload->steps[i]);
    if (refusal) return fail(message, TENON_UNSUPPORTED, refusal);
  }
  *scratch_size = place_tensors(request, workload->places);
  return *scratch_size == UINT64_MAX ? fail(message, TENON_FAILED, "cannot lay out the scratch")
                                     : TENON_OK;
}

// The table has no `create_network`, so the first argument is the backend.
static TenonStatus create_workload(void *backend, const TenonCompile *request,
                                   TenonWorkload *result, const TenonMessage *message) {
  Workload *workload = calloc(1, sizeof *workload);
  if (!workload) return fail(message, TENON_OUT_OF_MEMORY, "no memory for a workload");
  workload->backend = backend;
  TenonStatus status = prepare(workload, request, &result->scratch_size, message);
  if (status != TENON_OK) {
    destroy_workload(workload);
    return status;
  }
  result->object = workload;

  char line[80];
  snprintf(line, sizeof line, "%lu layers need %llu bytes of scratch",
           (unsigned long)workload->step_count, (unsigned long long)result->scratch_size);
  const TenonServices *services = workload->backend->services;
  services->log(services->context, TENON_LOG_DEBUG, line);
  return TENON_OK;
}

// ---- Running: the workload is only read, since runs share it ----

typedef struct {
  const Step *step;
  const float *inputs[MAX_INPUTS];
  float *output;
  uint64_t grain;
} Job;

static void run_task(void *context, uint64_t task, uint32_t worker) {
  (void)worker;
  const Job *job = context;
  const Step *step = job->step;
  const TenonBounds bounds = step->bounds;
  uint64_t start = task * job->grain, left = step->element_count - start;
  uint64_t end = start + (left < job->grain ? left : job->grain);
  for (uint64_t index = start; index < end; index++) {
    float value = step->element(step, job->inputs, index);
    // Unlike fminf and fmaxf, this keeps a NaN.
    job->output[index] = value < bounds.min ? bounds.min : value > bounds.max ? bounds.max : value;
  }
}

static float *locate(const Place *place, const TenonRun *run) {
  switch (place->kind) {
    case IN_INPUT: return (float *)run->inputs[place->at].data;
    case IN_OUTPUT: return (float *)run->outputs[place->at].data;
    case IN_CONSTANT: return (float *)place->constant;
    default: return (float *)(run->scratch + place->at);
  }
}

static TenonStatus run_workload(void *object, const TenonRun *run, const TenonMessage *message) {
  const Workload *workload = object;
  const TenonServices *services = workload->backend->services;
  for (const Step *step = workload->steps; step < workload->steps + workload->step_count; step++) {
    if (run->should_stop(run->context)) return fail(message, TENON_CANCELLED, "cancelled");
    Job job = {.step = step,
               .output = locate(&workload->places[step->output], run),
               .grain = workload->backend->grain};
    for (uint32_t i = 0; i < step->input_count; i++) {
      job.inputs[i] = locate(&workload->places[step->inputs[i]], run);
    }
    TenonTask task = {.context = &job, .call = run_task};
    uint64_t task_count = (step->element_count + job.grain - 1) / job.grain;
    services->parallel_for(services->context, task_count, &task);
  }
  return TENON_OK;
}

// ---- The backend: each runtime makes its own, so nothing that changes is static ----

static const TenonOption OPTIONS[] = {{
    .name = "grain",
    .help = "How many elements of an output one parallel task computes",
    .default_value = "1024",
    .option_type = TENON_OPTION_INTEGER,
}};

static TenonStatus create(const TenonSetup *setup, void **result, const TenonMessage *message) {
  int64_t grain = setup->options[0].integer;
  if (grain < 1) return fail(message, TENON_FAILED, "grain must be at least 1");
  Backend *backend = malloc(sizeof *backend);
  if (!backend) return fail(message, TENON_OUT_OF_MEMORY, "no memory for the backend");
  *backend = (Backend){.services = setup->services, .grain = (uint64_t)grain};
  *result = backend;
  return TENON_OK;
}

static void destroy(void *backend) { free(backend); }

static const TenonPlugin PLUGIN = {
    .magic = TENON_MAGIC,
    .size = sizeof(TenonPlugin),
    // The highest level that the readers above understand. It is a number and not
    // TENON_NEWEST_LEVEL, so that a rebuild does not claim a newer level.
    .level = 1,
    .core = {.id = "SampleC",
             .version = "1.0.0",
             .supports = supports,
             .create_workload = create_workload,
             .run = run_workload,
             .destroy_workload = destroy_workload},
    // Below CpuAcc, which is faster.
    .instance = {.priority = 10,
                 .options = OPTIONS,
                 .option_count = sizeof OPTIONS / sizeof OPTIONS[0],
                 .create = create,
                 .destroy = destroy},
    .compiler = {.infer_custom = infer_custom},
};

const TenonPlugin *tenon_plugin_entry(uint32_t host_level) {
  (void)host_level;
  return &PLUGIN;
}
