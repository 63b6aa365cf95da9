// Each method of tenon.hpp reaches its function, and its handles free what they own.

#include <atomic>
#include <fstream>
#include <iterator>
#include <thread>

#include <tenon.hpp>

#include "check.h"

using namespace std::chrono_literals;

template <class Call>
static bool throws(tenon_status status, const char *words, Call call) {
  try {
    call();
  } catch (const tenon::Error &error) {
    return error.status() == status && strstr(error.what(), words);
  }
  return false;
}

// What a temporary gave would point into freed memory.
#define REFUSES_TEMPORARY(Handle, call) \
  { \
    const auto ask = [](auto &&handle) -> decltype(void(std::forward<decltype(handle)>(handle).call)) {}; \
    static_assert(std::is_invocable_v<decltype(ask), Handle &>); \
    static_assert(!std::is_invocable_v<decltype(ask), Handle>); \
  }

static void loading() {
  REFUSES_TEMPORARY(tenon::Runtime, backends())
  REFUSES_TEMPORARY(tenon::Network, inputs())
  REFUSES_TEMPORARY(tenon::Plan, layers())
  REFUSES_TEMPORARY(tenon::Session, output(0))

  const tenon::Runtime runtime({"backend-path=nowhere", "threads=1"});
  CHECK(std::string(runtime.backends().back().id) == "CpuRef");
  CHECK(strstr(runtime.skipped().at(0).path, "nowhere"));
  CHECK(throws(TENON_ERROR_SETTING, "`thread`", [] { tenon::Runtime({"thread=1"}); }));
  CHECK(throws(TENON_ERROR_FILE, "absent", [&] { runtime.load("absent"); }));

  std::ifstream file("total.tflite", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const tenon::Settings steering = {"backends=CpuAcc", "pin=total=CpuRef"};
  const tenon::Network network = runtime.load_bytes(bytes.data(), bytes.size(), steering);
  CHECK(std::string(network.inputs().at(1).name) == "stored" && network.outputs().size() == 2);
  CHECK(std::string(network.fallbacks().at(0).name) == "total");
  const tenon::Plan plan = network.plan();
  CHECK(plan.layers().size() == 2 && plan.output(1).size == 8);
  CHECK(throws(TENON_ERROR_ARGUMENT, "has 2 inputs", [&] { network.prepare({INPUTS[0]}); }));
  CHECK(throws(TENON_ERROR_ARGUMENT, "stride", [&] { network.register_descriptor({1, {2}, 0, {4, 4}}, 0); }));
}

static void running() {
  tenon::Session session = tenon::Runtime().load("total.tflite").session();
  session.run({INPUTS[0], INPUTS[1]});
  float room[4];
  session.run_into({session.output(0), INPUTS[1]}, {{TENON_DATA_TYPE_FLOAT32, 1, PAIR, room, 8},
                                                    {TENON_DATA_TYPE_FLOAT32, 1, PAIR, room + 2, 8}});
  CHECK(room[1] == 4 && session.cache_length() == 0);
  CHECK(throws(TENON_ERROR_SETTING, "kv-cache", [&] { session.truncate_cache(0); }));

  tenon::Session moved = std::move(session);
  CHECK(throws(TENON_ERROR_ARGUMENT, "NULL", [&] { session.reset(); }));
  moved.reset();
  moved.set_timeout(-1ms);
  CHECK(throws(TENON_ERROR_DEADLINE, "timeout", [&] { moved.run({INPUTS[0], INPUTS[1]}); }));
  moved.set_timeout(std::chrono::hours::max());
  moved.run({INPUTS[0], INPUTS[1]});
  CHECK(output_is(moved.get(), 0, 1, 2));
}

static void starting() {
  const tenon::Runtime runtime({"backend-path=device", "Device.journal=journal", "Device.fault=hang"});
  for (const bool hangs : {false, true}) {
    const auto network = runtime.load("frame.onnx", {hangs ? "backends=Device" : "backends=CpuAcc"});
    const auto pixels = std::make_shared<std::vector<float>>(72, 3.0f);
    const auto seen = std::make_shared<tenon_status>(-1);
    const auto note = [seen](tenon_status status) { *seen = status; };
    tenon::Session session = network.session();
    CHECK(throws(TENON_ERROR_ARGUMENT, "no buffer", [&] { session.start(note); }));
    const tenon::Layout layout{TENON_DATA_TYPE_FLOAT32, {1, 4, 6, 3}};
    session.bind_input(0, network.register_memory(layout, pixels->data(), 72 * 4, pixels));
    session.set_timeout(1h);
    session.start(note);
    if (hangs) {
      CHECK(!session.wait_for(1ms));
      session.cancel();
      CHECK(throws(TENON_ERROR_CANCELLED, "cancelled", [&] { session.wait(); }));
    } else {
      CHECK(session.wait_for(1h) && *static_cast<const float *>(session.output(0).data) == 12);
      network.release_memory();
      session.run_bound();
    }
    CHECK(*seen == (hangs ? TENON_ERROR_CANCELLED : TENON_OK) && seen.use_count() == 2);
    session.start(note);
    CHECK(pixels.use_count() == 2);
    session = tenon::Session();
    CHECK(pixels.use_count() == 1 && seen.use_count() == 2);
  }
}

// The callback starts the next run whatever became of the last, as a camera's loop may.
static void destroying_a_loop() {
  const auto network = tenon::Runtime().load("frame.onnx", {"backends=CpuAcc"});
  std::vector<float> pixels(72);
  std::atomic<int> frames{0};
  tenon::Session::Callback next;
  tenon::Session session = network.session();
  next = [&](tenon_status) {
    frames++;
    session.start(next);
  };
  session.bind_input(0, network.register_memory({TENON_DATA_TYPE_FLOAT32, {1, 4, 6, 3}}, pixels.data(), 72 * 4));
  session.start(next);
  while (frames < 3) std::this_thread::sleep_for(1ms);
  session = tenon::Session();
  CHECK(!session.get());
}

int main() {
  loading();
  running();
  starting();
  destroying_a_loop();
}
