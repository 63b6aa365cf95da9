// The C contract between Tenon and its backends. `include/tenon_plugin.h` is generated from it.
//
// A plugin exports one function, `tenon_plugin_entry`, which returns a `TenonPlugin`.
//
// Unless an entry says otherwise:
//
// - a pointer is borrowed until the call returns, and is not null;
// - text is UTF-8 and ends in a zero byte;
// - an entry may be called from any thread, and from several at once;
// - whoever allocates, frees, and nothing unwinds out of a call;
// - an entry that fails gives a reason to its `TenonMessage` and leaves nothing to destroy.
//
// Use the threads that `TenonServices` lends. A library with a thread pool of its own may keep
// that pool: size it by `thread_count`, and stop it in `destroy`.
//
// The host may fork, and the child has none of the plugin's own threads. An instance that has
// neither a queue nor tensor handles is still called there, so it must not wait for such threads.
// An instance that has either is neither called nor destroyed in the child, unless it declares
// the property `fork_safe`.
//
// A released struct never changes. The table grows by a block at its end. A struct that begins
// with its `size` grows by becoming the first member of a longer struct, and `size` then covers
// the longer struct.
//
// Search for these headings, each of which stands between `====`:
//
//   The table      constants and structs, which end with `TenonPlugin`
//   Data types
//   Layers         what holds for every layer, and which layers decompose into what
//   Convolutions   the quantization rules: weights by channel, the bias's units, padding, rounding
//   Pooling        the same for pools
//
// `tenon_layers.h` adds typed readers of attributes with their defaults, and names to print.
// `tenon_plugin.hpp` is the SDK for C++.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef TENON_PLUGIN_H
#define TENON_PLUGIN_H

#include <stdint.h>

#if defined(_WIN32)
#define TENON_EXPORT __declspec(dllexport)
#elif defined(__GNUC__)
#define TENON_EXPORT __attribute__((visibility("default")))
#else
#define TENON_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

// ==== The table ====

// For `compile`: the bytes are not kept, and go only to this instance's next `create_workload` for
// the subgraph. A backend that holds on to what it has compiled need not serialise it.
#define TENON_COMPILE_TRANSIENT 1

// An attribute's values are `int64_t`.
#define TENON_ATTRIBUTE_INTS 1

// An attribute's values are `float`.
#define TENON_ATTRIBUTE_FLOATS 2

// An attribute's values are bytes, with no zero at their end.
#define TENON_ATTRIBUTE_BYTES 3

// An attribute's one value is a constant `TenonTensor` without attributes of its own. Only a
// tensor's scales and zero points can have this type. The scales are then float32, float16 or
// bfloat16, in any shape. Their zero points are either one integer for all, or a tensor of
// integers in the shape of the scales, whose last axis may be longer; the extra elements are
// ignored. A plugin that loads such scales itself must check that they are finite. Since level 2.
#define TENON_ATTRIBUTE_TENSOR 4

// A quantized tensor's scales, as floats: `real = scale * (stored - zero_point)`.
#define TENON_TENSOR_SCALES 1

// One zero point for each scale, as integers. Default: zeros.
#define TENON_TENSOR_ZERO_POINTS 2

// The axis along which the scales vary. Default: one scale for the whole tensor.
#define TENON_TENSOR_QUANTIZED_AXIS 3

// Block quantization: this many consecutive elements along the quantized axis share a scale.
#define TENON_TENSOR_BLOCK_SIZE 4

// The backend is used only when the user names it.
#define TENON_PLUGIN_ONLY_WHEN_NAMED 1

// Every entry of an instance, from `create` to `destroy`, is called on one and the same thread.
#define TENON_PLUGIN_SINGLE_THREADED 2

// `true` or `false`.
#define TENON_OPTION_BOOL 1

// A whole number.
#define TENON_OPTION_INTEGER 2

// A real number.
#define TENON_OPTION_REAL 3

// Any text, or one of the option's choices.
#define TENON_OPTION_TEXT 4

// The instance will only compile, for the target that its options name. It needs no device,
// unless its compiler is part of the device's driver.
#define TENON_SETUP_COMPILE_ONLY 1

// Workloads take and give the backend's tensor handles, not host memory. See `TenonHandleBlock`.
#define TENON_CAPABILITY_TENSOR_HANDLES 1

// `compile` is called before `create_workload`, and its bytes are cached.
#define TENON_CAPABILITY_COMPILES 2

// `submit` and `wait` are called instead of `run`.
#define TENON_CAPABILITY_QUEUES 4

// The backend gets every layer of a graph, or none.
#define TENON_CAPABILITY_ALL_OR_NOTHING 8

// `create_sub_tensor` works.
#define TENON_CAPABILITY_SUB_TENSORS 16

// `submit` honours `fences`, so the host does not wait between two workloads of this backend. The
// backend's tickets must be unique within a network. A backend that runs all submissions in order
// on one queue honours fences without reading them.
#define TENON_CAPABILITY_FENCES 32

// The backend calls a constant's `load` whenever it needs a constant whose `data` is null. Weights
// that the backend packs into its own form then take no memory in the host.
#define TENON_CAPABILITY_LOADS_CONSTANTS 256

// Workloads are small and quick to make, and those of a network share their packed weights. The
// host then keeps the plans of many shapes. It may also skip `supports` and `optimize_subgraph`,
// and offer a whole graph to `create_workload`, which must answer `TENON_UNSUPPORTED` if the
// backend does not run every layer. Since level 2.
#define TENON_CAPABILITY_LIGHT_WORKLOADS 512

// Memory that the host process can address.
#define TENON_SOURCE_HOST_POINTER 1

// A file descriptor that can be mapped, such as a dma-buf or a memfd.
#define TENON_SOURCE_FILE_DESCRIPTOR 2

// The host will read a mapping.
#define TENON_MAP_READ 1

// The host will overwrite all of a mapping.
#define TENON_MAP_WRITE 2

// A load begins. Failing keeps this backend out of the network.
#define TENON_EVENT_BEFORE_LOAD 1

// The load has ended, well or not. One follows every `TENON_EVENT_BEFORE_LOAD`.
#define TENON_EVENT_AFTER_LOAD 2

// A loaded network is about to go. No run is in progress.
#define TENON_EVENT_BEFORE_UNLOAD 3

// Everything of the network has been destroyed.
#define TENON_EVENT_AFTER_UNLOAD 4

// A run has ended, well or not.
#define TENON_EVENT_AFTER_RUN 5

// In an event: no particular layer.
#define TENON_NO_LAYER 4294967295

// Something failed.
#define TENON_LOG_ERROR 1

// Something that the user should know.
#define TENON_LOG_WARNING 2

// A notable step.
#define TENON_LOG_INFO 3

// Detail for the backend's author.
#define TENON_LOG_DEBUG 4

// The newest level that this header describes. Levels 1 and 2 are frozen: a plugin that is built
// for either keeps working in every later Tenon.
#define TENON_NEWEST_LEVEL 2

// The first field of every table: the letters `TNON`.
#define TENON_MAGIC 1313820244

// How a call ended. A value that the caller does not know means `TENON_FAILED`.
typedef int32_t TenonStatus;

// The layouts with which a Rust plugin was compiled.
typedef struct TenonLayouts {
  // The series of abi_stable that they come from: 11 for 0.11.
  uint32_t series;
  // The length of `blocks`.
  uint32_t count;
  // An abi_stable `TypeLayout` for each block, in the table's order.
  const void *const *blocks;
} TenonLayouts;

// A keyed list of values. An attribute that is at its default is left out. The readers in
// `tenon_layers.h` give a layer's attributes typed, and with the defaults filled in.
typedef struct TenonAttribute {
  // Not zero, and unique among the attributes of a tensor, or of a kind of layer.
  uint32_t key;
  // One of `TENON_ATTRIBUTE_*`.
  uint32_t value_type;
  // The number of values.
  uint64_t count;
  // The values.
  const void *values;
} TenonAttribute;

// The data of a constant tensor.
typedef struct TenonConstant {
  // Equal ids mean equal bytes, in every subgraph and at every shape of a network.
  uint64_t id;
  // Aligned to the element type. `over_read` does not pad it, so never read past its end. Given
  // to `create_workload`, it stays valid until that workload is destroyed. Only a backend that
  // has declared `TENON_CAPABILITY_LOADS_CONSTANTS` may find it null, and must then call `load`.
  const uint8_t *data;
  // The size in bytes.
  uint64_t size;
  // The argument of `retain` and `load`.
  const void *owner;
  // Keeps `data` valid until the result is given to `release`. Null, with `release`, in a graph
  // whose constants the receiver must copy; never null in a graph from the host.
  void *(*retain)(const void *owner);
  // Undoes one `retain` or `load`, from any thread.
  void (*release)(void *retained);
  // Makes the data and sets `data` to it, valid until the result is given to `release`. Returns
  // null if there is no memory. `owner` may also be a result of `retain`. Any thread may call
  // it. Never null in a graph from the host.
  void *(*load)(const void *owner, const uint8_t **data);
} TenonConstant;

// A tensor of fixed shape, dense and row-major.
typedef struct TenonTensor {
  // The name, which need not be unique.
  const char *name;
  // The size along each axis.
  const uint64_t *shape;
  // Keyed by `TENON_TENSOR_*`.
  const TenonAttribute *attributes;
  // Null unless the tensor is constant.
  const TenonConstant *constant;
  // One of `TENON_DATA_TYPE_*`.
  uint32_t data_type;
  // The length of `shape`.
  uint32_t rank;
  // The length of `attributes`.
  uint32_t attribute_count;
} TenonTensor;

// An operation on tensors of a graph.
typedef struct TenonLayer {
  // The name, which need not be unique.
  const char *name;
  // Indices into the graph's tensors.
  const uint32_t *inputs;
  // Indices into the graph's tensors.
  const uint32_t *outputs;
  // Keyed by the constants of the layer's kind.
  const TenonAttribute *attributes;
  // One of `TENON_LAYER_*`.
  uint32_t kind;
  // The length of `inputs`.
  uint32_t input_count;
  // The length of `outputs`.
  uint32_t output_count;
  // The length of `attributes`.
  uint32_t attribute_count;
} TenonLayer;

