// libtenon: runs TFLite and ONNX models on backends that are plugins.
//
// A runtime finds the backends and loads networks, and a session runs a network. Any threads may
// share a runtime, a network, a plan or a registered buffer. A session serves one thread at a time,
// except where a call says otherwise. Handles may be destroyed in any order, even while a started
// run is under way.
//
// - A call that can fail returns a status, and `tenon_last_error` then says why. Whatever it was
//   to give through a pointer is NULL or 0.
// - NULL is an error wherever it is not said to be allowed. Any other pointer must be valid.
// - Text is UTF-8 and ends with a zero byte. On Unix a path may be any bytes.
// - No argument is kept after the call, except for callbacks, their contexts and registered memory.
// - Settings are a list of "name=value" texts that ends with NULL, or NULL for none.
//   The manual lists them in settings.md.
//
// A program built with this header works with every later libtenon. Later versions only add
// functions, settings, statuses, data types, kinds of event, and fields at the end of the structs
// that the library gives by pointer and says may grow.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef TENON_H
#define TENON_H

// Generated from the library's source; do not edit.

#include <stddef.h>
#include <stdint.h>

// IEEE 754 single precision.
#define TENON_DATA_TYPE_FLOAT32 1

// IEEE 754 half precision.
#define TENON_DATA_TYPE_FLOAT16 2

// The upper half of a `Float32`.
#define TENON_DATA_TYPE_BFLOAT16 3

// IEEE 754 double precision.
#define TENON_DATA_TYPE_FLOAT64 4

// One byte, 0 or 1.
#define TENON_DATA_TYPE_BOOL 5

// Signed, two to a byte over the whole tensor, the first in the low bits.
#define TENON_DATA_TYPE_INT4 6

// Unsigned, packed like `Int4`.
#define TENON_DATA_TYPE_UINT4 7

// Signed, 8 bits.
#define TENON_DATA_TYPE_INT8 8

// Unsigned, 8 bits.
#define TENON_DATA_TYPE_UINT8 9

// Signed, 16 bits.
#define TENON_DATA_TYPE_INT16 10

// Unsigned, 16 bits.
#define TENON_DATA_TYPE_UINT16 11

// Signed, 32 bits.
#define TENON_DATA_TYPE_INT32 12

// Unsigned, 32 bits.
#define TENON_DATA_TYPE_UINT32 13

// Signed, 64 bits.
#define TENON_DATA_TYPE_INT64 14

// Unsigned, 64 bits.
#define TENON_DATA_TYPE_UINT64 15

// Signed, four to a byte over the whole tensor, the first in the low bits.
#define TENON_DATA_TYPE_INT2 16

// Unsigned, packed like `Int2`.
#define TENON_DATA_TYPE_UINT2 17

// Something failed.
#define TENON_LOG_ERROR 1

// Something may be wrong.
#define TENON_LOG_WARNING 2

// What is going on.
#define TENON_LOG_INFO 3

// What is going on, in detail.
#define TENON_LOG_DEBUG 4

// Still served, however many more urgent runs there are.
#define TENON_PRIORITY_LOW -1

// The default.
#define TENON_PRIORITY_NORMAL 0

// Served first.
#define TENON_PRIORITY_HIGH 1

// A timeout that never passes.
#define TENON_NO_TIMEOUT UINT64_MAX

// A whole subgraph, as the runtime timed it.
#define TENON_PROFILE_SUBGRAPH 1

// A layer, with whatever was fused into it, as its backend timed it.
#define TENON_PROFILE_LAYER 2

// A copy of a tensor.
#define TENON_PROFILE_COPY 3

// Anything else that a backend reported.
#define TENON_PROFILE_BACKEND 4

// Compiling for shapes that the network had not met.
#define TENON_PROFILE_PLANNING 5

// A model that is ready to run.
typedef struct tenon_network tenon_network;

// What a network does at one set of input shapes. It never changes.
typedef struct tenon_plan tenon_plan;

// Backends and threads, which networks share.
typedef struct tenon_runtime tenon_runtime;

// A sequence of runs of a network, one at a time. It holds their options, their bound buffers,
// the latest outputs, and any recurrent state or key-value cache.
typedef struct tenon_session tenon_session;

// A tensor in the caller's memory, which is registered with a network. One run at a time uses it.
typedef struct tenon_shared_buffer tenon_shared_buffer;

// `TENON_OK`, or one of `TENON_ERROR_*`. Take any other value as an error too.
typedef int32_t tenon_status;

