// The device's tensors. Its own are in memfds, which the host reaches only through these entries.

typedef struct Handle {
  Network *network;
  struct Handle *parent;
  int children;
  bool is_own;
  // The memory. It is unmapped with the handle if `mapped_size` is not zero.
  int descriptor;
  uint8_t *start;
  uint64_t mapped_size, offset;
  // The tensor, with strides in bytes.
  uint32_t rank;
  uint64_t length, shape[MAX_RANK], strides[MAX_RANK];
  // The copy that the host sees while the handle is mapped.
  float *window;
  uint32_t access;
} Handle;

static void copy(const Handle *handle, float *dense, bool to_handle) {
  for (uint64_t index = 0; index < handle->length; index++) {
    uint8_t *element = handle->start + handle->offset;
    uint64_t rest = index;
    for (uint32_t axis = handle->rank; axis-- > 0; rest /= handle->shape[axis]) {
      element += rest % handle->shape[axis] * handle->strides[axis];
    }
    void *other = &dense[index];
    memcpy(to_handle ? element : other, to_handle ? other : element, sizeof(float));
  }
}

static void transfer(const TenonBuffer *buffer, float *dense, bool to_buffer) {
  const Handle *handle = buffer->handle;
  const Device *device = handle->network->device;
  expect(device, !buffer->data && !handle->window, "a run gets handles that are not mapped");
  expect(device, buffer->size == handle->length * sizeof(float), "a handle has its tensor's size");
  copy(handle, dense, to_buffer);
}

static Handle *new_handle(Network *network, const TenonTensor *tensor, const uint64_t *strides) {
  enter(network->device);
  Handle *handle = calloc(1, sizeof *handle);
  *handle = (Handle){.network = network, .descriptor = -1, .rank = tensor->rank, .length = 1};
  for (uint32_t axis = tensor->rank; axis-- > 0; handle->length *= tensor->shape[axis]) {
    handle->shape[axis] = tensor->shape[axis];
    handle->strides[axis] = strides ? strides[axis] : handle->length * sizeof(float);
  }
  network->handles++;
  return handle;
}

static void map_descriptor(Handle *handle, int descriptor, uint64_t size) {
  handle->start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  handle->mapped_size = size;
  expect(handle->network->device, handle->start != MAP_FAILED, "a descriptor can be mapped");
}

static TenonStatus create_handle(void *object, const TenonTensor *tensor, void **result,
                                 const TenonMessage *message) {
  Network *network = object;
  expect(network->device, network->acquired, "handles are made while memory is acquired");
  Device *device = network->device;
  uint64_t size = length_of(tensor) * sizeof(float), capacity = device->capabilities.memory_budget;
  if ((device->used += size) > capacity && capacity) {
    device->used -= size;
    return fail(message, has_fault(device, "overcommit") ? TENON_FAILED : TENON_OUT_OF_MEMORY, "it is full");
  }
  Handle *handle = *result = new_handle(network, tensor, NULL);
  handle->is_own = true;
  network->own_handles++;
  handle->descriptor = memfd_create("device", MFD_CLOEXEC);
  if (ftruncate(handle->descriptor, size) != 0) abort();
  map_descriptor(handle, handle->descriptor, size);
  note(network->device, "create_handle");
  return TENON_OK;
}

static const char *source_name(uint32_t source) {
  return source == TENON_SOURCE_HOST_POINTER ? "pointer" : "descriptor";
}

static TenonStatus import_memory(void *object, const TenonTensor *tensor,
                                 const TenonExternalMemory *memory, void **result,
                                 const TenonMessage *message) {
  Network *network = object;
  const Device *device = network->device;
  expect(device, memory->source & device->capabilities.import_sources, "imports are as declared");
  if (has_fault(device, "import")) return fail(message, TENON_UNSUPPORTED, "not this memory");
  const uint64_t *strides = has_fault(device, "dense-import") ? NULL : memory->strides;
  Handle *handle = *result = new_handle(network, tensor, strides);
  handle->offset = has_fault(device, "page-offset") ? memory->offset / 4096 * 4096 : memory->offset;
  if (memory->source == TENON_SOURCE_HOST_POINTER) {
    handle->start = memory->pointer;
  } else {
    map_descriptor(handle, memory->file_descriptor, memory->capacity);
  }
  note(device, "import %s%s", source_name(memory->source), memory->strides ? " strided" : "");
  return TENON_OK;
}

