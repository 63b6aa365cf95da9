// What the header promises of correct use.

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <unistd.h>

#include "check.h"

#define WITH_FAULTY "backend-path=plugins"
#define FAULTY_FIRST SETTINGS("backends=Faulty, CpuRef")

static void ports_and_fallbacks(void) {
  char *bytes = malloc(4096);
  FILE *file = fopen("total.tflite", "rb");
  CHECK(bytes && file);
  size_t size = fread(bytes + 1, 1, 4095, file), count;
  fclose(file);

  tenon_runtime *runtime;
  tenon_network *network, *none;
  OK(tenon_runtime_create(SETTINGS(WITH_FAULTY, "backend-path=nowhere"), &runtime));
  OK(tenon_network_load_bytes(runtime, bytes + 1, size, FAULTY_FIRST, &network));
  free(bytes);

  // Nothing says where the archive's plugins are: they are found from the library.
  const tenon_backend *backend;
  OK(tenon_runtime_backend_count(runtime, &count));
  OK(tenon_runtime_backend(runtime, 0, &backend));
  CHECK(count == 3 && strcmp(backend->id, "CpuAcc") == 0);
  CHECK(strstr(backend->origin, "/lib/tenon/backends/"));

  const tenon_skipped *skipped;
  OK(tenon_runtime_skipped(runtime, 0, &skipped));
  CHECK(strstr(skipped->path, "nowhere") && strstr(skipped->reason, "no such folder"));

  const tenon_port *port;
  OK(tenon_network_input_count(network, &count));
  OK(tenon_network_input(network, 1, &port));
  CHECK(count == 2 && strcmp(port->name, "stored") == 0 && port->rank == 1 && port->shape[0] == 2);
  CHECK(strcmp(tenon_data_type_name(port->data_type), "int8") == 0);
  CHECK(port->scale_count == 1 && port->scales[0] == 0.5f && port->zero_points[0] == -3);
  CHECK(port->quantized_axis == -1 && port->block_size == 0);
  OK(tenon_network_output_count(network, &count));
  OK(tenon_network_output(network, 1, &port));
  CHECK(count == 2 && strcmp(port->name, "real") == 0 && port->scale_count == 0);

  const tenon_fallback *layer;
  OK(tenon_network_fallback(network, 0, &layer));
  OK(tenon_network_fallback_count(network, &count));
  CHECK(count == 1 && strcmp(layer->kind, "Binary") == 0 && strcmp(layer->name, "total") == 0);
  CHECK(strcmp(layer->reason, "Faulty: it only dequantizes") == 0);
  tenon_network_destroy(network);
  OK(tenon_network_load(runtime, "total.tflite", SETTINGS("backends=Faulty,CpuAcc"), &network));
  OK(tenon_network_fallback_count(network, &count));
  OK(tenon_network_fallback(network, 0, &layer));
  CHECK(count == 1 && strcmp(layer->backend, "CpuAcc") == 0);
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("backends=Faulty,CpuRef", "strict=true"), &none),
        TENON_ERROR_UNSUPPORTED, "it only dequantizes");
  tenon_network_destroy(network);
  tenon_runtime_destroy(runtime);
}

static void state_and_buffers(void) {
  tenon_session *session = open_session(NULL, "total.tflite", SETTINGS("copy=true"));
  OK(tenon_session_run(session, INPUTS, 2));
  CHECK(output_is(session, 0, 1, 2) && output_is(session, 1, 2, -1));

  const tenon_tensor *last;
  OK(tenon_session_output(session, 0, &last));
  const tenon_tensor fed_back[] = {*last, INPUTS[1]};
  OK(tenon_session_run(session, fed_back, 2));
  CHECK(output_is(session, 0, 2, 4));

  float room[4];
  const tenon_buffer outputs[] = {{TENON_DATA_TYPE_FLOAT32, 1, PAIR, room, 8},
                                  {TENON_DATA_TYPE_FLOAT32, 1, PAIR, room + 2, 8}};
  OK(tenon_session_run_into(session, INPUTS, 2, outputs, 2));
  CHECK(room[0] == 3 && room[1] == 6 && room[2] == 2 && room[3] == -1);
  CHECK(output_is(session, 0, 2, 4));

  OK(tenon_session_reset(session));
  OK(tenon_session_run(session, INPUTS, 2));
  CHECK(output_is(session, 0, 1, 2));
  tenon_session_destroy(session);
}

