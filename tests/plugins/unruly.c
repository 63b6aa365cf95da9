// A plugin that computes as it should, until it is told to misbehave.
//
// Its order is `POINT HOW`, or `POINT HOW once`. It is read at every point, from the environment
// variable UNRULY or else from the file that has the library's name and `.order` after it.
//
//   segv, abort, exit, hang  what they say; `quit` exits with status 0
//   spin                     it hangs without sleeping
//   nag                      in a run: it polls for a cancellation without end
//   poll, toil               in a run: it takes two seconds, and polls, or works in tasks
//   overflow                 it recurses until its stack is used up
//   stop                     it freezes its whole process
//   orphan, brood            it starts a process that sleeps, and then crashes, or hangs
//   close                    it closes every descriptor
//   garbage, forge, boast    it writes to every socket: noise, a reply to another request, or the
//                            start of a huge reply
//   flood                    it logs without end
//   lost                     it says that its device is gone
//   chatter                  it prints, logs from two threads and reads its input, and goes on
//
// At the point `crawling`, it compiles for two seconds, and reports its progress.
//
// With GREEDY it accepts every layer, and can only misbehave in a run. ID replaces its id, and
// FLAGS its flags.

#define _GNU_SOURCE

#include <stdio.h>
#include <unistd.h>
#ifndef _WIN32
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#endif

#include "program.h"

#ifndef ID
#define ID "Unruly"
#endif
#ifndef FLAGS
#define FLAGS 0
#endif

static const TenonServices *host;
static volatile bool forever = true;

static void beside_library(char path[4096], const char *extension) {
  path[0] = 0;
#ifndef _WIN32
  Dl_info library;
  if (dladdr(&host, &library)) snprintf(path, 4096, "%s%s", library.dli_fname, extension);
#endif
}

// Whether there is an order for this point, and if so what it is.
static bool is_ordered(const char *point, char how[32]) {
  char path[4096], order[96] = "", wanted[32] = "", once[32] = "";
  beside_library(path, ".order");
  FILE *file = fopen(path, "r");
  if (file && !fgets(order, sizeof order, file)) order[0] = 0;
  if (file) fclose(file);
  sscanf(getenv("UNRULY") ? getenv("UNRULY") : order, "%31s %31s %31s", wanted, how, once);
  if (strcmp(wanted, point) != 0) return false;
  return !once[0] || remove(path) == 0;
}

// Lets a test see which processes got this far.
static void sign(long process) {
  char path[4096];
  beside_library(path, ".pids");
  FILE *file = fopen(path, "a");
  if (file) fprintf(file, "%ld\n", process), fclose(file);
}

static void hang(void) {
  while (forever) usleep(100000);
}

static void crash(void) {
  int *volatile nowhere = NULL;
  *nowhere = 1;
}

static int recurse(volatile char *above) {
  volatile char frame[1024] = {above ? *above : 0};
  return forever ? recurse(frame) + frame[1] : 0;
}

#ifndef _WIN32
static void write_to_sockets(const char *bytes, size_t size) {
  for (int descriptor = 3; descriptor < 64; descriptor++) {
    send(descriptor, bytes, size, MSG_NOSIGNAL);
  }
}

static void *log_from_thread(void *unused) {
  host->log(host->context, TENON_LOG_WARNING, "a word from its own thread");
  return NULL;
}

static void misbehave_on_unix(const char *how) {
  if (!strcmp(how, "stop")) raise(SIGSTOP);
  if (!strcmp(how, "orphan") || !strcmp(how, "brood")) {
    pid_t child = fork();
    if (child == 0) alarm(300), hang();
    sign(child);
    strcmp(how, "orphan") ? hang() : crash();
  }
  if (!strcmp(how, "close")) {
    for (int descriptor = 3; descriptor < 64; descriptor++) close(descriptor);
    hang();
  }
  if (!strcmp(how, "garbage")) write_to_sockets("not meant for the host", 22), hang();
  if (!strcmp(how, "forge")) write_to_sockets("\x7fTNN\2\0\0\0\0\0", 10), hang();
  if (!strcmp(how, "boast")) write_to_sockets("\x7fTNN\xff\xff\xff\xff\1", 9), crash();
  pthread_t thread;
  if (!strcmp(how, "chatter") && pthread_create(&thread, NULL, log_from_thread, NULL) == 0) {
    pthread_join(thread, NULL);
  }
}
#endif

static TenonStatus reach(const char *point) {
  char how[32] = "";
  if (!is_ordered(point, how)) return TENON_OK;
  sign(getpid());
  if (getenv("UNRULY")) fprintf(stderr, "reached %s\n", point), fflush(stderr);
  if (!strcmp(how, "segv")) crash();
  if (!strcmp(how, "abort")) abort();
  if (!strcmp(how, "exit")) strcmp(point, "finaliser") ? exit(3) : _exit(3);
  if (!strcmp(how, "quit")) exit(0);
  if (!strcmp(how, "hang")) hang();
  while (!strcmp(how, "spin") && forever) continue;
  if (!strcmp(how, "overflow")) recurse(NULL);
  while (!strcmp(how, "flood")) host->log(host->context, TENON_LOG_DEBUG, "still here");
  if (!strcmp(how, "chatter")) {
    printf("a word on its output, and its input has %s\n", getchar() == EOF ? "ended" : "more");
    host->log(host->context, TENON_LOG_WARNING, "a word in the log");
  }
#ifndef _WIN32
  misbehave_on_unix(how);
#endif
  return strcmp(how, "lost") ? TENON_OK : TENON_DEVICE_LOST;
}

