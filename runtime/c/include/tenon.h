// libtenon: runs TFLite and ONNX models on backends that are plugins.
//
// A runtime finds the backends and loads networks, and a session runs a network. Any threads may
// share a runtime or a network; a session serves one thread at a time. Handles may be destroyed in
// any order.
//
// - A call that can fail returns a status, and `tenon_last_error` then says why. Whatever it was
//   to give through a pointer is NULL or 0.
// - NULL is an error wherever it is not said to be allowed. Any other pointer must be valid.
// - Text is UTF-8 and ends with a zero byte. On Unix a path may be any bytes.
// - No argument is kept after the call, except for the context of `tenon_set_log`.
// - Settings are a list of "name=value" texts that ends with NULL, or NULL for none.
//   The manual lists them in settings.md.
//
// A program built with this header works with every later libtenon. Later versions only add
// functions, settings, statuses, data types, and fields at the end of the structs that the library
// gives by pointer and says may grow.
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

// A model that is ready to run.
typedef struct tenon_network tenon_network;

// Backends and threads, which networks share.
typedef struct tenon_runtime tenon_runtime;

// One thread's runs of a network. It holds their latest outputs, and any recurrent state or
// key-value cache.
typedef struct tenon_session tenon_session;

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

// A layer that runs on the slow reference backend, CpuRef. It belongs to its network, and may grow.
typedef struct tenon_fallback {
  // The layer's name.
  const char *name;
  // Its kind, such as "Conv2d".
  const char *kind;
  // Why each better backend refused it, or "" if none was asked.
  const char *reason;
} tenon_fallback;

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

// The same, to be written. This struct never changes.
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

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *tenon_version(void);

// Sends the whole process's messages, up to one of `TENON_LOG_*`, to `callback`. With NULL,
// nothing is logged. Until this is called, warnings and errors go to standard error. Once it
// returns, the earlier callback is no longer in use.
tenon_status tenon_set_log(uint32_t level, tenon_log_callback callback, void *context);

// Loads a TFLite or ONNX file, and compiles it if its input shapes are known. Weights are read
// when a plan needs them. If the file has been overwritten by then, that call fails.
//
// It takes the settings for a network and for a model's file, such as "backends=Npu,CpuRef". With
// "mmap=true", the files must not be overwritten while the network or a session of it lives.
tenon_status tenon_network_load(const tenon_runtime *runtime,
                                const char *path,
                                const char *const *settings,
                                tenon_network **network);

// Like `tenon_network_load`, for a model in memory. The bytes are copied.
tenon_status tenon_network_load_bytes(const tenon_runtime *runtime,
                                      const void *data,
                                      size_t size,
                                      const char *const *settings,
                                      tenon_network **network);

// Frees the handle, which may be NULL. The model is unloaded when its last session has gone too.
void tenon_network_destroy(tenon_network *network);

// Compiles for the shapes of these inputs now, and keeps the plan for as long as the network lives.
// If every `data` is NULL, only `rank` and `shape` are read. A model whose shapes or branches depend
// on its data needs whole sample inputs.
tenon_status tenon_network_prepare(const tenon_network *network,
                                   const tenon_tensor *inputs,
                                   size_t input_count);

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

// How many layers have been placed on CpuRef. A run at new shapes may add to them, and a model
// whose shapes are open has none before its first run.
tenon_status tenon_network_fallback_count(const tenon_network *network, size_t *count);

// One of them.
tenon_status tenon_network_fallback(const tenon_network *network,
                                    size_t index,
                                    const tenon_fallback **fallback);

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

// Frees the handle, which may be NULL, and its outputs.
void tenon_session_destroy(tenon_session *session);

// Runs the model on its inputs, given in the model's order, and keeps the outputs for
// `tenon_session_output`. New shapes are compiled for first. The last run's outputs may be among
// the inputs. A run that fails leaves the session as it was.
tenon_status tenon_session_run(tenon_session *session,
                               const tenon_tensor *inputs,
                               size_t input_count);

// An output of the latest `tenon_session_run` that succeeded. It is valid until another does, or
// the session is destroyed.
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

// Goes back to the model's first recurrent state, and empties a key-value cache.
tenon_status tenon_session_reset(tenon_session *session);

// How many tokens the key-value cache holds. It is 0 without the setting "kv-cache".
tenon_status tenon_session_cache_length(const tenon_session *session, size_t *length);

// Keeps only the first `length` tokens of the key-value cache, which must hold that many.
tenon_status tenon_session_truncate_cache(tenon_session *session, size_t length);

// The message of this thread's latest failed call, or "" if there was none. It is valid until
// another call fails on this thread, or the thread ends.
const char *tenon_last_error(void);

// The name of one of `TENON_DATA_TYPE_*`, such as "float32", or "unknown".
const char *tenon_data_type_name(uint32_t data_type);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENON_H */
