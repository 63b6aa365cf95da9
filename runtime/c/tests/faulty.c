// A backend that takes Dequantize, and fails each run with the status in its first input element.
// It crashes if that is negative.

#include <stdlib.h>

// A vendor's program may well include both.
#include <tenon.h>
#include <tenon_plugin.h>

static TenonStatus say(const TenonMessage *message, TenonStatus status, const char *text) {
  message->write(message->context, text);
  return status;
}

static TenonStatus supports(void *backend, const TenonGraph *graph, const TenonMessage *message) {
  (void)backend;
  if (graph->layers[0].kind == TENON_LAYER_DEQUANTIZE) return TENON_OK;
  return say(message, TENON_UNSUPPORTED, "it only dequantizes");
}

static TenonStatus create_workload(void *network, const TenonCompile *request,
                                   TenonWorkload *workload, const TenonMessage *message) {
  (void)network, (void)request, (void)workload, (void)message;
  return TENON_OK;
}

static TenonStatus run(void *workload, const TenonRun *run, const TenonMessage *message) {
  (void)workload;
  int8_t status = *(const int8_t *)run->inputs[0].data;
  if (status < 0) abort();
  return say(message, status, "told to fail");
}

const TenonPlugin *tenon_plugin_entry(uint32_t host_level) {
  static const TenonPlugin plugin = {
      .magic = TENON_MAGIC,
      .size = sizeof plugin,
      .level = 1,
      .core = {.id = "Faulty", .supports = supports, .create_workload = create_workload, .run = run},
  };
  (void)host_level;
  return &plugin;
}
