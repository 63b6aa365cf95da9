// Each misuse gives a status and a message, and leaves the handles usable.

#include "check.h"

#define ARGUMENT(call, words) FAILS(call, TENON_ERROR_ARGUMENT, words)
#define IS_NULL(call, name) ARGUMENT(call, "`" name "` is NULL")

static tenon_runtime *runtime;
static tenon_network *network;
static tenon_session *session;

static void null_pointers(void) {
  tenon_network *no_network = network;
  tenon_session *no_session = session;
  const tenon_backend *backend;
  const tenon_skipped *skipped;
  const tenon_port *port;
  const tenon_fallback *fallback;
  const tenon_tensor *output;
  const tenon_layer *layer;
  const tenon_event *event;
  const tenon_layout layout = {TENON_DATA_TYPE_FLOAT32, 1, PAIR, NULL, 0};
  tenon_shared_buffer *buffer;
  tenon_plan *plan;
  size_t count = 1;

  IS_NULL(tenon_runtime_create(NULL, NULL), "runtime");
  IS_NULL(tenon_runtime_backend_count(NULL, &count), "runtime");
  IS_NULL(tenon_runtime_backend_count(runtime, NULL), "count");
  IS_NULL(tenon_runtime_backend(NULL, 0, &backend), "runtime");
  IS_NULL(tenon_runtime_backend(runtime, 0, NULL), "backend");
  IS_NULL(tenon_runtime_skipped_count(NULL, &count), "runtime");
  IS_NULL(tenon_runtime_skipped_count(runtime, NULL), "count");
  IS_NULL(tenon_runtime_skipped(NULL, 0, &skipped), "runtime");
  IS_NULL(tenon_runtime_skipped(runtime, 0, NULL), "skipped");

  IS_NULL(tenon_network_load(NULL, "total.tflite", NULL, &no_network), "runtime");
  IS_NULL(tenon_network_load(runtime, NULL, NULL, &no_network), "path");
  IS_NULL(tenon_network_load(runtime, "total.tflite", NULL, NULL), "network");
  IS_NULL(tenon_network_load_bytes(NULL, "x", 1, NULL, &no_network), "runtime");
  IS_NULL(tenon_network_load_bytes(runtime, NULL, 1, NULL, &no_network), "data");
  IS_NULL(tenon_network_load_bytes(runtime, "x", 1, NULL, NULL), "network");
  IS_NULL(tenon_network_input_count(NULL, &count), "network");
  IS_NULL(tenon_network_input_count(network, NULL), "count");
  IS_NULL(tenon_network_input(NULL, 0, &port), "network");
  IS_NULL(tenon_network_input(network, 0, NULL), "input");
  IS_NULL(tenon_network_output_count(NULL, &count), "network");
  IS_NULL(tenon_network_output_count(network, NULL), "count");
  IS_NULL(tenon_network_output(NULL, 0, &port), "network");
  IS_NULL(tenon_network_output(network, 0, NULL), "output");
  IS_NULL(tenon_network_fallback_count(NULL, &count), "network");
  IS_NULL(tenon_network_fallback_count(network, NULL), "count");
  IS_NULL(tenon_network_fallback(NULL, 0, &fallback), "network");
  IS_NULL(tenon_network_fallback(network, 0, NULL), "fallback");
  IS_NULL(tenon_network_prepare(NULL, INPUTS, 2), "network");
  IS_NULL(tenon_network_release_memory(NULL), "network");
  IS_NULL(tenon_network_register_descriptor(NULL, &layout, 0, &buffer), "network");
  IS_NULL(tenon_network_register_descriptor(network, &layout, 0, NULL), "buffer");
  IS_NULL(tenon_network_register_memory(NULL, &layout, &count, 8, NULL, NULL, &buffer), "network");
  IS_NULL(tenon_network_register_memory(network, &layout, &count, 8, NULL, NULL, NULL), "buffer");

  IS_NULL(tenon_network_plan(NULL, NULL, 0, &plan), "network");
  IS_NULL(tenon_network_plan(network, NULL, 2, &plan), "inputs");
  IS_NULL(tenon_network_plan(network, NULL, 0, NULL), "plan");
  IS_NULL(tenon_plan_layer_count(NULL, &count), "plan");
  IS_NULL(tenon_plan_layer(NULL, 0, &layer), "plan");
  IS_NULL(tenon_plan_output(NULL, 0, &output), "plan");
  OK(tenon_network_plan(network, NULL, 0, &plan));
  IS_NULL(tenon_plan_layer_count(plan, NULL), "count");
  IS_NULL(tenon_plan_layer(plan, 0, NULL), "layer");
  IS_NULL(tenon_plan_output(plan, 0, NULL), "output");
  tenon_plan_destroy(plan);

  IS_NULL(tenon_session_create(NULL, &no_session), "network");
  IS_NULL(tenon_session_create(network, NULL), "session");
  IS_NULL(tenon_session_run(NULL, INPUTS, 2), "session");
  IS_NULL(tenon_session_run(session, NULL, 2), "inputs");
  IS_NULL(tenon_session_run_into(NULL, INPUTS, 2, NULL, 0), "session");
  IS_NULL(tenon_session_run_into(session, NULL, 2, NULL, 0), "inputs");
  IS_NULL(tenon_session_run_into(session, INPUTS, 2, NULL, 2), "outputs");
  IS_NULL(tenon_session_output(NULL, 0, &output), "session");
  IS_NULL(tenon_session_output(session, 0, NULL), "output");
  IS_NULL(tenon_session_bind_input(NULL, 0, NULL), "session");
  IS_NULL(tenon_session_bind_output(NULL, 0, NULL), "session");
  IS_NULL(tenon_session_run_bound(NULL), "session");
  IS_NULL(tenon_session_start(NULL, NULL, NULL), "session");
  IS_NULL(tenon_session_wait(NULL, 0), "session");
  IS_NULL(tenon_session_cancel(NULL), "session");
  IS_NULL(tenon_session_set_priority(NULL, 0), "session");
  IS_NULL(tenon_session_set_timeout(NULL, 0), "session");
  IS_NULL(tenon_session_set_profiling(NULL, 0), "session");
  IS_NULL(tenon_session_event_count(NULL, &count), "session");
  IS_NULL(tenon_session_event_count(session, NULL), "count");
  IS_NULL(tenon_session_event(NULL, 0, &event), "session");
  IS_NULL(tenon_session_event(session, 0, NULL), "event");
  IS_NULL(tenon_session_reset(NULL), "session");
  IS_NULL(tenon_session_cache_length(NULL, &count), "session");
  IS_NULL(tenon_session_cache_length(session, NULL), "length");
  IS_NULL(tenon_session_truncate_cache(NULL, 0), "session");
  FAILS(tenon_session_truncate_cache(session, 0), TENON_ERROR_SETTING, "kv-cache");
  CHECK(!no_network && !no_session && !backend && !port && !output && count == 0);
  CHECK(!layer && !event && !buffer);

  tenon_runtime_destroy(NULL);
  tenon_network_destroy(NULL);
  tenon_session_destroy(NULL);
  tenon_plan_destroy(NULL);
  tenon_shared_buffer_destroy(NULL);

  ARGUMENT(tenon_runtime_backend(runtime, 99, &backend), "no backend 99");
  ARGUMENT(tenon_runtime_skipped(runtime, 99, &skipped), "no skipped path 99");
  ARGUMENT(tenon_network_input(network, 2, &port), "no input 2; their count is 2");
  ARGUMENT(tenon_network_output(network, SIZE_MAX, &port), "no output");
  ARGUMENT(tenon_network_fallback(network, 99, &fallback), "no fallback 99");
  ARGUMENT(tenon_session_output(session, 0, &output), "no outputs before");
  ARGUMENT(tenon_session_event(session, 0, &event), "no event 0");
}

