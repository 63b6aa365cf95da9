// The library that ONNX Runtime opens. The provider itself is linked into the fuzzer.

#include <stddef.h>

void *(*create_factories)(void *, void *, void *, void *, size_t, void *);
void *(*release_factory)(void *);

void *CreateEpFactories(void *name, void *base, void *logger, void *made, size_t room, void *count) {
  return create_factories(name, base, logger, made, room, count);
}

void *ReleaseEpFactory(void *factory) { return release_factory(factory); }
