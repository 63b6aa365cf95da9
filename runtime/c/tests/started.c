// Runs in the background: callbacks, priorities, deadlines, cancelling, and freeing meanwhile.

#include "rig.h"

#include <dirent.h>
#include <pthread.h>

// Every run on the device then lasts until it is told to stop. One thread serves the queue.
#define HANGING SETTINGS(WITH_DEVICE, "Device.fault=hang", "Device.imports=3", "threads=1")
#define IN_USE(call) FAILS(call, TENON_ERROR_IN_USE, "")
#define HOUR 3600000000000u

// The limit only ends a test that would hang.
#define AWAIT(condition) for (int waits = 0; !(condition); usleep(1000)) CHECK(++waits < 120000)

// What a callback has seen. `order` counts from 1 across all callbacks.
typedef struct {
  int calls, order;
  tenon_status status;
  char error[100];
} Note;

static void take_note(void *context, tenon_status status) {
  static int order;
  Note *note = context;
  note->calls++, note->order = __atomic_add_fetch(&order, 1, __ATOMIC_RELAXED), note->status = status;
  snprintf(note->error, sizeof note->error, "%s", tenon_last_error());
}

// Returns once the device is at work on the session's run.
static tenon_session *hang(const tenon_network *network, Note *note) {
  const int runs = calls("run");
  tenon_session *session = bound_session(network);
  OK(tenon_session_set_timeout(session, HOUR));
  OK(tenon_session_start(session, take_note, note));
  AWAIT(calls("run") > runs);
  return session;
}

static void waiting_and_cancelling(void) {
  tenon_network *network = load_frame(HANGING, NULL);
  Note note = {0};
  size_t count;
  tenon_session *session = hang(network, &note);
  IN_USE(tenon_session_wait(session, 0));
  IN_USE(tenon_session_wait(session, 1000000));
  IN_USE(tenon_session_start(session, take_note, &note));
  IN_USE(tenon_session_run_bound(session));
  IN_USE(tenon_session_bind_input(session, 0, NULL));
  IN_USE(tenon_session_reset(session));
  IN_USE(tenon_session_event_count(session, &count));
  OK(tenon_network_release_memory(network));
  OK(tenon_session_cancel(session));
  for (int i = 0; i < 2; i++) FAILS(tenon_session_wait(session, TENON_NO_TIMEOUT), TENON_ERROR_CANCELLED, "cancelled");
  CHECK(note.calls == 1 && note.status == TENON_ERROR_CANCELLED && strstr(note.error, "cancelled"));

  // Every way to run has the deadline, and the cancellation is over.
  static float pixels[2][PIXELS];
  const tenon_tensor input = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, pixels[0], sizeof *pixels};
  const tenon_buffer output = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, pixels[1], sizeof *pixels};
  for (uint64_t timeout = 0; timeout <= 20000000; timeout += 20000000) {
    OK(tenon_session_set_timeout(session, timeout));
    OK(tenon_session_start(session, NULL, NULL));
    FAILS(tenon_session_wait(session, TENON_NO_TIMEOUT), TENON_ERROR_DEADLINE, "timeout");
    FAILS(tenon_session_run_bound(session), TENON_ERROR_DEADLINE, "timeout");
    FAILS(tenon_session_run(session, &input, 1), TENON_ERROR_DEADLINE, "timeout");
    FAILS(tenon_session_run_into(session, &input, 1, &output, 1), TENON_ERROR_DEADLINE, "timeout");
  }
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

static void *cancel_once_running(void *session) {
  AWAIT(calls("run") > 0);
  OK(tenon_session_cancel(session));
  return NULL;
}

static void cancelling_from_another_thread(void) {
  tenon_network *network = load_frame(HANGING, NULL);
  tenon_session *session = bound_session(network);
  pthread_t thread;
  OK(tenon_session_set_timeout(session, HOUR));
  CHECK(pthread_create(&thread, NULL, cancel_once_running, session) == 0);
  FAILS(tenon_session_run_bound(session), TENON_ERROR_CANCELLED, "cancelled");
  CHECK(pthread_join(thread, NULL) == 0);
  tenon_session_destroy(session);
  tenon_network_destroy(network);
}