__attribute__((constructor)) static void initialise(void) { reach("initialiser"); }
__attribute__((destructor)) static void finalise(void) { reach("finaliser"); }

static TenonStatus create(const TenonSetup *setup, void **backend, const TenonMessage *message) {
  host = setup->services;
  return reach("create");
}

static void describe(void *backend, TenonCapabilities *capabilities) {
  capabilities->flags = TENON_CAPABILITY_COMPILES;
  reach("describe");
}

static TenonStatus notify(void *backend, uint32_t event, uint64_t network, TenonStatus outcome,
                          const TenonMessage *message) {
  static const char *POINTS[] = {
      [TENON_EVENT_BEFORE_LOAD] = "before_load",     [TENON_EVENT_AFTER_LOAD] = "after_load",
      [TENON_EVENT_BEFORE_UNLOAD] = "before_unload", [TENON_EVENT_AFTER_UNLOAD] = "after_unload",
      [TENON_EVENT_AFTER_RUN] = "after_run"};
  return event <= TENON_EVENT_AFTER_RUN ? reach(POINTS[event]) : TENON_OK;
}

static TenonStatus create_network(void *backend, uint64_t id, void **network,
                                  const TenonMessage *message) {
  return reach("create_network");
}

static TenonStatus supports(void *backend, const TenonGraph *graph, const TenonMessage *message) {
  reach("supports");
#ifdef GREEDY
  return TENON_OK;
#endif
  bool is_known = operation_of(graph, &graph->layers[0]) != UNKNOWN;
  return is_known ? TENON_OK : fail(message, TENON_UNSUPPORTED, "no such layer");
}

static TenonStatus optimize(void *backend, const TenonGraph *graph, const TenonOptimization *reply,
                            const TenonMessage *message) {
  return reach("optimize");
}

static TenonStatus compile(void *network, const TenonCompile *request, const TenonByteSink *sink,
                           const TenonMessage *message) {
  char how[32] = "";
  bool crawls = is_ordered("crawling", how);
  for (int step = 1; crawls && step <= 40; step++) {
    usleep(50000);
    request->progress(request->context, step / 40.0f);
  }
  sink->append(sink->context, (const uint8_t *)"code", 4);
  return reach("compile");
}

static TenonStatus create_workload(void *network, const TenonCompile *request,
                                   TenonWorkload *workload, const TenonMessage *message) {
  reach("create_workload");
  workload->object = calloc(1, sizeof(Program));
#ifndef GREEDY
  translate(request->graph, workload->object);
#endif
  return TENON_OK;
}

static void transfer(const TenonBuffer *buffer, float *dense, bool to_buffer) {
  void *data = buffer->data;
  memcpy(to_buffer ? data : dense, to_buffer ? dense : data, buffer->size);
}

static void task(void *context, uint64_t index, uint32_t worker) { reach("task"); }

static void doze(void *context, uint64_t index, uint32_t worker) { usleep(50000); }

static TenonStatus dawdle(const TenonRun *run) {
  char how[32] = "";
  if (!is_ordered("run", how)) return TENON_OK;
  for (int step = 0; !strcmp(how, "nag") || (!strcmp(how, "poll") && step < 40); step++) {
    if (run->should_stop(run->context)) return TENON_CANCELLED;
    usleep(50000);
  }
  if (!strcmp(how, "toil")) {
    host->parallel_for(host->context, 40 * host->thread_count, &(TenonTask){.call = doze});
  }
  return TENON_OK;
}

static TenonStatus run(void *workload, const TenonRun *run, const TenonMessage *message) {
  // A run that is cut short leaves nonsense behind, which nobody may get to see.
  for (uint32_t i = 0; i < run->output_count; i++) {
    memset(run->outputs[i].data, 0x7f, run->outputs[i].size);
  }
  if (reach("run") != TENON_OK) return fail(message, TENON_DEVICE_LOST, "the card fell out");
  if (dawdle(run) != TENON_OK) return TENON_CANCELLED;
  host->parallel_for(host->context, 4, &(TenonTask){.call = task});
#ifdef GREEDY
  return fail(message, TENON_FAILED, "it only pretends");
#endif
  execute(workload, run, transfer);
  return TENON_OK;
}

static TenonStatus acquire(void *network, const TenonMessage *message) { return reach("acquire"); }
static void release(void *network) { reach("release"); }
static void destroy_workload(void *workload) { reach("destroy_workload"), free(workload); }
static void destroy_network(void *network) { reach("destroy_network"); }
static void destroy(void *backend) { reach("destroy"); }

static const TenonPlugin TABLE = {
    .magic = TENON_MAGIC,
    .size = sizeof(TenonPlugin),
    .level = 1,
    .core = {ID, "1", supports, create_workload, run, destroy_workload},
    .instance = {.priority = 500,
                 .flags = FLAGS,
                 .create = create,
                 .destroy = destroy,
                 .describe = describe},
    .network = {notify, create_network, destroy_network, acquire, release},
    .compiler = {.optimize_subgraph = optimize, .compile = compile},
};

const TenonPlugin *tenon_plugin_entry(uint32_t host_level) {
  reach("entry");
  return &TABLE;
}
