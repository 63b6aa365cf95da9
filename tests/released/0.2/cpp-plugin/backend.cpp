// Npu: joins Tenon to an int8 accelerator that has its own memory, a compiler and a queue.
//
// The host asks `supports` about each layer. It gives connected layers to `compile`, stores the
// blob, and passes the blob to `create_workload`, perhaps on another machine. For each inference it
// fills tensor handles, and calls `submit` and then `wait`. To refuse or to fail, throw.

#include "compiler.hpp"
#include "driver.hpp"
#include "tenon_plugin.hpp"

using namespace tenon::plugin;

namespace {

// What a backend shares with its networks and workloads, all of which it outlives.
struct Context {
  compiler::Target target;
  std::chrono::microseconds poll;
  // Null in an instance that only compiles.
  std::unique_ptr<driver::Device> opened;

  driver::Device &device() const {
    if (!opened) throw Error(TENON_UNAVAILABLE, "this instance only compiles");
    return *opened;
  }
};

// A tensor that the device can address: in its own memory, or imported.
struct DeviceTensor : Handle {
  explicit DeviceTensor(std::unique_ptr<driver::Buffer> it) : buffer(std::move(it)) {}
  void read(Span<uint8_t> to) override { buffer->read(to.data(), to.size()); }
  void write(Span<const uint8_t> from) override { buffer->write(from.data(), from.size()); }

  std::unique_ptr<driver::Buffer> buffer;
};

// A program that has been loaded onto the device.
class LoadedProgram : public Workload {
 public:
  LoadedProgram(const Context &context, compiler::Program program)
      : context_(context),
        commands_(std::move(program.commands)),
        constants_(context.device().allocate(program.constants.size())),
        working_(context.device().allocate(program.working_size)),
        device_size_(program.constants.size() + program.working_size) {
    constants_->write(program.constants.data(), program.constants.size());
  }

  uint64_t device_size() const override { return device_size_; }

  // The device runs one job at a time, in order. So runs can share the working memory, and every
  // fence is honoured without being read. With several queues, wait for `run.fences()` first.
  uint64_t submit(const Run &run) const override {
    run.check_cancelled();
    std::vector<driver::Buffer *> buffers{constants_.get(), working_.get()};
    for (Span<const TenonBuffer> ports : {run.inputs(), run.outputs()}) {
      for (const TenonBuffer &port : ports)
        buffers.push_back(handle_of<DeviceTensor>(port).buffer.get());
    }
    return context_.device().submit(commands_, std::move(buffers));
  }

  void wait(const Run &run, uint64_t ticket) const override {
    while (!context_.device().wait(ticket, context_.poll)) {
      if (!run.should_stop()) continue;
      // The host may free the buffers once this returns, so the device must have left them.
      context_.device().abort(ticket);
      throw Error(TENON_CANCELLED, "cancelled");
    }
  }

 private:
  const Context &context_;
  std::vector<driver::Command> commands_;
  std::unique_ptr<driver::Buffer> constants_, working_;
  uint64_t device_size_;
};

class NpuNetwork : public Network {
 public:
  explicit NpuNetwork(const Context &context) : context_(context) {}

  std::vector<uint8_t> compile(const Request &request) override {
    return compiler::compile(request, context_.target).to_blob();
  }

  std::unique_ptr<Workload> create_workload(const Request &request) override {
    return std::make_unique<LoadedProgram>(context_,
                                           compiler::Program::from_blob(request.compiled()));
  }

  // Every tensor here is int8, so it has as many bytes as elements.
  std::unique_ptr<Handle> create_handle(Tensor tensor) override {
    return std::make_unique<DeviceTensor>(context_.device().allocate(tensor.element_count()));
  }

  // Such as a camera's frame. The tensor begins at `offset`, not at the start of the memory.
  std::unique_ptr<Handle> import_memory(Tensor tensor, const TenonExternalMemory &memory) override {
    refuse_unless(!memory.strides, "the device reads only dense tensors");
    driver::Device &device = context_.device();
    const size_t size = tensor.element_count();
    auto buffer = memory.source == TENON_SOURCE_FILE_DESCRIPTOR
                      ? device.import_descriptor(memory.file_descriptor, memory.offset, size)
                      : device.import_pointer(memory.pointer + memory.offset, size);
    refuse_unless(buffer != nullptr, "the device cannot reach that memory");
    return std::make_unique<DeviceTensor>(std::move(buffer));
  }

 private:
  const Context &context_;
};

constexpr TenonOption OPTIONS[] = {
    {"target", "The device to compile for", "large", "small|large", TENON_OPTION_TEXT},
    {"poll_us", "How often a wait looks at the deadline, in microseconds", "1000", nullptr,
     TENON_OPTION_INTEGER},
};

constexpr TenonProperty PROPERTIES[] = {
    // Fewer layers than this are not worth the trip to the device.
    {"min_subgraph_size", "3"},
    // A blob stays good whatever these options are.
    {"run_time_options", "poll_us"},
    // `create_workload` reads only the blob, so a compiled file need not hold the weights twice.
    {"self_contained_bytes", "true"},
};

class NpuBackend : public Backend {
 public:
  // The id, the version, and a priority above CpuAcc's 100, so that this backend is asked first.
  static constexpr Info INFO{"Npu", "0.1.0", 200, OPTIONS, 0, 2};

  explicit NpuBackend(const Setup &setup) {
    const std::string target = setup.option("target").text;
    const int64_t poll = setup.option("poll_us").integer;
    if (poll < 1 || poll > 1'000'000)
      throw Error(TENON_FAILED, "poll_us must be from 1 to 1000000");
    context_.target.filter_size = target == "small" ? 1024 : 65536;
    context_.poll = std::chrono::microseconds(poll);
    // It names all that a blob depends on, and is the same whether or not the device is here.
    fingerprint_ = "simulator-" + target;

    if (setup.compile_only()) return;
    context_.opened = driver::Device::open();
    if (!context_.opened) throw Error(TENON_UNAVAILABLE, "there is no device");
  }

  void describe(TenonCapabilities &has) const noexcept override {
    has.flags = TENON_CAPABILITY_TENSOR_HANDLES | TENON_CAPABILITY_COMPILES |
                TENON_CAPABILITY_QUEUES | TENON_CAPABILITY_FENCES |
                // Only the compiler reads weights, so the host need not keep them in memory.
                TENON_CAPABILITY_LOADS_CONSTANTS;
    has.import_sources = TENON_SOURCE_HOST_POINTER | TENON_SOURCE_FILE_DESCRIPTOR;
    has.concurrent_runs = driver::QUEUE_DEPTH;
    has.memory_budget = driver::MEMORY_SIZE;
    has.fingerprint = fingerprint_.c_str();
    has.properties = PROPERTIES;
    has.property_count = std::size(PROPERTIES);
  }

  void supports(Layer layer) const override { compiler::check(layer, context_.target); }
  std::unique_ptr<Network> create_network() override {
    return std::make_unique<NpuNetwork>(context_);
  }

 private:
  Context context_;
  std::string fingerprint_;
};

}  // namespace

const TenonPlugin *tenon_plugin_entry(uint32_t /* host_level */) {
  static const TenonPlugin table = make_table<NpuBackend>();
  return &table;
}
