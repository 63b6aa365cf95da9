// `Level2`: a backend that uses what level 2 adds to the table and to tensors, and counts each use.
//
// It runs float32 FullyConnected with weights of any width, a Gather of quantized rows,
// UpdateSlice, Rotary, and Attention without a mask. Its compiler hands back the layers that are
// named `unwanted`. With -DNEEDS_LEVEL_2 it declines an older host.

#include <stdatomic.h>
#include <stdlib.h>

#include "tenon_layers.h"

// This needs the headers above.
#include "kernels.h"

enum { SUPPORTS, COMPILE, HAND_BACK, STORED_SCALES, LOADED_SCALES, IN_PLACE, USE_COUNT };

static const char *const USES[USE_COUNT] = {"supports",      "compile",       "hand_back",
                                            "stored_scales", "loaded_scales", "in_place"};
static atomic_uint uses[USE_COUNT];

// For tests: how often the use with this name has occurred.
TENON_EXPORT uint32_t level2_calls(const char *name) {
  for (int use = 0; use < USE_COUNT; use++) {
    if (!strcmp(USES[use], name)) return uses[use];
  }
  return 0;
}

static TenonStatus say(const TenonMessage *message, TenonStatus status, const char *text) {
  message->write(message->context, text);
  return status;
}

// ==== The instance, which is null unless it compiles ====

static const TenonOption OPTIONS[] = {
    {"compiles", "Whether it compiles, or has light workloads", "false", NULL, TENON_OPTION_BOOL},
    {"clock", "Has no effect on compiling", "1", NULL, TENON_OPTION_INTEGER},
};

static TenonStatus create(const TenonSetup *setup, void **result, const TenonMessage *message) {
  *result = setup->options[0].integer ? uses : NULL;
  return TENON_OK;
}

static void describe(void *compiles, TenonCapabilities *capabilities) {
  static const TenonProperty PROPERTIES[] = {
      {"run_time_options", "clock"},
      {"weight_independent_bytes", "true"},
      {"portable_bytes", "true"},
      {"hidden_keys", "ignored"},
  };
  capabilities->flags = TENON_CAPABILITY_LOADS_CONSTANTS |
                        (compiles ? TENON_CAPABILITY_COMPILES : TENON_CAPABILITY_LIGHT_WORKLOADS);
  capabilities->fingerprint = "any processor";
  capabilities->properties = PROPERTIES;
  capabilities->property_count = sizeof PROPERTIES / sizeof *PROPERTIES;
}

// ==== Placement and compiling ====

static bool is_supported(const TenonGraph *graph, const TenonLayer *layer) {
  const TenonTensor *output = &graph->tensors[layer->outputs[0]];
  if (output->data_type != TENON_DATA_TYPE_FLOAT32 || output->rank > 4) return false;
  const TenonTensor *first = &graph->tensors[layer->inputs[0]];
  switch (layer->kind) {
    case TENON_LAYER_FULLY_CONNECTED: return graph->tensors[layer->inputs[1]].constant != NULL;
    case TENON_LAYER_GATHER: return first->constant && first->attribute_count > 0;
    case TENON_LAYER_ATTENTION: return layer->input_count == 3u + tenon_read_attention(layer).counted;
    default: return layer->kind == TENON_LAYER_UPDATE_SLICE || layer->kind == TENON_LAYER_ROTARY;
  }
}

static TenonStatus check(const TenonGraph *graph, const TenonMessage *message) {
  for (uint32_t i = 0; i < graph->layer_count; i++) {
    if (is_supported(graph, &graph->layers[i])) continue;
    return say(message, TENON_UNSUPPORTED, tenon_name_of_kind(graph->layers[i].kind));
  }
  return TENON_OK;
}

static TenonStatus supports(void *backend, const TenonGraph *graph, const TenonMessage *message) {
  uses[SUPPORTS]++;
  return check(graph, message);
}

static const char BLOB[] = "Level2";

