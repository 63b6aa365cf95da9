#include "compiler.hpp"

#include <cmath>
#include <cstring>

using namespace tenon::plugin;
using driver::Axis, driver::Channel, driver::Command, driver::Opcode, driver::Operand;

namespace compiler {
namespace {

// ---- Quantization ----

driver::Multiplier to_multiplier(double real) {
  // A greater factor saturates every result but zero, just as this one does.
  int exponent;
  const double significand = std::frexp(std::min(real, 0x1p29), &exponent);
  // Below 2^-32, every sum of 32 bits rounds to zero. Real models have such channels.
  if (exponent < -31) return {0, 1};
  return {int32_t(std::min(std::round(significand * 0x1p31), 0x1p31 - 1)), 31 - exponent};
}

// An activation's limits are real numbers, and the device clamps stored integers.
int64_t stored_limit(float limit, Quantization output) {
  const float steps = std::round(limit / output.scale());
  return int64_t(std::clamp(steps + output.zero_point(), -128.0f, 127.0f));
}

// The output's steps in one step of an input.
double ratio(Layer layer, size_t input) {
  return double(layer.input(input).quantization().scale()) / layer.output().quantization().scale();
}

// ---- From a layer to a command without operands. Each attribute is used or refused. ----

void check_data(Tensor tensor) {
  const DataType type = tensor.data_type();
  if (type != DataType::Int8) refuse(std::string("it takes int8, not ") + name(type));
  refuse_unless(tensor.quantization().is_uniform(), "a tensor must have one scale");
  refuse_unless(tensor.element_count() > 0, "a tensor is empty");
}

bool has_zero_points(Tensor tensor) { return tensor.quantization().zero_points.count > 0; }

void check_weights(Layer layer, const Command &command, const Target &target) {
  const Tensor weights = layer.input(1);
  refuse_unless(
      weights.is_constant() && weights.data_type() == DataType::Int8 && !has_zero_points(weights),
      "the weights must be constant int8, with zero points of 0");
  const uint64_t filter_size = weights.element_count() / uint64_t(command.output_channels);
  refuse_unless(filter_size <= target.filter_size, "a filter is too large for this target");
  if (layer.inputs().size() < 3) return;
  const Tensor bias = layer.input(2);
  refuse_unless(bias.is_constant() && bias.data_type() == DataType::Int32 && !has_zero_points(bias),
                "the bias must be constant int32, with zero points of 0");
}

Command begin(Opcode opcode, Layer layer, Bounds activation) {
  check_data(layer.input(0));
  check_data(layer.output());
  Command command{};
  command.opcode = opcode;
  command.min = stored_limit(activation.min, layer.output().quantization());
  command.max = stored_limit(activation.max, layer.output().quantization());
  return command;
}

// Convolutions and pools give their geometry the same names.
template <class Descriptor>
Command sliding(Opcode opcode, Layer layer, const Descriptor &it, std::array<int64_t, 2> window) {
  Command command = begin(opcode, layer, it.activation);
  const Span<const uint64_t> in = layer.input(0).shape(), out = layer.output().shape();
  auto axis = [&](size_t i) {
    return Axis{int64_t(in[i + 1]), int64_t(out[i + 1]), window[i],       it.strides[i],
                it.dilations[i],    it.pads_before[i],   it.pads_after[i]};
  };
  command.images = in[0];
  command.input_channels = in[3];
  command.output_channels = out[3];
  command.rows = axis(0);
  command.columns = axis(1);
  return command;
}

// A command without windows, which takes the last axis for the channels.
Command flat(Opcode opcode, Layer layer, Bounds activation) {
  Command command = begin(opcode, layer, activation);
  const Span<const uint64_t> out = layer.output().shape();
  command.output_channels = out.empty() ? 1 : out[out.size() - 1];
  command.images = layer.output().element_count() / command.output_channels;
  command.input_channels = layer.input(0).element_count() / command.images;
  return command;
}

template <class Descriptor>
Command convolution(Layer layer, const Descriptor &conv, int64_t groups) {
  const Span<const uint64_t> weights = layer.input(1).shape();
  Command command =
      sliding(Opcode::Convolve, layer, conv, {int64_t(weights[1]), int64_t(weights[2])});
  command.groups = groups;
  return command;
}

Command pool(Layer layer) {
  const Pool2d pool = layer.as<Pool2d>();
  if (pool.function == PoolFunction::L2)
    refuse(std::string("it has no pool ") + name(pool.function));
  refuse_unless(pool.window[0] <= 256 && pool.window[1] <= 256, "a window is longer than 256");
  // The output's shape accounts for `ceil_mode`.
  const Opcode opcode = pool.function == PoolFunction::Max ? Opcode::MaxPool : Opcode::AveragePool;
  Command command = sliding(opcode, layer, pool, pool.window);
  command.count_padding = pool.count_padding;
  return command;
}

Command addition(Layer layer) {
  const Binary binary = layer.as<Binary>();
  if (binary.function != BinaryFunction::Add)
    refuse(std::string("it has no ") + name(binary.function));
  const Command command = flat(Opcode::Add, layer, binary.activation);
  check_data(layer.input(1));
  refuse_unless(layer.input(0).shape() == layer.input(1).shape(), "it does not broadcast");
  refuse_unless(ratio(layer, 0) <= 1024 && ratio(layer, 1) <= 1024,
                "the output's scale is too fine");
  return command;
}

Command translate(Layer layer) {
  switch (layer.kind()) {
    case Kind::Conv2d: return convolution(layer, layer.as<Conv2d>(), layer.as<Conv2d>().groups);
    case Kind::DepthwiseConv2d:
      return convolution(layer, layer.as<DepthwiseConv2d>(), layer.input(0).shape()[3]);
    case Kind::FullyConnected:
      return flat(Opcode::Convolve, layer, layer.as<FullyConnected>().activation);
    case Kind::Pool2d: return pool(layer);
    case Kind::Binary: return addition(layer);
    case Kind::Reshape: return flat(Opcode::Copy, layer, {-INFINITY, INFINITY});
    default: refuse(std::string("it has no command for ") + name(layer.kind()));
  }
}

// Serves both `check` and `compile`, which therefore cannot disagree.
Command command_for(Layer layer, const Target &target) {
  const Command command = translate(layer);
  if (command.opcode == Opcode::Convolve) check_weights(layer, command, target);
  return command;
}

// ---- Constants ----

// Appends the values' bytes, and gives their offset.
template <class T>
int64_t append(std::vector<uint8_t> &bytes, const T *values, size_t count) {
  static_assert(std::has_unique_object_representations_v<T>, "padding would make blobs differ");
  const size_t offset = bytes.size();
  bytes.resize(offset + count * sizeof(T));
  std::copy_n(reinterpret_cast<const uint8_t *>(values), count * sizeof(T), bytes.begin() + offset);
  return offset;
}

// Stores a layer's filters and its table. Fails if some input would overflow a sum's 32 bits, which
// only the weights' values can tell.
bool pack_weights(Layer layer, Command &command, std::vector<uint8_t> &constants) {
  const std::shared_ptr<const int8_t> weights = layer.input(1).load<int8_t>();
  const auto bias = layer.inputs().size() == 3 ? layer.input(2).load<int32_t>() : nullptr;
  const Quantization quantization = layer.input(1).quantization().load();
  const size_t filters = command.output_channels, size = layer.input(1).element_count() / filters;
  // A depthwise layer has its output channels last, and the others have them first.
  const bool is_depthwise = layer.kind() == Kind::DepthwiseConv2d;

  command.b = {driver::CONSTANTS, int64_t(constants.size()), 0};
  std::vector<Channel> table;
  for (size_t o = 0; o < filters; o++) {
    // The bias is in the sum's own unit: the input's scale times this channel's weight scale.
    table.push_back(
        {bias ? bias.get()[o] : 0, to_multiplier(ratio(layer, 0) * quantization.scale(o))});
    int64_t greatest_sum = std::abs(int64_t(table.back().bias));
    for (size_t k = 0; k < size; k++) {
      const int8_t weight = weights.get()[is_depthwise ? k * filters + o : o * size + k];
      constants.push_back(uint8_t(weight));
      greatest_sum += 255 * std::abs(weight);
    }
    if (greatest_sum > INT32_MAX) return false;
  }
  command.table = append(constants, table.data(), table.size());
  return true;
}

// ---- Memory ----

// Where each tensor is during a job. Constants get their place when a command reads them.
std::vector<Operand> lay_out(const Request &request, uint64_t &working_size) {
  const Graph graph = request.graph();
  std::vector<Operand> places(graph.tensor_count(), {driver::WORKING, 0, 0});
  int64_t port = driver::FIRST_PORT;
  for (uint32_t id : graph.inputs()) places[id].buffer = port++;
  for (uint32_t id : graph.outputs()) places[id].buffer = port++;

  // The host packs the other tensors, so that those that are not needed at once share memory.
  std::vector<TenonMemoryBlock> blocks(graph.tensor_count());
  for (uint32_t step = 0; step < graph.layer_count(); step++) {
    const Layer layer = graph.layer(step);
    for (uint32_t input : layer.inputs()) blocks[input].last_step = step;
    const uint32_t output = layer.outputs()[0];
    if (places[output].buffer == driver::WORKING) {
      blocks[output] = {layer.output().element_count(), 0, step, step};
    }
  }
  working_size = request.plan_memory(blocks);
  for (size_t id = 0; id < places.size(); id++) {
    if (places[id].buffer == driver::WORKING) places[id].offset = blocks[id].offset;
  }
  return places;
}

// ---- Blobs ----

// Raise it whenever the layout or the meaning of a blob changes.
constexpr uint64_t FORMAT = 1;

struct BlobHeader {
  uint64_t format, command_count, constants_size, working_size;
};

}  // namespace

void check(Layer layer, const Target &target) { command_for(layer, target); }

Program compile(const Request &request, const Target &target) {
  const Graph graph = request.graph();
  Program program;
  const std::vector<Operand> places = lay_out(request, program.working_size);
  auto operand = [&](uint32_t id) {
    const Tensor tensor = graph.tensor(id);
    Operand it = places[id];
    if (tensor.is_constant()) {
      it.buffer = driver::CONSTANTS;
      it.offset = append(program.constants, tensor.load<int8_t>().get(), tensor.element_count());
    }
    it.zero_point = tensor.quantization().zero_point();
    return it;
  };

  bool is_whole = true;
  for (uint32_t index = 0; index < graph.layer_count(); index++) {
    // This also stops at the caller's deadline.
    request.check_cancelled();
    const Layer layer = graph.layer(index);
    Command command = command_for(layer, target);
    command.a = operand(layer.inputs()[0]);
    command.output = operand(layer.outputs()[0]);
    if (command.opcode == Opcode::Add) {
      const Channel table[] = {{0, to_multiplier(std::ldexp(ratio(layer, 0), driver::ADD_BITS))},
                               {0, to_multiplier(std::ldexp(ratio(layer, 1), driver::ADD_BITS))}};
      command.b = operand(layer.inputs()[1]);
      command.table = append(program.constants, table, 2);
    } else if (command.opcode == Opcode::Convolve &&
               !pack_weights(layer, command, program.constants)) {
      // Go on, so that the host hears of all such layers at once.
      request.hand_back(index, "its sums could overflow 32 bits");
      is_whole = false;
    }
    program.commands.push_back(command);
    request.report_progress(float(index + 1) / float(graph.layer_count()));
  }
  refuse_unless(is_whole, "a layer's sums could overflow 32 bits");
  return program;
}

std::vector<uint8_t> Program::to_blob() const {
  const BlobHeader header{FORMAT, commands.size(), constants.size(), working_size};
  std::vector<uint8_t> blob;
  append(blob, &header, 1);
  append(blob, commands.data(), commands.size());
  append(blob, constants.data(), constants.size());
  return blob;
}

// The host has checked the bytes against a checksum, but another version may have written them.
Program Program::from_blob(Span<const uint8_t> blob) {
  BlobHeader header{};
  if (blob.size() >= sizeof header) std::memcpy(&header, blob.data(), sizeof header);
  const uint64_t commands_size = header.command_count * sizeof(Command);
  if (header.format != FORMAT || header.command_count > blob.size() ||
      header.constants_size > blob.size() ||
      blob.size() != sizeof header + commands_size + header.constants_size) {
    throw Error(TENON_STALE, "the blob has a format that this version cannot read");
  }
  const uint8_t *commands = blob.data() + sizeof header, *constants = commands + commands_size;
  Program program{
      std::vector<Command>(header.command_count), {constants, blob.end()}, header.working_size};
  std::copy(commands, constants, reinterpret_cast<uint8_t *>(program.commands.data()));
  return program;
}

}  // namespace compiler
