// A backend that adds, unless the first element of its first input asks for something else.

#define ID "Probe"
#define RUN probe

#include "tenon_plugin.h"

static TenonStatus probe(void *workload, const TenonRun *run, const TenonMessage *message);

#include "minimal.c"

enum { TELL_ADDRESSES = -1, WAIT = -2, FAIL = -3, CRASH = -4, TELL_PROCESS = -5 };

static TenonStatus probe(void *workload, const TenonRun *run, const TenonMessage *message) {
  const float *input = run->inputs[0].data;
  void *output = run->outputs[0].data;
  char byte = 0;
  switch ((int)input[0]) {
    case TELL_ADDRESSES:
      memcpy(output, (const void *[]){input, output}, 2 * sizeof output);
      return TENON_OK;
    case WAIT:  // Writes a byte to one descriptor, and then waits for one from another.
      return write(input[1], &byte, 1) == 1 && read(input[2], &byte, 1) == 1 ? TENON_OK
                                                                             : TENON_FAILED;
    case FAIL:
      return fail(message, TENON_FAILED, "it was told to fail");
    case CRASH:
      abort();
    case TELL_PROCESS:
      *(int32_t *)output = getpid();
      return TENON_OK;
    default:
      return run_workload(workload, run, message);
  }
}
