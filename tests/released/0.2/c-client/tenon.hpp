// libtenon for C++17: handles that free themselves, and exceptions in place of statuses.
//
// Each method calls the function of the same name in tenon.h, which says what it does and which
// threads may call it. Handles can be moved but not copied, and may be destroyed in any order.
// What a method returns points into its handle, and lives as long as the pointer that tenon.h gives.
// So such a method cannot be called on a temporary.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef TENON_HPP
#define TENON_HPP

#include <chrono>
#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tenon.h"

namespace tenon {

// A call of libtenon has failed.
class Error : public std::runtime_error {
 public:
  Error(tenon_status status, const char *message) : std::runtime_error(message), status_(status) {}

  // One of `TENON_ERROR_*`.
  tenon_status status() const noexcept { return status_; }

 private:
  tenon_status status_;
};

// Throws this thread's last error, unless `status` is `TENON_OK`.
inline void check(tenon_status status) {
  if (status != TENON_OK) throw Error(status, tenon_last_error());
}

// Texts of the form "name=value".
using Settings = std::vector<std::string>;

// Where a tensor lies in memory that is registered.
struct Layout {
  // One of `TENON_DATA_TYPE_*`.
  uint32_t data_type = 0;
  std::vector<int64_t> shape = {};
  size_t offset = 0;
  // In bytes, for each axis. Empty for dense row-major order.
  std::vector<size_t> strides = {};
};

namespace detail {

// Not a `unique_ptr`, which may be null while its deleter waits for a callback that uses it.
template <class T, void (*destroy)(T *)>
class Handle {
 public:
  Handle() noexcept = default;
  // Takes over a handle from tenon.h.
  explicit Handle(T *handle) noexcept : handle_(handle) {}
  Handle(Handle &&other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Handle() { destroy(handle_); }

  Handle &operator=(Handle &&other) noexcept {
    if (this != &other) {
      destroy(handle_);
      handle_ = std::exchange(other.handle_, nullptr);
    }
    return *this;
  }

  // For calls of tenon.h. It is null after a move, and every method then throws.
  T *get() const noexcept { return handle_; }

 private:
  T *handle_ = nullptr;
};

// Calls a function whose last argument points at its result.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

// Copies a list that is given by a count and an index.
template <class Owner, class Item>
std::vector<Item> list(const Owner *owner, tenon_status (*count)(const Owner *, size_t *),
                       tenon_status (*item)(const Owner *, size_t, const Item **)) {
  std::vector<Item> items(get<size_t>(count, owner));
  for (size_t i = 0; i < items.size(); i++) items[i] = *get<const Item *>(item, owner, i);
  return items;
}

inline std::vector<const char *> texts(const Settings &settings) {
  std::vector<const char *> texts;
  for (const std::string &setting : settings) texts.push_back(setting.c_str());
  texts.push_back(nullptr);
  return texts;
}

inline tenon_layout layout(const Layout &layout) {
  const auto &[data_type, shape, offset, strides] = layout;
  if (!strides.empty() && strides.size() != shape.size()) {
    throw Error(TENON_ERROR_ARGUMENT, "a layout needs a stride for each axis, or none");
  }
  const size_t *steps = strides.empty() ? nullptr : strides.data();
  return {data_type, static_cast<int32_t>(shape.size()), shape.data(), steps, offset};
}

// Every duration converts to this without overflow, even `hours::max()`.
using Duration = std::chrono::duration<double, std::nano>;

// A time that has already passed, such as a late frame's `deadline - now`, counts as 0.
inline uint64_t nanoseconds(Duration time) {
  if (time >= std::chrono::nanoseconds::max()) return TENON_NO_TIMEOUT;
  return time > Duration::zero() ? static_cast<uint64_t>(time.count()) : 0;
}

}  // namespace detail

// A tensor in the caller's memory, which `Network` has registered.
class SharedBuffer : public detail::Handle<tenon_shared_buffer, tenon_shared_buffer_destroy> {
 public:
  using Handle::Handle;
};

// What a network does at one set of input shapes.
class Plan : public detail::Handle<tenon_plan, tenon_plan_destroy> {
 public:
  using Handle::Handle;

  std::vector<tenon_layer> layers() const && = delete;
  std::vector<tenon_layer> layers() const & {
    return detail::list(get(), tenon_plan_layer_count, tenon_plan_layer);
  }

  const tenon_tensor &output(size_t index) const && = delete;
  const tenon_tensor &output(size_t index) const & {
    return *detail::get<const tenon_tensor *>(tenon_plan_output, get(), index);
  }
};

// A sequence of runs of a network, one at a time.
class Session : public detail::Handle<tenon_session, tenon_session_destroy> {
 public:
  using Handle::Handle;

  // Is given the status of a started run. It may let an `Error` with `TENON_ERROR_CANCELLED` out, which
  // `start` throws while the session is being destroyed. Any other exception terminates the program.
  using Callback = std::function<void(tenon_status)>;

  void run(const std::vector<tenon_tensor> &inputs) {
    check(tenon_session_run(get(), inputs.data(), inputs.size()));
  }