// Is given one message, on any thread, and perhaps on several at once. It must return, without
// throwing and without calling into libtenon.
typedef void (*tenon_log_callback)(void *context, uint32_t level, const char *message);

// A dense tensor in row-major order, to be read. This struct never changes.
typedef struct tenon_tensor {
  // One of `TENON_DATA_TYPE_*`.
  uint32_t data_type;
  // The number of axes.
  int32_t rank;
  // The size along each axis. May be NULL if there is none.
  const int64_t *shape;
  // The elements, aligned like one of them. May be NULL if there is none.
  const void *data;
  // Their size in bytes, exactly.
  size_t size;
} tenon_tensor;

// An input or output of a model. It belongs to its network, and may grow.
typedef struct tenon_port {
  // The name.
  const char *name;
  // One of `TENON_DATA_TYPE_*`.
  uint32_t data_type;
  // The number of axes, or -1 if the model leaves even that open.
  int32_t rank;
  // The size along each axis, or -1 where it may differ from run to run.
  const int64_t *shape;
  // How many scales and zero points there are: 0 unless it is quantized, and usually 1 if it is.
  size_t scale_count;
  // An element stands for scale * (stored - zero point).
  const float *scales;
  // One for each scale.
  const int32_t *zero_points;
  // The axis along which the scales differ, or -1 if they do not.
  int32_t quantized_axis;
  // 0, or the length of the runs along that axis that share a scale. The scales then have the
  // tensor's shape, except for that axis, which is divided by this, rounding up.
  size_t block_size;
} tenon_port;

// A layer that a preferred backend refused or was not there to take, or that runs on the slow
// reference backend, CpuRef. It belongs to its network, and may grow.
typedef struct tenon_fallback {
  // The layer's name.
  const char *name;
  // Its kind, such as "Conv2d".
  const char *kind;
  // Why each better backend refused it, or "" if none was asked.
  const char *reason;
  // The id of the backend that runs it.
  const char *backend;
} tenon_fallback;

// Why a backend does not run a layer. This struct never changes.
typedef struct tenon_refusal {
  // The backend's id, or the path of a plugin that did not get as far as giving one.
  const char *backend;
  // Its reason.
  const char *reason;
} tenon_refusal;

// A layer of the simplified model, and where it runs. It belongs to its plan, and may grow.
typedef struct tenon_layer {
  // The layer's name.
  const char *name;
  // Its kind, such as "Conv2d".
  const char *kind;
  // The id of the backend that runs it.
  const char *backend;
  // The number of its subgraph, which its backend runs as one workload.
  size_t subgraph;
  // How many preferred backends do not run it.
  size_t refusal_count;
  // The reason of each.
  const tenon_refusal *refusals;
} tenon_layer;

// A backend that can be used. It belongs to its runtime, and may grow.
typedef struct tenon_backend {
  // What the setting "backends" calls it.
  const char *id;
  // Its own version.
  const char *version;
  // The path of its library, or "built-in".
  const char *origin;
} tenon_backend;

// A folder or library that was passed over. It belongs to its runtime, and may grow.
typedef struct tenon_skipped {
  // Its path, or "built-in".
  const char *path;
  // Why.
  const char *reason;
} tenon_skipped;

// A dense tensor in row-major order, to be written. This struct never changes.
typedef struct tenon_buffer {
  // One of `TENON_DATA_TYPE_*`.
  uint32_t data_type;
  // The number of axes.
  int32_t rank;
  // The size along each axis. May be NULL if there is none.
  const int64_t *shape;
  // Room for the elements, aligned like one of them. May be NULL if there is none.
  void *data;
  // Its size in bytes, exactly.
  size_t size;
} tenon_buffer;

// Is told that a started run has ended, with `tenon_last_error` set if it has failed. It may use
// the session, start its next run or destroy it. It must return, without throwing and without
// waiting for another run.
typedef void (*tenon_run_callback)(void *context, tenon_status status);

// Something that took time in a run. It belongs to its session, and may grow.
typedef struct tenon_event {
  // One of `TENON_PROFILE_*`.
  uint32_t kind;
  // The name of the subgraph, layer, tensor or event.
  const char *name;
  // What a backend calls a layer's step, or the direction of a copy.
  const char *detail;
  // The backend's id, or "" if the runtime did the work.
  const char *backend;
  // When it began, from the start of the run.
  uint64_t start_ns;
  // How long it took.
  uint64_t duration_ns;
} tenon_event;