static TenonStatus compile(void *network, const TenonCompile *request, const TenonByteSink *sink,
                           const TenonMessage *message) {
  uses[COMPILE]++;
  TenonStatus status = TENON_OK;
  for (uint32_t i = 0; i < request->graph->layer_count; i++) {
    if (strcmp(request->graph->layers[i].name, "unwanted")) continue;
    status = say(message, TENON_UNSUPPORTED, "a layer is unwanted");
    if (request->size < sizeof(TenonCompile2)) continue;
    uses[HAND_BACK]++;
    ((const TenonCompile2 *)request)->hand_back(request->context, &i, 1, "it is unwanted");
  }
  if (status == TENON_OK) sink->append(sink->context, (const uint8_t *)BLOB, sizeof BLOB);
  return status;
}

// ==== Workloads ====

typedef struct {
  Operand *operands;
  Step *steps;
  uint32_t *inputs, *outputs;
  uint32_t operand_count, step_count;
} Workload;

// The index of the scale of an element of a matrix.
static size_t group_of(const TenonQuantization *it, const uint64_t *shape, size_t element) {
  if (it->axis < 0) return 0;
  size_t at[2] = {element / shape[1], element % shape[1]};
  if (it->block_size == 0) return at[it->axis];
  at[it->axis] /= it->block_size;
  return at[0] * (it->axis ? (shape[1] + it->block_size - 1) / it->block_size : shape[1]) + at[1];
}

// Copies a constant. Plain integers stay as they are, and the rest becomes float32.
static bool read_constant(const TenonTensor *tensor, Operand *operand) {
  TenonQuantization quantization = tenon_read_quantization(tensor);
  uses[STORED_SCALES] += quantization.scales.constant != NULL;
  if (!tenon_load_quantization(&quantization)) return false;
  uses[LOADED_SCALES] += quantization.scales.loaded != NULL;
  const uint8_t *data;
  void *loaded = tensor->constant->load(tensor->constant->owner, &data);
  const uint32_t type = tensor->data_type;
  operand->values = calloc(length(operand) + 1, sizeof(int64_t));
  for (size_t i = 0; loaded && i < length(operand); i++) {
    if (quantization.is_quantized) {
      const size_t group = group_of(&quantization, tensor->shape, i);
      operand->values[i] = tenon_scale_at(&quantization, group) *
                           (tenon_integer_at(data, type, i) - tenon_zero_point_at(&quantization, group));
    } else if (type == TENON_DATA_TYPE_INT32 || type == TENON_DATA_TYPE_INT64) {
      memcpy(operand->values, data, tensor->constant->size);
      break;
    } else {
      operand->values[i] = tenon_float_at(data, type, i);
    }
  }
  tenon_release_quantization(&quantization);
  if (loaded) tensor->constant->release(loaded);
  return loaded != NULL;
}

static uint32_t *copy_of(const uint32_t *list, uint32_t count) {
  uint32_t *copy = calloc(count + 1, sizeof *list);
  return count ? memcpy(copy, list, count * sizeof *list) : copy;
}

static void destroy_workload(void *object) {
  Workload *it = object;
  for (uint32_t i = 0; i < it->operand_count; i++) free(it->operands[i].values);
  free(it->operands), free(it->steps), free(it->inputs), free(it->outputs), free(it);
}

