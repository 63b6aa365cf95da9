// The SDK for a Tenon backend in C++17. It is only headers, over the C contract of tenon_plugin.h,
// so no C++ object or exception reaches the host, and any compiler will do.
//
// Derive from `Backend`, `Network` and `Workload`, and export the table:
//
//   const TenonPlugin *tenon_plugin_entry(uint32_t) {
//     static const TenonPlugin table = tenon::plugin::make_table<MyBackend>();
//     return &table;
//   }
//
// To fail, throw. An `Error` carries its status, `std::bad_alloc` is `TENON_OUT_OF_MEMORY`, and any
// other exception is `TENON_FAILED`. tenon_plugin.h has the rules for each call.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef TENON_PLUGIN_HPP
#define TENON_PLUGIN_HPP

#include <atomic>
#include <chrono>
#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "tenon_layers.hpp"

namespace tenon::plugin {

// ==== Errors ====

class Error : public std::runtime_error {
 public:
  Error(TenonStatus status, const std::string &reason) : runtime_error(reason), status_(status) {}
  TenonStatus status() const { return status_; }

 private:
  TenonStatus status_;
};

// Passes the work on to the next backend. The reason reaches the user.
[[noreturn]] inline void refuse(const std::string &reason) {
  throw Error(TENON_UNSUPPORTED, reason);
}

inline void refuse_unless(bool condition, const char *reason) {
  if (!condition) refuse(reason);
}

// Calls `body`, and turns whatever it throws into a status and a message. `make_table` puts this
// around each entry. Use it for any entry that you add to the table yourself.
template <class Body>
TenonStatus guard(const TenonMessage *message, Body &&body) noexcept {
  auto fail = [&](TenonStatus status, const char *reason) {
    message->write(message->context, reason);
    return status == TENON_OK ? TENON_FAILED : status;
  };
  try {
    body();
    return TENON_OK;
  } catch (const Error &error) {
    return fail(error.status(), error.what());
  } catch (const std::bad_alloc &) {
    return fail(TENON_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return fail(TENON_FAILED, error.what());
  } catch (...) {
    return fail(TENON_FAILED, "an exception that is not a std::exception");
  }
}

// ==== Graphs: views that last only for the call that they came with ====

// A stored integer stands for `scale * (stored - zero_point)`.
class Quantization : public TenonQuantization {
 public:
  explicit Quantization(const TenonQuantization &raw) : TenonQuantization(raw) {}

  // Whether one scale and one zero point serve the whole tensor.
  bool is_uniform() const { return count == 1; }
  float scale(size_t channel = 0) const { return tenon_scale_at(this, checked(channel)); }
  int64_t zero_point(size_t channel = 0) const {
    return is_quantized ? tenon_zero_point_at(this, checked(channel)) : 0;
  }

  // A copy whose scales and zero points can be read. A backend of level 2 that declares
  // `TENON_CAPABILITY_LOADS_CONSTANTS` needs it, since those may be constants too.
  Quantization load() const {
    if (loaded_) return *this;
    auto release = [](TenonQuantization *it) {
      tenon_release_quantization(it);
      delete it;
    };
    const std::shared_ptr<TenonQuantization> loaded(new TenonQuantization(*this), release);
    if (!tenon_load_quantization(loaded.get())) {
      throw Error(TENON_FAILED, "a tensor's scales cannot be loaded, or one is not finite");
    }
    Quantization copy(*loaded);
    copy.loaded_ = loaded;
    return copy;
  }

 private:
  size_t checked(size_t channel) const {
    if (!is_uniform() && channel >= count) throw std::out_of_range("the tensor lacks that scale");
    if (!scales.data || (zero_points.count > 0 && !zero_points.data)) {
      throw std::logic_error("the scales have not been loaded");
    }
    return channel;
  }

  std::shared_ptr<const void> loaded_;
};

class Tensor {
 public:
  explicit Tensor(const TenonTensor &raw) : raw_(&raw) {}
  const TenonTensor &raw() const { return *raw_; }

  const char *name() const { return raw_->name; }
  DataType data_type() const { return DataType(raw_->data_type); }
  Span<const uint64_t> shape() const { return {raw_->shape, raw_->rank}; }
  Quantization quantization() const { return Quantization(tenon_read_quantization(raw_)); }
  bool is_constant() const { return raw_->constant != nullptr; }

  uint64_t element_count() const {
    uint64_t count = 1;
    for (uint64_t size : shape()) count *= size;
    return count;
  }

  // A constant's elements. Those that `create_workload` sees last as long as the workload. A
  // backend that declares `TENON_CAPABILITY_LOADS_CONSTANTS` must call `load` instead.
  template <class T>
  Span<const T> constant() const {
    const TenonConstant &it = checked_constant();
    if (!it.data && it.size > 0) throw std::logic_error("the constant has not been loaded");
    return {reinterpret_cast<const T *>(it.data), size_t(it.size / sizeof(T))};
  }

  // A constant's elements, which last as long as the result and its copies.
  template <class T>
  std::shared_ptr<const T> load() const {
    const TenonConstant &it = checked_constant();
    const uint8_t *data = nullptr;
    void *loaded = it.load(it.owner, &data);
    if (!loaded) throw Error(TENON_FAILED, std::string("cannot load the constant ") + name());
    return {std::shared_ptr<void>(loaded, it.release), reinterpret_cast<const T *>(data)};
  }

 private:
  const TenonConstant &checked_constant() const {
    if (!is_constant()) refuse(std::string("`") + name() + "` is not a constant");
    return *raw_->constant;
  }

  const TenonTensor *raw_;
};

class Layer {
 public:
  Layer(const TenonGraph &graph, const TenonLayer &raw) : graph_(&graph), raw_(&raw) {}
  const TenonLayer &raw() const { return *raw_; }

  const char *name() const { return raw_->name; }
  Kind kind() const { return Kind(raw_->kind); }
  // Indices into the graph's tensors.
  Span<const uint32_t> inputs() const { return {raw_->inputs, raw_->input_count}; }
  Span<const uint32_t> outputs() const { return {raw_->outputs, raw_->output_count}; }
  Tensor input(size_t index) const { return at(inputs(), index); }
  Tensor output(size_t index = 0) const { return at(outputs(), index); }

  // The attributes, with their defaults filled in: `layer.as<Conv2d>().strides`.
  template <class Descriptor>
  Descriptor as() const {
    if (kind() != Descriptor::KIND) {
      refuse(std::string(plugin::name(kind())) + " is not " + plugin::name(Descriptor::KIND));
    }
    return Descriptor::read(*raw_);
  }

 private:
  Tensor at(Span<const uint32_t> ids, size_t index) const {
    if (index >= ids.size()) throw std::out_of_range("the layer lacks that operand");
    return Tensor(graph_->tensors[ids[index]]);
  }

  const TenonGraph *graph_;
  const TenonLayer *raw_;
};

class Graph {
 public:
  explicit Graph(const TenonGraph &raw) : raw_(&raw) {}
  const TenonGraph &raw() const { return *raw_; }

  // The layers are in an order in which they can run.
  uint32_t layer_count() const { return raw_->layer_count; }
  Layer layer(uint32_t index) const { return {*raw_, raw_->layers[index]}; }
  uint32_t tensor_count() const { return raw_->tensor_count; }
  Tensor tensor(uint32_t index) const { return Tensor(raw_->tensors[index]); }
  // Indices into the tensors, in the order of a run's buffers.
  Span<const uint32_t> inputs() const { return {raw_->inputs, raw_->input_count}; }
  Span<const uint32_t> outputs() const { return {raw_->outputs, raw_->output_count}; }

 private:
  const TenonGraph *raw_;
};

// ==== Text, for refusals and the log ====

namespace detail {

template <class T>
std::string text(const T &value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_enum_v<T>) {
    return name(value);
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else if constexpr (std::is_same_v<T, float>) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%.9g", double(value));
    return digits;
  } else if constexpr (std::is_same_v<T, std::string_view>) {
    return '"' + std::string(value) + '"';
  } else if constexpr (std::is_same_v<T, Bounds>) {
    return text(std::array<float, 2>{value.min, value.max});
  } else {
    std::string list;
    for (auto element : value) list += (list.empty() ? "" : ", ") + text(element);
    return '[' + list + ']';
  }
}

}  // namespace detail

// Such as `int8[1, 112, 112, 32]`.
inline std::string to_string(Tensor tensor) {
  return name(tensor.data_type()) + detail::text(tensor.shape());
}

// Such as `Softmax axis=1 beta=1 log=false`.
inline std::string to_string(Layer layer) {
  std::string line = name(layer.kind());
  with_descriptor(layer.raw(), [&](const auto &descriptor) {
    descriptor.for_each([&](const char *attribute, const auto &value) {
      line += std::string(" ") + attribute + "=" + detail::text(value);
    });
  });
  return line;
}

// ==== What the host lends ====

// The host's threads and log. A copy may be kept until the backend is destroyed.
class Host {
 public:
  explicit Host(const TenonServices &raw) : raw_(&raw) {}
  const TenonServices &raw() const { return *raw_; }