// Where a tensor lies in memory that is registered. This struct never changes.
typedef struct tenon_layout {
  // One of `TENON_DATA_TYPE_*`.
  uint32_t data_type;
  // The number of axes.
  int32_t rank;
  // The size along each axis. May be NULL if there is none.
  const int64_t *shape;
  // The distance in bytes between neighbours along each axis, or NULL for dense row-major order.
  const size_t *strides;
  // The byte at which the first element is.
  size_t offset;
} tenon_layout;

// Is told that libtenon has finished with some memory. It must return, without throwing.
typedef void (*tenon_release_callback)(void *context);

// Success.
#define TENON_OK 0

// A failure of no other kind.
#define TENON_ERROR_OTHER 1

// A pointer is NULL, an index is out of range, or a tensor does not fit.
#define TENON_ERROR_ARGUMENT 2

// A setting's name or value is wrong, or names a backend that cannot be used.
#define TENON_ERROR_SETTING 3

// A file cannot be read or used.
#define TENON_ERROR_FILE 4

// The model is damaged, or does not work out at these shapes.
#define TENON_ERROR_MODEL 5

// Tenon does not know one of the model's operators, or no allowed backend takes a layer.
#define TENON_ERROR_UNSUPPORTED 6

// A backend failed.
#define TENON_ERROR_BACKEND 7

// A backend's device is gone, or its isolated process has crashed or hung.
#define TENON_ERROR_DEVICE_LOST 8

// Host or device memory ran out.
#define TENON_ERROR_OUT_OF_MEMORY 9

// A fault in Tenon itself.
#define TENON_ERROR_INTERNAL 10

// The model asks for more than a limit allows. The message names the limit.
#define TENON_ERROR_LIMIT 11

// The tokens do not fit in the session's key-value cache, which is as it was.
#define TENON_ERROR_CACHE_FULL 12

// The session's state is gone with its device. Runs fail until `tenon_session_reset`.
#define TENON_ERROR_STATE_LOST 13

// A backend's device is taken, perhaps by another process. The same call may succeed later.
#define TENON_ERROR_BUSY 14

// The run was cancelled.
#define TENON_ERROR_CANCELLED 15

// The run did not end within the session's timeout.
#define TENON_ERROR_DEADLINE 16

// A run that has not ended has the session, or one of its buffers.
#define TENON_ERROR_IN_USE 17

// The setting "compile-in-runs" is off, and the network is not prepared for these shapes.
#define TENON_ERROR_NOT_PREPARED 18

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.2.0".
const char *tenon_version(void);

// Sends the whole process's messages, up to one of `TENON_LOG_*`, to `callback`. With NULL,
// nothing is logged. Until this is called, warnings and errors go to standard error. Once it
// returns, the earlier callback is no longer in use.
tenon_status tenon_set_log(uint32_t level, tenon_log_callback callback, void *context);

// Loads a TFLite or ONNX file, and compiles it if its input shapes are known. Weights are read
// when a plan needs them. If the file has been overwritten by then, that call fails.
// A file from `tenon compile` may stand in for the model, and runs only at its compiled shapes.
//
// It takes the settings for a network and for a model's file, such as "backends=Npu,CpuRef". With
// "mmap=true", the files must not be overwritten while the network or a session of it lives.
tenon_status tenon_network_load(const tenon_runtime *runtime,
                                const char *path,
                                const char *const *settings,
                                tenon_network **network);

// Like `tenon_network_load`, for a model or a compiled file in memory. The bytes are copied.
tenon_status tenon_network_load_bytes(const tenon_runtime *runtime,
                                      const void *data,
                                      size_t size,
                                      const char *const *settings,
                                      tenon_network **network);

// Frees the handle, which may be NULL. The model is unloaded when its last session and registered
// buffer have gone too.
void tenon_network_destroy(tenon_network *network);

// Compiles for the shapes of these inputs now, and keeps the plan for as long as the network lives.
// If every `data` is NULL, only `rank` and `shape` are read. A model whose shapes or branches depend
// on its data needs whole sample inputs.
tenon_status tenon_network_prepare(const tenon_network *network,
                                   const tenon_tensor *inputs,
                                   size_t input_count);

// Frees the working memory that no run is using, on the host and on devices. The next run takes it
// again. Sessions keep their state, and buffers stay registered.
tenon_status tenon_network_release_memory(const tenon_network *network);

