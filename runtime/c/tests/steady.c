// After the first runs, a run into the caller's memory allocates nothing. This replaces glibc's
// allocator to count, so it does not run under valgrind.

#include "rig.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static size_t allocations;

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }

int posix_memalign(void **result, size_t alignment, size_t size) {
  return allocations++, !(*result = __libc_memalign(alignment, size));
}

int main(void) {
  static float pixels[2][2 * PIXELS];
  const size_t strides[] = {sizeof *pixels, 2 * ROW * 4, 3 * 4, 4};
  const tenon_layout padded = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, strides, 0};
  static float plain[2][PIXELS];
  const tenon_tensor input = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, plain[0], sizeof *plain};
  const tenon_buffer output = {TENON_DATA_TYPE_FLOAT32, 4, FRAME, plain[1], sizeof *plain};
  tenon_network *network = load_frame(SETTINGS("threads=1"), NULL);
  tenon_session *session = bound_session(network);
  tenon_shared_buffer *results[2];
  for (int i = 0; i < 2; i++) {
    OK(tenon_network_register_memory(network, i ? &padded : &DENSE, pixels[i], sizeof *pixels, NULL, NULL, &results[i]));
  }
  OK(tenon_session_set_priority(session, TENON_PRIORITY_HIGH));
  for (int run = 0; run < 10; run++) {
    allocations = 0;
    OK(tenon_session_bind_output(session, 0, results[run % 2]));
    OK(tenon_session_set_timeout(session, 3600000000000u));
    OK(tenon_session_run_bound(session));
    OK(tenon_session_run_into(session, &input, 1, &output, 1));
    CHECK((allocations > 0) == (run == 0) && pixels[run % 2][3] == 12);
  }
}