static TenonStatus create_sub_tensor(void *object, const TenonTensor *tensor, uint64_t offset,
                                     void **result, const TenonMessage *message) {
  Handle *parent = object, *handle = *result = new_handle(parent->network, tensor, NULL);
  const Device *device = parent->network->device;
  uint64_t end = offset / sizeof(float) + handle->length;
  expect(device, end <= parent->length, "a sub-tensor lies within its parent");
  expect(device, offset % device->capabilities.alignment == 0, "a sub-tensor is aligned");
  handle->parent = parent;
  handle->descriptor = parent->descriptor;
  handle->start = parent->start;
  handle->offset = parent->offset + offset;
  if (has_fault(device, "element-offset")) handle->offset = parent->offset + offset / sizeof(float);
  parent->children++;
  note(device, "sub_tensor at %d", (int)offset);
  return TENON_OK;
}

static void destroy_handle(void *object) {
  Handle *handle = object;
  Network *network = handle->network;
  enter(network->device);
  expect(network->device, handle->children == 0, "sub-tensors go before their parent");
  expect(network->device, !handle->window, "each map is followed by an unmap");
  if (handle->parent) handle->parent->children--;
  bool is_kept = has_fault(network->device, handle->is_own ? "kept-handle" : "kept-import");
  if (handle->mapped_size && (handle->is_own || !is_kept)) munmap(handle->start, handle->mapped_size);
  if (handle->is_own && !is_kept) network->device->used -= handle->mapped_size;
  if (handle->is_own) close(handle->descriptor);
  network->own_handles -= handle->is_own;
  network->handles--;
  free(handle);
}

static TenonStatus export_memory(void *object, uint32_t source, TenonExternalMemory *memory,
                                 const TenonMessage *message) {
  const Handle *handle = object;
  const Device *device = handle->network->device;
  enter(device);
  expect(device, source & device->capabilities.export_sources, "exports are as declared");
  if (handle->descriptor < 0 || has_fault(device, "export")) {
    return fail(message, TENON_UNSUPPORTED, "not this memory");
  }
  *memory = (TenonExternalMemory){.source = source,
                                  .file_descriptor = handle->descriptor,
                                  .pointer = handle->start,
                                  .offset = handle->offset,
                                  .capacity = handle->offset + handle->length * sizeof(float)};
  if (has_fault(device, "exported-copy")) {
    // As the tensor is now, which no later run changes.
    memory->pointer = memcpy(malloc(memory->capacity), handle->start, memory->capacity);
    memory->file_descriptor = memfd_create("copy", MFD_CLOEXEC);
    if (write(memory->file_descriptor, handle->start, memory->capacity) < 0) abort();
  }
  note(device, "export %s", source_name(source));
  return TENON_OK;
}

#ifdef COPIES

static TenonStatus read_handle(void *object, uint8_t *data, uint64_t size,
                               const TenonMessage *message) {
  const Handle *handle = object;
  expect(handle->network->device, size == handle->length * sizeof(float), "all of it is read");
  copy(handle, (float *)data, false);
  note(handle->network->device, "read");
  return TENON_OK;
}

static TenonStatus write_handle(void *object, const uint8_t *data, uint64_t size,
                                const TenonMessage *message) {
  const Handle *handle = object;
  expect(handle->network->device, size == handle->length * sizeof(float), "all of it is written");
  copy(handle, (float *)data, true);
  note(handle->network->device, "write");
  return TENON_OK;
}

#else

static TenonStatus map(void *object, uint32_t access, uint8_t **data, const TenonMessage *message) {
  Handle *handle = object;
  const Device *device = handle->network->device;
  enter(device);
  expect(device, !handle->window, "a handle is mapped once at a time");
  handle->window = calloc(handle->length, sizeof(float));
  handle->access = access;
  if (access == TENON_MAP_READ) copy(handle, handle->window, false);
  *data = (uint8_t *)handle->window;
  note(device, "map %s", access == TENON_MAP_READ ? "read" : "write");
  return TENON_OK;
}

static TenonStatus unmap(void *object, const TenonMessage *message) {
  Handle *handle = object;
  enter(handle->network->device);
  if (handle->access == TENON_MAP_WRITE) copy(handle, handle->window, true);
  free(handle->window);
  handle->window = NULL;
  note(handle->network->device, "unmap");
  return TENON_OK;
}

#endif