  uint32_t thread_count() const { return raw_->thread_count; }
  // `level` is one of `TENON_LOG_*`.
  void log(uint32_t level, const std::string &line) const {
    raw_->log(raw_->context, level, line.c_str());
  }

  // Calls `task(index, worker)` for each index below `count`. If a task throws, those that have
  // not begun are skipped, and the exception is thrown here.
  template <class Task>
  void parallel_for(uint64_t count, const Task &task) const {
    struct Loop {
      const Task &task;
      std::atomic<bool> failed;
      std::exception_ptr error;
    } loop{task, {false}, nullptr};
    auto call = [](void *context, uint64_t index, uint32_t worker) noexcept {
      Loop &it = *static_cast<Loop *>(context);
      try {
        if (!it.failed) it.task(index, worker);
      } catch (...) {
        if (!it.failed.exchange(true)) it.error = std::current_exception();
      }
    };
    const TenonTask raw_task{&loop, call};
    raw_->parallel_for(raw_->context, count, &raw_task);
    if (loop.error) std::rethrow_exception(loop.error);
  }

 private:
  const TenonServices *raw_;
};

// What an instance is made from.
class Setup {
 public:
  Setup(const TenonSetup &raw, Span<const TenonOption> options) : raw_(&raw), options_(options) {}
  const TenonSetup &raw() const { return *raw_; }