// Layers in an order in which they can run. A graph from the host has been validated, and holds
// nothing newer than the plugin's level. A list of length zero may be null.
typedef struct TenonGraph {
  // Each is an input, a constant or the output of one layer.
  const TenonTensor *tensors;
  // The layers.
  const TenonLayer *layers;
  // The tensors that a run is given, in the order of its input buffers.
  const uint32_t *inputs;
  // The tensors that a run writes, in the order of its output buffers. From the host, each is
  // the output of a layer, and is listed once.
  const uint32_t *outputs;
  // The length of `tensors`.
  uint32_t tensor_count;
  // The length of `layers`.
  uint32_t layer_count;
  // The length of `inputs`.
  uint32_t input_count;
  // The length of `outputs`.
  uint32_t output_count;
} TenonGraph;

// Takes the reason for a failure.
typedef struct TenonMessage {
  // The first argument of `write`.
  void *context;
  // Copies `text`.
  void (*write)(void *context, const char *text);
} TenonMessage;

// A piece of working memory that is needed from one step to another, inclusive.
typedef struct TenonMemoryBlock {
  // The size in bytes.
  uint64_t size;
  // Set by `plan_memory`, to a multiple of 64.
  uint64_t offset;
  // The first step that uses it.
  uint32_t first_step;
  // The last step that uses it.
  uint32_t last_step;
} TenonMemoryBlock;

// A request to compile a subgraph, or to make its workload.
typedef struct TenonCompile {
  // The size of this struct in the host.
  uint32_t size;
  // `TENON_COMPILE_*` bits.
  uint32_t flags;
  // The subgraph, with the backend's substitutions made.
  const TenonGraph *graph;
  // For `create_workload`: what `compile` gave for this subgraph, perhaps in another process or
  // on another machine. Otherwise null.
  const uint8_t *compiled;
  // The length of `compiled`.
  uint64_t compiled_size;
  // The time left until the caller's deadline, or `UINT64_MAX`.
  uint64_t timeout_ns;
  // The first argument of each function below.
  const void *context;
  // Not zero once the caller has cancelled, or the deadline has passed.
  uint32_t (*should_stop)(const void *context);
  // Tells the user how far the work is, from 0 to 1.
  void (*progress)(const void *context, float fraction);
  // Lays blocks out with the host's memory strategy, so that those needed at once do not
  // overlap. Returns the total size, or `UINT64_MAX` on failure.
  uint64_t (*plan_memory)(const void *context, TenonMemoryBlock *blocks, uint32_t count);
} TenonCompile;

// A new workload. The struct arrives zeroed except for `size`.
typedef struct TenonWorkload {
  // The size of this struct in the host.
  uint32_t size;
  // The backend's object, which it keeps unchanged while runs share it.
  void *object;
  // The host memory that each run needs for itself.
  uint64_t scratch_size;
  // The bytes of device memory that this workload has newly allocated, which count against
  // `memory_budget`. Leave out memory that an earlier workload has reported, such as shared
  // weights.
  uint64_t device_size;
} TenonWorkload;

// The data of one input or output. No output overlaps another buffer of the run.
typedef struct TenonBuffer {
  // Host memory; null for a backend with tensor handles. An input must not be written.
  uint8_t *data;
  // The size of the tensor in bytes.
  uint64_t size;
  // One of the backend's tensor handles; null for a backend without them.
  void *handle;
} TenonBuffer;

// One execution of a workload, which is its part of one inference.
typedef struct TenonRun {
  // The size of this struct in the host.
  uint32_t size;
  // -1, 0 or 1: higher is more urgent.
  int32_t priority;
  // The length of `inputs`.
  uint32_t input_count;
  // The length of `outputs`.
  uint32_t output_count;
  // One for each input of the subgraph.
  const TenonBuffer *inputs;
  // One for each output of the subgraph. The backend may overwrite the list itself.
  TenonBuffer *outputs;
  // This run's own memory, aligned to 64 bytes. It holds whatever was left in it.
  uint8_t *scratch;
  // As the workload asked for.
  uint64_t scratch_size;
  // The time left until the caller's deadline, or `UINT64_MAX`.
  uint64_t timeout_ns;
  // The first argument of each function below.
  const void *context;
  // Not zero once the caller has cancelled, or the deadline has passed.
  uint32_t (*should_stop)(const void *context);
  // Adds an event to the profile; null unless one is being taken. `layer` is an index into the
  // subgraph or `TENON_NO_LAYER`, and `start_ns` counts from the call of `run` or `submit`.
  void (*record)(const void *context,
                 const char *name,
                 uint32_t layer,
                 uint64_t start_ns,
                 uint64_t duration_ns);
  // For `submit` with `TENON_CAPABILITY_FENCES`: the tickets that must finish before this run
  // begins. Fences occur when a workload reads a tensor that an earlier workload of the same
  // backend and network writes, and the host has not yet waited for that ticket. So a model
  // that is one subgraph has none. The host still calls `wait` for each of these tickets later.
  const uint64_t *fences;
  // The length of `fences`.
  uint32_t fence_count;
} TenonRun;

// What every plugin has. `id`, `supports`, `create_workload` and `run` are the only members of
// the whole table that must not be null.
typedef struct TenonCoreBlock {
  // What users call the backend: ASCII letters, digits, `_` and `-`.
  const char *id;
  // The backend's version. Changing it makes cached bytes stale.
  const char *version;
  // Whether the backend can run the one layer in `graph`. If it cannot, it returns
  // `TENON_UNSUPPORTED` with the reason. It may read the layer's constants during the call.
  // Within a network, the host may assume that an identical layer is accepted too.
  TenonStatus (*supports)(void *backend,
                          const TenonGraph *graph,
                          const TenonMessage *message);
  // Makes a subgraph executable. On failure its layers go to the next backend.
  TenonStatus (*create_workload)(void *network,
                                 const TenonCompile *request,
                                 TenonWorkload *workload,
                                 const TenonMessage *message);
  // Computes the outputs. Runs may share a workload, which keeps nothing from one to the next.
  TenonStatus (*run)(void *workload, const TenonRun *run, const TenonMessage *message);
  // Called when no run uses the workload any more.
  void (*destroy_workload)(void *workload);
} TenonCoreBlock;

// A setting that a backend offers. The host checks values against it.
typedef struct TenonOption {
  // What follows `Backend.` in the user's setting.
  const char *name;
  // One line for the user.
  const char *help;
  // The default, as a user would write it.
  const char *default_value;
  // The values allowed, with `|` between them, or null for any.
  const char *choices;
  // One of `TENON_OPTION_*`.
  uint32_t option_type;
} TenonOption;

// The body of a parallel loop.
typedef struct TenonTask {
  // The first argument of `call`.
  void *context;
  // Does the work of one index.
  void (*call)(void *context, uint64_t index, uint32_t worker);
} TenonTask;

// The host's threads, log and memory. The table belongs to one backend instance, and stays valid
// until that instance is destroyed and every `retain` is released. A library with a thread pool of
// its own may keep that pool, and should size it by `thread_count`.
typedef struct TenonServices {
  // The size of this struct in the host.
  uint32_t size;
  // The most tasks that one `parallel_for` runs at once.
  uint32_t thread_count;
  // The first argument of each function below.
  const void *context;
  // Calls `task` once for each index below `count`, and returns when all are done. The calling
  // thread takes part. `worker` is below `thread_count`, and differs between tasks of this call
  // that run at once. Neighbouring indices tend to go to one worker.
  void (*parallel_for)(const void *context, uint64_t count, const TenonTask *task);
  // Writes a line to the host's log at one of `TENON_LOG_*`.
  void (*log)(const void *context, uint32_t level, const char *text);
  // Zeroed memory from the allocator that the host chose for this backend, or null. `size` is
  // not zero and `alignment` is a power of two.
  uint8_t *(*allocate)(const void *context, uint64_t size, uint64_t alignment);
  // Gives back what `allocate` returned for this size and alignment.
  void (*free)(const void *context, uint8_t *data, uint64_t size, uint64_t alignment);
  // Keeps this table valid until a matching `release`.
  void (*retain)(const void *context);
  // Undoes one `retain`.
  void (*release)(const void *context);
} TenonServices;

// The value of an option.
typedef struct TenonOptionValue {
  // As the user wrote it, or the default.
  const char *text;
  // The value of an integer option; 0 or 1 for a bool.
  int64_t integer;
  // The value of a real option.
  double real;
} TenonOptionValue;

// What an instance is made from.
typedef struct TenonSetup {
  // The size of this struct in the host.
  uint32_t size;
  // `TENON_SETUP_*` bits.
  uint32_t flags;
  // May be kept.
  const TenonServices *services;
  // One value for each declared option, in the order of the declarations.
  const TenonOptionValue *options;
} TenonSetup;

// A fact about a backend, which is shown to users.
typedef struct TenonProperty {
  // What it is about.
  const char *name;
  // The fact.
  const char *value;
} TenonProperty;

// What an instance can do and what it needs. The struct arrives zeroed except for `size`, and zero
// always means "none" or "no limit". Whatever it points at must last until the instance is
// destroyed.
typedef struct TenonCapabilities {
  // The size of this struct in the host.
  uint32_t size;
  // `TENON_CAPABILITY_*` bits.
  uint32_t flags;
  // The most workloads that may be running, or be submitted and not yet waited for, at once.
  uint32_t concurrent_runs;
  // The alignment that host buffers need beyond their elements': a power of two, up to 4096.
  uint32_t alignment;
  // How many bytes the backend may read past the end of a run's host buffers. Constants are not
  // padded, and must not be read past their end.
  uint32_t over_read;
  // The `TENON_SOURCE_*` bits that `import_memory` takes.
  uint32_t import_sources;
  // The `TENON_SOURCE_*` bits that `export_memory` gives.
  uint32_t export_sources;
  // The length of `properties`.
  uint32_t property_count;
  // The most bytes that all networks together may hold in handles and workloads.
  uint64_t memory_budget;
  // Names the hardware and driver. Cached bytes are only offered under the same fingerprint.
  const char *fingerprint;
  // Facts about the backend, which are shown to users. The host also acts on these:
  //
  // - `min_subgraph_size`, a count: a smaller subgraph is not worth the trip to the device;
  // - `run_time_options`, names joined by `|`: the options that do not affect compiling;
  // - `self_contained_bytes`, `true`: `create_workload` loads no constant, so a compiled file
  //   omits them. It needs `TENON_CAPABILITY_LOADS_CONSTANTS`;
  // - `weight_independent_bytes`, `true`: `compile` reads no constant, scale or zero point, so
  //   cached bytes serve any weights;
  // - `portable_bytes`, `true`: a compiled file's bytes are offered under any fingerprint;
  // - `fork_safe`, `true`: a forked child may use this instance's queue and handles;
  // - `hidden_keys`, `ignored`: NaN in the keys that `Attention` hides reaches no result;
  // - `float_arithmetic`, `float16`; `rounding_steps`, `1` or `2`; `nan`, `unspecified`:
  //   arithmetic that `tenon check` and `tenon diff` must allow for.
  const TenonProperty *properties;
} TenonCapabilities;