// How many inputs the model has.
tenon_status tenon_network_input_count(const tenon_network *network, size_t *count);

// An input, in the model's order.
tenon_status tenon_network_input(const tenon_network *network,
                                 size_t index,
                                 const tenon_port **input);

// How many outputs the model has.
tenon_status tenon_network_output_count(const tenon_network *network, size_t *count);

// An output, in the model's order.
tenon_status tenon_network_output(const tenon_network *network,
                                  size_t index,
                                  const tenon_port **output);

// How many layers have fallen back. A run at new shapes or the loss of a device may add to them, and
// a model whose shapes are open has none before its first run.
tenon_status tenon_network_fallback_count(const tenon_network *network,
                                          size_t *count);

// One of them.
tenon_status tenon_network_fallback(const tenon_network *network,
                                    size_t index,
                                    const tenon_fallback **fallback);

// Does what `tenon_network_prepare` does, and gives the plan. With no inputs, it is the plan for
// the model's default shapes.
tenon_status tenon_network_plan(const tenon_network *network,
                                const tenon_tensor *inputs,
                                size_t input_count,
                                tenon_plan **plan);

// Frees the handle, which may be NULL. The network stays prepared for those shapes.
void tenon_plan_destroy(tenon_plan *plan);

// How many layers the plan has.
tenon_status tenon_plan_layer_count(const tenon_plan *plan, size_t *count);

// One of them. A layer comes after those whose results it reads.
tenon_status tenon_plan_layer(const tenon_plan *plan,
                              size_t index,
                              const tenon_layer **layer);

// The type, shape and size that one of the model's outputs has in this plan. Its `data` is NULL.
tenon_status tenon_plan_output(const tenon_plan *plan,
                               size_t index,
                               const tenon_tensor **output);

// Finds and starts the backends. One that cannot be used is no error, but a warning
// when a network goes without it; see also `tenon_runtime_skipped`.
//
// It takes the settings for a runtime, such as "threads=2" or "CpuAcc.isa=avx2".
tenon_status tenon_runtime_create(const char *const *settings, tenon_runtime **runtime);

// Frees the handle, which may be NULL. The backends stop when its last network has gone too.
void tenon_runtime_destroy(tenon_runtime *runtime);

// How many backends can be used. This and the next three calls also start those, such as GpuCl,
// that otherwise wait until they are named.
tenon_status tenon_runtime_backend_count(const tenon_runtime *runtime, size_t *count);

// A backend, in the default order of preference.
tenon_status tenon_runtime_backend(const tenon_runtime *runtime,
                                   size_t index,
                                   const tenon_backend **backend);

// How many folders and libraries were passed over.
tenon_status tenon_runtime_skipped_count(const tenon_runtime *runtime, size_t *count);

// One of them, with the reason.
tenon_status tenon_runtime_skipped(const tenon_runtime *runtime,
                                   size_t index,
                                   const tenon_skipped **skipped);

// Makes a session in the model's first state. It is cheap.
tenon_status tenon_session_create(const tenon_network *network,
                                  tenon_session **session);

// Frees the handle, which may be NULL, and its outputs. It first cancels a started run, and waits
// for that run and its callback. If the run was still queued, this thread calls the callback.
void tenon_session_destroy(tenon_session *session);

// Runs the model on its inputs, given in the model's order, and keeps the outputs for
// `tenon_session_output`. New shapes are compiled for first. The last run's outputs may be among
// the inputs. A run that fails leaves the session's outputs and state as they were.
tenon_status tenon_session_run(tenon_session *session,
                               const tenon_tensor *inputs,
                               size_t input_count);

// An output of the latest run that succeeded and had no buffers for its outputs. It is valid
// until another such run succeeds or is started, or the session is destroyed.
tenon_status tenon_session_output(const tenon_session *session,
                                  size_t index,
                                  const tenon_tensor **output);

// Like `tenon_session_run`, but writes the outputs to the caller's buffers, which must have their
// types and shapes, and may overlap neither each other nor an input.
tenon_status tenon_session_run_into(tenon_session *session,
                                    const tenon_tensor *inputs,
                                    size_t input_count,
                                    const tenon_buffer *outputs,
                                    size_t output_count);

// Has `tenon_session_run_bound` and `tenon_session_start` read this input from `buffer`, until
// another is bound. NULL unbinds the input. The run checks the type and shape.
tenon_status tenon_session_bind_input(tenon_session *session,
                                      size_t index,
                                      tenon_shared_buffer *buffer);

