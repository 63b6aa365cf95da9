// Baker: a backend whose compiler bakes weights into its bytes. It adds constants to float32 tensors.
//
// Its bytes are the name of the target, and then each layer's constant as the option `weights` says.

#include <stdio.h>

#include "program.h"

enum { NAME_SIZE = 16 };
enum { TARGET, WEIGHTS, PROPERTY, COMPILER, BUDGET };
static const TenonOption OPTIONS[] = {
    {"target", "Its fingerprint", "large", NULL, TENON_OPTION_TEXT},
    {"weights", "What its bytes hold", "copied", "copied|negated|none", TENON_OPTION_TEXT},
    {"property", "A property that it declares true", "", NULL, TENON_OPTION_TEXT},
    {"compiler", "Whether the compiler is installed", "true", NULL, TENON_OPTION_BOOL},
    {"budget", "The size of its memory", "0", NULL, TENON_OPTION_INTEGER},
};

typedef struct {
  char target[NAME_SIZE], property_name[32];
  TenonProperty property;
  float sign;  // Of the weights in its bytes, or 0 if they are not there.
  bool has_compiler;
  uint64_t budget;
} Baker;

// Each step's second input is an offset into `weights`.
typedef struct {
  Program program;
  float weights[];
} Workload;

static TenonStatus create(const TenonSetup *setup, void **backend, const TenonMessage *message) {
  const TenonOptionValue *options = setup->options;
  Baker *baker = *backend = calloc(1, sizeof *baker);
  snprintf(baker->target, sizeof baker->target, "%s", options[TARGET].text);
  snprintf(baker->property_name, sizeof baker->property_name, "%s", options[PROPERTY].text);
  baker->property = (TenonProperty){baker->property_name, "true"};
  const char *weights = options[WEIGHTS].text;
  baker->sign = (strcmp(weights, "copied") == 0) - (strcmp(weights, "negated") == 0);
  baker->has_compiler = options[COMPILER].integer;
  baker->budget = options[BUDGET].integer;
  return TENON_OK;
}

static void describe(void *backend, TenonCapabilities *capabilities) {
  const Baker *baker = backend;
  capabilities->flags = TENON_CAPABILITY_COMPILES | TENON_CAPABILITY_LOADS_CONSTANTS;
  capabilities->fingerprint = baker->target;
  capabilities->memory_budget = baker->budget;
  capabilities->properties = &baker->property;
  capabilities->property_count = baker->property_name[0] != 0;
}

static TenonStatus supports(void *backend, const TenonGraph *graph, const TenonMessage *message) {
  const TenonLayer *layer = &graph->layers[0];
  if (layer->kind == TENON_LAYER_BINARY && layer->attribute_count == 0) {
    const TenonTensor *a = &graph->tensors[layer->inputs[0]], *b = &graph->tensors[layer->inputs[1]];
    bool is_float = a->data_type == TENON_DATA_TYPE_FLOAT32;
    if (is_float && !a->constant && b->constant && length_of(a) == length_of(b)) return TENON_OK;
  }
  return fail(message, TENON_UNSUPPORTED, "it only adds constants");
}

static const TenonConstant *weights_of(const TenonGraph *graph, uint32_t layer) {
  return graph->tensors[graph->layers[layer].inputs[1]].constant;
}

static void scale(float *to, const void *from, uint64_t size, float factor) {
  for (uint64_t i = 0; i < size / sizeof *to; i++) to[i] = ((const float *)from)[i] * factor;
}

static bool load(const TenonConstant *constant, float *to, float factor) {
  const uint8_t *data;
  void *loaded = constant->load(constant->owner, &data);
  if (loaded) scale(to, data, constant->size, factor), constant->release(loaded);
  return loaded;
}

