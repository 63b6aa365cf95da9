// Registered buffers, plans, profiles and fall-backs.

#include "rig.h"

#include <fcntl.h>

#define SAME(text, other) (strcmp(text, other) == 0)
#define ARGUMENT(call, words) FAILS(call, TENON_ERROR_ARGUMENT, words)

static size_t events(const tenon_session *session, uint32_t kind) {
  size_t count, found = 0;
  OK(tenon_session_event_count(session, &count));
  for (size_t i = 0; i < count; i++) {
    const tenon_event *event;
    OK(tenon_session_event(session, i, &event));
    found += event->kind == kind && *event->name && event->duration_ns > 0;
  }
  return found;
}

// The frame and the result are at offsets in one memfd, and both have padded rows.
static void padded_frames(const char *const *settings, size_t copies) {
  enum { PITCH = 32, FRAME_AT = 3, RESULT_AT = 1000, ROOM = 2048 };
  const size_t strides[] = {ROWS * PITCH * 4, PITCH * 4, 3 * 4, 4};
  const tenon_layout read = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, strides, FRAME_AT * 4};
  const tenon_layout written = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, strides, RESULT_AT * 4};
  int descriptor = memfd_create("frames", 0);
  CHECK(ftruncate(descriptor, ROOM * 4) == 0);
  float *memory = mmap(NULL, ROOM * 4, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);

  tenon_network *network = load_frame(settings, NULL);
  tenon_shared_buffer *frame, *result;
  tenon_session *session;
  OK(tenon_network_register_descriptor(network, &read, descriptor, &frame));
  OK(tenon_network_register_descriptor(network, &written, descriptor, &result));
  CHECK(lseek(descriptor, 0, SEEK_CUR) == 0 && close(descriptor) == 0);
  OK(tenon_session_create(network, &session));
  OK(tenon_session_bind_input(session, 0, frame));
  OK(tenon_session_bind_output(session, 0, result));
  tenon_shared_buffer_destroy(frame);
  tenon_shared_buffer_destroy(result);
  OK(tenon_session_set_profiling(session, 1));

  for (int run = 0; run < 3; run++) {
    for (int i = 0; i < PIXELS; i++) memory[FRAME_AT + i / ROW * PITCH + i % ROW] = i + run;
    OK(tenon_session_run_bound(session));
    for (int at = 0; at < ROWS * PITCH; at++) {
      const int x = at / PITCH * ROW + at % PITCH + run;
      CHECK(memory[RESULT_AT + at] == (at % PITCH < ROW ? x * x + x : 0));
    }
    CHECK(events(session, TENON_PROFILE_COPY) == copies && events(session, TENON_PROFILE_SUBGRAPH) == 1);
    CHECK(events(session, TENON_PROFILE_PLANNING) == (run == 0));
    OK(tenon_network_release_memory(network));
  }
  OK(tenon_session_set_profiling(session, 0));
  OK(tenon_session_run_bound(session));
  CHECK(events(session, TENON_PROFILE_SUBGRAPH) == 0);
  tenon_network_destroy(network);
  tenon_session_destroy(session);
  munmap(memory, ROOM * 4);
}

