// A simulation of the device, on a thread of its own. Replace this file.

#include "driver.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>

#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace driver {
namespace {

class Memory : public Buffer {
 public:
  // `owner` frees or unmaps the memory, if anything must.
  Memory(void *start, std::shared_ptr<void> owner)
      : data(static_cast<int8_t *>(start)), owner_(std::move(owner)) {}
  void read(void *to, size_t size) const override {
    std::copy_n(data, size, static_cast<int8_t *>(to));
  }
  void write(const void *from, size_t size) override {
    std::copy_n(static_cast<const int8_t *>(from), size, data);
  }

  int8_t *const data;

 private:
  std::shared_ptr<void> owner_;
};

// ---- The arithmetic ----

// Ties go away from zero. Truncating, or rounding ties up, would bias every result one way.
int64_t divide(int64_t value, int64_t divisor) {
  return (value + (value < 0 ? -divisor : divisor) / 2) / divisor;
}

int64_t scale(int32_t value, Multiplier by) {
  return divide(int64_t(value) * by.fraction, int64_t(1) << by.shift);
}

// One command, with its operands found.
class Unit {
 public:
  Unit(const Command &command, const std::vector<Buffer *> &buffers) : c(command) {
    auto find = [&](Operand it) {
      return static_cast<Memory *>(buffers[it.buffer])->data + it.offset;
    };
    a = find(c.a);
    b = find(c.b);
    output = find(c.output);
    table = find({CONSTANTS, c.table, 0});
  }

  void execute(const std::atomic<bool> &stop) const {
    const int64_t pixels = c.images * c.rows.output * c.columns.output;
    for (int64_t pixel = 0; pixel < pixels && !stop; pixel++) {
      for (int64_t o = 0, at = pixel * c.output_channels; o < c.output_channels; o++, at++) {
        output[at] = int8_t(std::clamp(result(pixel, o, at), c.min, c.max));
      }
    }
  }

 private:
  int64_t result(int64_t pixel, int64_t o, int64_t at) const {
    switch (c.opcode) {
      case Opcode::Convolve: return convolve(pixel, o);
      case Opcode::MaxPool: return greatest(pixel, o);
      case Opcode::AveragePool: return mean(pixel, o);
      case Opcode::Add: return add(at);
      default: return a[at];
    }
  }

  // Passes each tap of an output pixel, with the input pixel under it, or null in the padding. A
  // pool's last window may reach beyond the padding, and those taps are left out.
  template <class Visit>
  void for_each_tap(int64_t pixel, Visit visit) const {
    const Axis &rows = c.rows, &columns = c.columns;
    const int64_t line = pixel / columns.output, image = line / rows.output;
    const int64_t top = line % rows.output * rows.stride - rows.pad_before;
    const int64_t left = pixel % columns.output * columns.stride - columns.pad_before;
    for (int64_t i = 0; i < rows.window; i++) {
      for (int64_t j = 0; j < columns.window; j++) {
        const int64_t y = top + i * rows.dilation, x = left + j * columns.dilation;
        if (y >= rows.input + rows.pad_after || x >= columns.input + columns.pad_after) continue;
        const bool is_inside = y >= 0 && y < rows.input && x >= 0 && x < columns.input;
        const int64_t source = (image * rows.input + y) * columns.input + x;
        visit(i * columns.window + j, is_inside ? a + source * c.input_channels : nullptr);
      }
    }
  }

  Channel channel(int64_t index) const {
    Channel it;
    std::memcpy(&it, table + index * sizeof it, sizeof it);
    return it;
  }

  int64_t convolve(int64_t pixel, int64_t o) const {
    const int64_t depth = c.input_channels / c.groups;
    const int64_t first = o / (c.output_channels / c.groups) * depth;
    const int8_t *filter = b + o * c.rows.window * c.columns.window * depth;
    const int32_t zero_point = int32_t(c.a.zero_point);
    int32_t sum = channel(o).bias;
    for_each_tap(pixel, [&](int64_t tap, const int8_t *in) {
      // Padding holds real zero, which is the input's zero point, and so adds nothing.
      if (!in) return;
      for (int64_t k = 0; k < depth; k++)
        sum += (in[first + k] - zero_point) * filter[tap * depth + k];
    });
    return c.output.zero_point + scale(sum, channel(o).multiplier);
  }

