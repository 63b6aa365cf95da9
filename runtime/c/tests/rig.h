// What the tests of registered buffers and started runs share.
//
// frame.onnx computes x * x + x for frames of any batch size. The plugin Device takes both of its
// layers, and writes each call that it gets to a journal.

#define _GNU_SOURCE

#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define WITH_DEVICE "backend-path=device", "Device.journal=journal"

enum { ROWS = 4, ROW = 6 * 3, PIXELS = ROWS * ROW };
static const int64_t FRAME[] = {1, ROWS, 6, 3};
static const tenon_layout DENSE = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, NULL, 0};
static const tenon_tensor FRAME_SHAPE = {0, 4, FRAME, NULL, 0};

// Starts a new journal.
static inline tenon_network *load_frame(const char *const *for_runtime, const char *const *for_network) {
  tenon_runtime *runtime;
  tenon_network *network;
  remove("journal");
  OK(tenon_runtime_create(for_runtime, &runtime));
  OK(tenon_network_load(runtime, "frame.onnx", for_network, &network));
  tenon_runtime_destroy(runtime);
  return network;
}

// How many of the journal's lines begin with `call`.
static inline int calls(const char *call) {
  char line[256];
  int count = 0;
  FILE *journal = fopen("journal", "r");
  CHECK(journal);
  while (fgets(line, sizeof line, journal)) {
    CHECK(!strstr(line, "BROKEN"));
    count += strncmp(line, call, strlen(call)) == 0;
  }
  fclose(journal);
  return count;
}

// A session whose input is the frame 0, 1, 2 and so on, in memory that goes with the session.
static inline tenon_session *bound_session(const tenon_network *network) {
  tenon_session *session;
  tenon_shared_buffer *buffer;
  float *pixels = malloc(PIXELS * sizeof *pixels);
  for (int i = 0; i < PIXELS; i++) pixels[i] = i;
  OK(tenon_network_register_memory(network, &DENSE, pixels, PIXELS * sizeof *pixels, free, pixels, &buffer));
  OK(tenon_session_create(network, &session));
  OK(tenon_session_bind_input(session, 0, buffer));
  tenon_shared_buffer_destroy(buffer);
  return session;
}

static inline int has_result(const tenon_session *session) {
  const tenon_tensor *output;
  OK(tenon_session_output(session, 0, &output));
  int right = 0;
  for (int i = 0; i < PIXELS; i++) right += ((const float *)output->data)[i] == i * i + i;
  return right == PIXELS;
}
