// An accelerator with memory, a compiler and a queue of its own, which uses every entry that a
// device would. Options choose its capabilities, and these definitions its table:
//
//   ID               its id
//   DRIVER           its fingerprint
//   FIRMWARE         a number that its compiled bytes must carry
//   SINGLE_THREADED  it must stay on one thread
//   COPIES           it has read and write instead of map and unmap
//   NO_COMPILER      it runs only what another build has compiled

#define _GNU_SOURCE

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../program.h"

// Each of these needs those before it.
#include "state.h"
#include "memory.h"
#include "compiler.h"
#include "queue.h"

#ifndef ID
#define ID "Device"
#endif
#ifndef FIRMWARE
#define FIRMWARE 1
#endif
#ifndef DRIVER
#define DRIVER "driver 1"
#endif

enum {
  JOURNAL, FAULT, QUEUES, FUSES, ALL_OR_NOTHING, SUB_TENSORS, IMPORTS, EXPORTS, CONCURRENT_RUNS,
  BUDGET, VOLTAGE, FENCES, OPTION_COUNT
};

static const TenonOption OPTIONS[OPTION_COUNT] = {
    [JOURNAL] = {"journal", "A file that gets a line for each call", "", NULL, TENON_OPTION_TEXT},
    [FAULT] = {"fault", "What goes wrong", "none",
               "none|absent|load|compile|acquire|import|export|run|hang|linger|"
               // These are for `tenon check` to catch.
               "early-start|shallow-queue|page-offset|dense-import|exported-copy|element-offset|"
               "kept-import|kept-handle|kept-workload|kept-network|overcommit",
               TENON_OPTION_TEXT},
    [QUEUES] = {"queues", "Whether runs are submitted", "false", NULL, TENON_OPTION_BOOL},
    [FUSES] = {"fuses", "Whether Mul and Add are fused", "false", NULL, TENON_OPTION_BOOL},
    [ALL_OR_NOTHING] = {"all_or_nothing", "Whole graphs only", "false", NULL, TENON_OPTION_BOOL},
    [SUB_TENSORS] = {"sub_tensors", "Whether it has them", "false", NULL, TENON_OPTION_BOOL},
    [IMPORTS] = {"imports", "TENON_SOURCE_* bits", "0", NULL, TENON_OPTION_INTEGER},
    [EXPORTS] = {"exports", "TENON_SOURCE_* bits", "0", NULL, TENON_OPTION_INTEGER},
    [CONCURRENT_RUNS] = {"concurrent_runs", "Runs at once", "0", NULL, TENON_OPTION_INTEGER},
    [BUDGET] = {"budget", "Its memory in bytes", "0", NULL, TENON_OPTION_INTEGER},
    [VOLTAGE] = {"voltage", "Only written to the journal", "0.8", NULL, TENON_OPTION_REAL},
    [FENCES] = {"fences", "Whether its queue honours them", "false", NULL, TENON_OPTION_BOOL},
};

static TenonStatus create(const TenonSetup *setup, void **result, const TenonMessage *message) {
  const TenonOptionValue *options = setup->options;
  if (strcmp(options[FAULT].text, "absent") == 0 && !(setup->flags & TENON_SETUP_COMPILE_ONLY)) {
    return fail(message, TENON_UNAVAILABLE, "no card is in the slot");
  }
  FILE *journal = fopen(options[JOURNAL].text, "a");
  if (!journal) return fail(message, TENON_FAILED, "cannot open the journal");

  static const TenonProperty PROPERTIES[] = {{"cores", "4"}};
  uint32_t flags = TENON_CAPABILITY_TENSOR_HANDLES;
#ifndef NO_COMPILER
  flags |= TENON_CAPABILITY_COMPILES;
#endif
  if (options[QUEUES].integer) flags |= TENON_CAPABILITY_QUEUES;
  if (options[FENCES].integer) flags |= TENON_CAPABILITY_FENCES;
  if (options[ALL_OR_NOTHING].integer) flags |= TENON_CAPABILITY_ALL_OR_NOTHING;
  if (options[SUB_TENSORS].integer) flags |= TENON_CAPABILITY_SUB_TENSORS;
  Device *device = *result = malloc(sizeof *device);
  *device = (Device){.journal = journal,
                     .thread = pthread_self(),
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .job_ended = PTHREAD_COND_INITIALIZER,
                     .fuses = options[FUSES].integer,
                     .firmware = FIRMWARE,
                     .capabilities = {.flags = flags,
                                      .concurrent_runs = options[CONCURRENT_RUNS].integer,
                                      .alignment = 16,
                                      .import_sources = options[IMPORTS].integer,
                                      .export_sources = options[EXPORTS].integer,
                                      .memory_budget = options[BUDGET].integer,
                                      .fingerprint = DRIVER,
                                      .properties = PROPERTIES,
                                      .property_count = 1}};
  snprintf(device->fault, sizeof device->fault, "%s", options[FAULT].text);
  note(device, "create at %g volts", options[VOLTAGE].real);
  return TENON_OK;
}