static void settings_and_models(void) {
  const char *wrong[][2] = {
      {"threads", "is not name=value"},
      {"threads=-1", "must be a count, but is `-1`"},
      {"thread=2", "no setting `thread`"},
      {"default-paths=no", "true or false"},
      {"CpuAcc.isa=\xff", "UTF-8"},
      {"CpuAcc.isa=vax", "vax"},
      {"Npu.speed=1", "no backend `Npu`"},
      {"isolate-timeout=nan", "seconds"},
      {"recovery=pray", "restart:N"},
  };
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    tenon_runtime *none;
    FAILS(tenon_runtime_create(SETTINGS(wrong[i][0]), &none), TENON_ERROR_SETTING, wrong[i][1]);
  }

  tenon_network *none;
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("threads=1"), &none),
        TENON_ERROR_SETTING, "`threads` is for a runtime");
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("backends=Npu"), &none),
        TENON_ERROR_SETTING, "no backend `Npu`");
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("signature=nope"), &none),
        TENON_ERROR_MODEL, "nope");
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("seed=1", "feed=gain"), &none),
        TENON_ERROR_MODEL, "no optional input `gain`");
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("limit=height=3"), &none),
        TENON_ERROR_SETTING, "the limits are rank");
  FAILS(tenon_network_load(runtime, "digits.tflite", SETTINGS("limit=rank=3", "limit=layers=1K"), &none),
        TENON_ERROR_LIMIT, "the limit `rank` is 3");
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("compiled=absent"), &none),
        TENON_ERROR_FILE, "absent");
  FAILS(tenon_network_load(runtime, "total.tflite", SETTINGS("tuned=absent"), &none),
        TENON_ERROR_FILE, "absent");