// The life of a backend. Each runtime in a process makes an instance of its own.
typedef struct TenonInstanceBlock {
  // Higher is asked first. `CpuAcc` has 100.
  int32_t priority;
  // `TENON_PLUGIN_*` bits.
  uint32_t flags;
  // The settings offered.
  const TenonOption *options;
  // The length of `options`.
  uint32_t option_count;
  // Makes an instance, or says why the backend is `TENON_UNAVAILABLE`. If this entry is null,
  // the other entries get null as `backend`.
  TenonStatus (*create)(const TenonSetup *setup,
                        void **backend,
                        const TenonMessage *message);
  // Called last, after everything that the instance made has been destroyed.
  void (*destroy)(void *backend);
  // Called once, after `create`.
  void (*describe)(void *backend, TenonCapabilities *capabilities);
} TenonInstanceBlock;

// Contexts, per-network state and the memory manager.
typedef struct TenonNetworkBlock {
  // Tells of a `TENON_EVENT_*` in each network that lists this backend. `outcome` is how the
  // load or run ended. Unknown events are to be ignored.
  TenonStatus (*notify)(void *backend,
                        uint32_t event,
                        uint64_t network_id,
                        TenonStatus outcome,
                        const TenonMessage *message);
  // Makes the backend's state for one network. All of the network's workloads and handles, at
  // every input shape, are made from this object, so it is the place for packed weights. If this
  // entry is null, the entries that take a `network` get the instance from `create` instead.
  TenonStatus (*create_network)(void *backend,
                                uint64_t network_id,
                                void **network,
                                const TenonMessage *message);
  // Called after the network's workloads and handles have been destroyed.
  void (*destroy_network)(void *network);
  // Called before the first working memory is set up for a run, and again after a release.
  TenonStatus (*acquire_memory)(void *network, const TenonMessage *message);
  // Follows each acquisition, when no run is in progress and the only handles left are those
  // over callers' memory.
  void (*release_memory)(void *network);
} TenonNetworkBlock;

// Takes the descriptions of a custom layer's outputs.
typedef struct TenonTensorSink {
  // The first argument of `push`.
  void *context;
  // Copies the description of the next output.
  void (*push)(void *context, const TenonTensor *tensor);
} TenonTensorSink;

// Takes a backend's changes to a subgraph. Layers that are not mentioned are kept.
typedef struct TenonOptimization {
  // The size of this struct in the host.
  uint32_t size;
  // The first argument of each function below.
  void *context;
  // Gives layers to the next backend. The host then asks again about what is left.
  void (*hand_back)(void *context, const uint32_t *layers, uint32_t layer_count, const char *reason);
  // Replaces layers by a graph, often of one custom layer. `inputs` and `outputs` name the
  // subgraph's tensor for each input and output of `replacement`.
  void (*substitute)(void *context,
                     const uint32_t *layers,
                     uint32_t layer_count,
                     const TenonGraph *replacement,
                     const uint32_t *inputs,
                     const uint32_t *outputs);
} TenonOptimization;

// Takes compiled bytes.
typedef struct TenonByteSink {
  // The first argument of `append`.
  void *context;
  // Copies the next bytes.
  void (*append)(void *context, const uint8_t *data, uint64_t size);
} TenonByteSink;

// The steps before `create_workload`.
typedef struct TenonCompilerBlock {
  // The shape rule of the one custom layer in `graph`. The layer's outputs arrive as the model
  // declares them, and stay that way if the entry returns `TENON_UNSUPPORTED`.
  TenonStatus (*infer_custom)(void *backend,
                              const TenonGraph *graph,
                              const TenonTensorSink *outputs,
                              const TenonMessage *message);
  // Lets the backend fuse layers of a subgraph that was placed on it, or hand layers back to the
  // host. If the entry fails or its reply is invalid, the whole subgraph goes to the next
  // backend. A backend that never does either should leave this null, which makes planning
  // faster.
  TenonStatus (*optimize_subgraph)(void *backend,
                                   const TenonGraph *graph,
                                   const TenonOptimization *reply,
                                   const TenonMessage *message);
  // Does the slow part of making a workload, and gives its result as bytes.
  TenonStatus (*compile)(void *network,
                         const TenonCompile *request,
                         const TenonByteSink *compiled,
                         const TenonMessage *message);
} TenonCompilerBlock;

// Running without blocking, for a backend with `TENON_CAPABILITY_QUEUES`.
typedef struct TenonQueueBlock {
  // Starts a run and names it by a ticket. The memory and handles that `run` points at stay
  // valid until `wait` returns; the struct and its lists do not. A failure gives no ticket, so
  // the device must by then have finished with whatever part of the run was queued.
  TenonStatus (*submit)(void *workload,
                        const TenonRun *run,
                        uint64_t *ticket,
                        const TenonMessage *message);
  // Called once for each ticket, also after a cancellation, with a `run` that has no buffers.
  // Whatever it returns, the device must have finished with the run's memory.
  TenonStatus (*wait)(void *workload,
                      const TenonRun *run,
                      uint64_t ticket,
                      const TenonMessage *message);
} TenonQueueBlock;

// Where a tensor lies in memory that is shared. It stays valid, and its owner's, for as long as
// the handle that imported or exported it.
typedef struct TenonExternalMemory {
  // One of `TENON_SOURCE_*`.
  uint32_t source;
  // The descriptor, for that source.
  int32_t file_descriptor;
  // The start of the memory, for that source.
  uint8_t *pointer;
  // Where the tensor's first element is.
  uint64_t offset;
  // The size of the whole memory.
  uint64_t capacity;
  // The distance in bytes between neighbours along each axis, or null if the tensor is dense,
  // as an exported one always is. This list is only borrowed.
  const uint64_t *strides;
} TenonExternalMemory;

// Tensor handles, for a backend with `TENON_CAPABILITY_TENSOR_HANDLES`. It needs `create_handle`,
// and either `read` and `write` or `map` and `unmap`. One run at a time uses a handle.
typedef struct TenonHandleBlock {
  // Allocates a tensor.
  TenonStatus (*create_handle)(void *network,
                               const TenonTensor *tensor,
                               void **handle,
                               const TenonMessage *message);
  // Makes a tensor over memory that the backend does not own. After `TENON_UNSUPPORTED` the host
  // copies instead. Between runs the owner reads and writes that memory directly, with no call
  // of `read`, `write` or `map`. So in each run the backend must flush or invalidate whatever
  // caches lie between: the device must see the current inputs, and the owner must see the
  // outputs. Tensors that are never in use at the same time may be imported over the same bytes.
  TenonStatus (*import_memory)(void *network,
                               const TenonTensor *tensor,
                               const TenonExternalMemory *memory,
                               void **handle,
                               const TenonMessage *message);
  // Makes a tensor over the bytes of `parent` from `offset`, a multiple of the backend's
  // alignment. It is destroyed before its parent.
  TenonStatus (*create_sub_tensor)(void *parent,
                                   const TenonTensor *tensor,
                                   uint64_t offset,
                                   void **handle,
                                   const TenonMessage *message);
  // Destroys a handle from any of the three above.
  void (*destroy_handle)(void *handle);
  // Describes a handle's memory as one of `TENON_SOURCE_*`. After `TENON_UNSUPPORTED` the host
  // copies.
  TenonStatus (*export_memory)(void *handle,
                               uint32_t source,
                               TenonExternalMemory *memory,
                               const TenonMessage *message);
  // Copies the whole tensor to the host, densely.
  TenonStatus (*read)(void *handle, uint8_t *data, uint64_t size, const TenonMessage *message);
  // Copies the whole tensor from the host.
  TenonStatus (*write)(void *handle,
                       const uint8_t *data,
                       uint64_t size,
                       const TenonMessage *message);
  // Makes the whole tensor addressable, densely, for one of `TENON_MAP_*`.
  TenonStatus (*map)(void *handle,
                     uint32_t access,
                     uint8_t **data,
                     const TenonMessage *message);
  // Follows each `map` that succeeded.
  TenonStatus (*unmap)(void *handle, const TenonMessage *message);
} TenonHandleBlock;

// A backend's entries. The host reads only the blocks that `size` covers and its own level knows.
typedef struct TenonPlugin {
  // `TENON_MAGIC`.
  uint32_t magic;
  // The size of this struct in the plugin.
  uint32_t size;
  // The level that the plugin was written for. The host offers the plugin nothing newer: no
  // layer, attribute, choice, data type, input or combination of types that a later level added.
  // Write a number, not `TENON_NEWEST_LEVEL`, and raise it only after reading what a level adds.
  uint32_t level;
  // Null in a plugin that is not written in Rust.
  const TenonLayouts *layouts;
  // Required.
  TenonCoreBlock core;
  // Since level 1.
  TenonInstanceBlock instance;
  // Since level 1.
  TenonNetworkBlock network;
  // Since level 1.
  TenonCompilerBlock compiler;
  // Since level 1.
  TenonQueueBlock queue;
  // Since level 1.
  TenonHandleBlock handles;
} TenonPlugin;

// The type of `tenon_plugin_entry`. The function returns a table that stays valid and unchanged
// until the process ends, or null if the plugin cannot work at `host_level`. After null, the host
// asks again with each lower level.
typedef const TenonPlugin *(*TenonPluginEntry)(uint32_t host_level);

// A request that can take layers back. Since level 2, a `TenonCompile` is the `base` of this struct
// if its `size` covers all of it. A plugin of level 1 may use it after the same test.
typedef struct TenonCompile2 {
  // The request.
  TenonCompile base;
  // Gives layers of `base.graph` to the next backend, and takes `base.context`. Name every layer
  // that the compiler rejects, in any number of calls, and then return `TENON_UNSUPPORTED`. The
  // host asks again about the other layers, and caches what `compile` has handed back.
  void (*hand_back)(const void *context,
                    const uint32_t *layers,
                    uint32_t layer_count,
                    const char *reason);
} TenonCompile2;

// Success.
#define TENON_OK 0

// Any failure without a status of its own.
#define TENON_FAILED 1

// The backend cannot do this, and another may be asked.
#define TENON_UNSUPPORTED 2

// The hardware or its driver is absent.
#define TENON_UNAVAILABLE 3

// The device is in use, and the same call may succeed later. The host does not retry: a busy run
// fails, and the application decides whether to run again.
#define TENON_BUSY 4

