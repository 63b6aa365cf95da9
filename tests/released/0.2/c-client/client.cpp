// Uses every class and method of tenon.hpp 0.2.
//
// Usage, from the release's folder: client PLUGIN_FOLDER

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "tenon.hpp"

#define CHECK(...)                                                                           \
  ((__VA_ARGS__) ? (void)0                                                                   \
                 : (std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #__VA_ARGS__),   \
                    std::exit(EXIT_FAILURE)))

using namespace std::chrono_literals;
using namespace std::string_literals;

namespace {

constexpr uint32_t F32 = TENON_DATA_TYPE_FLOAT32;
constexpr int64_t ROW[] = {1, 2};
constexpr float X[] = {1, 2, 3, 4};

template <class Call>
bool throws(tenon_status status, Call call) {
  try {
    call();
  } catch (const tenon::Error &error) {
    const std::runtime_error &base = error;
    return error.status() == status && *base.what();
  }
  return false;
}

const float *output(const tenon::Session &session) { return static_cast<const float *>(session.output(0).data); }

// total.tflite has an addition, which Level1 takes, and a Dequantize, which it refuses.
void looking_inside(const std::string &plugins) {
  const tenon::Runtime runtime({"backend-path=" + plugins, "backend-path=nowhere", "default-paths=false"});
  size_t found = 0;
  for (const tenon_backend &backend : runtime.backends()) found += backend.id == "Level1"s;
  CHECK(found == 1 && runtime.skipped().size() == 1 && runtime.get());

  std::ifstream file("../0.1/models/total.tflite", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const tenon::Settings settings = {"backends=Level1,CpuRef"};
  const tenon::Network network = runtime.load_bytes(bytes.data(), bytes.size(), settings);
  CHECK(network.inputs().at(1).name == "stored"s && network.outputs().at(1).name == "real"s);
  CHECK(network.fallbacks().at(0).backend == "CpuRef"s);
  const tenon::Plan plan = network.plan();
  size_t refusals = 0;
  for (const tenon_layer &layer : plan.layers()) refusals += layer.refusal_count;
  CHECK(refusals == 1 && plan.output(1).size == 8);

  CHECK(throws(TENON_ERROR_FILE, [&] { runtime.load("nowhere"); }));
  CHECK(throws(TENON_ERROR_SETTING, [] { tenon::Runtime(tenon::Settings{"no-such-setting=1"}); }));
  CHECK(throws(TENON_ERROR_ARGUMENT, [] { tenon::check(tenon_session_reset(nullptr)); }));
  CHECK(tenon::Error(TENON_ERROR_BUSY, "taken").status() == TENON_ERROR_BUSY);
}

// The first output of gain.onnx is three times its input.
void running(const tenon::Network &network) {
  const tenon_tensor input = {F32, 2, ROW, X, 8};
  network.prepare({input});
  const tenon::Plan plan = network.plan({{0, 2, ROW, nullptr, 0}});
  CHECK(plan.output(0).size == 8);

  tenon::Session session = network.session();
  session.set_profiling(true);
  session.set_priority(TENON_PRIORITY_HIGH);
  session.run({input});
  CHECK(output(session)[1] == 6 && !session.events().empty());
  network.release_memory();

  float results[4];
  const std::vector<tenon_buffer> outputs = {{F32, 2, ROW, results, 8}, {F32, 2, ROW, results + 2, 8}};
  session.set_timeout(0ms);
  CHECK(throws(TENON_ERROR_DEADLINE, [&] { session.run_into({input}, outputs); }));
  session.set_timeout(std::chrono::nanoseconds::max());
  session.run_into({input}, outputs);
  CHECK(results[0] == 3);

  tenon::Session moved;
  moved = std::move(session);
  CHECK(!session.get() && throws(TENON_ERROR_ARGUMENT, [&] { session.reset(); }));
  tenon_session *plain;
  tenon::check(tenon_session_create(network.get(), &plain));
  CHECK(tenon::Session(plain).get() == plain);
}

void buffers_and_started_runs(const tenon::Network &network) {
  const int descriptor = memfd_create("frame", 0);
  CHECK(write(descriptor, X, sizeof X) == sizeof X);
  tenon::Session session = network.session();
  // The elements 2 and 4.
  session.bind_input(0, network.register_descriptor({F32, {1, 2}, 4, {16, 8}}, descriptor));
  close(descriptor);
  session.run_bound();
  CHECK(output(session)[0] == 6 && output(session)[1] == 12);

  const auto results = std::make_shared<std::vector<float>>(2);
  float noise[2];
  tenon::Layout layout;
  layout.data_type = F32, layout.shape = {1, 2}, layout.offset = 0, layout.strides = {};
  session.bind_output(0, network.register_memory(layout, results->data(), 8, results));
  const tenon::SharedBuffer buffer = network.register_memory(layout, noise, sizeof noise);
  session.bind_output(1, buffer);

  tenon_status seen = -1;
  const tenon::Session::Callback note = [&](tenon_status status) { seen = status; };
  session.cancel();
  session.start(note);
  session.wait();
  CHECK(seen == TENON_OK && results->at(1) == 12 && results.use_count() == 2);
  session.start();
  CHECK(session.wait_for(1h));
  session.bind_output(0, tenon::SharedBuffer());
  CHECK(results.use_count() == 1);
}

// decoder.onnx appends its tokens, of two floats each, to its cache, and gives the row `pick`.
void decoding(const tenon::Network &network) {
  const int64_t shape[] = {1, 2, 2}, one[] = {1};
  const int32_t pick = 1;
  tenon::Session session = network.session();
  session.run({{F32, 3, shape, X, sizeof X}, {TENON_DATA_TYPE_INT32, 1, one, &pick, sizeof pick}});
  CHECK(session.cache_length() == 2 && output(session)[0] == 3);
  session.truncate_cache(1);
  CHECK(session.cache_length() == 1);
  session.reset();
  CHECK(session.cache_length() == 0);
}

}  // namespace

int main(int count, char **arguments) {
  CHECK(count >= 2);
  looking_inside(arguments[1]);
  const tenon::Network gain = tenon::Runtime().load("models/gain.onnx");
  running(gain);
  buffers_and_started_runs(gain);
  decoding(tenon::Runtime().load("models/decoder.onnx", {"kv-cache=4"}));
}
