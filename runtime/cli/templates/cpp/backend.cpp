// {{id}}: a Tenon backend that computes in float32 on the CPU.
//
// The host asks `supports` about each layer, gives connected layers to `create_workload`, and then
// calls `run`, perhaps from many threads at once. To refuse or to fail, throw.

#include <functional>

#include "tenon_plugin.hpp"

using namespace tenon::plugin;

namespace {

// ---- Kernels ----

// Computes one layer. It holds copies of what it needs, since a graph is only lent for one call.
using Kernel = std::function<void(Host host, const float *const *inputs, float *output)>;
constexpr size_t MOST_INPUTS = 3;

// Unlike fmin and fmax, this keeps a NaN.
float within(Bounds bounds, float value) {
  return value < bounds.min ? bounds.min : value > bounds.max ? bounds.max : value;
}

Kernel clamp(Layer layer) {
  const Bounds bounds = layer.as<Clamp>().bounds;
  const uint64_t count = layer.output().element_count();
  return [=](Host, const float *const *inputs, float *output) {
    for (uint64_t i = 0; i < count; i++) output[i] = within(bounds, inputs[0][i]);
  };
}

struct Image {
  int64_t count, height, width, channels;

  // The host has checked every shape.
  explicit Image(Span<const uint64_t> shape)
      : count(shape[0]), height(shape[1]), width(shape[2]), channels(shape[3]) {}
  int64_t at(int64_t image, int64_t y, int64_t x) const {
    return ((image * height + y) * width + x) * channels;
  }
};

Kernel convolution(Layer layer) {
  // Each attribute must be handled or refused. The output's shape accounts for `pads_after`.
  const Conv2d conv = layer.as<Conv2d>();
  refuse_unless(conv.groups == 1, "it has no grouped convolution");
  const Image in(layer.input(0).shape()), filters(layer.input(1).shape()),
      out(layer.output().shape());
  const bool has_bias = layer.inputs().size() == 3;

  auto sum = [=](const float *const *inputs, int64_t image, int64_t y, int64_t x, int64_t filter) {
    float total = has_bias ? inputs[2][filter] : 0;
    for (int64_t i = 0; i < filters.height; i++) {
      for (int64_t j = 0; j < filters.width; j++) {
        const int64_t row = y * conv.strides[0] + i * conv.dilations[0] - conv.pads_before[0];
        const int64_t column = x * conv.strides[1] + j * conv.dilations[1] - conv.pads_before[1];
        if (row < 0 || row >= in.height || column < 0 || column >= in.width) continue;
        const float *pixel = inputs[0] + in.at(image, row, column);
        const float *weights = inputs[1] + filters.at(filter, i, j);
        for (int64_t c = 0; c < in.channels; c++) total += pixel[c] * weights[c];
      }
    }
    return total;
  };
  return [=](Host host, const float *const *inputs, float *output) {
    // One task for each row of the output, on the host's threads.
    host.parallel_for(out.count * out.height, [&](int64_t row, uint32_t /* worker */) {
      const int64_t image = row / out.height, y = row % out.height;
      for (int64_t x = 0; x < out.width; x++) {
        for (int64_t o = 0; o < out.channels; o++) {
          output[out.at(image, y, x) + o] = within(conv.activation, sum(inputs, image, y, x, o));
        }
      }
    });
  };
}

Kernel float_kernel(Layer layer) {
  switch (layer.kind()) {
    case Kind::Clamp: return clamp(layer);
    case Kind::Conv2d: return convolution(layer);
    default: refuse(std::string("it has no kernel for ") + name(layer.kind()));
  }
}

// Serves both `supports` and `create_workload`, which therefore cannot disagree.
Kernel kernel_for(Layer layer) {
  Kernel kernel = float_kernel(layer);
  for (size_t i = 0; i < layer.inputs().size(); i++) {
    const DataType type = layer.input(i).data_type();
    if (type != DataType::Float32) refuse(std::string("it takes float32, not ") + name(type));
  }
  return kernel;
}

// ---- A subgraph: its kernels one after another. Runs share it, so it never changes. ----

class Sequence : public Workload {
 public:
  Sequence(Host host, const Request &request)
      : host_(host), places_(request.graph().tensor_count()) {
    const Graph graph = request.graph();
    for (uint32_t id = 0; id < graph.tensor_count(); id++) {
      // A constant's data stays valid for as long as the workload lives.
      const Tensor tensor = graph.tensor(id);
      if (tensor.is_constant()) places_[id] = {Place::Constant, 0, tensor.constant<float>().data()};
    }
    for (size_t i = 0; i < graph.inputs().size(); i++)
      places_[graph.inputs()[i]] = {Place::Input, i};
    for (size_t i = 0; i < graph.outputs().size(); i++)
      places_[graph.outputs()[i]] = {Place::Output, i};

    // The other tensors lie in the run's scratch. Those that are not needed at once share memory.
    std::vector<TenonMemoryBlock> blocks(graph.tensor_count());
    for (uint32_t step = 0; step < graph.layer_count(); step++) {
      const Layer layer = graph.layer(step);
      host.log(TENON_LOG_DEBUG, to_string(layer));
      const uint32_t output = layer.outputs()[0];
      steps_.push_back({kernel_for(layer), {layer.inputs().begin(), layer.inputs().end()}, output});
      for (uint32_t input : layer.inputs()) blocks[input].last_step = step;
      if (places_[output].kind == Place::Scratch) {
        blocks[output] = {layer.output().element_count() * sizeof(float), 0, step, step};
      }
    }
    scratch_size_ = request.plan_memory(blocks);
    for (size_t id = 0; id < blocks.size(); id++) {
      if (places_[id].kind == Place::Scratch) places_[id].at = blocks[id].offset;
    }
  }