  Host host() const { return Host(*raw_->services); }
  // Whether the instance will only compile, and so must start without a device.
  bool compile_only() const { return raw_->flags & TENON_SETUP_COMPILE_ONLY; }

  // The value of a declared option, which the host has checked against its type and choices.
  const TenonOptionValue &option(std::string_view name) const {
    for (size_t i = 0; i < options_.size(); i++) {
      if (name == options_[i].name) return raw_->options[i];
    }
    throw std::logic_error("the option " + std::string(name) + " is not declared");
  }

 private:
  const TenonSetup *raw_;
  Span<const TenonOption> options_;
};

// What a request and a run share: the caller may cancel, and may have set a deadline.
template <class Raw>
class Cancellable {
 public:
  explicit Cancellable(const Raw &raw) : raw_(&raw) {}
  const Raw &raw() const { return *raw_; }

  // Whether the caller has cancelled, or the deadline has passed.
  bool should_stop() const { return raw_->should_stop(raw_->context); }
  void check_cancelled() const {
    if (should_stop()) throw Error(TENON_CANCELLED, "cancelled");
  }
  // The time that was left when the call began, for a driver that takes a timeout.
  std::optional<std::chrono::nanoseconds> timeout() const {
    if (raw_->timeout_ns > uint64_t(INT64_MAX)) return std::nullopt;
    return std::chrono::nanoseconds(raw_->timeout_ns);
  }

 protected:
  const Raw *raw_;
};

// A request to compile a subgraph, or to make its workload.
class Request : public Cancellable<TenonCompile> {
 public:
  using Cancellable::Cancellable;

  Graph graph() const { return Graph(*raw_->graph); }
  // For `create_workload`: what `compile` gave, perhaps in another version or on another machine.
  Span<const uint8_t> compiled() const { return {raw_->compiled, size_t(raw_->compiled_size)}; }
  // From 0 to 1.
  void report_progress(float fraction) const { raw_->progress(raw_->context, fraction); }

  // Sets each block's offset, so that blocks that are needed at once do not overlap. Gives the
  // total size.
  uint64_t plan_memory(std::vector<TenonMemoryBlock> &blocks) const {
    uint64_t size = raw_->plan_memory(raw_->context, blocks.data(), uint32_t(blocks.size()));
    if (size == UINT64_MAX) throw Error(TENON_FAILED, "the working memory cannot be laid out");
    return size;
  }

  // Gives one layer to the next backend. Call it for each such layer, and then `refuse`: the host
  // asks again about the other layers. A host that is too old for this moves the whole subgraph.
  void hand_back(uint32_t layer, const std::string &reason) const {
    if (raw_->size < sizeof(TenonCompile2)) return;
    reinterpret_cast<const TenonCompile2 *>(raw_)->hand_back(raw_->context, &layer, 1,
                                                             reason.c_str());
  }
};

// A tensor in the backend's own memory, for a backend with `TENON_CAPABILITY_TENSOR_HANDLES`.
class Handle {
 public:
  virtual ~Handle() = default;
  // Copies the whole tensor to the host, densely.
  virtual void read(Span<uint8_t> to) = 0;
  virtual void write(Span<const uint8_t> from) = 0;
};

// One execution of a workload.
class Run : public Cancellable<TenonRun> {
 public:
  using Cancellable::Cancellable;