// Host or device memory ran out.
#define TENON_OUT_OF_MEMORY 5

// The device is gone, with everything on it.
#define TENON_DEVICE_LOST 6

// The call stopped because `should_stop` said so.
#define TENON_CANCELLED 7

// The compiled bytes do not suit this backend. The host compiles again if it can.
#define TENON_STALE 8

// The one function that a plugin defines. See `TenonPluginEntry`.
TENON_EXPORT const TenonPlugin *tenon_plugin_entry(uint32_t host_level);

#ifdef __cplusplus
}
#endif

// ==== Data types ====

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
// Since level 2.
#define TENON_DATA_TYPE_INT2 16
// Unsigned, packed like `Int2`.
// Since level 2.
#define TENON_DATA_TYPE_UINT2 17

// ==== Layers ====

// Every kind of layer has a descriptor, which holds its attributes, and a shape rule.
//
// Unless a layer says otherwise:
//
// - its operands have one data type, and are either all quantized or none is;
// - on quantized tensors it computes with the real numbers that they stand for, and its output
//   may have any per-tensor quantization;
// - if it only moves data, its output has its input's quantization;
// - an optional input comes last and is left out.
//
// No attribute is NaN. A tensor has at most 64 axes, and the product of its sizes other than zero
// is at most 2^48. A window's size, stride, dilation and pads are at most 2^30.
//
// The host clamps attributes whose exact value makes no difference. A slice's start is at most the
// size of its axis, and so is the magnitude of its step, unless the step is 1. `max_per_class` is
// at most the number of boxes.
//
// In a quantized layer, each limit of `activation` or `bounds` is divided by the output's scale in
// float32, rounded with ties away from zero, and added to the zero point. The stored result is
// clamped to those limits and to the range of its type.
//
// If a backend refuses one of these layers, the host offers it the layer's decomposition:
//
// - `BatchNorm` and `LayerNorm` become `Binary`, `Unary`, `Reduce` and `Reshape` layers;
// - `Attention` becomes `MatMul`, `Softmax`, `Binary` and `Reshape` layers, and also `Compare`,
//   `Select` and `Unary` layers if the backend declares `hidden_keys`. Before that, one that is
//   `counted`, has a `window` or `zeroes_nan_weights` becomes one of level 1 between such layers;
// - `Rotary` becomes `Binary` and data-moving layers;
// - `UpdateSlice` loses `in_place`, and then becomes `ScatterNd` with computed indices;
// - a float `Lstm` of up to 256 steps is unrolled into `FullyConnected`, `LayerNorm`, elementwise
//   and data-moving layers, and so are a `Gru` and an `Lstm` of level 2, of up to 16,384 steps;
// - `Fft` becomes a `FullyConnected` layer, if its matrix has at most 2^26 elements;
// - `RoiAlign` becomes `Gather`, `Reduce` and elementwise layers. With a `sampling_ratio` of 0 the
//   mean also takes `MatMul` and `Select` layers, and the maximum does not decompose;
// - `DynamicQuantize` becomes `Reduce`, `Cast`, `Reshape` and elementwise layers;
// - `IntegerMatMul` becomes `Cast`, `Binary` and `MatMul` layers on `Int32`;
// - `IntegerConv2d` becomes `IntegerMatMul` and data-moving layers;
// - `FullyConnected` and `Conv2d` lose what level 2 added to them: `input_precision` is dropped,
//   and their weights are transposed, cast or dequantized. Weights of 2 bits are widened to 4;
// - a `Gather` of quantized rows becomes `Gather` layers on the bytes and on the scales, and then
//   `Cast`, `Binary` and data-moving layers on the rows that were picked.
//
// A layer on 16-bit floats decomposes into float32 layers between `Cast` layers. A layer on
// `Float64` does not decompose.

// Each kind below is followed by the keys of its attributes. An attribute that is absent
// has the default that is given here. A flag is the integer 0 or 1.

// ==== Convolutions ====

// Convolutions.
//
// Each convolution reads an input, weights and an optional bias of one value per output channel.
// Padding holds real zero, which in a quantized tensor is the input's zero point, not stored 0.
//
// A quantized convolution, and a quantized `FullyConnected`, has these operands:
//
// - The input and the output have one data type, and each has one scale and one zero point.
// - The weights have 8 bits. They have one scale and zero point, or one of each for every output
//   channel: along axis 3 for `DepthwiseConv2d`, and otherwise along axis 0. Their zero points
//   need not be 0.
// - The bias is `Int32` or `Int64`, in units of the input's scale times that channel's weight
//   scale, and may use its whole range. If the bias tensor has a quantization of its own, its
//   zero points are subtracted and its scales are not used.
//
// It computes output channel `o` from the stored integers like this:
//
// 1. `sum = bias[o] + the sum over the taps of (x - input_zero) * (w - weight_zero[o])`
// 2. `multiplier = input_scale * weight_scale[o] / output_scale`
// 3. `stored = output_zero + round(sum * multiplier)`, to the nearest with ties either way
// 4. `stored` is clamped to its type and to each limit of `activation`, which as a stored integer
//    is `output_zero + round(limit / output_scale)`, in float32 with ties away from zero.
//
// A multiplier may be above 1, and has no lower limit: real models have channels whose weights
// are all but zero. Below 2^-32 it takes every 32-bit sum to 0, so `CpuRef` makes it zero. From
// 2^-32 to 2^-31 a large sum still gives 1 or -1.

// ---- Conv2d ----

// Input `[N, H, W, C]`, weights `[O, KH, KW, C / groups]`, optional bias `[O]`. Since level 2,
// a float input may meet quantized weights, which then stand for their real values, and a
// `Float32` input may meet weights of 16-bit floats.
#define TENON_LAYER_CONV2D 1
// The distance between windows: height, width.
// Integers. Default: [1, 1].
#define TENON_CONV2D_STRIDES 1
// The distance between taps.
// Integers. Default: [1, 1].
#define TENON_CONV2D_DILATIONS 2
// Top, left.
// Integers. Default: [0, 0].
#define TENON_CONV2D_PADS_BEFORE 3
// Bottom, right.
// Integers. Default: [0, 0].
#define TENON_CONV2D_PADS_AFTER 4
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_CONV2D_ACTIVATION 5
// Input and output channels are split into this many independent groups.
// Integers. Default: [1].
#define TENON_CONV2D_GROUPS 6
// How a float input may be rounded, if the weights are quantized.
// An integer, TENON_INPUT_PRECISION_*. Default: TENON_INPUT_PRECISION_FULL.
// Since level 2.
#define TENON_CONV2D_INPUT_PRECISION 7

// The input keeps the precision of its type.
// Since level 2.
#define TENON_INPUT_PRECISION_FULL 1
// Each row of a matrix, each image, or each part of either may be quantized to 8 bits by
// its own range, widened to hold zero. If it holds NaN or infinity, all results of that
// row or image may be NaN.
// Since level 2.
#define TENON_INPUT_PRECISION_INT8 2

// ---- DepthwiseConv2d ----

// Input `[N, H, W, C]`, weights `[1, KH, KW, C * M]`, optional bias `[C * M]`. Output channel
// `o` reads input channel `o / M`.
#define TENON_LAYER_DEPTHWISE_CONV2D 2
// The distance between windows: height, width.
// Integers. Default: [1, 1].
#define TENON_DEPTHWISE_CONV2D_STRIDES 1
// The distance between taps.
// Integers. Default: [1, 1].
#define TENON_DEPTHWISE_CONV2D_DILATIONS 2
// Top, left.
// Integers. Default: [0, 0].
#define TENON_DEPTHWISE_CONV2D_PADS_BEFORE 3
// Bottom, right.
// Integers. Default: [0, 0].
#define TENON_DEPTHWISE_CONV2D_PADS_AFTER 4
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_DEPTHWISE_CONV2D_ACTIVATION 5

// ---- TransposeConv2d ----

// Input `[N, H, W, C]`, weights `[O, KH, KW, C / groups]`, optional bias `[O]`. Input row `y`
// and tap `k` add to output row `y * stride + k * dilation - pad_before`, if that exists.
#define TENON_LAYER_TRANSPOSE_CONV2D 3
// The distance between the images of neighbouring inputs: height, width.
// Integers. Default: [1, 1].
#define TENON_TRANSPOSE_CONV2D_STRIDES 1
// The distance between taps.
// Integers. Default: [1, 1].
#define TENON_TRANSPOSE_CONV2D_DILATIONS 2
// What is cut off the top and the left.
// Integers. Default: [0, 0].
#define TENON_TRANSPOSE_CONV2D_PADS_BEFORE 3
// The output's height and width. Cells that no tap reaches hold the bias alone.
// Integers. Default: [1, 1].
#define TENON_TRANSPOSE_CONV2D_OUTPUT_SIZE 4
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_TRANSPOSE_CONV2D_ACTIVATION 5
// Input and output channels are split into this many independent groups.
// Integers. Default: [1].
#define TENON_TRANSPOSE_CONV2D_GROUPS 6

// ---- Conv3d ----

// Input `[N, D, H, W, C]`, weights `[O, KD, KH, KW, C / groups]`, optional bias `[O]`.
#define TENON_LAYER_CONV3D 4
// The distance between windows: depth, height, width.
// Integers. Default: [1, 1, 1].
#define TENON_CONV3D_STRIDES 1
// The distance between taps.
// Integers. Default: [1, 1, 1].
#define TENON_CONV3D_DILATIONS 2
// Front, top, left.
// Integers. Default: [0, 0, 0].
#define TENON_CONV3D_PADS_BEFORE 3
// Back, bottom, right.
// Integers. Default: [0, 0, 0].
#define TENON_CONV3D_PADS_AFTER 4
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_CONV3D_ACTIVATION 5
// Input and output channels are split into this many independent groups.
// Integers. Default: [1].
#define TENON_CONV3D_GROUPS 6

// ==== Pooling ====

// Pooling.
//
// A quantized pool's output has its input's scale and zero point, so nothing is rescaled:
//
// - `Max` gives the greatest stored integer of the window. Padding never wins.
// - `Average` gives the mean of the stored integers, rounded to the nearest. `CpuRef` takes ties
//   away from stored 0, as TFLite does. With `count_padding`, a cell of padding holds real zero,
//   which is the zero point. Without it, a window that holds only padding gives real zero.
// - The result is then clamped to `activation`, as a convolution's is.

// ---- Pool2d ----

