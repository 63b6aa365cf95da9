// Stands between GpuCl and the real OpenCL library. It keeps a journal, counts the objects that are
// alive, makes calls fail, and passes the device off as a GPU. One test at a time sets it up.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { AS_IT_IS, DISCRETE_GPU, CACHING_GPU };
enum { GPU_GROUP = 16, MOST_BUFFERS = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char journal[1 << 22];
static size_t journal_length;
static struct {
  int disguise;
  bool breaks_source, stays_failed, has_failed;
  char failing_call[64];
  long calls_until_failure;
  cl_int code;
  size_t memory;
} setup;
static _Atomic long objects;
typedef struct { cl_mem buffer; size_t size; char *host; } Buffer;
static Buffer buffers[MOST_BUFFERS];
static _Atomic size_t allocated, overlaps;

void shim_reset(int disguise) {
  memset(&setup, 0, sizeof setup);
  overlaps = 0;
  setup.disguise = disguise;
  setup.memory = SIZE_MAX;
  journal[journal_length = 0] = 0;
}

// Lets `skip` calls of this name pass and fails the next, and with `stays` every call after it.
void shim_fail(const char *call, long skip, cl_int code, bool stays) {
  snprintf(setup.failing_call, sizeof setup.failing_call, "%s", call);
  setup.calls_until_failure = skip;
  setup.code = code;
  setup.stays_failed = stays;
}

void shim_break_source(void) { setup.breaks_source = true; }
void shim_limit_memory(size_t bytes) { setup.memory = bytes; }
long shim_objects(void) { return objects; }
size_t shim_allocated(void) { return allocated; }
// How many buffers were made over host memory that another was over, which OpenCL leaves undefined.
size_t shim_overlaps(void) { return overlaps; }

// The calls since it was last taken, one to a line.
const char *shim_take_journal(void) {
  journal[journal_length] = 0;
  journal_length = 0;
  return journal;
}

static void *find(const char *name) {
  void *entry = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name);
  if (!entry) abort();
  return entry;
}
#define REAL(name) ((__typeof__(name) *)find(#name))

// Notes a call, and gives the error that it is to have.
static cl_int enter(const char *call) {
  pthread_mutex_lock(&lock);
  if (journal_length + 64 < sizeof journal)
    journal_length += sprintf(journal + journal_length, "%s\n", call);
  bool fails = !strcmp(call, setup.failing_call) && setup.calls_until_failure-- == 0;
  fails |= setup.has_failed && setup.stays_failed;
  setup.has_failed |= fails;
  pthread_mutex_unlock(&lock);
  return fails ? setup.code : CL_SUCCESS;
}

static void *count(void *object) {
  objects += object != NULL;
  return object;
}

static cl_int count_event(cl_int status, cl_event *event) {
  if (status != CL_SUCCESS || !event) return status;
  objects++;
  enter("an event");
  return status;
}

#define OR_FAIL(call) ({ cl_int fault = enter(__func__); fault ? fault : (call); })
#define MAKE(call) ((*status = enter(__func__)) ? NULL : count(call))
#define RELEASE(name, type) cl_int name(type it) { objects--; return REAL(name)(it); }
#define QUERY(name, type) \
  cl_int name(type it, cl_uint what, size_t size, void *value, size_t *needed) { \
    return OR_FAIL(REAL(name)(it, what, size, value, needed)); \
  }

RELEASE(clReleaseContext, cl_context)
RELEASE(clReleaseCommandQueue, cl_command_queue)
RELEASE(clReleaseProgram, cl_program)
RELEASE(clReleaseKernel, cl_kernel)
RELEASE(clReleaseEvent, cl_event)
QUERY(clGetPlatformInfo, cl_platform_id)
QUERY(clGetProgramInfo, cl_program)
QUERY(clGetEventProfilingInfo, cl_event)

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *ids, cl_uint *found) {
  return OR_FAIL(REAL(clGetPlatformIDs)(room, ids, found));
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *ids,
                      cl_uint *found) {
  return OR_FAIL(REAL(clGetDeviceIDs)(platform, type, room, ids, found));
}

cl_int clGetDeviceInfo(cl_device_id id, cl_uint what, size_t size, void *value, size_t *needed) {
  cl_int status = OR_FAIL(REAL(clGetDeviceInfo)(id, what, size, value, needed));
  if (status || !value || setup.disguise == AS_IT_IS) return status;
  if (what == CL_DEVICE_TYPE) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
  if (what == CL_DEVICE_NAME) *(char *)value = 'X';
  if (what == CL_DEVICE_HOST_UNIFIED_MEMORY) *(cl_bool *)value = setup.disguise == CACHING_GPU;
  return status;
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint n, const cl_device_id *ids,
                           void (*notify)(const char *, const void *, size_t, void *), void *data,
                           cl_int *status) {
  return MAKE(REAL(clCreateContext)(properties, n, ids, notify, data, status));
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id id,
                                      cl_command_queue_properties properties, cl_int *status) {
  if (properties & CL_QUEUE_PROFILING_ENABLE) enter("a timed queue");
  return MAKE(REAL(clCreateCommandQueue)(context, id, properties, status));
}

