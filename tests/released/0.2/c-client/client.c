// Calls every function that libtenon 0.2 has added, and reads every new field.
//
// Usage, from the release's folder: client PLUGIN_FOLDER COMMAND SCRATCH_FOLDER

#define _GNU_SOURCE

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tenon.h"

#define CHECK(condition)                                                                  \
  ((condition) ? (void)0                                                                  \
               : (fprintf(stderr, "%s:%d: %s\nthe last error: %s\n", __FILE__, __LINE__,  \
                          #condition, tenon_last_error()),                                \
                  exit(EXIT_FAILURE)))
#define OK(call) CHECK((call) == TENON_OK)
#define FAILS(call, status) CHECK((call) == (status) && *tenon_last_error())
#define SAME(text, other) (strcmp(text, other) == 0)
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define F32 TENON_DATA_TYPE_FLOAT32
#define HOUR 3600000000000u

// It adds `x` to a running total, and dequantizes `stored`.
#define TOTAL "../0.1/models/total.tflite"
// Its first output is `x` times `gain`, which is 3 unless it is fed. Its second is noise.
#define GAIN "models/gain.onnx"

static const int64_t PAIR[] = {2}, ROW[] = {1, 2}, SQUARE[] = {2, 2};
static float X[] = {1, 2, 3, 4};

static tenon_network *load(const tenon_runtime *runtime, const char *path, const char *const *settings) {
  tenon_network *network;
  OK(tenon_network_load(runtime, path, settings, &network));
  return network;
}

static const float *output(const tenon_session *session, size_t index) {
  const tenon_tensor *tensor;
  OK(tenon_session_output(session, index, &tensor));
  return tensor->data;
}

static size_t events(const tenon_session *session, uint32_t kind, const char *backend) {
  size_t count, found = 0;
  uint64_t previous = 0;
  OK(tenon_session_event_count(session, &count));
  for (size_t index = 0; index < count; index++) {
    const tenon_event *event;
    OK(tenon_session_event(session, index, &event));
    CHECK(event->name && event->detail && event->start_ns >= previous && event->duration_ns < HOUR);
    previous = event->start_ns;
    found += event->kind == kind && (!backend || SAME(event->backend, backend));
  }
  return found;
}

static void plans(const tenon_runtime *runtime) {
  tenon_network *network = load(runtime, TOTAL, SETTINGS("backends=Level1,CpuRef"));
  const tenon_fallback *fallback;
  tenon_plan *plan;
  size_t count;
  OK(tenon_network_fallback(network, 0, &fallback));
  CHECK(SAME(fallback->backend, "CpuRef"));
  OK(tenon_network_plan(network, NULL, 0, &plan));
  tenon_network_destroy(network);

  const tenon_layer *layer, *sum = NULL, *real = NULL;
  OK(tenon_plan_layer_count(plan, &count));
  for (size_t index = 0; index < count; index++) {
    OK(tenon_plan_layer(plan, index, &layer));
    if (SAME(layer->kind, "Binary")) sum = layer;
    if (SAME(layer->kind, "Dequantize")) real = layer;
  }
  CHECK(sum && SAME(sum->backend, "Level1") && sum->refusal_count == 0);
  CHECK(real && SAME(real->name, "real") && SAME(real->backend, "CpuRef") && real->subgraph != sum->subgraph);
  CHECK(real->refusal_count == 1 && SAME(real->refusals[0].backend, "Level1"));
  CHECK(strstr(real->refusals[0].reason, "it has no such layer"));
  FAILS(tenon_plan_layer(plan, count, &layer), TENON_ERROR_ARGUMENT);

  const tenon_tensor *described;
  OK(tenon_plan_output(plan, 1, &described));
  CHECK(described->data_type == F32 && described->rank == 1 && described->shape[0] == 2);
  CHECK(described->size == 8 && !described->data);
  tenon_plan_destroy(plan);
}

static void preparing(const tenon_runtime *runtime) {
  const tenon_tensor row = {F32, 2, ROW, X, 8}, square = {F32, 2, SQUARE, X, 16};
  const tenon_tensor *described, only_shape = {0, 2, SQUARE, NULL, 0};
  tenon_network *network = load(runtime, GAIN, SETTINGS("compile-in-runs=false"));
  tenon_session *session;
  tenon_plan *plan;
  OK(tenon_session_create(network, &session));
  FAILS(tenon_session_run(session, &square, 1), TENON_ERROR_NOT_PREPARED);
  OK(tenon_network_prepare(network, &only_shape, 1));
  OK(tenon_session_run(session, &square, 1));
  CHECK(output(session, 0)[3] == 12);
  OK(tenon_network_prepare(network, &row, 1));
  OK(tenon_network_release_memory(network));
  OK(tenon_session_run(session, &row, 1));
  CHECK(output(session, 0)[1] == 6);
  OK(tenon_network_plan(network, &only_shape, 1, &plan));
  OK(tenon_plan_output(plan, 0, &described));
  CHECK(described->shape[0] == 2 && described->size == 16);
  tenon_plan_destroy(plan);
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

static void count_release(void *count) { ++*(int *)count; }

// The input has padded rows in a memfd, and the outputs are in host memory.
static void registered_buffers(const tenon_runtime *runtime) {
  const float padded[] = {-1, 1, 2, -1, 3, 4};
  const size_t strides[] = {12, 4};
  const tenon_layout in_file = {F32, 2, SQUARE, strides, 4};
  const int descriptor = memfd_create("frame", 0);
  CHECK(write(descriptor, padded, sizeof padded) == sizeof padded);

  tenon_network *network = load(runtime, GAIN, NULL);
  tenon_shared_buffer *buffer;
  tenon_session *session;
  OK(tenon_session_create(network, &session));
  FAILS(tenon_session_run_bound(session), TENON_ERROR_ARGUMENT);
  OK(tenon_network_register_descriptor(network, &in_file, descriptor, &buffer));
  CHECK(close(descriptor) == 0);
  OK(tenon_session_bind_input(session, 0, buffer));
  tenon_shared_buffer_destroy(buffer);

  OK(tenon_session_set_profiling(session, 1));
  OK(tenon_session_run_bound(session));
  CHECK(output(session, 0)[0] == 3 && output(session, 0)[2] == 9);
  CHECK(events(session, TENON_PROFILE_PLANNING, NULL) && events(session, TENON_PROFILE_COPY, NULL));
  CHECK(events(session, TENON_PROFILE_SUBGRAPH, "CpuAcc") && events(session, TENON_PROFILE_LAYER, "CpuAcc"));
  OK(tenon_session_set_profiling(session, 0));

  float results[8] = {0};
  int released = 0;
  for (size_t index = 0; index < 2; index++) {
    const tenon_layout dense = {F32, 2, SQUARE, NULL, 16 * index};
    OK(tenon_network_register_memory(network, &dense, results, sizeof results, count_release, &released, &buffer));
    OK(tenon_session_bind_output(session, index, buffer));
    tenon_shared_buffer_destroy(buffer);
  }
  OK(tenon_session_run_bound(session));
  CHECK(results[0] == 3 && results[3] == 12 && released == 0);
  CHECK(events(session, TENON_PROFILE_SUBGRAPH, NULL) == 0);
  OK(tenon_session_bind_output(session, 1, NULL));
  CHECK(released == 1);
  tenon_network_destroy(network);
  tenon_session_destroy(session);
  CHECK(released == 2);
}

typedef struct {
  tenon_session *session;
  tenon_status status;
  // Counts from 1, in the order of the callbacks.
  int place;
} Run;

static int entered[2], gate[2];

// Keeps the runtime's one thread from the queue until the gate is opened.
static void hold(void *context, tenon_status status) {
  char byte = 0;
  CHECK(!context && status == TENON_OK);
  CHECK(write(entered[1], &byte, 1) == 1 && read(gate[0], &byte, 1) == 1);
}

static void take_note(void *context, tenon_status status) {
  static int count;
  Run *run = context;
  run->status = status, run->place = ++count;
}

static void started_runs(const tenon_runtime *runtime) {
  enum { LOW, NORMAL, HIGH, CANCELLED, LATE, HOLDING, COUNT };
  const tenon_layout row = {F32, 2, ROW, NULL, 0};
  tenon_network *network = load(runtime, GAIN, NULL);
  Run runs[COUNT] = {{0}};
  for (int i = 0; i < COUNT; i++) {
    tenon_shared_buffer *buffer;
    OK(tenon_session_create(network, &runs[i].session));
    OK(tenon_network_register_memory(network, &row, X, sizeof X, NULL, NULL, &buffer));
    OK(tenon_session_bind_input(runs[i].session, 0, buffer));
    tenon_shared_buffer_destroy(buffer);
  }
  OK(tenon_session_set_priority(runs[LOW].session, TENON_PRIORITY_LOW));
  OK(tenon_session_set_priority(runs[NORMAL].session, TENON_PRIORITY_NORMAL));
  OK(tenon_session_set_priority(runs[HIGH].session, TENON_PRIORITY_HIGH));
  OK(tenon_session_set_timeout(runs[HIGH].session, HOUR));
  OK(tenon_session_set_timeout(runs[LATE].session, 0));

  char byte = 0;
  CHECK(pipe(entered) == 0 && pipe(gate) == 0);
  OK(tenon_session_start(runs[HOLDING].session, hold, NULL));
  CHECK(read(entered[0], &byte, 1) == 1);
  for (int i = 0; i < HOLDING; i++) OK(tenon_session_start(runs[i].session, take_note, &runs[i]));
  FAILS(tenon_session_wait(runs[LOW].session, 0), TENON_ERROR_IN_USE);
  FAILS(tenon_session_run_bound(runs[LOW].session), TENON_ERROR_IN_USE);
  OK(tenon_session_cancel(runs[CANCELLED].session));
  CHECK(write(gate[1], &byte, 1) == 1);

  for (int i = 0; i < HOLDING; i++) {
    const tenon_status status = i == CANCELLED ? TENON_ERROR_CANCELLED : i == LATE ? TENON_ERROR_DEADLINE : TENON_OK;
    CHECK(tenon_session_wait(runs[i].session, TENON_NO_TIMEOUT) == status && runs[i].status == status);
  }
  CHECK(runs[HIGH].place == 1 && runs[NORMAL].place < runs[LOW].place && output(runs[LOW].session, 0)[1] == 6);
  OK(tenon_session_set_timeout(runs[LATE].session, TENON_NO_TIMEOUT));
  OK(tenon_session_start(runs[LATE].session, NULL, NULL));
  OK(tenon_session_wait(runs[LATE].session, HOUR));
  for (int i = 0; i < COUNT; i++) tenon_session_destroy(runs[i].session);
  tenon_network_destroy(network);
}

// decoder.onnx appends its tokens, of two floats each, to its cache, and gives the row `pick`.
static tenon_status decode(tenon_session *session, const float *tokens, int64_t count, int32_t pick) {
  const int64_t shape[] = {1, count, 2}, one[] = {1};
  const tenon_tensor inputs[] = {{F32, 3, shape, tokens, count * 8},
                                 {TENON_DATA_TYPE_INT32, 1, one, &pick, sizeof pick}};
  return tenon_session_run(session, inputs, 2);
}

static void key_value_cache(const tenon_runtime *runtime) {
  tenon_network *network = load(runtime, "models/decoder.onnx", SETTINGS("kv-cache=3", "logits-to-keep=1"));
  tenon_session *session;
  size_t length;
  OK(tenon_session_create(network, &session));
  OK(decode(session, X, 2, 1));
  OK(tenon_session_cache_length(session, &length));
  CHECK(length == 2 && output(session, 0)[0] == 3);
  FAILS(decode(session, X, 2, 0), TENON_ERROR_CACHE_FULL);
  OK(tenon_session_truncate_cache(session, 1));
  OK(decode(session, X + 1, 1, 1));
  CHECK(output(session, 0)[0] == 2);
  OK(tenon_session_reset(session));
  OK(tenon_session_cache_length(session, &length));
  CHECK(length == 0);
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

static void feeding_and_seeds(const tenon_runtime *runtime) {
  const float gain = 10;
  const tenon_tensor inputs[] = {{F32, 2, ROW, X, 8}, {F32, 0, NULL, &gain, 4}};
  float noise[2];
  for (int i = 0; i < 2; i++) {
    tenon_network *network = load(runtime, GAIN, SETTINGS("feed=gain", "seed=5", "mmap=true"));
    tenon_session *session;
    OK(tenon_session_create(network, &session));
    OK(tenon_session_run(session, inputs, 2));
    CHECK(output(session, 0)[1] == 20);
    noise[i] = output(session, 1)[0];
    tenon_session_destroy(session);
    tenon_network_destroy(network);
  }
  CHECK(noise[0] == noise[1]);
}

static void a_compiled_file_alone(const tenon_runtime *runtime, const char *command, const char *folder) {
  char path[FILENAME_MAX], line[3 * FILENAME_MAX];
  snprintf(path, sizeof path, "%s/total.compiled", folder);
  snprintf(line, sizeof line, "'%s' compile " TOTAL " --backends CpuRef --output '%s' >/dev/null", command, path);
  CHECK(system(line) == 0);

  const int8_t stored[] = {1, -5};
  const tenon_tensor inputs[] = {{F32, 1, PAIR, X, 8}, {TENON_DATA_TYPE_INT8, 1, PAIR, stored, 2}};
  tenon_network *network = load(runtime, path, NULL);
  tenon_session *session;
  OK(tenon_session_create(network, &session));
  for (int run = 0; run < 2; run++) OK(tenon_session_run(session, inputs, 2));
  CHECK(output(session, 0)[1] == 4 && output(session, 1)[1] == -1);
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

int main(int count, char **arguments) {
  CHECK(count == 4);
  CHECK(SAME(tenon_data_type_name(TENON_DATA_TYPE_INT2), "int2"));
  CHECK(SAME(tenon_data_type_name(TENON_DATA_TYPE_UINT2), "uint2"));
  // Nothing here brings these about.
  CHECK(TENON_ERROR_STATE_LOST == 13 && TENON_ERROR_BUSY == 14 && TENON_PROFILE_BACKEND == 4);

  char path[FILENAME_MAX];
  tenon_runtime *runtime;
  snprintf(path, sizeof path, "backend-path=%s", arguments[1]);
  OK(tenon_runtime_create(SETTINGS(path, "default-paths=false"), &runtime));
  plans(runtime);
  tenon_runtime_destroy(runtime);

  OK(tenon_runtime_create(SETTINGS("default-paths=false", "threads=1"), &runtime));
  preparing(runtime);
  registered_buffers(runtime);
  started_runs(runtime);
  key_value_cache(runtime);
  feeding_and_seeds(runtime);
  a_compiled_file_alone(runtime, arguments[2], arguments[3]);
  tenon_runtime_destroy(runtime);
}