  void run_into(const std::vector<tenon_tensor> &inputs, const std::vector<tenon_buffer> &outputs) {
    check(tenon_session_run_into(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }

  const tenon_tensor &output(size_t index) const && = delete;
  const tenon_tensor &output(size_t index) const & {
    return *detail::get<const tenon_tensor *>(tenon_session_output, get(), index);
  }

  // An empty `SharedBuffer` unbinds the input or output.
  void bind_input(size_t index, const SharedBuffer &buffer) {
    check(tenon_session_bind_input(get(), index, buffer.get()));
  }

  void bind_output(size_t index, const SharedBuffer &buffer) {
    check(tenon_session_bind_output(get(), index, buffer.get()));
  }

  void run_bound() { check(tenon_session_run_bound(get())); }

  void start(Callback callback = {}) {
    if (!callback) return check(tenon_session_start(get(), nullptr, nullptr));
    auto context = std::make_unique<Callback>(std::move(callback));
    check(tenon_session_start(get(), call_once, context.get()));
    static_cast<void>(context.release());
  }

  // Throws if the run has failed.
  void wait() { check(tenon_session_wait(get(), TENON_NO_TIMEOUT)); }

  // Likewise, and says whether the run has ended in time.
  [[nodiscard]] bool wait_for(detail::Duration timeout) {
    const tenon_status status = tenon_session_wait(get(), detail::nanoseconds(timeout));
    if (status != TENON_ERROR_IN_USE) check(status);
    return status == TENON_OK;
  }

  void cancel() { check(tenon_session_cancel(get())); }

  void set_priority(int32_t priority) { check(tenon_session_set_priority(get(), priority)); }

  // `nanoseconds::max()`, or anything longer, means no timeout.
  void set_timeout(detail::Duration timeout) {
    check(tenon_session_set_timeout(get(), detail::nanoseconds(timeout)));
  }

  void set_profiling(bool enabled) { check(tenon_session_set_profiling(get(), enabled)); }

  std::vector<tenon_event> events() const && = delete;
  std::vector<tenon_event> events() const & {
    return detail::list(get(), tenon_session_event_count, tenon_session_event);
  }

  void reset() { check(tenon_session_reset(get())); }

  size_t cache_length() const { return detail::get<size_t>(tenon_session_cache_length, get()); }

  void truncate_cache(size_t length) { check(tenon_session_truncate_cache(get(), length)); }

 private:
  static void call_once(void *context, tenon_status status) noexcept {
    const std::unique_ptr<Callback> callback(static_cast<Callback *>(context));
    try {
      (*callback)(status);
    } catch (const Error &error) {
      if (error.status() != TENON_ERROR_CANCELLED) std::terminate();
    }
  }
};

// A model that is ready to run.
class Network : public detail::Handle<tenon_network, tenon_network_destroy> {
 public:
  using Handle::Handle;

  std::vector<tenon_port> inputs() const && = delete;
  std::vector<tenon_port> inputs() const & {
    return detail::list(get(), tenon_network_input_count, tenon_network_input);
  }

  std::vector<tenon_port> outputs() const && = delete;
  std::vector<tenon_port> outputs() const & {
    return detail::list(get(), tenon_network_output_count, tenon_network_output);
  }

  std::vector<tenon_fallback> fallbacks() const && = delete;
  std::vector<tenon_fallback> fallbacks() const & {
    return detail::list(get(), tenon_network_fallback_count, tenon_network_fallback);
  }

  void prepare(const std::vector<tenon_tensor> &inputs) const {
    check(tenon_network_prepare(get(), inputs.data(), inputs.size()));
  }

  Plan plan(const std::vector<tenon_tensor> &inputs = {}) const {
    return Plan(detail::get<tenon_plan *>(tenon_network_plan, get(), inputs.data(), inputs.size()));
  }

  SharedBuffer register_descriptor(const Layout &layout, int descriptor) const {
    const tenon_layout plain = detail::layout(layout);
    return SharedBuffer(
        detail::get<tenon_shared_buffer *>(tenon_network_register_descriptor, get(), &plain, descriptor));
  }

  // `owner` is kept until libtenon has finished with the memory.
  SharedBuffer register_memory(const Layout &layout, void *data, size_t size,
                               std::shared_ptr<void> owner = {}) const {
    using Owner = std::shared_ptr<void>;
    const tenon_layout plain = detail::layout(layout);
    const tenon_release_callback release = [](void *kept) { delete static_cast<Owner *>(kept); };
    auto kept = std::make_unique<Owner>(std::move(owner));
    SharedBuffer buffer(detail::get<tenon_shared_buffer *>(tenon_network_register_memory, get(), &plain,
                                                           data, size, release, kept.get()));
    static_cast<void>(kept.release());
    return buffer;
  }

  void release_memory() const { check(tenon_network_release_memory(get())); }

  Session session() const { return Session(detail::get<tenon_session *>(tenon_session_create, get())); }
};

// Backends and threads, which networks share.
class Runtime : public detail::Handle<tenon_runtime, tenon_runtime_destroy> {
 public:
  explicit Runtime(const Settings &settings = {})
      : Handle(detail::get<tenon_runtime *>(tenon_runtime_create, detail::texts(settings).data())) {}

  // Without this, a list of two texts would be taken for a pair of iterators.
  explicit Runtime(std::initializer_list<std::string> settings) : Runtime(Settings(settings)) {}

  std::vector<tenon_backend> backends() const && = delete;
  std::vector<tenon_backend> backends() const & {
    return detail::list(get(), tenon_runtime_backend_count, tenon_runtime_backend);
  }

  std::vector<tenon_skipped> skipped() const && = delete;
  std::vector<tenon_skipped> skipped() const & {
    return detail::list(get(), tenon_runtime_skipped_count, tenon_runtime_skipped);
  }

  Network load(const std::string &path, const Settings &settings = {}) const {
    return Network(detail::get<tenon_network *>(tenon_network_load, get(), path.c_str(),
                                                detail::texts(settings).data()));
  }

  Network load_bytes(const void *data, size_t size, const Settings &settings = {}) const {
    return Network(detail::get<tenon_network *>(tenon_network_load_bytes, get(), data, size,
                                                detail::texts(settings).data()));
  }
};

}  // namespace tenon

#endif  // TENON_HPP