  // One buffer for each input and output of the subgraph.
  Span<const TenonBuffer> inputs() const { return {raw_->inputs, raw_->input_count}; }
  Span<const TenonBuffer> outputs() const { return {raw_->outputs, raw_->output_count}; }
  // This run's own memory, aligned to 64 bytes and not cleared.
  Span<uint8_t> scratch() const { return {raw_->scratch, size_t(raw_->scratch_size)}; }
  // With `TENON_CAPABILITY_FENCES`: the tickets that must finish before this run begins.
  Span<const uint64_t> fences() const { return {raw_->fences, raw_->fence_count}; }
};

// The handle in a run's buffer, as the class that the backend made it of.
template <class T>
T &handle_of(const TenonBuffer &buffer) {
  return static_cast<T &>(*static_cast<Handle *>(buffer.handle));
}

// ==== What a backend implements. Any thread may call, and several at once. ====

// A subgraph that is ready to run. Runs share it, so it keeps nothing from one to the next.
class Workload {
 public:
  virtual ~Workload() = default;
  // The host memory that each run needs for itself.
  virtual uint64_t scratch_size() const { return 0; }
  // The device memory that this workload has newly allocated.
  virtual uint64_t device_size() const { return 0; }

  // Computes the outputs. With `TENON_CAPABILITY_QUEUES`, override the next two instead.
  virtual void run(const Run &it) const { wait(it, submit(it)); }
  // Starts a run, and gives its ticket. The run's memory lasts until `wait`, but its lists do not.
  virtual uint64_t submit(const Run &) const { throw std::logic_error("override run or submit"); }
  // When this returns or throws, the device must have finished with the run's memory.
  virtual void wait(const Run &, uint64_t /* ticket */) const {}
};

// The backend's state for one network at every input shape, and so the place for packed weights.
// It outlives its workloads and handles.
class Network {
 public:
  virtual ~Network() = default;
  virtual std::unique_ptr<Workload> create_workload(const Request &request) = 0;