// Pools each channel of an input `[N, H, W, C]`.
#define TENON_LAYER_POOL2D 5
// The function that is applied to each window.
// An integer, TENON_POOL_FUNCTION_*. Default: TENON_POOL_FUNCTION_MAX.
#define TENON_POOL2D_FUNCTION 1
// The window's height and width.
// Integers. Default: [1, 1].
#define TENON_POOL2D_WINDOW 2
// The distance between windows.
// Integers. Default: [1, 1].
#define TENON_POOL2D_STRIDES 3
// The distance between taps.
// Integers. Default: [1, 1].
#define TENON_POOL2D_DILATIONS 4
// Top, left.
// Integers. Default: [0, 0].
#define TENON_POOL2D_PADS_BEFORE 5
// Bottom, right.
// Integers. Default: [0, 0].
#define TENON_POOL2D_PADS_AFTER 6
// Whether a mean counts padding, as zeros. Cells beyond the padding never count.
// Integers. Default: [0].
#define TENON_POOL2D_COUNT_PADDING 7
// Whether a last window may overhang the padding, if it starts before the input ends.
// Integers. Default: [0].
#define TENON_POOL2D_CEIL_MODE 8
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_POOL2D_ACTIVATION 9

// The greatest element. Padding never wins.
#define TENON_POOL_FUNCTION_MAX 1
// The mean.
#define TENON_POOL_FUNCTION_AVERAGE 2
// The square root of the mean of the squares.
#define TENON_POOL_FUNCTION_L2 3

// ---- Pool3d ----

// Pools each channel of an input `[N, D, H, W, C]`.
#define TENON_LAYER_POOL3D 6
// The function that is applied to each window.
// An integer, TENON_POOL_FUNCTION_*. Default: TENON_POOL_FUNCTION_MAX.
#define TENON_POOL3D_FUNCTION 1
// The window's depth, height and width.
// Integers. Default: [1, 1, 1].
#define TENON_POOL3D_WINDOW 2
// The distance between windows.
// Integers. Default: [1, 1, 1].
#define TENON_POOL3D_STRIDES 3
// The distance between taps.
// Integers. Default: [1, 1, 1].
#define TENON_POOL3D_DILATIONS 4
// Front, top, left.
// Integers. Default: [0, 0, 0].
#define TENON_POOL3D_PADS_BEFORE 5
// Back, bottom, right.
// Integers. Default: [0, 0, 0].
#define TENON_POOL3D_PADS_AFTER 6
// Whether a mean counts padding, as zeros. Cells beyond the padding never count.
// Integers. Default: [0].
#define TENON_POOL3D_COUNT_PADDING 7
// Whether a last window may overhang the padding, if it starts before the input ends.
// Integers. Default: [0].
#define TENON_POOL3D_CEIL_MODE 8
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_POOL3D_ACTIVATION 9

// ---- Resize ----

// Resizes an input `[N, H, W, C]`, keeping its quantization.
#define TENON_LAYER_RESIZE 7
// The output's height and width.
// Integers. Default: [1, 1].
#define TENON_RESIZE_SIZE 1
// How a value between samples is found.
// An integer, TENON_INTERPOLATION_*. Default: TENON_INTERPOLATION_NEAREST.
#define TENON_RESIZE_INTERPOLATION 2
// Where an output lies in the input.
// An integer, TENON_SAMPLING_*. Default: TENON_SAMPLING_ASYMMETRIC.
#define TENON_RESIZE_SAMPLING 3

// One sample.
#define TENON_INTERPOLATION_NEAREST 1
// Linear along both axes, with the source position clamped to the picture.
#define TENON_INTERPOLATION_BILINEAR 2

// At `i * s`. The nearest sample is found by rounding down.
#define TENON_SAMPLING_ASYMMETRIC 1
// At `(i + 0.5) * s - 0.5`. The nearest sample is `floor((i + 0.5) * s)`.
#define TENON_SAMPLING_HALF_PIXEL 2
// At `i * (input - 1) / (output - 1)`, or 0 for one output. Ties round up.
#define TENON_SAMPLING_ALIGN_CORNERS 3

// ---- FullyConnected ----

// Input `[.., K]`, weights `[O, K]` and optional bias `[O]` give `[.., O]`. Quantization is as
// for `Conv2d`. A float input may also meet weights that are quantized in any way, which then
// stand for their real values. Since level 2, a `Float32` input may meet weights of 16-bit floats.
#define TENON_LAYER_FULLY_CONNECTED 8
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_FULLY_CONNECTED_ACTIVATION 1
// How a float input may be rounded, if the weights are quantized.
// An integer, TENON_INPUT_PRECISION_*. Default: TENON_INPUT_PRECISION_FULL.
// Since level 2.
#define TENON_FULLY_CONNECTED_INPUT_PRECISION 2
// Whether the weights are stored as `[K, O]`. Such weights must be floats.
// Integers. Default: [0].
// Since level 2.
#define TENON_FULLY_CONNECTED_TRANSPOSED_WEIGHTS 3

// ---- MatMul ----

// `[.., M, K]` times `[.., K, N]` gives `[.., M, N]`. The leading axes broadcast.
#define TENON_LAYER_MAT_MUL 9
// Whether the first operand is stored as `[.., K, M]`.
// Integers. Default: [0].
#define TENON_MAT_MUL_TRANSPOSE_A 1
// Whether the second operand is stored as `[.., N, K]`.
// Integers. Default: [0].
#define TENON_MAT_MUL_TRANSPOSE_B 2

// ==== Elementwise layers ====

// Layers that work element by element. Operands have one rank, and axes of size 1 broadcast.

// ---- Unary ----

// Applies a function to each element.
#define TENON_LAYER_UNARY 10
// The function.
// An integer, TENON_UNARY_FUNCTION_*. Default: TENON_UNARY_FUNCTION_ABS.
#define TENON_UNARY_FUNCTION 1
// The function's first parameter, if it has one.
// Floats. Default: [0.0].
#define TENON_UNARY_ALPHA 2
// The function's second parameter, if it has one.
// Floats. Default: [0.0].
#define TENON_UNARY_BETA 3

// `|x|`.
#define TENON_UNARY_FUNCTION_ABS 1
// `-x`.
#define TENON_UNARY_FUNCTION_NEG 2
// -1, 0 or 1.
#define TENON_UNARY_FUNCTION_SIGN 3
// `x * x`.
#define TENON_UNARY_FUNCTION_SQUARE 4
// Rounds up.
#define TENON_UNARY_FUNCTION_CEIL 5
// Rounds down.
#define TENON_UNARY_FUNCTION_FLOOR 6
// Rounds to the nearest integer, ties to even.
#define TENON_UNARY_FUNCTION_ROUND 7
// The square root.
#define TENON_UNARY_FUNCTION_SQRT 8
// `1 / sqrt(x)`.
#define TENON_UNARY_FUNCTION_RSQRT 9
// `1 / x`.
#define TENON_UNARY_FUNCTION_RECIPROCAL 10
// `e` to the power of `x`.
#define TENON_UNARY_FUNCTION_EXP 11
// The natural logarithm.
#define TENON_UNARY_FUNCTION_LOG 12
// The sine.
#define TENON_UNARY_FUNCTION_SIN 13
// The cosine.
#define TENON_UNARY_FUNCTION_COS 14
// The tangent.
#define TENON_UNARY_FUNCTION_TAN 15
// The inverse sine.
#define TENON_UNARY_FUNCTION_ASIN 16
// The inverse cosine.
#define TENON_UNARY_FUNCTION_ACOS 17
// The inverse tangent.
#define TENON_UNARY_FUNCTION_ATAN 18
// The hyperbolic sine.
#define TENON_UNARY_FUNCTION_SINH 19
// The hyperbolic cosine.
#define TENON_UNARY_FUNCTION_COSH 20
// The hyperbolic tangent.
#define TENON_UNARY_FUNCTION_TANH 21
// The inverse hyperbolic sine.
#define TENON_UNARY_FUNCTION_ASINH 22
// The inverse hyperbolic cosine.
#define TENON_UNARY_FUNCTION_ACOSH 23
// The inverse hyperbolic tangent.
#define TENON_UNARY_FUNCTION_ATANH 24
// The error function.
#define TENON_UNARY_FUNCTION_ERF 25
// `1 / (1 + exp(-x))`.
#define TENON_UNARY_FUNCTION_SIGMOID 26
// `alpha * x + beta`, clamped to between 0 and 1.
#define TENON_UNARY_FUNCTION_HARD_SIGMOID 27
// `x * clamp(x + 3, 0, 6) / 6`.
#define TENON_UNARY_FUNCTION_HARD_SWISH 28
// `x`, or `alpha * x` below zero.
#define TENON_UNARY_FUNCTION_LEAKY_RELU 29
// `x`, or `alpha * (exp(x) - 1)` below zero.
#define TENON_UNARY_FUNCTION_ELU 30
// `log(1 + exp(x))`.
#define TENON_UNARY_FUNCTION_SOFTPLUS 31
// `x * (1 + erf(x / sqrt(2))) / 2`.
#define TENON_UNARY_FUNCTION_GELU 32
// The approximation of `Gelu` by `tanh`.
#define TENON_UNARY_FUNCTION_GELU_TANH 33
// The logical complement of a `Bool`, or the bitwise one of an integer.
#define TENON_UNARY_FUNCTION_NOT 34
// Whether a float is NaN, as a `Bool`.
#define TENON_UNARY_FUNCTION_IS_NAN 35

// ---- Clamp ----

// Limits each element to a range: the ReLU family.
#define TENON_LAYER_CLAMP 11
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_CLAMP_BOUNDS 1

// ---- Binary ----

// Applies a function to each pair of elements of two inputs.
#define TENON_LAYER_BINARY 12
// The function.
// An integer, TENON_BINARY_FUNCTION_*. Default: TENON_BINARY_FUNCTION_ADD.
#define TENON_BINARY_FUNCTION 1
// The least and greatest result.
// Floats. Default: [-inf, inf].
#define TENON_BINARY_ACTIVATION 2