// decoder.onnx appends its tokens, of two floats each, to its cache, and gives the row `pick`.
static tenon_status decode(tenon_session *session, const float *tokens, int64_t count, int32_t pick) {
  const int64_t shape[] = {1, count, 2}, one[] = {1};
  const tenon_tensor inputs[] = {{TENON_DATA_TYPE_FLOAT32, 3, shape, tokens, count * 8},
                                 {TENON_DATA_TYPE_INT32, 1, one, &pick, sizeof pick}};
  return tenon_session_run(session, inputs, 2);
}

static int holds(const tenon_session *session, size_t length, float picked) {
  const tenon_tensor *logits;
  size_t held;
  OK(tenon_session_cache_length(session, &held));
  OK(tenon_session_output(session, 0, &logits));
  return held == length && *(const float *)logits->data == picked;
}

static void key_value_cache(void) {
  static const float tokens[] = {1, 0, 2, 0, 3, 0};
  tenon_session *session = open_session(NULL, "decoder.onnx", SETTINGS("kv-cache=4", "logits-to-keep=1"));
  OK(decode(session, tokens, 2, 1));
  OK(decode(session, tokens + 4, 1, 0));
  CHECK(holds(session, 3, 1));
  FAILS(decode(session, tokens, 2, 0), TENON_ERROR_CACHE_FULL, "no room for 2");
  FAILS(tenon_session_truncate_cache(session, 4), TENON_ERROR_SETTING, "holds only 3");
  OK(tenon_session_truncate_cache(session, 1));
  OK(decode(session, tokens + 4, 1, 1));
  CHECK(holds(session, 2, 3));
  OK(tenon_session_reset(session));
  OK(decode(session, tokens + 2, 1, 0));
  CHECK(holds(session, 1, 2));
  tenon_session_destroy(session);
}

static void *run_batches(void *network) {
  static const float pixels[256 * 64];
  tenon_session *session;
  CHECK(strcmp(tenon_last_error(), "") == 0);
  OK(tenon_session_create(network, &session));
  // The last is large enough for helper threads, which must be gone with the runtime.
  for (int64_t batch = 1; batch <= 256; batch *= 16) {
    const int64_t shape[] = {batch, 8, 8, 1};
    const tenon_tensor input = {TENON_DATA_TYPE_FLOAT32, 4, shape, pixels, batch * 64 * sizeof(float)};
    const tenon_tensor *output;
    size_t count;
    OK(tenon_session_run(session, &input, 1));
    OK(tenon_session_output(session, 0, &output));
    OK(tenon_network_fallback_count(network, &count));
    CHECK(output->shape[0] == batch && output->size == batch * 10 * sizeof(float) && count == 0);
  }
  tenon_session_destroy(session);
  return NULL;
}

static void threads_and_shapes(void) {
  tenon_runtime *runtime;
  tenon_network *network;
  pthread_t threads[3];
  OK(tenon_runtime_create(SETTINGS("threads=2"), &runtime));
  OK(tenon_network_load(runtime, "digits.tflite", NULL, &network));
  CHECK(tenon_session_reset(NULL) != TENON_OK);
  for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, run_batches, network) == 0);
  for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);
  tenon_network_destroy(network);
  tenon_runtime_destroy(runtime);
}

static void preparing(void) {
  static const float pixels[3 * 64];
  const int64_t two[] = {2, 8, 8, 1}, three[] = {3, 8, 8, 1};
  const tenon_tensor bare = {0, 4, two, NULL, 0}, wrong = {0, 3, two, NULL, 0};
  const tenon_tensor pair = {TENON_DATA_TYPE_FLOAT32, 4, two, pixels, 2 * 64 * sizeof(float)};
  const tenon_tensor triple = {TENON_DATA_TYPE_FLOAT32, 4, three, pixels, sizeof pixels};
  tenon_runtime *runtime;
  tenon_network *network;
  tenon_session *session;
  OK(tenon_runtime_create(NULL, &runtime));
  OK(tenon_network_load(runtime, "digits.tflite", SETTINGS("compile-in-runs=false"), &network));
  OK(tenon_session_create(network, &session));
  FAILS(tenon_session_run(session, &pair, 1), TENON_ERROR_NOT_PREPARED, "float32[2, 8, 8, 1]");
  FAILS(tenon_network_prepare(network, &wrong, 1), TENON_ERROR_ARGUMENT, "`picture`");
  OK(tenon_network_prepare(network, &bare, 1));
  OK(tenon_network_prepare(network, &triple, 1));
  OK(tenon_session_run(session, &pair, 1));
  OK(tenon_session_run(session, &triple, 1));
  tenon_session_destroy(session);
  tenon_network_destroy(network);
  tenon_runtime_destroy(runtime);
}

