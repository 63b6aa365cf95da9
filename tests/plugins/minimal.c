// A plugin with only the required entries. Each definition below changes one thing about it.
//
//   ID, MAGIC, SIZE, LEVEL, RUN  replace that member of the table
//   NO_TABLE                     the entry gives null
//   ONLY_HOST                    the entry gives null to a host of any other level
//   MISSING_SYMBOL               it needs a function that no library has
//   UNAVAILABLE                  it finds no device
//   CLAIMS                       it has these capabilities, and none of their entries
//   AT_PAGE_END                  the table ends after the core block, at a page that cannot be read
//   LONGER                       the table goes on with entries that no host knows

#define _DEFAULT_SOURCE

#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#include "program.h"

#ifndef ID
#define ID "Minimal"
#endif
#ifndef MAGIC
#define MAGIC TENON_MAGIC
#endif
#ifndef LEVEL
#define LEVEL 1
#endif
#ifndef RUN
#define RUN run_workload
#endif
#if defined(AT_PAGE_END)
#define SIZE offsetof(TenonPlugin, instance)
#elif defined(LONGER)
#define SIZE sizeof TABLE
#elif !defined(SIZE)
#define SIZE sizeof(TenonPlugin)
#endif

static TenonStatus supports(void *backend, const TenonGraph *graph, const TenonMessage *message) {
#ifdef MISSING_SYMBOL
  extern void vendor_driver_open(void);
  vendor_driver_open();
#endif
  const TenonLayer *layer = &graph->layers[0];
  return operation_of(graph, layer) ? TENON_OK : fail(message, TENON_UNSUPPORTED, "no such layer");
}

// With no `destroy_workload`, the program is never freed.
static TenonStatus create_workload(void *network, const TenonCompile *request,
                                   TenonWorkload *workload, const TenonMessage *message) {
  workload->object = malloc(sizeof(Program));
  return translate(request->graph, workload->object) ? TENON_OK : TENON_FAILED;
}

static void transfer(const TenonBuffer *buffer, float *dense, bool to_buffer) {
  void *data = buffer->data;
  memcpy(to_buffer ? data : dense, to_buffer ? dense : data, buffer->size);
}

TenonStatus run_workload(void *workload, const TenonRun *run, const TenonMessage *message) {
  execute(workload, run, transfer);
  return TENON_OK;
}

#ifdef UNAVAILABLE
static TenonStatus create(const TenonSetup *setup, void **backend, const TenonMessage *message) {
  return fail(message, TENON_UNAVAILABLE, "no card is in the slot");
}
#endif

#ifdef CLAIMS
static void describe(void *backend, TenonCapabilities *capabilities) {
  capabilities->flags = CLAIMS;
}
#endif

static const struct {
  TenonPlugin known;
  void (*later[64])(void);
} TABLE = {
    .known = {.magic = MAGIC,
              .size = SIZE,
              .level = LEVEL,
#ifdef UNAVAILABLE
              .instance.create = create,
#endif
#ifdef CLAIMS
              .instance.describe = describe,
#endif
              .core = {.id = ID,
                       .supports = supports,
                       .create_workload = create_workload,
                       .run = RUN}},
    .later = {abort, abort, abort, abort},
};

const TenonPlugin *tenon_plugin_entry(uint32_t host_level) {
#if defined(NO_TABLE)
  return host_level > 1000 ? &TABLE.known : NULL;
#elif defined(ONLY_HOST)
  return host_level == ONLY_HOST ? &TABLE.known : NULL;
#elif defined(AT_PAGE_END)
  size_t page = sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0) return NULL;
  return memcpy(pages + page - SIZE, &TABLE, SIZE);
#else
  return &TABLE.known;
#endif
}