// Likewise for an output, which may overlap no other input or output. Bind every output, or bind
// none and have the run keep them for `tenon_session_output`.
tenon_status tenon_session_bind_output(tenon_session *session,
                                       size_t index,
                                       tenon_shared_buffer *buffer);

// Like `tenon_session_run`, on the bound buffers.
tenon_status tenon_session_run_bound(tenon_session *session);

// Queues a run on the bound buffers for one of the runtime's threads, and returns at once. If it
// returns `TENON_OK`, `callback` will be called exactly once, unless it is NULL.
//
// Until the run has ended, the session can be waited for, cancelled or destroyed. Any other call on
// it gives `TENON_ERROR_IN_USE`, and so does another session's run with one of its buffers.
tenon_status tenon_session_start(tenon_session *session,
                                 tenon_run_callback callback,
                                 void *context);

// Waits until the run that was started last has ended and its callback has returned, and gives the
// run's status. If `timeout_ns` pass first, it gives `TENON_ERROR_IN_USE` and the run goes on. The
// timeout may be 0 or `TENON_NO_TIMEOUT`. Any thread may call it.
tenon_status tenon_session_wait(tenon_session *session, uint64_t timeout_ns);

// Asks the session's present run, if it has one, to end with `TENON_ERROR_CANCELLED`. The run stops
// between subgraphs, or sooner if the backend looks, so it may still succeed. Later runs are not
// affected. Any thread may call it.
tenon_status tenon_session_cancel(tenon_session *session);

// Gives later runs one of `TENON_PRIORITY_*`. It orders the runtime's queue of started runs, and
// backends are told of it in every run.
tenon_status tenon_session_set_priority(tenon_session *session, int32_t priority);

// Gives each later run a deadline, this long after the call that runs or starts it. The run then
// stops as if it were cancelled, with `TENON_ERROR_DEADLINE`. The default is `TENON_NO_TIMEOUT`.
tenon_status tenon_session_set_timeout(tenon_session *session, uint64_t timeout_ns);

// Unless `enabled` is 0, later runs record where their time goes, for `tenon_session_event`.
tenon_status tenon_session_set_profiling(tenon_session *session, int enabled);

// How many events the latest run has recorded, even if it failed.
tenon_status tenon_session_event_count(const tenon_session *session, size_t *count);

// One of them, in the order in which they began. It is valid until the session's next run.
tenon_status tenon_session_event(const tenon_session *session,
                                 size_t index,
                                 const tenon_event **event);

// Goes back to the model's first recurrent state, and empties a key-value cache. The options and
// the bound buffers stay.
tenon_status tenon_session_reset(tenon_session *session);

// How many tokens the key-value cache holds. It is 0 without the setting "kv-cache".
tenon_status tenon_session_cache_length(const tenon_session *session, size_t *length);

// Keeps only the first `length` tokens of the key-value cache, which must hold that many.
tenon_status tenon_session_truncate_cache(tenon_session *session, size_t length);

// Registers a tensor in a dma-buf, a memfd or any other descriptor that can be mapped for reading
// and writing. Each of the network's backends that can import it does so now. The descriptor is
// duplicated, so the caller may close its own. It needs Unix.
//
// The memory must not shrink. During a run that uses the tensor, nothing else may write to the
// tensor, nor read it if it is an output.
tenon_status tenon_network_register_descriptor(const tenon_network *network,
                                               const tenon_layout *layout,
                                               int descriptor,
                                               tenon_shared_buffer **buffer);

// Like `tenon_network_register_descriptor`, for a tensor in the `size` bytes at `data`. They must
// stay valid until the buffer is destroyed and no session has it bound. The call that brings that
// about then calls `release`, unless it is NULL. If registering fails, `release` is not called.
tenon_status tenon_network_register_memory(const tenon_network *network,
                                           const tenon_layout *layout,
                                           void *data,
                                           size_t size,
                                           tenon_release_callback release,
                                           void *context,
                                           tenon_shared_buffer **buffer);

// Frees the handle, which may be NULL. The buffer lives on in the sessions that have it bound.
void tenon_shared_buffer_destroy(tenon_shared_buffer *buffer);

// The message of this thread's latest failed call, or "" if there was none. It is valid until
// another call fails on this thread, or the thread ends.
const char *tenon_last_error(void);

// The name of one of `TENON_DATA_TYPE_*`, such as "float32", or "unknown".
const char *tenon_data_type_name(uint32_t data_type);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENON_H */