static void importing(void) {
  padded_frames(SETTINGS(WITH_DEVICE, "Device.imports=2"), 0);
  CHECK(calls("import descriptor strided") == 2 && calls("map") == 0 && calls("run") == 4);
  CHECK(calls("release") == 4 && calls("destroy after") == 1);
  padded_frames(SETTINGS(WITH_DEVICE), 4);
  CHECK(calls("import") == 0 && calls("map") == 8);
  padded_frames(NULL, 2);

  tenon_network *network = load_frame(SETTINGS(WITH_DEVICE, "Device.imports=1"), NULL);
  tenon_session *session = bound_session(network);
  OK(tenon_session_run_bound(session));
  CHECK(has_result(session) && calls("import pointer") >= 1 && calls("map write") == 0);
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

static void count_release(void *count) { ++*(int *)count; }

// A profiled run is a real one, which moves the state on.
static void state_in_host_memory(void) {
  static float x[] = {1, 2}, total[2], real[2];
  static int8_t stored[] = {1, -5};
  void *const data[] = {x, stored, total, real};
  int released = 0;
  tenon_runtime *runtime;
  tenon_network *network;
  tenon_session *session;
  OK(tenon_runtime_create(NULL, &runtime));
  OK(tenon_network_load(runtime, "total.tflite", NULL, &network));
  OK(tenon_session_create(network, &session));
  for (size_t i = 0; i < 4; i++) {
    const tenon_layout layout = {i == 1 ? TENON_DATA_TYPE_INT8 : TENON_DATA_TYPE_FLOAT32, 1, PAIR, NULL, 0};
    tenon_shared_buffer *buffer;
    OK(tenon_network_register_memory(network, &layout, data[i], i == 1 ? 2 : 8, count_release, &released, &buffer));
    OK((i < 2 ? tenon_session_bind_input : tenon_session_bind_output)(session, i % 2, buffer));
    tenon_shared_buffer_destroy(buffer);
  }
  OK(tenon_session_set_profiling(session, 1));
  OK(tenon_session_run_bound(session));
  OK(tenon_session_run_bound(session));
  CHECK(total[0] == 2 && total[1] == 4 && real[0] == 2 && real[1] == -1);
  CHECK(events(session, TENON_PROFILE_LAYER) > 0 && released == 0);

  OK(tenon_session_bind_output(session, 1, NULL));
  ARGUMENT(tenon_session_run_bound(session), "output 1 has no buffer");
  OK(tenon_session_bind_output(session, 0, NULL));
  OK(tenon_session_run_bound(session));
  CHECK(output_is(session, 0, 3, 6) && total[0] == 2 && released == 2);
  tenon_session_destroy(session);
  CHECK(released == 4);
  tenon_network_destroy(network);
  tenon_runtime_destroy(runtime);
}

static void misuse(void) {
  static float room[2 * PIXELS];
  const int64_t open_shape[] = {-1, 4, 6, 3};
  const size_t vast[] = {0, SIZE_MAX, 12, 4};
  const uint32_t f32 = TENON_DATA_TYPE_FLOAT32;
  const struct {
    tenon_layout layout;
    const char *words;
  } wrong[] = {
      {{0, 4, FRAME, NULL, 0}, "no data type"},      {{f32, -1, FRAME, NULL, 0}, "rank is -1"},
      {{f32, 4, NULL, NULL, 0}, "`shape` is NULL"},  {{f32, 4, open_shape, NULL, 0}, "actual size"},
      {{f32, 4, FRAME, vast, 0}, "a buffer of 576"}, {{f32, 4, FRAME, NULL, SIZE_MAX}, "a buffer of 576"},
      {{f32, 4, FRAME, NULL, 289}, "ends at byte 577"},
  };
  tenon_network *network = load_frame(NULL, NULL);
  tenon_shared_buffer *one, *other;
  int released = 0, file = memfd_create("frames", 0), ends[2];
  CHECK(ftruncate(file, sizeof room) == 0 && pipe(ends) == 0);
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    const tenon_layout *layout = &wrong[i].layout;
    ARGUMENT(tenon_network_register_descriptor(network, layout, file, &one), wrong[i].words);
    ARGUMENT(tenon_network_register_memory(network, layout, room, sizeof room, count_release, &released, &one),
             wrong[i].words);
  }
  const int unusable[] = {-1, ends[1], ends[0], open("frame.onnx", O_RDONLY)};
  close(ends[1]);
  for (size_t i = 0; i < 4; i++) {
    ARGUMENT(tenon_network_register_descriptor(network, &DENSE, unusable[i], &one), "cannot be used");
  }
  ARGUMENT(tenon_network_register_memory(network, &DENSE, NULL, 8, NULL, NULL, &one), "`data` is NULL");
  ARGUMENT(tenon_network_register_memory(network, &DENSE, NULL, 0, NULL, NULL, &one), "a buffer of 0");
  ARGUMENT(tenon_network_register_memory(network, NULL, room, 8, NULL, NULL, &one), "`layout` is NULL");
  ARGUMENT(tenon_network_register_descriptor(network, NULL, file, &one), "`layout` is NULL");
  CHECK(!one && released == 0);

  tenon_plan *plan;
  ARGUMENT(tenon_network_plan(network, NULL, 0, &plan), "no default shape");

  tenon_session *session;
  tenon_layout shifted = DENSE, flat = DENSE;
  shifted.offset = PIXELS * 4 - 4, flat.rank = 3;
  OK(tenon_session_create(network, &session));
  ARGUMENT(tenon_session_bind_input(session, 1, NULL), "no input 1");
  ARGUMENT(tenon_session_bind_output(session, 1, NULL), "no output 1");
  ARGUMENT(tenon_session_run_bound(session), "input 0 has no buffer");
  ARGUMENT(tenon_session_start(session, NULL, NULL), "input 0 has no buffer");
  ARGUMENT(tenon_session_wait(session, 0), "no run has been started");
  ARGUMENT(tenon_session_set_priority(session, 2), "no priority");
  for (int trial = 0; trial < 3; trial++) {
    if (trial == 0) {
      OK(tenon_network_register_descriptor(network, &DENSE, file, &one));
      OK(tenon_network_register_descriptor(network, &shifted, file, &other));
    } else {
      OK(tenon_network_register_memory(network, trial == 1 ? &DENSE : &flat, room, sizeof room, NULL, NULL, &one));
      OK(tenon_network_register_memory(network, &shifted, room, sizeof room, NULL, NULL, &other));
    }
    OK(tenon_session_bind_input(session, 0, one));
    OK(tenon_session_bind_output(session, 0, other));
    ARGUMENT(tenon_session_run_bound(session), trial < 2 ? "output 0 overlaps input 0" : "but is float32[1, 4, 6]");
    OK(tenon_session_bind_output(session, 0, one));
    ARGUMENT(tenon_session_run_bound(session), "output 0 overlaps input 0");
    tenon_shared_buffer_destroy(one);
    tenon_shared_buffer_destroy(other);
  }
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

// Sets the bytes of a frame that lies in `marks` to 1, and says whether any was 1 before.
static int mark(const tenon_layout *layout, char *marks) {
  int was_marked = 0;
  for (size_t i = 0; i < PIXELS; i++) {
    const size_t *strides = layout->strides;
    char *element = marks + layout->offset + i / ROW * strides[1] + i / 3 % 6 * strides[2] + i % 3 * strides[3];
    was_marked |= memchr(element, 1, 4) != NULL;
    memset(element, 1, 4);
  }
  return was_marked;
}

// One tensor may lie in the other's padding, but may not share a byte with it.
static void strided_overlaps(void) {
  static float room[512];
  // Dense, padded rows, padded pixels, spaced elements, and planes.
  const size_t strides[][4] = {{0, 72, 12, 4}, {0, 160, 12, 4}, {0, 168, 28, 4}, {0, 144, 24, 8}, {0, 24, 4, 200}};
  tenon_network *network = load_frame(NULL, NULL);
  tenon_session *session;
  int interleaved = 0;
  OK(tenon_session_create(network, &session));
  for (size_t trial = 0; trial < 5 * 5 * 40; trial++) {
    const tenon_layout read = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, strides[trial % 5], 100};
    const tenon_layout written = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, strides[trial / 5 % 5], trial / 25 * 22};
    tenon_shared_buffer *input, *output;
    OK(tenon_network_register_memory(network, &read, room, sizeof room, NULL, NULL, &input));
    OK(tenon_network_register_memory(network, &written, room, sizeof room, NULL, NULL, &output));
    OK(tenon_session_bind_input(session, 0, input));
    OK(tenon_session_bind_output(session, 0, output));
    char marks[sizeof room] = {0};
    mark(&read, marks);
    if (mark(&written, marks)) {
      ARGUMENT(tenon_session_run_bound(session), "output 0 overlaps input 0");
    } else {
      OK(tenon_session_run_bound(session));
      interleaved += written.offset < read.offset + PIXELS * 4;
    }
    tenon_shared_buffer_destroy(input);
    tenon_shared_buffer_destroy(output);
  }
  CHECK(interleaved > 0);
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