  uint64_t scratch_size() const override { return scratch_size_; }

  void run(const Run &run) const override {
    for (const Step &step : steps_) {
      run.check_cancelled();
      const float *inputs[MOST_INPUTS] = {};
      for (size_t i = 0; i < step.inputs.size(); i++) inputs[i] = locate(step.inputs[i], run);
      step.kernel(host_, inputs, locate(step.output, run));
    }
  }

 private:
  struct Step {
    Kernel kernel;
    std::vector<uint32_t> inputs;
    uint32_t output;
  };

  // Where a tensor is during a run.
  struct Place {
    enum { Scratch, Input, Output, Constant } kind = Scratch;
    // The offset in the scratch, or the index of the buffer.
    uint64_t at = 0;
    const float *constant = nullptr;
  };

  float *locate(uint32_t tensor, const Run &run) const {
    const Place &place = places_[tensor];
    switch (place.kind) {
      case Place::Input: return reinterpret_cast<float *>(run.inputs()[place.at].data);
      case Place::Output: return reinterpret_cast<float *>(run.outputs()[place.at].data);
      case Place::Constant: return const_cast<float *>(place.constant);
      default: return reinterpret_cast<float *>(run.scratch().data() + place.at);
    }
  }

  Host host_;
  std::vector<Place> places_;
  std::vector<Step> steps_;
  uint64_t scratch_size_;
};

// ---- The backend: each runtime makes its own, so nothing that changes is static ----

// One network at every input shape. Packed weights would be kept here, by their constants' ids.
class CpuNetwork : public Network {
 public:
  explicit CpuNetwork(Host host) : host_(host) {}
  std::unique_ptr<Workload> create_workload(const Request &request) override {
    return std::make_unique<Sequence>(host_, request);
  }

 private:
  Host host_;
};

class CpuBackend : public Backend {
 public:
  // The id, the version, and a priority above CpuAcc's 100, so that this backend is asked first.
  static constexpr Info INFO{"{{id}}", "0.1.0", 200};

  explicit CpuBackend(const Setup &setup) : host_(setup.host()) {}
  void supports(Layer layer) const override { kernel_for(layer); }
  std::unique_ptr<Network> create_network() override { return std::make_unique<CpuNetwork>(host_); }

 private:
  Host host_;
};

}  // namespace

const TenonPlugin *tenon_plugin_entry(uint32_t /* host_level */) {
  static const TenonPlugin table = make_table<CpuBackend>();
  return &table;
}