static void describe(void *object, TenonCapabilities *capabilities) {
  Device *device = object;
  enter(device);
  device->capabilities.size = capabilities->size;
  *capabilities = device->capabilities;
}

static void destroy(void *object) {
  Device *device = object;
  enter(device);
  expect(device, device->running == 0, "each ticket is waited for");
  expect(device, device->networks == 0, "networks go before their instance");
  note(device, "destroy after %d at once", (int)device->most_running);
  fclose(device->journal);
  free(device);
}

static TenonStatus notify(void *device, uint32_t event, uint64_t network_id, TenonStatus outcome,
                          const TenonMessage *message) {
  static const char *const NAMES[] = {
      [TENON_EVENT_BEFORE_LOAD] = "before_load",     [TENON_EVENT_AFTER_LOAD] = "after_load",
      [TENON_EVENT_BEFORE_UNLOAD] = "before_unload", [TENON_EVENT_AFTER_UNLOAD] = "after_unload",
      [TENON_EVENT_AFTER_RUN] = "after_run"};
  enter(device);
  note(device, "%s %d%s", NAMES[event], (int)network_id, outcome == TENON_OK ? "" : " failed");
  bool refuses = event == TENON_EVENT_BEFORE_LOAD && has_fault(device, "load");
  return refuses ? fail(message, TENON_BUSY, "another process has the card") : TENON_OK;
}

static TenonStatus create_network(void *object, uint64_t network_id, void **result,
                                  const TenonMessage *message) {
  Device *device = object;
  enter(device);
  if (has_fault(device, "kept-network")) device->used += BLOCK;
  Network *network = *result = malloc(sizeof *network);
  *network = (Network){.device = device};
  device->networks++;
  note(device, "create_network");
  return TENON_OK;
}

static void destroy_network(void *object) {
  Network *network = object;
  Device *device = network->device;
  enter(device);
  expect(device, !network->workloads && !network->handles, "a network goes after what it made");
  expect(device, !network->acquired, "each acquisition is released");
  device->networks--;
  note(device, "destroy_network");
  free(network);
}

static TenonStatus acquire_memory(void *object, const TenonMessage *message) {
  Network *network = object;
  enter(network->device);
  expect(network->device, !network->acquired, "acquisitions do not nest");
  if (has_fault(network->device, "acquire")) return fail(message, TENON_OUT_OF_MEMORY, "it is full");
  network->acquired = true;
  note(network->device, "acquire");
  return TENON_OK;
}

static void release_memory(void *object) {
  Network *network = object;
  enter(network->device);
  expect(network->device, network->acquired, "a release follows an acquisition");
  expect(network->device, network->own_handles == 0, "handles go before a release");
  network->acquired = false;
  note(network->device, "release");
}

static const TenonPlugin PLUGIN = {
    .magic = TENON_MAGIC,
    .size = sizeof(TenonPlugin),
    .level = 1,
    .core = {ID, "1.0", supports, create_workload, run_workload, destroy_workload},
    .instance = {.priority = 200,
#ifdef SINGLE_THREADED
                 .flags = TENON_PLUGIN_SINGLE_THREADED,
#endif
                 .options = OPTIONS,
                 .option_count = OPTION_COUNT,
                 .create = create,
                 .destroy = destroy,
                 .describe = describe},
    .network = {notify, create_network, destroy_network, acquire_memory, release_memory},
    .compiler.optimize_subgraph = optimize_subgraph,
#ifndef NO_COMPILER
    .compiler.compile = compile,
#endif
    .queue = {submit, wait_for},
    .handles = {.create_handle = create_handle,
                .import_memory = import_memory,
                .create_sub_tensor = create_sub_tensor,
                .destroy_handle = destroy_handle,
                .export_memory = export_memory,
#ifdef COPIES
                .read = read_handle,
                .write = write_handle},
#else
                .map = map,
                .unmap = unmap},
#endif
};

const TenonPlugin *tenon_plugin_entry(uint32_t host_level) { return &PLUGIN; }