static tenon_status run_faulty(tenon_session *session, int8_t order) {
  const int8_t stored[] = {order, -5};
  const tenon_tensor inputs[] = {INPUTS[0], {TENON_DATA_TYPE_INT8, 1, PAIR, stored, 2}};
  return tenon_session_run(session, inputs, 2);
}

// Nothing says where the helper is: it is found from the library.
static void failing_backends(void) {
  tenon_session *session = open_session(SETTINGS(WITH_FAULTY), "total.tflite", FAULTY_FIRST);
  FAILS(run_faulty(session, 1), TENON_ERROR_BACKEND, "backend Faulty: Dequantize");
  FAILS(run_faulty(session, 4), TENON_ERROR_BUSY, "told to fail");
  FAILS(run_faulty(session, 5), TENON_ERROR_OUT_OF_MEMORY, "told to fail");
  tenon_session_destroy(session);

  session = open_session(SETTINGS(WITH_FAULTY, "isolate=Faulty", "recovery=fail"), "total.tflite", FAULTY_FIRST);
  FAILS(run_faulty(session, -1), TENON_ERROR_DEVICE_LOST, "Faulty");
  tenon_session_destroy(session);

  session = open_session(SETTINGS(WITH_FAULTY, "isolate=true"), "total.tflite", FAULTY_FIRST);
  OK(run_faulty(session, -1));
  CHECK(output_is(session, 0, 1, 2) && output_is(session, 1, 1, -1));
  tenon_session_destroy(session);
}

// Before any `tenon_set_log`.
static void a_missing_plugin_is_reported_once(void) {
  tenon_runtime *runtime;
  tenon_network *network;
  char said[1024] = "";
  FILE *log = tmpfile();
  int standard_error = dup(2);
  CHECK(log && dup2(fileno(log), 2) == 2);
  OK(tenon_runtime_create(SETTINGS("backend-path=nowhere"), &runtime));
  for (int i = 0; i < 2; i++) {
    OK(tenon_network_load(runtime, "total.tflite", NULL, &network));
    tenon_network_destroy(network);
  }
  CHECK(dup2(standard_error, 2) == 2 && close(standard_error) == 0);
  rewind(log);
  CHECK(fgets(said, sizeof said, log) && strstr(said, "tenon: warning: going on without"));
  CHECK(strstr(said, "nowhere") && fgetc(log) == EOF && fclose(log) == 0);
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("strict=true"), &network),
        TENON_ERROR_BACKEND, "nowhere");
  tenon_runtime_destroy(runtime);
}

static void count_skips(void *count, uint32_t level, const char *message) {
  *(int *)count += level == TENON_LOG_INFO && strstr(message, "nowhere");
}

static int skips_logged(uint32_t level) {
  int count = 0;
  tenon_runtime *runtime;
  OK(tenon_set_log(level, count_skips, &count));
  OK(tenon_runtime_create(SETTINGS("backend-path=nowhere"), &runtime));
  tenon_runtime_destroy(runtime);
  OK(tenon_set_log(0, NULL, NULL));
  return count;
}

int main(void) {
  CHECK(strcmp(tenon_version(), VERSION) == 0);
  ports_and_fallbacks();
  state_and_buffers();
  key_value_cache();
  threads_and_shapes();
  preparing();
  failing_backends();
  a_missing_plugin_is_reported_once();
  CHECK(skips_logged(TENON_LOG_WARNING) == 0 && skips_logged(TENON_LOG_INFO) == 1);
  FAILS(tenon_set_log(9, count_skips, NULL), TENON_ERROR_ARGUMENT, "no log level");
}