  // A pool's output has its input's quantization, so both pools work on stored integers.
  int64_t greatest(int64_t pixel, int64_t o) const {
    int8_t best = INT8_MIN;
    for_each_tap(pixel,
                 [&](int64_t, const int8_t *in) { best = in ? std::max(best, in[o]) : best; });
    return best;
  }

  int64_t mean(int64_t pixel, int64_t o) const {
    int64_t sum = 0, count = 0;
    for_each_tap(pixel, [&](int64_t, const int8_t *in) {
      if (!in && !c.count_padding) return;
      sum += in ? in[o] : c.a.zero_point;
      count++;
    });
    return count > 0 ? divide(sum, count) : c.a.zero_point;
  }

  int64_t add(int64_t at) const {
    const int64_t sum = scale(int32_t(a[at] - c.a.zero_point), channel(0).multiplier) +
                        scale(int32_t(b[at] - c.b.zero_point), channel(1).multiplier);
    return c.output.zero_point + divide(sum, 1 << ADD_BITS);
  }

  const Command &c;
  const int8_t *a, *b, *table;
  int8_t *output;
};

// ---- The queue ----

class Simulator : public Device {
 public:
  ~Simulator() override {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
    lock.unlock();
    thread_.join();
  }

  std::unique_ptr<Buffer> allocate(size_t size) override {
    std::shared_ptr<void> owner(new int8_t[size], std::default_delete<int8_t[]>());
    return std::make_unique<Memory>(owner.get(), owner);
  }

  std::unique_ptr<Buffer> import_pointer(uint8_t *start, size_t) override {
    return std::make_unique<Memory>(start, nullptr);
  }

  std::unique_ptr<Buffer> import_descriptor([[maybe_unused]] int descriptor,
                                            [[maybe_unused]] uint64_t offset,
                                            [[maybe_unused]] size_t size) override {
#ifdef _WIN32
    return nullptr;
#else
    // A mapping begins at a page, and a tensor need not.
    const size_t skipped = offset % sysconf(_SC_PAGESIZE), length = skipped + size;
    void *start =
        mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset - skipped);
    if (start == MAP_FAILED) return nullptr;
    std::shared_ptr<void> mapping(start, [length](void *it) { munmap(it, length); });
    return std::make_unique<Memory>(static_cast<int8_t *>(start) + skipped, mapping);
#endif
  }

  uint64_t submit(const std::vector<Command> &commands, std::vector<Buffer *> buffers) override {
    std::lock_guard lock(mutex_);
    jobs_.push_back({++last_ticket_, commands, std::move(buffers)});
    changed_.notify_all();
    return last_ticket_;
  }

  bool wait(uint64_t ticket, std::chrono::microseconds patience) override {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, patience, [&] { return find(ticket) == jobs_.end(); });
  }

  void abort(uint64_t ticket) override {
    std::unique_lock lock(mutex_);
    const auto job = find(ticket);
    if (job == jobs_.end()) return;
    if (job == jobs_.begin()) {
      stop_ = true;
      changed_.wait(lock, [&] { return find(ticket) == jobs_.end(); });
    } else {
      jobs_.erase(job);
    }
  }

 private:
  struct Job {
    uint64_t ticket;
    const std::vector<Command> &commands;
    std::vector<Buffer *> buffers;
  };

  std::list<Job>::iterator find(uint64_t ticket) {
    return std::find_if(jobs_.begin(), jobs_.end(), [&](Job &job) { return job.ticket == ticket; });
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return is_closed_ || !jobs_.empty(); });
      if (jobs_.empty()) return;
      const Job &job = jobs_.front();
      lock.unlock();
      for (const Command &command : job.commands) Unit(command, job.buffers).execute(stop_);
      lock.lock();
      jobs_.pop_front();
      stop_ = false;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  // The first is running.
  std::list<Job> jobs_;
  uint64_t last_ticket_ = 0;
  bool is_closed_ = false;
  std::atomic<bool> stop_{false};
  // Last, since it uses the others at once.
  std::thread thread_{[this] { serve(); }};
};

}  // namespace

std::unique_ptr<Device> Device::open() { return std::make_unique<Simulator>(); }

}  // namespace driver