static void account(cl_mem old, Buffer new) {
  pthread_mutex_lock(&lock);
  for (Buffer *it = buffers; new.host && it < buffers + MOST_BUFFERS; it++)
    overlaps += it->host && it->host < new.host + new.size && new.host < it->host + it->size;
  int i = 0;
  while (buffers[i].buffer != old)
    if (++i == MOST_BUFFERS) abort();
  allocated += (new.host ? 0 : new.size) - (buffers[i].host ? 0 : buffers[i].size);
  buffers[i] = new;
  pthread_mutex_unlock(&lock);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
  if (!host && allocated + size > setup.memory) {
    *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return NULL;
  }
  // A driver may keep imported memory in a copy of its own.
  if (host && setup.disguise != AS_IT_IS) flags ^= CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;
  cl_mem buffer = MAKE(REAL(clCreateBuffer)(context, flags, size, host, status));
  if (buffer) account(NULL, (Buffer){buffer, size, host});
  return buffer;
}

cl_int clReleaseMemObject(cl_mem buffer) {
  objects--;
  account(buffer, (Buffer){0});
  return REAL(clReleaseMemObject)(buffer);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint n, const char **texts,
                                     const size_t *lengths, cl_int *status) {
  const char *broken = "kernel void broken(void) { no_such_name; }";
  if (setup.breaks_source) n = 1, texts = &broken, lengths = NULL;
  return MAKE(REAL(clCreateProgramWithSource)(context, n, texts, lengths, status));
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint n, const cl_device_id *ids,
                                     const size_t *lengths, const unsigned char **binaries,
                                     cl_int *each, cl_int *status) {
  return MAKE(REAL(clCreateProgramWithBinary)(context, n, ids, lengths, binaries, each, status));
}

cl_int clBuildProgram(cl_program program, cl_uint n, const cl_device_id *ids, const char *options,
                      void (*notify)(cl_program, void *), void *data) {
  return OR_FAIL(REAL(clBuildProgram)(program, n, ids, options, notify, data));
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id id, cl_uint what, size_t size,
                             void *value, size_t *needed) {
  return OR_FAIL(REAL(clGetProgramBuildInfo)(program, id, what, size, value, needed));
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *status) {
  return MAKE(REAL(clCreateKernel)(program, name, status));
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_uint what, size_t size,
                                void *value, size_t *needed) {
  cl_int status = OR_FAIL(REAL(clGetKernelWorkGroupInfo)(kernel, id, what, size, value, needed));
  // No power of two, as for a kernel that is short of registers.
  if (!status && value && what == CL_KERNEL_WORK_GROUP_SIZE && setup.disguise != AS_IT_IS)
    *(size_t *)value = GPU_GROUP + 8;
  return status;
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
  return OR_FAIL(REAL(clSetKernelArg)(kernel, index, size, value));
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offset, const size_t *items, const size_t *group,
                              cl_uint n, const cl_event *after, cl_event *event) {
  if (setup.disguise != AS_IT_IS && *group > GPU_GROUP + 8) return CL_INVALID_WORK_GROUP_SIZE;
  return count_event(OR_FAIL(REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, items, group,
                                                          n, after, event)), event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                            size_t size, const void *from, cl_uint n, const cl_event *after,
                            cl_event *event) {
  if (blocks) enter("clWaitForEvents");
  return count_event(OR_FAIL(REAL(clEnqueueWriteBuffer)(queue, buffer, blocks, offset, size, from,
                                                        n, after, event)), event);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                           size_t size, void *to, cl_uint n, const cl_event *after, cl_event *event) {
  if (blocks) enter("clWaitForEvents");
  return count_event(OR_FAIL(REAL(clEnqueueReadBuffer)(queue, buffer, blocks, offset, size, to, n,
                                                       after, event)), event);
}

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint n, const cl_event *after,
                                   cl_event *event) {
  return count_event(OR_FAIL(REAL(clEnqueueMarkerWithWaitList)(queue, n, after, event)), event);
}

cl_int clFlush(cl_command_queue queue) { return OR_FAIL(REAL(clFlush)(queue)); }

// A device that has failed uses no memory any more, so these two let the real one finish first.
cl_int clFinish(cl_command_queue queue) {
  cl_int status = REAL(clFinish)(queue);
  return OR_FAIL(status);
}

cl_int clWaitForEvents(cl_uint n, const cl_event *events) {
  cl_int status = REAL(clWaitForEvents)(n, events);
  return OR_FAIL(status);
}

// Here the failure is the command's, and not the call's.
cl_int clGetEventInfo(cl_event event, cl_uint what, size_t size, void *value, size_t *needed) {
  cl_int status = REAL(clGetEventInfo)(event, what, size, value, needed), fault = enter(__func__);
  if (fault && what == CL_EVENT_COMMAND_EXECUTION_STATUS) *(cl_int *)value = fault;
  return status;
}
