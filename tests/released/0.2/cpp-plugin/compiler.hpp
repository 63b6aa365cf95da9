// Turns Tenon's layers into the device's commands. It needs no device.

#pragma once

#include "driver.hpp"
#include "tenon_plugin.hpp"

namespace compiler {

// What differs between the devices of the family.
struct Target {
  // The most weights that one output channel may have.
  uint64_t filter_size;
};

// A compiled subgraph. It has its own copy of the weights, and so needs nothing from the graph.
struct Program {
  std::vector<driver::Command> commands;
  std::vector<uint8_t> constants;
  uint64_t working_size = 0;

  std::vector<uint8_t> to_blob() const;
  // Throws `TENON_STALE` if the blob has another format.
  static Program from_blob(tenon::plugin::Span<const uint8_t> blob);
};

// Refuses a layer whose types, shapes or attributes the target cannot take. It reads no weights,
// since it is called for every layer at every new shape.
void check(tenon::plugin::Layer layer, const Target &target);

// Hands back the layers whose weights turn out not to suit the device.
Program compile(const tenon::plugin::Request &request, const Target &target);

}  // namespace compiler