// Checks where the layer `sum` runs, why not on Device, and how many layers have fallen back.
static void placed(const char *fault, const char *const *steering, const char *backend, const char *reason,
                   size_t fallbacks) {
  tenon_network *network = load_frame(SETTINGS(WITH_DEVICE, fault), steering);
  const tenon_fallback *fallback;
  const tenon_tensor *output;
  const tenon_layer *layer;
  tenon_plan *plan;
  size_t count;
  OK(tenon_network_plan(network, &FRAME_SHAPE, 1, &plan));
  OK(tenon_network_fallback_count(network, &count));
  CHECK(count == fallbacks);
  if (count) {
    OK(tenon_network_fallback(network, count - 1, &fallback));
    CHECK(SAME(fallback->backend, backend) && strstr(fallback->reason, reason));
  }
  tenon_network_destroy(network);

  OK(tenon_plan_layer_count(plan, &count));
  OK(tenon_plan_layer(plan, 1, &layer));
  CHECK(count == 2 && SAME(layer->name, "sum") && SAME(layer->kind, "Binary") && SAME(layer->backend, backend));
  CHECK(layer->refusal_count == (*reason != 0) && layer->subgraph == (steering != NULL));
  CHECK(!*reason || (SAME(layer->refusals[0].backend, "Device") && strstr(layer->refusals[0].reason, reason)));
  OK(tenon_plan_output(plan, 0, &output));
  CHECK(output->rank == 4 && output->shape[0] == 1 && output->size == PIXELS * 4 && !output->data);
  ARGUMENT(tenon_plan_layer(plan, 2, &layer), "no layer 2");
  ARGUMENT(tenon_plan_output(plan, 1, &output), "no output 1");
  tenon_plan_destroy(plan);
}