// `a + b`.
#define TENON_BINARY_FUNCTION_ADD 1
// `a - b`.
#define TENON_BINARY_FUNCTION_SUB 2
// `a * b`.
#define TENON_BINARY_FUNCTION_MUL 3
// `a / b`. Integers round towards zero.
#define TENON_BINARY_FUNCTION_DIV 4
// The lesser, or NaN if either is.
#define TENON_BINARY_FUNCTION_MIN 5
// The greater, or NaN if either is.
#define TENON_BINARY_FUNCTION_MAX 6
// `a` to the power of `b`.
#define TENON_BINARY_FUNCTION_POW 7
// `(a - b) * (a - b)`.
#define TENON_BINARY_FUNCTION_SQUARED_DIFFERENCE 8
// `floor(a / b)`.
#define TENON_BINARY_FUNCTION_FLOOR_DIV 9
// The remainder with the sign of `b`.
#define TENON_BINARY_FUNCTION_FLOOR_MOD 10
// The remainder with the sign of `a`.
#define TENON_BINARY_FUNCTION_REM 11
// `a`, or `a * b` where `a` is below zero.
#define TENON_BINARY_FUNCTION_PRELU 12
// The angle of the point `(b, a)`.
#define TENON_BINARY_FUNCTION_ATAN2 13
// Logical on `Bool`, bitwise on integers.
#define TENON_BINARY_FUNCTION_AND 14
// Logical on `Bool`, bitwise on integers.
#define TENON_BINARY_FUNCTION_OR 15
// Logical on `Bool`, bitwise on integers.
#define TENON_BINARY_FUNCTION_XOR 16
// `a << b` on integers; zero once every bit is shifted out.
#define TENON_BINARY_FUNCTION_SHIFT_LEFT 17
// `a >> b` on integers, which keeps the sign.
#define TENON_BINARY_FUNCTION_SHIFT_RIGHT 18

// ---- Compare ----

// Compares each pair of elements of two inputs, giving `Bool`.
#define TENON_LAYER_COMPARE 13
// The comparison.
// An integer, TENON_COMPARISON_*. Default: TENON_COMPARISON_EQUAL.
#define TENON_COMPARE_COMPARISON 1

// `a == b`.
#define TENON_COMPARISON_EQUAL 1
// `a != b`.
#define TENON_COMPARISON_NOT_EQUAL 2
// `a < b`.
#define TENON_COMPARISON_LESS 3
// `a <= b`.
#define TENON_COMPARISON_LESS_OR_EQUAL 4
// `a > b`.
#define TENON_COMPARISON_GREATER 5
// `a >= b`.
#define TENON_COMPARISON_GREATER_OR_EQUAL 6

// ---- Select ----

// Takes its second input where its first, a `Bool`, is set, and its third elsewhere.
#define TENON_LAYER_SELECT 14

// ==== Conversions ====

// Changes of element type. The output tensor says what is converted to.

// ---- Cast ----

// Converts stored values to the output's data type, and ignores quantization on both sides, so
// it can also relabel a tensor. Floats become integers by rounding towards zero and
// saturating; integers wrap; whatever is not zero is true.
#define TENON_LAYER_CAST 15

// ---- Quantize ----

// Stores floats, or quantized values, in the output's quantization, saturating.
#define TENON_LAYER_QUANTIZE 16
// Where ties go.
// An integer, TENON_ROUNDING_*. Default: TENON_ROUNDING_AWAY_FROM_ZERO.
#define TENON_QUANTIZE_ROUNDING 1

// Away from zero, as in TFLite.
#define TENON_ROUNDING_AWAY_FROM_ZERO 1
// To the even one, as in ONNX.
#define TENON_ROUNDING_TO_EVEN 2

// ---- Dequantize ----

// Gives the real values of a quantized tensor, as floats.
#define TENON_LAYER_DEQUANTIZE 17

// ==== Reductions ====

// Layers that combine the elements along axes. A reduced axis stays, with size 1.

// ---- Reduce ----

// Combines the elements along some axes.
#define TENON_LAYER_REDUCE 18
// How they are combined.
// An integer, TENON_REDUCE_FUNCTION_*. Default: TENON_REDUCE_FUNCTION_SUM.
#define TENON_REDUCE_FUNCTION 1
// The axes, ascending.
// Integers. Default: [].
#define TENON_REDUCE_AXES 2

// The sum.
#define TENON_REDUCE_FUNCTION_SUM 1
// The mean. Plain integers round towards zero.
#define TENON_REDUCE_FUNCTION_MEAN 2
// The greatest; for `Bool`, whether any is set.
#define TENON_REDUCE_FUNCTION_MAX 3
// The least; for `Bool`, whether all are set.
#define TENON_REDUCE_FUNCTION_MIN 4
// The product.
#define TENON_REDUCE_FUNCTION_PRODUCT 5

// ---- ArgReduce ----

// The index of the greatest element along an axis, as `Int64` or `Int32`.
#define TENON_LAYER_ARG_REDUCE 19
// The axis.
// Integers. Default: [0].
#define TENON_ARG_REDUCE_AXIS 1
// Whether the least element is sought instead.
// Integers. Default: [0].
#define TENON_ARG_REDUCE_SMALLEST 2
// Whether the last of equal elements wins, rather than the first.
// Integers. Default: [0].
#define TENON_ARG_REDUCE_LAST 3

// ---- CumSum ----

// Running sums along an axis.
#define TENON_LAYER_CUM_SUM 20
// The axis.
// Integers. Default: [0].
#define TENON_CUM_SUM_AXIS 1
// Whether a sum leaves out its own element.
// Integers. Default: [0].
#define TENON_CUM_SUM_EXCLUSIVE 2
// Whether the sums run from the end.
// Integers. Default: [0].
#define TENON_CUM_SUM_REVERSE 3

// ---- TopK ----

// The `k` greatest elements along an axis, best first, and their indices as `Int64`. Of equal
// elements the earlier comes first.
#define TENON_LAYER_TOP_K 21
// The axis.
// Integers. Default: [0].
#define TENON_TOP_K_AXIS 1
// How many are kept.
// Integers. Default: [1].
#define TENON_TOP_K_K 2
// Whether the least elements are sought instead.
// Integers. Default: [0].
#define TENON_TOP_K_SMALLEST 3

// ---- Softmax ----

// `exp(beta * x)` over its sum along an axis.
#define TENON_LAYER_SOFTMAX 22
// The axis.
// Integers. Default: [0].
#define TENON_SOFTMAX_AXIS 1
// The inverse temperature.
// Floats. Default: [1.0].
#define TENON_SOFTMAX_BETA 2
// Whether the logarithm of the result is given.
// Integers. Default: [0].
#define TENON_SOFTMAX_LOG 3

// ---- BatchNorm ----

// `(x - mean) / sqrt(variance + epsilon) * scale + bias` on floats. The inputs are `x`
// `[.., C]`, then `scale`, `bias`, `mean` and `variance`, each `[C]`.
#define TENON_LAYER_BATCH_NORM 23
// Keeps the divisor from zero.
// Floats. Default: [1e-5].
#define TENON_BATCH_NORM_EPSILON 1

// ---- LayerNorm ----

// Brings the last axis of floats `[.., C]` to mean 0 and variance 1, multiplies by a scale
// `[C]` and adds an optional bias `[C]`.
#define TENON_LAYER_LAYER_NORM 24
// Added to the variance.
// Floats. Default: [1e-5].
#define TENON_LAYER_NORM_EPSILON 1
// Whether the mean is taken to be zero, which gives RMS normalisation.
// Integers. Default: [0].
#define TENON_LAYER_NORM_RMS 2

// ---- Reshape ----

// The same elements, in the same order, in another shape.
#define TENON_LAYER_RESHAPE 25
// The output's shape.
// Integers. Default: [].
#define TENON_RESHAPE_SHAPE 1

// ---- Transpose ----

// Permutes the axes. Scales along an axis move with it.
#define TENON_LAYER_TRANSPOSE 26
// For each axis of the output, the axis of the input that it is.
// Integers. Default: [].
#define TENON_TRANSPOSE_AXES 1

// ---- Concat ----

// Joins one or more inputs of one quantization along an axis.
#define TENON_LAYER_CONCAT 27
// The axis.
// Integers. Default: [0].
#define TENON_CONCAT_AXIS 1

// ---- Split ----

// Cuts its input into consecutive parts along an axis.
#define TENON_LAYER_SPLIT 28
// The axis.
// Integers. Default: [0].
#define TENON_SPLIT_AXIS 1
// The size of each part.
// Integers. Default: [].
#define TENON_SPLIT_SIZES 2

// ---- Slice ----

// Along each axis, output index `i` reads input index `start + i * step`.
#define TENON_LAYER_SLICE 29
// The first index along each axis.
// Integers. Default: [].
#define TENON_SLICE_STARTS 1
// The step along each axis. A negative one reverses.
// Integers. Default: [].
#define TENON_SLICE_STEPS 2
// The output's shape.
// Integers. Default: [].
#define TENON_SLICE_SIZES 3

// ---- Pad ----

// Pads each axis. An optional second input of one element is the value to pad with.
#define TENON_LAYER_PAD 30
// The cells before each axis.
// Integers. Default: [].
#define TENON_PAD_BEFORE 1
// The cells after each axis.
// Integers. Default: [].
#define TENON_PAD_AFTER 2
// What the cells hold.
// An integer, TENON_PAD_MODE_*. Default: TENON_PAD_MODE_CONSTANT.
#define TENON_PAD_MODE 3

// The optional second input, or real zero.
#define TENON_PAD_MODE_CONSTANT 1
// `c b`.
#define TENON_PAD_MODE_REFLECT 2
// `b a`.
#define TENON_PAD_MODE_SYMMETRIC 3
// `a a`.
#define TENON_PAD_MODE_EDGE 4
// `b c`.
#define TENON_PAD_MODE_WRAP 5

// ---- Broadcast ----

// Repeats its input along axes of size 1.
#define TENON_LAYER_BROADCAST 31
// The output's shape, of the input's rank.
// Integers. Default: [].
#define TENON_BROADCAST_SHAPE 1

// ==== Indexing ====

// Layers whose indices are data.
//
// Indices are `Int32` or `Int64`. A negative index counts from the end, and an index that is out
// of range fails the run.

// ---- Gather ----

// Picks slices of its first input along an axis, which the indices' axes replace. Since level 2,
// it can also pick rows of a matrix of 2, 4 or 8 bits that is quantized by row, or in blocks
// along its rows. The output is then the real values of those rows, as `Float32`.
#define TENON_LAYER_GATHER 32
// The axis.
// Integers. Default: [0].
#define TENON_GATHER_AXIS 1
// How many leading axes the data and the indices share.
// Integers. Default: [0].
#define TENON_GATHER_BATCH_AXES 2

// ---- GatherElements ----

// For each index, the element of the first input that has the same coordinates as the index,
// except along `axis`, where the index's value is the coordinate.
#define TENON_LAYER_GATHER_ELEMENTS 33
// The axis.
// Integers. Default: [0].
#define TENON_GATHER_ELEMENTS_AXIS 1

// ---- GatherNd ----

// Picks slices of its first input by the coordinates in the last axis of its second.
#define TENON_LAYER_GATHER_ND 34
// How many leading axes the data and the indices share.
// Integers. Default: [0].
#define TENON_GATHER_ND_BATCH_AXES 1

