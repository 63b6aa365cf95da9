// Running, at once or on a thread that stands for the device.

typedef struct Job {
  const Workload *workload;
  TenonRun run;
  TenonBuffer inputs[MAX_TENSORS], outputs[MAX_TENSORS];
  pthread_t thread;
  // How many of its fences have not ended, and the jobs that have it as a fence.
  int open_fences, follower_count;
  struct Job *followers[MAX_TENSORS];
  bool has_ended;
} Job;

static void begin(const Workload *workload, const char *entry) {
  Device *device = workload->network->device;
  enter(device);
  expect(device, workload->network->acquired, "runs happen while memory is acquired");
  int running = ++device->running, most = device->most_running;
  while (running > most && !atomic_compare_exchange_weak(&device->most_running, &most, running)) {}
  note(device, entry);
}

static TenonStatus end(Device *device, const TenonRun *run, const TenonMessage *message) {
  TenonStatus status = TENON_OK;
  if (has_fault(device, "run")) status = fail(message, TENON_DEVICE_LOST, "the card fell out");
  if (has_fault(device, "hang")) {
    expect(device, run->timeout_ns != UINT64_MAX, "a run is told of its deadline");
    while (!run->should_stop(run->context)) usleep(1000);
    status = fail(message, TENON_CANCELLED, "stopped");
  }
  if (has_fault(device, "linger")) {
    // Until the limit has been reached, and then long enough for a host to exceed it.
    int limit = device->capabilities.concurrent_runs;
    for (int i = 0; i < 10000 && device->most_running < limit; i++) usleep(1000);
    usleep(2000);
  }
  device->running--;
  return status;
}

static TenonStatus run_workload(void *object, const TenonRun *run, const TenonMessage *message) {
  const Workload *workload = object;
  begin(workload, "run");
  execute(&workload->program, run, transfer);
  return end(workload->network->device, run, message);
}

static void *work(void *object) {
  Job *job = object;
  Device *device = job->workload->network->device;
  pthread_mutex_lock(&device->lock);
  while (job->open_fences) pthread_cond_wait(&device->job_ended, &device->lock);
  pthread_mutex_unlock(&device->lock);
  // Late, so that a host that does not wait reads the wrong values.
  usleep(2000);
  execute(&job->workload->program, &job->run, transfer);
  pthread_mutex_lock(&device->lock);
  job->has_ended = true;
  for (int i = 0; i < job->follower_count; i++) job->followers[i]->open_fences--;
  pthread_cond_broadcast(&device->job_ended);
  pthread_mutex_unlock(&device->lock);
  return NULL;
}

static TenonStatus submit(void *workload, const TenonRun *run, uint64_t *ticket,
                          const TenonMessage *message) {
  Device *device = ((Workload *)workload)->network->device;
  if (has_fault(device, "shallow-queue") && device->running >= 6) {
    return fail(message, TENON_FAILED, "the ring is full");
  }
  begin(workload, "submit");
  Job *job = malloc(sizeof *job);
  *job = (Job){.workload = workload, .run = *run};
  job->run.inputs = memcpy(job->inputs, run->inputs, run->input_count * sizeof(TenonBuffer));
  job->run.outputs = memcpy(job->outputs, run->outputs, run->output_count * sizeof(TenonBuffer));
  pthread_mutex_lock(&device->lock);
  for (uint32_t i = 0; i < run->fence_count && !has_fault(device, "early-start"); i++) {
    Job *fence = (Job *)(uintptr_t)run->fences[i];
    if (!fence->has_ended) fence->followers[fence->follower_count++] = job, job->open_fences++;
  }
  pthread_mutex_unlock(&device->lock);
  if (pthread_create(&job->thread, NULL, work, job) != 0) abort();
  *ticket = (uintptr_t)job;
  return TENON_OK;
}

static TenonStatus wait_for(void *workload, const TenonRun *run, uint64_t ticket,
                            const TenonMessage *message) {
  Job *job = (Job *)(uintptr_t)ticket;
  Device *device = job->workload->network->device;
  enter(device);
  expect(device, job->workload == workload, "a ticket comes back with its workload");
  pthread_join(job->thread, NULL);
  free(job);
  note(device, "wait");
  return end(device, run, message);
}