static void placement(void) {
  placed("Device.fault=none", NULL, "Device", "", 0);
  placed("Device.fault=none", SETTINGS("pin=sum=CpuAcc"), "CpuAcc", "", 0);
  placed("Device.fault=none", SETTINGS("pin=sum=CpuRef"), "CpuRef", "", 1);
  placed("Device.fault=none", SETTINGS("forbid=s?m=Device"), "CpuAcc", "forbids", 0);
  placed("Device.fault=compile", NULL, "CpuAcc", "the compiler gave up", 2);
  placed("Device.fault=load", NULL, "CpuAcc", "another process has the card", 2);
  placed("Device.fault=absent", NULL, "CpuAcc", "no card is in the slot", 2);

  tenon_network *network = load_frame(SETTINGS(WITH_DEVICE, "Device.fault=load"), SETTINGS("backends=Device"));
  FAILS(tenon_network_prepare(network, &FRAME_SHAPE, 1), TENON_ERROR_BUSY, "another process has the card");
  tenon_network_destroy(network);

  // The device is lost in the first run, which the CPU then does.
  size_t count;
  network = load_frame(SETTINGS(WITH_DEVICE, "Device.fault=run"), NULL);
  tenon_session *session = bound_session(network);
  OK(tenon_session_run_bound(session));
  OK(tenon_network_fallback_count(network, &count));
  CHECK(has_result(session) && count == 2);
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

// frame.tenon is what `tenon compile` made of frame.onnx for the device.
static void a_compiled_file_stands_alone(void) {
  static char bytes[1 << 16];
  FILE *file = fopen("frame.tenon", "rb");
  CHECK(file);
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);

  tenon_runtime *runtime;
  tenon_network *networks[2], *none;
  remove("journal");
  OK(tenon_runtime_create(SETTINGS(WITH_DEVICE), &runtime));
  OK(tenon_network_load(runtime, "frame.tenon", NULL, &networks[0]));
  OK(tenon_network_load_bytes(runtime, bytes, size, NULL, &networks[1]));
  FAILS(tenon_network_load_bytes(runtime, bytes, size - 1, NULL, &none), TENON_ERROR_FILE, "");
  tenon_runtime_destroy(runtime);
  for (int i = 0; i < 2; i++) {
    tenon_plan *plan;
    const tenon_layer *layer;
    tenon_session *session = bound_session(networks[i]);
    OK(tenon_session_run_bound(session));
    OK(tenon_network_plan(networks[i], NULL, 0, &plan));
    OK(tenon_plan_layer(plan, 0, &layer));
    CHECK(has_result(session) && SAME(layer->backend, "Device"));
    tenon_plan_destroy(plan);
    tenon_session_destroy(session);
    tenon_network_destroy(networks[i]);
  }
  CHECK(calls("run") == 2 && calls("compile") == 0);
}

int main(void) {
  OK(tenon_set_log(0, NULL, NULL));
  importing();
  state_in_host_memory();
  misuse();
  strided_overlaps();
  placement();
  a_compiled_file_stands_alone();
}