static void priorities(void) {
  tenon_runtime *runtime;
  tenon_network *stuck, *quick;
  OK(tenon_runtime_create(HANGING, &runtime));
  OK(tenon_network_load(runtime, "frame.onnx", NULL, &stuck));
  OK(tenon_network_load(runtime, "frame.onnx", SETTINGS("backends=CpuAcc"), &quick));
  tenon_runtime_destroy(runtime);
  Note first = {0}, notes[3] = {{0}};
  tenon_session *blocker = hang(stuck, &first), *sessions[3];
  for (int i = 0; i < 3; i++) {
    sessions[i] = bound_session(quick);
    OK(tenon_session_set_priority(sessions[i], TENON_PRIORITY_LOW + i));
    OK(tenon_session_start(sessions[i], take_note, &notes[i]));
  }
  tenon_session_destroy(blocker);
  for (int i = 0; i < 3; i++) {
    OK(tenon_session_wait(sessions[i], TENON_NO_TIMEOUT));
    CHECK(has_result(sessions[i]) && notes[i].status == TENON_OK && notes[i].order == first.order + 3 - i);
    tenon_session_destroy(sessions[i]);
  }
  tenon_network_destroy(stuck);
  tenon_network_destroy(quick);
}

// One run is on the device and another is queued behind it. `order` numbers a permutation.
static void freeing_in_flight(int order) {
  enum { RUNNING, QUEUED, BUFFER, NETWORK, HANDLES };
  tenon_network *network = load_frame(HANGING, NULL);
  tenon_shared_buffer *buffer;
  Note notes[2] = {{0}};
  tenon_session *running = hang(network, &notes[0]), *queued = bound_session(network), *rival = bound_session(network);
  float *result = malloc(PIXELS * sizeof *result);
  OK(tenon_network_register_memory(network, &DENSE, result, PIXELS * sizeof *result, free, result, &buffer));
  OK(tenon_session_bind_output(queued, 0, buffer));
  OK(tenon_session_bind_output(rival, 0, buffer));
  OK(tenon_session_set_timeout(queued, HOUR));
  OK(tenon_session_start(queued, take_note, &notes[1]));
  FAILS(tenon_session_start(rival, NULL, NULL), TENON_ERROR_IN_USE, "output 0: another run");
  tenon_session_destroy(rival);

  int left[] = {RUNNING, QUEUED, BUFFER, NETWORK};
  for (int count = HANDLES; count > 0; order /= count--) {
    const int handle = left[order % count];
    left[order % count] = left[count - 1];
    if (handle == BUFFER) tenon_shared_buffer_destroy(buffer);
    if (handle == NETWORK) tenon_network_destroy(network);
    if (handle == RUNNING || handle == QUEUED) {
      tenon_session_destroy(handle == RUNNING ? running : queued);
      CHECK(notes[handle].calls == 1 && notes[handle].status == TENON_ERROR_CANCELLED);
    }
  }
  CHECK(calls("destroy after") == 1);
}

typedef struct {
  tenon_session *session;
  int runs, destroys;
} Chain;

static void go_on(void *context, tenon_status status) {
  Chain *chain = context;
  CHECK(status == TENON_OK && has_result(chain->session));
  if (++chain->runs < 5) {
    OK(tenon_session_start(chain->session, go_on, chain));
  } else if (chain->destroys) {
    tenon_session_destroy(chain->session);
    __atomic_store_n(&chain->session, NULL, __ATOMIC_RELEASE);
  }
}

static void callbacks_that_use_their_session(void) {
  for (int destroys = 0; destroys < 2; destroys++) {
    tenon_network *network = load_frame(SETTINGS(WITH_DEVICE, "Device.queues=true", "threads=2"), NULL);
    Chain chain = {bound_session(network), 0, destroys};
    tenon_network_destroy(network);
    OK(tenon_session_start(chain.session, go_on, &chain));
    if (destroys) {
      AWAIT(!__atomic_load_n(&chain.session, __ATOMIC_ACQUIRE));
    } else {
      OK(tenon_session_wait(chain.session, TENON_NO_TIMEOUT));
      tenon_session_destroy(chain.session);
    }
    CHECK(chain.runs == 5 && calls("submit") == 5 && calls("destroy after") == 1);
  }
}

static int thread_count(void) {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
  closedir(tasks);
  return count;
}

int main(void) {
  waiting_and_cancelling();
  cancelling_from_another_thread();
  priorities();
  for (int order = 0; order < 24; order++) freeing_in_flight(order);
  callbacks_that_use_their_session();
  AWAIT(thread_count() == 1);
}
