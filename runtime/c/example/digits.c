// Reads a digit with the bundled model: digits digits.tflite [name=value...]

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <tenon.h>

static const char PICTURE[] =
    "..####.."
    "..#..##."
    ".....#.."
    "....##.."
    "..#####."
    ".####..."
    "...##..."
    "...#....";

static void check(tenon_status status) {
  if (status != TENON_OK) {
    fprintf(stderr, "error %d: %s\n", (int)status, tenon_last_error());
    exit(EXIT_FAILURE);
  }
}

static void print_port(const char *role, const tenon_port *port) {
  printf("%s %s: %s[", role, port->name, tenon_data_type_name(port->data_type));
  for (int32_t axis = 0; axis < port->rank; axis++) {
    printf("%s%" PRId64, axis ? ", " : "", port->shape[axis]);
  }
  if (port->scale_count == 0) {
    printf("], not quantized\n");
  } else {
    printf("], scale %g, zero point %" PRId32 "\n", port->scales[0], port->zero_points[0]);
  }
}

static void describe(const tenon_network *network) {
  const tenon_port *port;
  check(tenon_network_input(network, 0, &port));
  print_port("input", port);
  check(tenon_network_output(network, 0, &port));
  print_port("output", port);

  size_t count;
  check(tenon_network_fallback_count(network, &count));
  printf("%zu layers fell back\n", count);
  for (size_t i = 0; i < count; i++) {
    const tenon_fallback *layer;
    check(tenon_network_fallback(network, i, &layer));
    printf("  %s %s is on %s: %s\n", layer->kind, layer->name, layer->backend, layer->reason);
  }
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: digits MODEL [name=value...]\n");
    return 2;
  }
  // The other arguments are the runtime's settings: argv ends with NULL, as they must.
  tenon_runtime *runtime;
  tenon_network *network;
  tenon_session *session;
  check(tenon_runtime_create((const char *const *)argv + 2, &runtime));
  check(tenon_network_load(runtime, argv[1], NULL, &network));
  check(tenon_session_create(network, &session));
  describe(network);

  float pixels[64];
  for (int i = 0; i < 64; i++) pixels[i] = PICTURE[i] == '#';
  const int64_t shape[] = {1, 8, 8, 1};
  const tenon_tensor input = {TENON_DATA_TYPE_FLOAT32, 4, shape, pixels, sizeof pixels};
  const tenon_tensor *output;
  check(tenon_session_run(session, &input, 1));
  check(tenon_session_output(session, 0, &output));

  const float *scores = output->data;
  size_t best = 0;
  for (size_t i = 0; i < output->size / sizeof *scores; i++) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("digit %zu, score %.2f\n", best, scores[best]);

  tenon_session_destroy(session);
  tenon_network_destroy(network);
  tenon_runtime_destroy(runtime);
  return EXIT_SUCCESS;
}