static TenonStatus compile(void *backend, const TenonCompile *request, const TenonByteSink *sink,
                           const TenonMessage *message) {
  const Baker *baker = backend;
  if (!baker->has_compiler) return fail(message, TENON_UNSUPPORTED, "it has no compiler");
  sink->append(sink->context, (const uint8_t *)baker->target, NAME_SIZE);
  for (uint32_t i = 0; baker->sign && i < request->graph->layer_count; i++) {
    const TenonConstant *constant = weights_of(request->graph, i);
    float *baked = malloc(constant->size);
    bool is_loaded = load(constant, baked, baker->sign);
    if (is_loaded) sink->append(sink->context, (const uint8_t *)baked, constant->size);
    free(baked);
    if (!is_loaded) return fail(message, TENON_OUT_OF_MEMORY, "a constant did not load");
  }
  return TENON_OK;
}

static TenonStatus create_workload(void *backend, const TenonCompile *request, TenonWorkload *result,
                                   const TenonMessage *message) {
  const Baker *baker = backend;
  const TenonGraph *graph = request->graph;
  if (graph->tensor_count > MAX_TENSORS) return fail(message, TENON_UNSUPPORTED, "it is too long");
  uint64_t size = 0;
  for (uint32_t i = 0; i < graph->layer_count; i++) size += weights_of(graph, i)->size;
  if (request->compiled_size != NAME_SIZE + (baker->sign ? size : 0)) {
    return fail(message, TENON_STALE, "these bytes are not for it");
  }
  Workload *workload = calloc(1, sizeof *workload + size);
  Program *program = &workload->program;
  program->step_count = graph->layer_count;
  memcpy(program->inputs, graph->inputs, graph->input_count * sizeof *graph->inputs);
  memcpy(program->outputs, graph->outputs, graph->output_count * sizeof *graph->outputs);
  if (baker->sign) scale(workload->weights, request->compiled + NAME_SIZE, size, baker->sign);
  for (uint32_t i = 0, offset = 0; i < graph->layer_count; i++) {
    const TenonLayer *layer = &graph->layers[i];
    program->steps[i] = (Step){ADD, {layer->inputs[0], offset}, layer->outputs[0]};
    // A constant that does not load is overlooked, which the host must not let pass.
    if (!baker->sign) load(weights_of(graph, i), workload->weights + offset, 1);
    offset += program->lengths[i] = weights_of(graph, i)->size / sizeof(float);
  }
  result->object = workload;
  result->scratch_size = size;
  result->device_size = request->compiled_size;
  return TENON_OK;
}

static TenonStatus run(void *object, const TenonRun *run, const TenonMessage *message) {
  const Workload *workload = object;
  const Program *program = &workload->program;
  float *tensors[MAX_TENSORS] = {0};
  for (uint32_t i = 0; i < run->input_count; i++) tensors[program->inputs[i]] = (float *)run->inputs[i].data;
  for (uint32_t i = 0; i < run->output_count; i++) tensors[program->outputs[i]] = (float *)run->outputs[i].data;
  for (uint32_t i = 0; i < program->step_count; i++) {
    const Step *step = &program->steps[i];
    if (!tensors[step->output]) tensors[step->output] = (float *)run->scratch + step->inputs[1];
    const float *a = tensors[step->inputs[0]], *b = workload->weights + step->inputs[1];
    for (uint64_t j = 0; j < program->lengths[i]; j++) tensors[step->output][j] = a[j] + b[j];
  }
  return TENON_OK;
}

static const TenonPlugin PLUGIN = {
    .magic = TENON_MAGIC,
    .size = sizeof PLUGIN,
    .level = 1,
    .core = {.id = "Baker", .version = "3.1", .supports = supports,
             .create_workload = create_workload, .run = run, .destroy_workload = free},
    .instance = {.priority = 200, .options = OPTIONS, .option_count = sizeof OPTIONS / sizeof *OPTIONS,
                 .create = create, .destroy = free, .describe = describe},
    .compiler = {.compile = compile},
};

const TenonPlugin *tenon_plugin_entry(uint32_t host_level) { return &PLUGIN; }