#ifdef _WIN32
  ARGUMENT(tenon_network_load(runtime, "absent\xff.onnx", NULL, &none), "UTF-8");
#else
  FAILS(tenon_network_load(runtime, "absent\xff.onnx", NULL, &none), TENON_ERROR_FILE, "absent");
#endif
  FAILS(tenon_network_load_bytes(runtime, "no model", 8, NULL, &none), TENON_ERROR_MODEL, "");
  FAILS(tenon_network_load_bytes(runtime, NULL, 0, NULL, &none), TENON_ERROR_MODEL, "empty");
  ARGUMENT(tenon_network_load_bytes(runtime, "x", SIZE_MAX, NULL, &none), "length");
}

static void tensors(void) {
  const uint32_t f32 = TENON_DATA_TYPE_FLOAT32;
  const int64_t one[] = {1}, open[] = {-1}, vast[] = {INT64_MAX, INT64_MAX};
  float room[4];
  const struct {
    tenon_tensor tensor;
    const char *words;
  } wrong[] = {
      {{0, 1, PAIR, room, 8}, "0 is no data type"},
      {{TENON_DATA_TYPE_INT32, 1, PAIR, room, 8}, "must be float32[2], but is int32[2]"},
      {{f32, -1, PAIR, room, 8}, "its rank is -1"},
      {{f32, 0, NULL, room, 4}, "but is float32[]"},
      {{f32, 1, NULL, room, 8}, "`shape` is NULL"},
      {{f32, 1, one, room, 4}, "but is float32[1]"},
      {{f32, 1, open, room, 8}, "actual size"},
      {{f32, 2, vast, room, 8}, "too large"},
      {{f32, 1, PAIR, NULL, 8}, "`data` is NULL"},
      {{f32, 1, PAIR, (char *)room + 1, 8}, "not aligned"},
      {{f32, 1, PAIR, room, 2}, "0: float32[2] needs 8 bytes, but has 2"},
      {{f32, 1, PAIR, room, 16}, "needs 8 bytes, but has 16"},
  };
  float real[2];
  tenon_buffer outputs[] = {{f32, 1, PAIR, room, 8}, {f32, 1, PAIR, real, 8}};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    const tenon_tensor t = wrong[i].tensor, inputs[] = {t, INPUTS[1]};
    const tenon_buffer buffers[] = {{t.data_type, t.rank, t.shape, (void *)t.data, t.size}, outputs[1]};
    ARGUMENT(tenon_session_run(session, inputs, 2), wrong[i].words);
    ARGUMENT(tenon_session_run_into(session, INPUTS, 2, buffers, 2), wrong[i].words);
  }
  ARGUMENT(tenon_session_run(session, NULL, 0), "has 2 inputs");
  ARGUMENT(tenon_session_run_into(session, INPUTS, 2, outputs, 1), "has 2 outputs");

  const tenon_tensor in_place[] = {{f32, 1, PAIR, room, 8}, INPUTS[1]};
  ARGUMENT(tenon_session_run_into(session, in_place, 2, outputs, 2), "output 0 overlaps input 0");
  outputs[1].data = room + 1;
  ARGUMENT(tenon_session_run_into(session, INPUTS, 2, outputs, 2), "output 1 overlaps output 0");
}

int main(void) {
  CHECK(strcmp(tenon_last_error(), "") == 0);
  OK(tenon_runtime_create(NULL, &runtime));
  OK(tenon_network_load(runtime, "total.tflite", NULL, &network));
  OK(tenon_session_create(network, &session));
  null_pointers();
  settings_and_models();
  tensors();
  CHECK(strcmp(tenon_data_type_name(999), "unknown") == 0);

  // None of that has added to the total.
  OK(tenon_session_run(session, INPUTS, 2));
  CHECK(output_is(session, 0, 1, 2));
  tenon_session_destroy(session);
  tenon_network_destroy(network);
  tenon_runtime_destroy(runtime);
}
