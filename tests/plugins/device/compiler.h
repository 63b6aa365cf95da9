// From subgraphs to the device's programs.

typedef struct {
  uint32_t firmware;
  Program program;
} Binary;

typedef struct {
  Network *network;
  Program program;
} Workload;

static TenonStatus supports(void *device, const TenonGraph *graph, const TenonMessage *message) {
  enter(device);
  Operation operation = operation_of(graph, &graph->layers[0]);
  return operation ? TENON_OK : fail(message, TENON_UNSUPPORTED, "no such layer");
}

// Replaces a Mul, and the Add after it that takes its result first, by one custom layer.
static void fuse(const TenonGraph *graph, uint32_t first, const TenonOptimization *reply) {
  const TenonLayer *product = &graph->layers[first], *sum = product + 1;
  if (operation_of(graph, product) != MUL || operation_of(graph, sum) != ADD) return;
  if (sum->inputs[0] != product->outputs[0]) return;

  uint32_t outer[] = {product->inputs[0], product->inputs[1], sum->inputs[1], sum->outputs[0]};
  uint32_t inner[] = {0, 1, 2, 3}, layers[] = {first, first + 1};
  TenonTensor tensors[4];
  for (int i = 0; i < 4; i++) tensors[i] = graph->tensors[outer[i]];
  TenonAttribute name = {TENON_CUSTOM_OPERATOR, TENON_ATTRIBUTE_BYTES, 5, "Fused"};
  TenonLayer fused = {.name = "fused", .kind = TENON_LAYER_CUSTOM,
                      .inputs = inner, .input_count = 3,
                      .outputs = inner + 3, .output_count = 1,
                      .attributes = &name, .attribute_count = 1};
  TenonGraph replacement = {.tensors = tensors, .tensor_count = 4,
                            .layers = &fused, .layer_count = 1,
                            .inputs = inner, .input_count = 3,
                            .outputs = inner + 3, .output_count = 1};
  reply->substitute(reply->context, layers, 2, &replacement, outer, outer + 3);
}

static TenonStatus optimize_subgraph(void *object, const TenonGraph *graph,
                                     const TenonOptimization *reply, const TenonMessage *message) {
  const Device *device = object;
  enter(device);
  for (uint32_t i = 0; i < graph->layer_count; i++) {
    if (strcmp(graph->layers[i].name, "unwanted") == 0) {
      reply->hand_back(reply->context, &i, 1, "it would be slow here");
    } else if (device->fuses && i + 1 < graph->layer_count) {
      fuse(graph, i, reply);
    }
  }
  return TENON_OK;
}

#ifndef NO_COMPILER
static TenonStatus compile(void *network, const TenonCompile *request, const TenonByteSink *sink,
                           const TenonMessage *message) {
  const Device *device = ((Network *)network)->device;
  enter(device);
  note(device, "compile");
  for (int quarter = 1; quarter <= 4; quarter++) {
    if (request->should_stop(request->context)) return fail(message, TENON_CANCELLED, "stopped");
    request->progress(request->context, quarter / 4.0f);
  }
  Binary binary = {.firmware = device->firmware};
  if (has_fault(device, "compile") || !translate(request->graph, &binary.program)) {
    return fail(message, TENON_FAILED, "the compiler gave up");
  }
  // In two pieces, which the host must join.
  sink->append(sink->context, (uint8_t *)&binary, 3);
  sink->append(sink->context, (uint8_t *)&binary + 3, sizeof binary - 3);
  return TENON_OK;
}
#endif

static TenonStatus create_workload(void *object, const TenonCompile *request, TenonWorkload *result,
                                   const TenonMessage *message) {
  Network *network = object;
  enter(network->device);
  Binary binary;
  if (!request->compiled) return fail(message, TENON_UNSUPPORTED, "this build has no compiler");
  expect(network->device, request->compiled_size == sizeof binary, "compiled bytes come whole");
  memcpy(&binary, request->compiled, sizeof binary);
  if (binary.firmware != network->device->firmware) {
    note(network->device, "stale");
    return fail(message, TENON_STALE, "it was compiled for other firmware");
  }
  Program fresh;
  expect(network->device, translate(request->graph, &fresh) &&
             memcmp(fresh.steps, binary.program.steps, sizeof fresh.steps) == 0,
         "tensors are numbered as they were for the compiler");
  Workload *workload = result->object = malloc(sizeof *workload);
  *workload = (Workload){network, binary.program};
  network->workloads++;
  Device *device = network->device;
  if (has_fault(device, "kept-workload") || has_fault(device, "overcommit")) device->used += BLOCK;
  note(network->device, "create_workload of %d", (int)binary.program.step_count);
  return TENON_OK;
}

static void destroy_workload(void *object) {
  Workload *workload = object;
  enter(workload->network->device);
  workload->network->workloads--;
  if (has_fault(workload->network->device, "overcommit")) workload->network->device->used -= BLOCK;
  free(workload);
}