  // With `TENON_CAPABILITY_COMPILES`: the slow part, whose bytes the host stores.
  virtual std::vector<uint8_t> compile(const Request &) { refuse("it has no compiler"); }
  // With `TENON_CAPABILITY_TENSOR_HANDLES`.
  virtual std::unique_ptr<Handle> create_handle(Tensor) { refuse("it has no tensor handles"); }
  // With `import_sources`. After a refusal the host copies.
  virtual std::unique_ptr<Handle> import_memory(Tensor, const TenonExternalMemory &) {
    refuse("it imports no memory");
  }
  virtual void acquire_memory() {}
  virtual void release_memory() noexcept {}
};

// What the host knows of a backend before it starts one.
struct Info {
  // What users call the backend: ASCII letters, digits, `_` and `-`.
  const char *id;
  // Changing it makes cached bytes stale.
  const char *version;
  // Higher is asked first. `CpuAcc` has 100.
  int32_t priority;
  Span<const TenonOption> options = {};
  // `TENON_PLUGIN_*` bits.
  uint32_t flags = 0;
  // The ABI level that the backend was written for. The host offers it nothing newer.
  uint32_t level = 1;
};

// Each runtime in a process makes an instance, which outlives its networks. A derived class also
// needs a `static constexpr Info INFO`, and a constructor from `const Setup &`. If the device is
// absent, the constructor throws an `Error` with `TENON_UNAVAILABLE`.
class Backend {
 public:
  virtual ~Backend() = default;
  // The struct arrives zeroed. Whatever it points at must last as long as the instance.
  virtual void describe(TenonCapabilities &) const noexcept {}
  // Returns if the backend can run the layer, and calls `refuse` if it cannot.
  virtual void supports(Layer layer) const = 0;
  virtual std::unique_ptr<Network> create_network() = 0;
};

// ==== The table ====

// The object behind an entry's first argument. The host holds it as a pointer to the base class,
// so `T` is `Backend`, `Network`, `Workload` or `Handle`.
template <class T>
T &object(void *pointer) {
  return *static_cast<T *>(pointer);
}

namespace detail {

template <class T>
void destroy(void *pointer) noexcept {
  delete static_cast<T *>(pointer);
}

template <class T>
std::unique_ptr<T> non_null(std::unique_ptr<T> made) {
  if (!made) throw std::logic_error("the backend gave a null pointer");
  return made;
}

using Message = const TenonMessage *;

inline void fill(TenonCoreBlock &core) {
  core.supports = [](void *backend, const TenonGraph *graph, Message message) {
    return guard(message, [&] { object<Backend>(backend).supports(Graph(*graph).layer(0)); });
  };
  core.create_workload = [](void *network, const TenonCompile *request, TenonWorkload *result,
                            Message message) {
    return guard(message, [&] {
      auto made = non_null(object<Network>(network).create_workload(Request(*request)));
      result->scratch_size = made->scratch_size();
      result->device_size = made->device_size();
      result->object = made.release();
    });
  };
  core.run = [](void *workload, const TenonRun *run, Message message) {
    return guard(message, [&] { object<Workload>(workload).run(Run(*run)); });
  };
  core.destroy_workload = destroy<Workload>;
}

inline void fill(TenonNetworkBlock &network) {
  network.create_network = [](void *backend, uint64_t, void **result, Message message) {
    return guard(message, [&] {
      auto made = non_null(object<Backend>(backend).create_network());
      *result = made.release();
    });
  };
  network.destroy_network = destroy<Network>;
  network.acquire_memory = [](void *it, Message message) {
    return guard(message, [&] { object<Network>(it).acquire_memory(); });
  };
  network.release_memory = [](void *it) { object<Network>(it).release_memory(); };
}

inline void fill(TenonCompilerBlock &compiler) {
  compiler.compile = [](void *network, const TenonCompile *request, const TenonByteSink *sink,
                        Message message) {
    return guard(message, [&] {
      const std::vector<uint8_t> bytes = object<Network>(network).compile(Request(*request));
      if (!bytes.empty()) sink->append(sink->context, bytes.data(), bytes.size());
    });
  };
}

inline void fill(TenonQueueBlock &queue) {
  queue.submit = [](void *workload, const TenonRun *run, uint64_t *ticket, Message message) {
    return guard(message, [&] { *ticket = object<Workload>(workload).submit(Run(*run)); });
  };
  queue.wait = [](void *workload, const TenonRun *run, uint64_t ticket, Message message) {
    return guard(message, [&] { object<Workload>(workload).wait(Run(*run), ticket); });
  };
}

inline void fill(TenonHandleBlock &handles) {
  handles.create_handle = [](void *network, const TenonTensor *tensor, void **result,
                             Message message) {
    return guard(message, [&] {
      *result = non_null(object<Network>(network).create_handle(Tensor(*tensor))).release();
    });
  };
  handles.import_memory = [](void *network, const TenonTensor *tensor,
                             const TenonExternalMemory *memory, void **result, Message message) {
    return guard(message, [&] {
      *result =
          non_null(object<Network>(network).import_memory(Tensor(*tensor), *memory)).release();
    });
  };
  handles.destroy_handle = destroy<Handle>;
  handles.read = [](void *handle, uint8_t *data, uint64_t size, Message message) {
    return guard(message, [&] { object<Handle>(handle).read({data, size_t(size)}); });
  };
  handles.write = [](void *handle, const uint8_t *data, uint64_t size, Message message) {
    return guard(message, [&] { object<Handle>(handle).write({data, size_t(size)}); });
  };
}

}  // namespace detail

// The table of the backend `B`. The host calls an optional entry only if `describe` declares its
// capability. The rarer entries, such as `optimize_subgraph` and `map`, are left null: set those
// that you need, with `guard` and `object`.
template <class B>
TenonPlugin make_table() {
  TenonPlugin table{};
  table.magic = TENON_MAGIC;
  table.size = sizeof table;
  table.level = B::INFO.level;
  table.core.id = B::INFO.id;
  table.core.version = B::INFO.version;
  table.instance.priority = B::INFO.priority;
  table.instance.flags = B::INFO.flags;
  table.instance.options = B::INFO.options.data();
  table.instance.option_count = uint32_t(B::INFO.options.size());
  table.instance.create = [](const TenonSetup *setup, void **result, detail::Message message) {
    return guard(message,
                 [&] { *result = static_cast<Backend *>(new B(Setup(*setup, B::INFO.options))); });
  };
  table.instance.destroy = detail::destroy<Backend>;
  table.instance.describe = [](void *backend, TenonCapabilities *capabilities) {
    object<Backend>(backend).describe(*capabilities);
  };
  detail::fill(table.core);
  detail::fill(table.network);
  detail::fill(table.compiler);
  detail::fill(table.queue);
  detail::fill(table.handles);
  return table;
}

}  // namespace tenon::plugin

#endif
