// The device's settings, and the journal in which it tells the tests what the host did.

// What a network or a workload takes of the device's memory, under the faults that need it to.
enum { BLOCK = 16 << 10 };

typedef struct {
  FILE *journal;
  pthread_t thread;
  TenonCapabilities capabilities;
  bool fuses;
  // The call that is to go wrong.
  char fault[32];
  // Stands for whatever a driver checks in compiled bytes and the host cannot know of.
  uint32_t firmware;
  atomic_int networks, running, most_running;
  // The bytes of its memory that are taken. It has as many as its budget says.
  _Atomic uint64_t used;
  // Guards the jobs' counts of fences.
  pthread_mutex_t lock;
  pthread_cond_t job_ended;
} Device;

typedef struct {
  Device *device;
  atomic_int workloads, handles, own_handles;
  bool acquired;
} Network;

static void note(const Device *device, const char *format, ...) {
  char line[200];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(device->journal, "%s\n", line);
  fflush(device->journal);
}

// Holds the host to the contract: every test fails on such a line.
static void expect(const Device *device, bool holds, const char *rule) {
  if (!holds) note(device, "BROKEN: %s", rule);
}

// Every entry begins with this.
static void enter(const Device *device) {
#ifdef SINGLE_THREADED
  expect(device, pthread_equal(pthread_self(), device->thread), "calls are on one thread");
#endif
}

static bool has_fault(const Device *device, const char *fault) {
  return strcmp(device->fault, fault) == 0;
}
