// What the tests share. They run in a folder that holds the models and plugins/.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tenon.h>

#define CHECK(condition)                                                                       \
  ((condition) ? (void)0                                                                       \
               : (fprintf(stderr, "%s:%d: %s\nthe last error: %s\n", __FILE__, __LINE__,       \
                          #condition, tenon_last_error()),                                     \
                  exit(EXIT_FAILURE)))
#define OK(call) CHECK((call) == TENON_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(tenon_last_error(), words))
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

// total.tflite adds `x` to a running total, and dequantizes `stored`.
static const int64_t PAIR[] = {2};
static const float X[] = {1, 2};
static const int8_t STORED[] = {1, -5};
static const tenon_tensor INPUTS[] = {
    {TENON_DATA_TYPE_FLOAT32, 1, PAIR, X, sizeof X},
    {TENON_DATA_TYPE_INT8, 1, PAIR, STORED, sizeof STORED},
};

// The session outlives the other two handles.
static inline tenon_session *open_session(const char *const *for_runtime, const char *model,
                                          const char *const *for_network) {
  tenon_runtime *runtime;
  tenon_network *network;
  tenon_session *session;
  OK(tenon_runtime_create(for_runtime, &runtime));
  OK(tenon_network_load(runtime, model, for_network, &network));
  tenon_runtime_destroy(runtime);
  OK(tenon_session_create(network, &session));
  tenon_network_destroy(network);
  return session;
}

static inline int output_is(const tenon_session *session, size_t index, float first, float second) {
  const tenon_tensor *output;
  OK(tenon_session_output(session, index, &output));
  CHECK(output->data_type == TENON_DATA_TYPE_FLOAT32 && output->size == 2 * sizeof(float));
  CHECK(output->rank == 1 && output->shape[0] == 2);
  const float *values = (const float *)output->data;
  return values[0] == first && values[1] == second;
}
