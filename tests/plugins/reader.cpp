// Reader: refuses every layer, and gives as the reason all that the C++ SDK has read of it. A
// custom layer names an exception to throw instead.

#include "tenon_plugin.hpp"

using namespace tenon::plugin;

namespace {

std::string quantization_of(Tensor tensor) {
  const Quantization it = tensor.quantization();
  std::string text = it.is_quantized ? " axis " + std::to_string(it.axis) : "";
  for (size_t i = 0; i < it.count; i++) {
    text += " " + detail::text(it.scale(i)) + "@" + std::to_string(it.zero_point(i));
  }
  return text;
}

class Reader : public Backend {
 public:
  static constexpr Info INFO{"Reader", "1", 10};

  // The tests that call the table themselves lend no services.
  explicit Reader(const Setup &setup) : services_(setup.raw().services) {}

  void supports(Layer layer) const override {
    if (layer.kind() == Kind::Custom) misbehave(layer, layer.as<Custom>().operator_name);
    std::string text = to_string(layer);
    for (size_t i = 0; i < layer.inputs().size(); i++) {
      text += "; " + to_string(layer.input(i)) + quantization_of(layer.input(i));
    }
    refuse(text);
  }

  std::unique_ptr<Network> create_network() override { return std::make_unique<Idle>(); }

 private:
  struct Idle : Network {
    std::unique_ptr<Workload> create_workload(const Request &) override { return nullptr; }
  };

  void misbehave(Layer layer, std::string_view how) const {
    if (how == "busy") throw Error(TENON_BUSY, "try later");
    if (how == "ok") throw Error(TENON_OK, "no error at all");
    if (how == "memory") throw std::bad_alloc();
    if (how == "standard") throw std::runtime_error("the driver's words");
    if (how == "integer") throw 7;
    if (how == "kind") layer.as<Conv2d>();
    if (how == "task") {
      Host(*services_).parallel_for(1000, [](uint64_t index, uint32_t) {
        if (index == 900) refuse("task 900 threw");
      });
    }
  }

  const TenonServices *services_;
};

}  // namespace

const TenonPlugin *tenon_plugin_entry(uint32_t) {
  static const TenonPlugin table = make_table<Reader>();
  return &table;
}