// ---- ScatterElements ----

// A copy of the data with updates where `GatherElements` would read. The inputs are the data,
// the indices and the updates.
#define TENON_LAYER_SCATTER_ELEMENTS 35
// The axis.
// Integers. Default: [0].
#define TENON_SCATTER_ELEMENTS_AXIS 1
// How an update is applied.
// An integer, TENON_SCATTER_FUNCTION_*. Default: TENON_SCATTER_FUNCTION_REPLACE.
#define TENON_SCATTER_ELEMENTS_FUNCTION 2

// The update replaces the value.
#define TENON_SCATTER_FUNCTION_REPLACE 1
// The sum.
#define TENON_SCATTER_FUNCTION_ADD 2
// The product.
#define TENON_SCATTER_FUNCTION_MUL 3
// The lesser.
#define TENON_SCATTER_FUNCTION_MIN 4
// The greater.
#define TENON_SCATTER_FUNCTION_MAX 5

// ---- ScatterNd ----

// A copy of the data with updates where `GatherNd` would read. The inputs are the data, the
// indices and the updates.
#define TENON_LAYER_SCATTER_ND 36
// How an update is applied.
// An integer, TENON_SCATTER_FUNCTION_*. Default: TENON_SCATTER_FUNCTION_REPLACE.
#define TENON_SCATTER_ND_FUNCTION 1

// ---- DetectionPostProcess ----

// Decodes the boxes of an SSD detector and suppresses overlapping ones, as
// `TFLite_Detection_PostProcess` does. The inputs, each `Float32` or quantized, are encodings
// `[1, A, 4 or more]`, scores `[1, A, classes or classes + 1]` (a first extra one is the
// background) and anchors `[A, 4]` as centre y, centre x, height and width. The `Float32`
// outputs are boxes `[1, D, 4]` (top, left, bottom, right), classes `[1, D]`, scores `[1, D]`
// and the count `[1]`, with `D = max_detections * classes_per_detection`. Unused rows are zero.
#define TENON_LAYER_DETECTION_POST_PROCESS 37
// The number of classes, without the background.
// Integers. Default: [1].
#define TENON_DETECTION_POST_PROCESS_CLASSES 1
// The most boxes that are kept.
// Integers. Default: [1].
#define TENON_DETECTION_POST_PROCESS_MAX_DETECTIONS 2
// How many classes are reported for each box, unless `per_class` is set.
// Integers. Default: [1].
#define TENON_DETECTION_POST_PROCESS_CLASSES_PER_DETECTION 3
// Whether each class is suppressed on its own, rather than each box by its best class.
// Integers. Default: [0].
#define TENON_DETECTION_POST_PROCESS_PER_CLASS 4
// With `per_class`, the most boxes that one class keeps.
// Integers. Default: [100].
#define TENON_DETECTION_POST_PROCESS_DETECTIONS_PER_CLASS 5
// The least score that is kept.
// Floats. Default: [0.0].
#define TENON_DETECTION_POST_PROCESS_SCORE_THRESHOLD 6
// A box that overlaps a better one by more than this is dropped.
// Floats. Default: [0.5].
#define TENON_DETECTION_POST_PROCESS_IOU_THRESHOLD 7
// What the encodings of y, x, height and width are divided by.
// Floats. Default: [1.0, 1.0, 1.0, 1.0].
#define TENON_DETECTION_POST_PROCESS_SCALES 8

// ---- Custom ----

// An operator that Tenon has never heard of, with any inputs and outputs. It is never folded.
#define TENON_LAYER_CUSTOM 38
// The operator's name in the model.
// Bytes. Default: [].
#define TENON_CUSTOM_OPERATOR 1
// Its options, as the model stores them.
// Bytes. Default: [].
#define TENON_CUSTOM_OPTIONS 2

// ==== Recurrent layers ====

// Recurrent layers. Their state is explicit: it comes in as inputs and leaves as outputs.
//
// With `lengths`, a float layer takes an `Int32` input `[B]` after its states. A sample whose
// length is `n` takes part only in the steps before `n`, whichever way the steps run. In any other
// step its state stays as it is, and its result is zero.

// ---- Lstm ----

// Long short-term memory with `C` cells, over `T` steps. The inputs are, in order:
//
// - the sequence `[T, B, I]`, the hidden state `[B, P]` and the cell state `[B, C]`;
// - with `lengths`, the lengths `[B]`;
// - input weights `[G * C, I]`, recurrent weights `[G * C, P]` and a bias `[G * C]`, whose `G`
//   gates are input (unless `coupled_gates` is set), forget, cell and output;
// - with `peephole`, weights `[(G - 1) * C]` for every gate but the cell gate;
// - with `layer_norm`, scales `[G * C]`;
// - with `projection`, weights `[P, C]` and a bias `[P]`. Without it, `P` is `C`.
//
// The outputs are each step's hidden state `[T, B, P]`, then the last hidden and cell states,
// quantized like the states that came in. A gate sums its two products and its peephole, is
// normalised, and then gets its bias. The output gate's peephole sees the new cell.
//
// In the integer form the sequence, the hidden state and the matrices have 8 bits, and the
// cell state, peepholes and normalisation scales have 16. Weights have one scale, or one for
// each row. The biases are `Int32`. That of the gates is in units of the sequence's scale
// times the input weights', or with `layer_norm` of the normalisation's scale over 1024. That
// of the projection is in units of `hidden_scale` times the projection weights' scale.
#define TENON_LAYER_LSTM 39
// Whether the input gate is one minus the forget gate (CIFG).
// Integers. Default: [0].
#define TENON_LSTM_COUPLED_GATES 1
// Whether the gates also see the cell.
// Integers. Default: [0].
#define TENON_LSTM_PEEPHOLE 2
// Whether each gate is brought to mean 0 and variance 1, with an epsilon of 1e-8.
// Integers. Default: [0].
#define TENON_LSTM_LAYER_NORM 3
// Whether the gated cell passes through a matrix to become the hidden state.
// Integers. Default: [0].
#define TENON_LSTM_PROJECTION 4
// The greatest magnitude of the cell state.
// Floats. Default: [inf].
#define TENON_LSTM_CELL_CLIP 5
// The greatest magnitude of the projection.
// Floats. Default: [inf].
#define TENON_LSTM_PROJECTION_CLIP 6
// Whether the steps run from last to first. Each result stays at its input's place.
// Integers. Default: [0].
#define TENON_LSTM_REVERSE 7
// The activation of the cell gate and of the cell. The other gates use the sigmoid.
// An integer, TENON_CELL_ACTIVATION_*. Default: TENON_CELL_ACTIVATION_TANH.
#define TENON_LSTM_ACTIVATION 8
// In the integer form, the scales of the 16-bit sums of the input, forget, cell and output
// gates, before any normalisation.
// Floats. Default: [0.00024414063, 0.00024414063, 0.00024414063, 0.00024414063].
#define TENON_LSTM_GATE_SCALES 9
// In the integer form, the scale of the `Int8` values that the projection reads.
// Floats. Default: [0.0078125].
#define TENON_LSTM_HIDDEN_SCALE 10
// Their zero point.
// Integers. Default: [0].
#define TENON_LSTM_HIDDEN_ZERO_POINT 11
// Whether each sample has a length of its own.
// Integers. Default: [0].
// Since level 2.
#define TENON_LSTM_LENGTHS 12
// In the float form, the greatest magnitude of each gate before its activation.
// Floats. Default: [inf].
// Since level 2.
#define TENON_LSTM_GATE_CLIP 13

// The hyperbolic tangent.
#define TENON_CELL_ACTIVATION_TANH 1
// `1 / (1 + exp(-x))`.
#define TENON_CELL_ACTIVATION_SIGMOID 2
// `max(x, 0)`.
#define TENON_CELL_ACTIVATION_RELU 3
// `min(max(x, 0), 6)`.
#define TENON_CELL_ACTIVATION_RELU6 4
// `x`.
#define TENON_CELL_ACTIVATION_IDENTITY 5

// ---- Attention ----

// `softmax(scale * q k' + mask) v` on floats. Queries `[B, H, L, D]`, keys `[B, G, S, D]` and
// values `[B, G, S, E]` give `[B, H, L, E]`. Head `h` reads group `h / (H / G)`. The optional
// mask broadcasts to `[B, H, L, S]`. A query whose every key is masked by minus infinity gives
// NaN, as `Softmax` does.
//
// `causal`, or a mask of -1e30 or less, hides a key. The mask then replaces the score, so NaN
// or infinity in a hidden key has no effect. Neither has NaN or infinity in a value whose
// weight is zero. A backend that keeps this rule declares the property `hidden_keys` as
// `ignored`. Other backends may just add the mask to the score.
#define TENON_LAYER_ATTENTION 40
// What the products of queries and keys are multiplied by, usually `1 / sqrt(D)`.
// Floats. Default: [1.0].
#define TENON_ATTENTION_SCALE 1
// Whether query `i` sees only the keys up to `i + S - L`, so that the last sees them all.
// Integers. Default: [0].
#define TENON_ATTENTION_CAUSAL 2
// Whether there is a last input, `Int32` `[B]`, that says how many keys each row of the
// batch has. It is clamped to `0..=S`, and stands for `S` in the other attributes. The
// keys, values and mask terms beyond it have no effect, whatever they hold, and should
// cost no time: they are the unused part of a cache. A query without keys gives NaN.
// Integers. Default: [0].
// Since level 2.
#define TENON_ATTENTION_COUNTED 3
// If it is not 0, query `i` sees only the keys after `i + S - L - window`. With `causal`
// those are its own key and the `window - 1` before it.
// Integers. Default: [0].
// Since level 2.
#define TENON_ATTENTION_WINDOW 4
// If it is not 0, each scaled product `x` becomes `soft_cap * tanh(x / soft_cap)` before
// the mask is added.
// Floats. Default: [0.0].
// Since level 2.
#define TENON_ATTENTION_SOFT_CAP 5
// Whether a query whose weights are NaN gives zeros, as in PyTorch's exports. It may still
// give NaN in a column in which one of the row's values is NaN or infinite.
// Integers. Default: [0].
// Since level 2.
#define TENON_ATTENTION_ZEROES_NAN_WEIGHTS 6

// ---- DynamicQuantize ----

// Quantizes `Float32` values by their own range, widened to hold zero, with ties to even. The
// outputs are the plain `Uint8` values, then the `Float32` scale and the `Uint8` zero point,
// both of rank 0. If every value is zero, the scale is 1.
#define TENON_LAYER_DYNAMIC_QUANTIZE 41