static TenonStatus create_workload(void *compiles, const TenonCompile *request,
                                   TenonWorkload *result, const TenonMessage *message) {
  const TenonGraph *graph = request->graph;
  // With light workloads, nobody may have asked about these layers.
  if (check(graph, message) != TENON_OK) return TENON_UNSUPPORTED;
  const bool is_blob = request->compiled_size == sizeof BLOB && !memcmp(request->compiled, BLOB, 6);
  if (compiles && !is_blob) return say(message, TENON_STALE, "these are not its bytes");

  Workload *it = malloc(sizeof *it);
  *it = (Workload){calloc(graph->tensor_count, sizeof(Operand)),
                   calloc(graph->layer_count, sizeof(Step)),
                   copy_of(graph->inputs, graph->input_count),
                   copy_of(graph->outputs, graph->output_count),
                   graph->tensor_count,
                   graph->layer_count};
  result->scratch_size = graph->tensor_count * sizeof(void *);
  for (uint32_t i = 0; i < graph->tensor_count; i++) {
    const TenonTensor *tensor = &graph->tensors[i];
    Operand *operand = &it->operands[i];
    operand->rank = tensor->rank, operand->data_type = tensor->data_type;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) operand->shape[axis] = tensor->shape[axis];
    result->scratch_size += length(operand) * sizeof(float);
    if (!tensor->constant || read_constant(tensor, operand)) continue;
    destroy_workload(it);
    return say(message, TENON_FAILED, "a constant cannot be loaded");
  }
  for (uint32_t i = 0; i < graph->layer_count; i++) {
    const TenonLayer *layer = &graph->layers[i];
    Step *step = &it->steps[i];
    *step = (Step){layer->kind, layer->input_count, {0}, layer->outputs[0]};
    memcpy(step->inputs, layer->inputs, layer->input_count * sizeof *layer->inputs);
    switch (layer->kind) {
      case TENON_LAYER_FULLY_CONNECTED:
        step->as.fully_connected = tenon_read_fully_connected(layer);
        break;
      case TENON_LAYER_ATTENTION: step->as.attention = tenon_read_attention(layer); break;
      case TENON_LAYER_ROTARY: step->as.rotary = tenon_read_rotary(layer); break;
      case TENON_LAYER_UPDATE_SLICE: step->as.update = tenon_read_update_slice(layer); break;
    }
  }
  result->object = it;
  return TENON_OK;
}

static TenonStatus run(void *object, const TenonRun *run, const TenonMessage *message) {
  const Workload *it = object;
  void **places = (void **)run->scratch;
  float *spare = (float *)(places + it->operand_count);
  for (uint32_t i = 0; i < it->operand_count; spare += length(&it->operands[i++])) {
    places[i] = it->operands[i].values ? it->operands[i].values : spare;
  }
  for (uint32_t i = 0; i < run->input_count; i++) places[it->inputs[i]] = run->inputs[i].data;
  for (uint32_t i = 0; i < run->output_count; i++) places[it->outputs[i]] = run->outputs[i].data;

  for (const Step *step = it->steps; step < it->steps + it->step_count; step++) {
    const Operand *in[5];
    void *data[5];
    for (uint32_t i = 0; i < step->input_count; i++) {
      in[i] = &it->operands[step->inputs[i]], data[i] = places[step->inputs[i]];
    }
    float *y = places[step->output];
    bool is_done = false;
    switch (step->kind) {
      case TENON_LAYER_FULLY_CONNECTED: is_done = fully_connected(step, in, data, y); break;
      case TENON_LAYER_GATHER: is_done = gather(in, data, y); break;
      case TENON_LAYER_ATTENTION: is_done = attention(step, in, data, y); break;
      case TENON_LAYER_ROTARY: is_done = rotary(step, in, data, y); break;
      case TENON_LAYER_UPDATE_SLICE:
        if (step->as.update.in_place && data[0]) {
          return say(message, TENON_FAILED, "data that is updated in place must have no buffer");
        }
        uses[IN_PLACE] += step->as.update.in_place;
        is_done = update_slice(step, in, data, y);
        break;
    }
    if (!is_done) return say(message, TENON_FAILED, "an index is out of range");
  }
  return TENON_OK;
}

static const TenonPlugin PLUGIN = {
    .magic = TENON_MAGIC,
    .size = sizeof(TenonPlugin),
    .level = 2,
    .core = {"Level2", "1.0", supports, create_workload, run, destroy_workload},
    .instance = {200, TENON_PLUGIN_ONLY_WHEN_NAMED, OPTIONS, 2, create, NULL, describe},
    .compiler = {.compile = compile},
};

const TenonPlugin *tenon_plugin_entry(uint32_t host_level) {
#ifdef NEEDS_LEVEL_2
  if (host_level < 2) return NULL;
#endif
  return &PLUGIN;
}
