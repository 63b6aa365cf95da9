// The device as its driver presents it: a command set, memory and a queue. It knows nothing of
// Tenon. driver.cpp simulates the device; put your own driver in that file's place.

#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

namespace driver {

// ---- The command set. Every tensor is int8, with its channels last. ----

enum class Opcode : int64_t {
  // `b` holds filters `[output channel, row, column, channel of the group]`, and `table` has a
  // `Channel` for each of them. The sums have 32 bits.
  Convolve,
  MaxPool,
  AveragePool,
  // `table` has a `Channel` for each operand, whose multiplier gives `ADD_BITS` bits of fraction.
  Add,
  Copy,
};
constexpr int ADD_BITS = 16;

// The factor `fraction / 2^shift`, with a shift from 1 to 62. Products round to the nearest.
struct Multiplier {
  int32_t fraction, shift;
};

struct Channel {
  int32_t bias;
  Multiplier multiplier;
};

// A job's buffers are its constants, its working memory, and then its inputs and its outputs.
enum : int64_t { CONSTANTS, WORKING, FIRST_PORT };

struct Operand {
  int64_t buffer, offset, zero_point;
};

// How a window slides along the height or the width.
struct Axis {
  int64_t input = 1, output = 1, window = 1, stride = 1, dilation = 1, pad_before = 0,
          pad_after = 0;
};

struct Command {
  Opcode opcode;
  Operand a, b, output;
  int64_t images = 1, input_channels, output_channels, groups = 1;
  Axis rows, columns;
  // Whether a mean counts the padding.
  int64_t count_padding;
  // The offset of the `Channel`s in the constants.
  int64_t table;
  // The least and the greatest stored result.
  int64_t min, max;
};

// ---- The device ----

constexpr uint64_t MEMORY_SIZE = uint64_t(1) << 30;
constexpr uint32_t QUEUE_DEPTH = 16;

// Memory that the device can address.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void read(void *to, size_t size) const = 0;
  virtual void write(const void *from, size_t size) = 0;
};

// Any thread may call.
class Device {
 public:
  // Null if there is no device.
  static std::unique_ptr<Device> open();
  virtual ~Device() = default;

  // Throws `std::bad_alloc` if there is no room.
  virtual std::unique_ptr<Buffer> allocate(size_t size) = 0;
  // A buffer over memory that stays its owner's, or null if the device cannot reach that memory.
  // The owner uses it between jobs without a word, so each job must flush or invalidate any caches.
  virtual std::unique_ptr<Buffer> import_pointer(uint8_t *start, size_t size) = 0;
  virtual std::unique_ptr<Buffer> import_descriptor(int descriptor, uint64_t offset,
                                                    size_t size) = 0;

  // Queues a job, and gives its ticket. Jobs run one at a time, in order. The commands and the
  // buffers must last until the job has ended.
  virtual uint64_t submit(const std::vector<Command> &commands, std::vector<Buffer *> buffers) = 0;
  // Whether the job has ended, after waiting for at most this long.
  virtual bool wait(uint64_t ticket, std::chrono::microseconds patience) = 0;
  // Stops the job, and returns once the device has left its buffers.
  virtual void abort(uint64_t ticket) = 0;
};

}  // namespace driver