// ---- IntegerMatMul ----

// `(a - a_zero)` times `(b - b_zero)` as `Int32`, for scales that are known only at run time.
// The inputs are plain 8-bit integers: `a` `[.., M, K]`, `b` `[.., K, N]`, `a_zero`
// `[.., M, 1]` and `b_zero` `[.., 1, N]`. A zero point has its operand's type and rank, and
// any of its axes may be 1. The leading axes of `a` and `b` broadcast.
#define TENON_LAYER_INTEGER_MAT_MUL 42

// ---- NonMaxSuppression ----

// For each picture and class, keeps the best boxes that no better one overlaps. The inputs,
// floats or quantized, are boxes `[B, A, 4]`, as two opposite corners, and scores `[B, C, A]`.
// The `Int64` outputs are rows of picture, class and box `[B * C * min(max_per_class, A), 3]`,
// ordered by picture, class and falling score, and their count `[1]`. Unused rows are zero.
#define TENON_LAYER_NON_MAX_SUPPRESSION 43
// The most boxes that one class of one picture keeps.
// Integers. Default: [0].
#define TENON_NON_MAX_SUPPRESSION_MAX_PER_CLASS 1
// A box that overlaps a better one by more than this is dropped.
// Floats. Default: [0.0].
#define TENON_NON_MAX_SUPPRESSION_IOU_THRESHOLD 2
// Only scores above this are kept.
// Floats. Default: [-inf].
#define TENON_NON_MAX_SUPPRESSION_SCORE_THRESHOLD 3

// ---- NonZero ----

// The coordinates of the elements that are not zero, in order. The `Int64` outputs are one row
// for each element of the input `[elements, rank]`, and the count `[1]` of those in use. The
// other rows are zero.
#define TENON_LAYER_NON_ZERO 44

// ---- LocalResponseNorm ----

// `x / (bias + alpha * sum) ^ beta` on floats, with the sum of the squares of a window along
// the last axis. The window ends where the axis does.
#define TENON_LAYER_LOCAL_RESPONSE_NORM 45
// How many elements before `x` the window holds.
// Integers. Default: [0].
#define TENON_LOCAL_RESPONSE_NORM_BEFORE 1
// How many elements after `x` it holds.
// Integers. Default: [0].
#define TENON_LOCAL_RESPONSE_NORM_AFTER 2
// Keeps the divisor from zero.
// Floats. Default: [1.0].
#define TENON_LOCAL_RESPONSE_NORM_BIAS 3
// The weight of the sum, which is not divided by the window's size.
// Floats. Default: [1.0].
#define TENON_LOCAL_RESPONSE_NORM_ALPHA 4
// The exponent.
// Floats. Default: [0.5].
#define TENON_LOCAL_RESPONSE_NORM_BETA 5

// ---- Gru ----

// A gated recurrent unit with `C` cells, over `T` steps of floats. The inputs are, in order:
//
// - the sequence `[T, B, I]` and the hidden state `[B, C]`;
// - with `lengths`, the lengths `[B]`;
// - input weights `[G * C, I]`, recurrent weights `[G * C, C]`, and a bias `[G * C]` for each
//   of them. The `G` parts are the update gate, the reset gate and the candidate.
//
// The outputs are each step's hidden state `[T, B, C]`, and the last hidden state.
//
// Each part sums its product with the input, its product with the hidden state and both
// biases. The gates apply the sigmoid. The candidate's product reads the hidden state times
// the reset gate. The new state is `candidate + update * (hidden - candidate)`.
// Since level 2.
#define TENON_LAYER_GRU 46
// Whether the reset gate multiplies the candidate's recurrent product and its bias, rather
// than the hidden state. ONNX calls this `linear_before_reset`.
// Integers. Default: [0].
// Since level 2.
#define TENON_GRU_RESET_AFTER 1
// Whether the steps run from last to first. Each result stays at its input's place.
// Integers. Default: [0].
// Since level 2.
#define TENON_GRU_REVERSE 2
// The greatest magnitude of each sum, before its activation.
// Floats. Default: [inf].
// Since level 2.
#define TENON_GRU_CLIP 3
// The activation of the candidate.
// An integer, TENON_CELL_ACTIVATION_*. Default: TENON_CELL_ACTIVATION_TANH.
// Since level 2.
#define TENON_GRU_ACTIVATION 4
// Whether each sample has a length of its own.
// Integers. Default: [0].
// Since level 2.
#define TENON_GRU_LENGTHS 5
// Whether there are no gates, as in a plain RNN. `G` is then 1, and the candidate is the
// new state.
// Integers. Default: [0].
// Since level 2.
#define TENON_GRU_UNGATED 6

// ---- Fft ----

// The discrete Fourier transform of floats `[.., S, P]` along the axis of `S`. The last axis
// holds a real number, or the real and the imaginary part of a complex number. With `N` for
// `length`, the input is cut or padded with zeros to `N` numbers, and the output `[.., N, 2]`
// is `y[k] = sum(x[n] * exp(-2 * pi * i * k * n / N))`.
//
// In the transform of finite real numbers, the imaginary parts of `y[0]` and, for an even `N`,
// of `y[N / 2]` are exactly +0.
// Since level 2.
#define TENON_LAYER_FFT 47
// The number of points, from 1 to 2^24. It may have any factors.
// Integers. Default: [1].
// Since level 2.
#define TENON_FFT_LENGTH 1
// Whether the exponent is positive, and the sum is divided by `N`.
// Integers. Default: [0].
// Since level 2.
#define TENON_FFT_INVERSE 2
// Whether only the first `N / 2 + 1` numbers of the spectrum are stored. The forward
// transform then gives `[.., N / 2 + 1, 2]`. The inverse reads that many, takes the rest
// to be their conjugates, and gives the real parts `[.., N, 1]`.
// Integers. Default: [0].
// Since level 2.
#define TENON_FFT_ONE_SIDED 3

// ---- RoiAlign ----

// Divides boxes into bins, and pools bilinear samples in each bin. Float images `[N, H, W, C]`,
// boxes `[R, 4]` and the index `[R]` of each box's image give `[R, height, width, C]`. A box
// is its left, top, right and bottom. The indices are treated as in `Gather`.
//
// Along each axis, in float32: a box's ends are multiplied by `spatial_scale`. With
// `half_pixel` both are then lowered by 0.5, and without it the box is at least 1 long. Of `n`
// samples in a bin, sample `i` lies at `start + bin * size + (i + 0.5) * size / n`, where
// `size` is the length of a bin. A sample below -1, or above the image's size, is zero. Any
// other is clamped to the image. A bin gives the mean of its samples, or zero if it has none.
//
// The results are unspecified for a box with an end that is NaN, or more than 2^24 from zero.
// Since level 2.
#define TENON_LAYER_ROI_ALIGN 48
// The bins along the height and the width of a box.
// Integers. Default: [1, 1].
// Since level 2.
#define TENON_ROI_ALIGN_OUTPUT_SIZE 1
// The samples along each side of a bin, up to 2^16. 0 means the bin's size, rounded up.
// Integers. Default: [0].
// Since level 2.
#define TENON_ROI_ALIGN_SAMPLING_RATIO 2
// The image's cells in one unit of a box's coordinates.
// Floats. Default: [1.0].
// Since level 2.
#define TENON_ROI_ALIGN_SPATIAL_SCALE 3
// Whether the centre of the first cell is at 0.5 rather than at 0.
// Integers. Default: [0].
// Since level 2.
#define TENON_ROI_ALIGN_HALF_PIXEL 4
// Whether a bin gives the greatest of the four weighted terms of any of its samples, as in
// ONNX, rather than the mean.
// Integers. Default: [0].
// Since level 2.
#define TENON_ROI_ALIGN_MAXIMUM 5

// ---- IntegerConv2d ----

// The `Conv2d` of `input - input_zero` by `weights - weights_zero` as `Int32`, for scales that
// are known only at run time. The inputs are plain 8-bit integers: `input` `[N, H, W, C]`,
// `weights` `[O, KH, KW, C / groups]`, `input_zero` `[1]`, and `weights_zero` `[1]` or `[O]`.
// A zero point has its operand's type. Padding holds `input_zero`.
// Since level 2.
#define TENON_LAYER_INTEGER_CONV2D 49
// The distance between windows: height, width.
// Integers. Default: [1, 1].
// Since level 2.
#define TENON_INTEGER_CONV2D_STRIDES 1
// The distance between taps.
// Integers. Default: [1, 1].
// Since level 2.
#define TENON_INTEGER_CONV2D_DILATIONS 2
// Top, left.
// Integers. Default: [0, 0].
// Since level 2.
#define TENON_INTEGER_CONV2D_PADS_BEFORE 3
// Bottom, right.
// Integers. Default: [0, 0].
// Since level 2.
#define TENON_INTEGER_CONV2D_PADS_AFTER 4
// Input and output channels are split into this many independent groups.
// Integers. Default: [1].
// Since level 2.
#define TENON_INTEGER_CONV2D_GROUPS 5

// ---- UpdateSlice ----

// The data with consecutive rows along an axis replaced. The inputs are the data, the update,
// which has the data's shape except along that axis, and the `Int32` starts. There is one
// start, or one for each index along axis 0. Row `i` of the update goes to the index
// `start + i`. A negative index counts from the end, and one that is out of range fails the run.
// Since level 2.
#define TENON_LAYER_UPDATE_SLICE 50
// The axis.
// Integers. Default: [0].
// Since level 2.
#define TENON_UPDATE_SLICE_AXIS 1
// Whether the output's buffer already holds the data when the run begins, so that only the
// update is written. The data is then an input of the graph that nothing else reads, and
// its buffer arrives empty. The output is an output of the graph. So state is updated where
// it lies, and still no two buffers of a run overlap.
// Integers. Default: [0].
// Since level 2.
#define TENON_UPDATE_SLICE_IN_PLACE 2

// ---- Rotary ----

// Rotates `P` pairs of elements in each head of the floats `[B, H, L, D]`, by the cosines and
// the sines in its other two inputs, which are `[B or 1, L or 1, P]`. The pair `(x, y)` becomes
// `(x cos - y sin, y cos + x sin)`. The elements from `2 P` on are copied.
// Since level 2.
#define TENON_LAYER_ROTARY 51
// Whether pair `p` is the elements `2 p` and `2 p + 1`, rather than `p` and `P + p`.
// Integers. Default: [0].
// Since level 2.
#define TENON_ROTARY_INTERLEAVED 1

#endif
