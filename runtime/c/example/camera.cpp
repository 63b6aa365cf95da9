// Feeds a camera's frames to an accelerator with no copy: camera MODEL [name=value...]
//
// A memfd stands for the dma-buf that a camera's driver would give. It has a slot for each frame in
// flight, so that the next frame is captured while the accelerator works on the last. The model must
// have one input, of float32, int8 or uint8.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <system_error>
#include <vector>

#include <tenon.hpp>

namespace {

constexpr size_t SLOTS = 2, FRAMES = 6;
constexpr std::chrono::seconds TIMEOUT(10);

size_t element_count(const tenon::Layout &layout) {
  return std::accumulate(layout.shape.begin(), layout.shape.end(), size_t{1}, std::multiplies<>());
}

// Calls `visit` with a pointer to elements of the right type.
template <class Visit>
void with_elements(uint32_t data_type, void *data, Visit visit) {
  switch (data_type) {
    case TENON_DATA_TYPE_FLOAT32: return visit(static_cast<float *>(data));
    case TENON_DATA_TYPE_INT8: return visit(static_cast<int8_t *>(data));
    case TENON_DATA_TYPE_UINT8: return visit(static_cast<uint8_t *>(data));
    default: throw std::runtime_error(std::string("cannot handle ") + tenon_data_type_name(data_type));
  }
}

// A memfd with room for one tensor in each slot.
class Ring {
 public:
  explicit Ring(tenon::Layout layout) : layout_(std::move(layout)) {
    const size_t page = sysconf(_SC_PAGESIZE);
    with_elements(layout_.data_type, nullptr, [&](auto *elements) {
      pitch_ = (element_count(layout_) * sizeof *elements / page + 1) * page;
    });
    descriptor_ = memfd_create("ring", MFD_CLOEXEC);
    if (descriptor_ >= 0 && ftruncate(descriptor_, SLOTS * pitch_) == 0) {
      start_ = mmap(nullptr, SLOTS * pitch_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    }
    if (start_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "memfd");
  }

  Ring(const Ring &) = delete;
  Ring &operator=(const Ring &) = delete;

  ~Ring() {
    munmap(start_, SLOTS * pitch_);
    close(descriptor_);
  }

  // Backends import the slot once, here. For padded rows, set the layout's strides too.
  tenon::SharedBuffer share(const tenon::Network &network, size_t slot) const {
    tenon::Layout layout = layout_;
    layout.offset = slot * pitch_;
    return network.register_descriptor(layout, descriptor_);
  }

  // Calls `visit` with the slot's elements and their count.
  template <class Visit>
  void visit(size_t slot, Visit visit) const {
    with_elements(layout_.data_type, static_cast<char *>(start_) + slot * pitch_,
                  [&](auto *elements) { visit(elements, element_count(layout_)); });
  }

 private:
  tenon::Layout layout_;
  size_t pitch_ = 0;
  int descriptor_ = -1;
  void *start_ = MAP_FAILED;
};

// The camera films a ramp that moves.
void capture(const Ring &frames, size_t frame) {
  frames.visit(frame % SLOTS, [&](auto *pixels, size_t count) {
    for (size_t i = 0; i < count; i++) pixels[i] = (i + 7 * frame) % 101;
  });
}

void show(const Ring &results, size_t frame, const tenon::Session &session) {
  results.visit(frame % SLOTS, [&](auto *values, size_t count) {
    std::printf("frame %zu: sum %.9g, largest at %td", frame, std::accumulate(values, values + count, 0.0),
                std::max_element(values, values + count) - values);
  });
  std::string copies;
  for (const tenon_event &event : session.events()) {
    if (event.kind != TENON_PROFILE_COPY) continue;
    copies += std::string(", copied `") + event.name + "` " + event.detail;
  }
  std::puts(copies.empty() ? ", nothing copied" : copies.c_str());
}

void describe(const tenon::Plan &plan) {
  std::map<std::string, size_t> counts;
  for (const tenon_layer &layer : plan.layers()) {
    counts[layer.backend]++;
    for (size_t i = 0; i < layer.refusal_count; i++) {
      const tenon_refusal &refusal = layer.refusals[i];
      std::printf("%s `%s` is not on %s: %s\n", layer.kind, layer.name, refusal.backend, refusal.reason);
    }
  }
  for (const auto &[backend, count] : counts) std::printf("%zu layers on %s\n", count, backend.c_str());
}

void film(const std::string &model, const tenon::Settings &settings) {
  const tenon::Network network = tenon::Runtime(settings).load(model);

  // Compile before the first frame comes, with 1 for the size of any open axis.
  const tenon_port input = network.inputs().at(0);
  std::vector<int64_t> shape(input.shape, input.shape + std::max(input.rank, 0));
  std::replace(shape.begin(), shape.end(), -1, 1);
  const tenon::Plan plan = network.plan({{input.data_type, input.rank, shape.data(), nullptr, 0}});
  describe(plan);

  const Ring frames({input.data_type, shape});
  std::vector<std::unique_ptr<Ring>> results;
  for (size_t index = 0; index < network.outputs().size(); index++) {
    const tenon_tensor &output = plan.output(index);
    const tenon::Layout layout{output.data_type, {output.shape, output.shape + output.rank}};
    results.push_back(std::make_unique<Ring>(layout));
  }

  // A session runs one frame at a time, and keeps the buffers that are bound to it.
  std::vector<tenon::Session> sessions;
  for (size_t slot = 0; slot < SLOTS; slot++) {
    tenon::Session &session = sessions.emplace_back(network.session());
    session.bind_input(0, frames.share(network, slot));
    for (size_t index = 0; index < results.size(); index++) {
      session.bind_output(index, results[index]->share(network, slot));
    }
    session.set_priority(TENON_PRIORITY_HIGH);
    session.set_timeout(TIMEOUT);
    session.set_profiling(true);
  }

  for (size_t frame = 0; frame < FRAMES + SLOTS; frame++) {
    tenon::Session &session = sessions[frame % SLOTS];
    if (frame >= SLOTS) {
      try {
        session.wait();
        show(*results.at(0), frame - SLOTS, session);
      } catch (const tenon::Error &error) {
        // The next frame may fare better. Any other error would only come again.
        if (error.status() != TENON_ERROR_BUSY && error.status() != TENON_ERROR_DEADLINE) throw;
        std::printf("frame %zu: dropped, %s\n", frame - SLOTS, error.what());
      }
    }
    if (frame < FRAMES) {
      capture(frames, frame);
      session.start();
    }
  }
}

}  // namespace

int main(int argc, char **argv) {
  if (argc < 2) {
    std::fprintf(stderr, "usage: camera MODEL [name=value...]\n");
    return 2;
  }
  try {
    film(argv[1], tenon::Settings(argv + 2, argv + argc));
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
