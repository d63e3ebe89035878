/* The CUDA driver API over the simulator.
 *
 * Queued work runs as late as the API allows: only once something waits for it. So a missing wait,
 * or memory that is reused too early, gives a wrong answer here every time. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

#define MULTIPROCESSORS 4
#define MAX_QUEUED 64

typedef enum { LAUNCH, UPLOAD, DOWNLOAD, COPY, FILL, WAIT } work_kind;

typedef struct queue queue;

struct CUevent_st {
    queue *stream; /* NULL for all of them */
    uint64_t time; /* it stands for the work that was queued before this */
    bool was_queried;
};

struct CUmod_st {
    void *library;
    cu_function functions;
};

typedef struct work {
    work_kind kind;
    cu_address target, source; /* for a fill, `source` is the byte */
    size_t bytes;
    cu_function function;
    ash_word blocks;
    struct CUevent_st event;
    uint64_t time;
    uint64_t faults; /* when it was queued: a later fault cancels it */
    struct work *next;
    ash_word parameters[];
} work;

/* Any handle is a stream, and none waits for another unless told to. */
struct queue {
    cu_stream handle;
    pthread_t thread; /* for the per-thread stream */
    work *first, *last;
    int length;
    queue *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static queue *queues;
static uint64_t now; /* how much work has been queued */

/* A fault fails every call, as on a GPU. Unlike there, calls that start after someone has read its
 * text start afresh. */
static _Atomic uint64_t faults, told_faults;
static char last_fault[FAULT_BYTES + 64];
static _Thread_local uint64_t faults_before;
static _Thread_local char told_fault[sizeof last_fault];
static _Thread_local int context_depth;

static void add_fault(const char *where, const char *text) {
    snprintf(last_fault, sizeof last_fault, "in %s, %s", where, text);
    faults++;
}

static bool reuse_range(const ash_word *range, char *fault) {
    return (void)fault, sim_reuse(range[0], range[1]), true;
}

static struct CUfunc_st reuse = {.routine = reuse_range};

static void run_routine(const work *job) {
    char fault[FAULT_BYTES];
    if (!job->function->routine(job->parameters, fault)) add_fault(job->function->name, fault);
}

static void run_kernel(const work *job) {
    char fault[FAULT_BYTES];
    sim_expose(0, true);
    bool is_sound = sim_run_grid(job->function->kernel, job->blocks, job->parameters, fault);
    for (size_t i = 0; is_sound && i < job->bytes / sizeof(ash_word); i++)
        if (!(is_sound = sim_has_clean_margins(job->parameters[i])))
            snprintf(fault, sizeof fault, "a thread wrote outside the buffer of parameter %zu", i);
    sim_expose(0, false);
    if (!is_sound) add_fault(job->function->name, fault);
}

static void run_copy(const work *job) {
    bool writes = job->kind != DOWNLOAD, reads = job->kind == DOWNLOAD || job->kind == COPY;
    if ((writes && !sim_is_in_use(job->target, job->bytes)) ||
        (reads && !sim_is_in_use(job->source, job->bytes))) {
        add_fault("a copy", "the range is not within a buffer of the device");
        return;
    }
    cu_address exposed = job->kind == COPY ? 0 : writes ? job->target : job->source;
    sim_expose(exposed, true);
    if (job->kind == FILL)
        memset((void *)job->target, job->source, job->bytes);
    else
        memcpy((void *)job->target, (void *)job->source, job->bytes);
    sim_expose(exposed, false);
}

/* Runs what was queued before `time` on a stream, or with NULL on all. */
static void advance(queue *stream, uint64_t time) {
    for (queue *each = queues; !stream && each; each = each->next) advance(each, time);
    while (stream && stream->first && stream->first->time < time) {
        work *job = stream->first;
        if (job->kind == WAIT)
            advance(job->event.stream, job->event.time);
        else if (job->faults == faults || job->function == &reuse)
            (!job->function ? run_copy : job->function->routine ? run_routine : run_kernel)(job);
        stream->first = job->next;
        stream->length--;
        free(job);
    }
}

static queue *queue_of(cu_stream handle) {
    if (!handle) handle = DRIVER_STREAM_LEGACY;
    queue *stream = queues;
    while (stream && (stream->handle != handle || (handle == DRIVER_STREAM_PER_THREAD &&
                                                   !pthread_equal(stream->thread, pthread_self()))))
        stream = stream->next;
    if (!stream && (stream = malloc(sizeof *stream))) {
        *stream = (queue){.handle = handle, .thread = pthread_self(), .next = queues};
        queues = stream;
    }
    return stream;
}

static cu_result begin(void) {
    pthread_mutex_lock(&lock);
    return context_depth ? DRIVER_SUCCESS : DRIVER_ERROR_INVALID_CONTEXT;
}

static cu_result end(cu_result result) {
    pthread_mutex_unlock(&lock);
    return result;
}

static cu_result health(void) {
    if (faults == faults_before) return DRIVER_SUCCESS;
    strcpy(told_fault, last_fault);
    return DRIVER_ERROR_LAUNCH_FAILED;
}

static cu_result enqueue(cu_stream handle, work job, const void *parameters) {
    cu_result result = begin();
    if (result) return end(result);
    queue *stream = queue_of(handle);
    if (stream && stream->length >= MAX_QUEUED) advance(stream, stream->first->time + 1);
    if ((result = health())) return end(result);
    work *added = stream ? malloc(sizeof job + (parameters ? job.bytes : 0)) : NULL;
    if (!added) return end(DRIVER_ERROR_OUT_OF_MEMORY);
    *added = job;
    added->time = now++;
    added->faults = faults;
    if (parameters) memcpy(added->parameters, parameters, job.bytes);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    stream->length++;
    return end(DRIVER_SUCCESS);
}

#define DEFINE(name, ...) static cu_result do_##name(__VA_ARGS__)

DEFINE(error_name, cu_result result, const char **name) {
    *name = "simulated error";
    return (void)result, DRIVER_SUCCESS;
}

DEFINE(error_text, cu_result result, const char **text) {
    switch (result) {
    case DRIVER_ERROR_LAUNCH_FAILED: *text = told_fault, told_faults = faults; break;
    case DRIVER_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    case DRIVER_ERROR_INVALID_CONTEXT: *text = "no context is current"; break;
    case DRIVER_ERROR_NOT_FOUND: *text = "the library lacks a symbol"; break;
    default:
        *text = sim_total_memory() ? "invalid argument"
                                   : "ANYSHAPE_SIMULATOR_MB must be a positive integer";
    }
    return DRIVER_SUCCESS;
}

DEFINE(version, int *version) { return *version = NEWER_DRIVER, DRIVER_SUCCESS; }
DEFINE(start, unsigned flags) {
    return !flags && sim_open_memory() ? 0 : DRIVER_ERROR_INVALID_VALUE;
}
DEFINE(count_devices, int *count) { return *count = 1, DRIVER_SUCCESS; }
DEFINE(get_device, int *device, int ordinal) { return *device = ordinal, DRIVER_SUCCESS; }
DEFINE(current_device, int *device) { return *device = 0, DRIVER_SUCCESS; }

DEFINE(get_attribute, int *value, cu_enum attribute, int device) {
    switch (attribute) {
    case DRIVER_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
    case DRIVER_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = ASH_BLOCK_THREADS; break;
    case DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 8; break;
    default: *value = 0;
    }
    return (void)device, DRIVER_SUCCESS;
}

DEFINE(total_memory, size_t *bytes, int device) {
    return (void)device, *bytes = sim_total_memory(), DRIVER_SUCCESS;
}

DEFINE(retain_context, cu_context *context, int device) {
    return (void)device, *context = (cu_context)&lock, DRIVER_SUCCESS;
}

DEFINE(push_context, cu_context context) {
    if (context_depth++ == 0) faults_before = told_faults;
    return (void)context, DRIVER_SUCCESS;
}

DEFINE(pop_context, cu_context *context) {
    context_depth--;
    return *context = (cu_context)&lock, DRIVER_SUCCESS;
}

DEFINE(wait_for_context, void) {
    cu_result result = begin();
    if (!result) advance(NULL, now);
    return end(result ? result : health());
}

DEFINE(wait_for_stream, cu_stream handle) {
    cu_result result = begin();
    queue *stream = result ? NULL : queue_of(handle);
    if (stream) advance(stream, now);
    return end(result ? result : health());
}

DEFINE(is_capturing, cu_stream handle, cu_enum *status) {
    return (void)handle, *status = DRIVER_STREAM_CAPTURE_STATUS_NONE, DRIVER_SUCCESS;
}

DEFINE(load_module, cu_module *module, const void *image, unsigned count, cu_enum *options,
       void **values) {
    (void)count, (void)options, (void)values;
    if (!(*module = calloc(1, sizeof **module))) return DRIVER_ERROR_OUT_OF_MEMORY;
    (*module)->library = (void *)image;
    return DRIVER_SUCCESS;
}

DEFINE(unload_module, cu_module module) {
    for (cu_function function; (function = module->functions); free(function))
        module->functions = function->next;
    free(module);
    return DRIVER_SUCCESS;
}

DEFINE(get_function, cu_function *function, cu_module module, const char *name) {
    sim_kernel kernel = {dlsym(module->library, name),
                         dlsym(module->library, "ash_simulator_in_use")};
    if (!kernel.code || !kernel.in_use) return DRIVER_ERROR_NOT_FOUND;
    if (!(*function = malloc(sizeof **function))) return DRIVER_ERROR_OUT_OF_MEMORY;
    **function = (struct CUfunc_st){.kernel = kernel, .next = module->functions};
    snprintf((*function)->name, sizeof(*function)->name, "%s", name);
    module->functions = *function;
    return DRIVER_SUCCESS;
}

DEFINE(allocate, cu_address *address, size_t bytes) {
    cu_result result = begin();
    return end(result ? result : sim_allocate(address, bytes));
}

DEFINE(free, cu_address address) {
    cu_result result = begin();
    return end(result ? result : sim_free(address));
}

static cu_result enqueue_copy(work_kind kind, cu_address target, cu_address source, size_t bytes,
                              cu_stream stream) {
    return enqueue(stream, (work){kind, target, source, .bytes = bytes}, NULL);
}

DEFINE(upload, cu_address target, const void *source, size_t bytes, cu_stream stream) {
    return enqueue_copy(UPLOAD, target, (cu_address)source, bytes, stream);
}

DEFINE(download, void *target, cu_address source, size_t bytes, cu_stream stream) {
    return enqueue_copy(DOWNLOAD, (cu_address)target, source, bytes, stream);
}

DEFINE(copy, cu_address target, cu_address source, size_t bytes, cu_stream stream) {
    return enqueue_copy(COPY, target, source, bytes, stream);
}

DEFINE(fill, cu_address target, unsigned char value, size_t bytes, cu_stream stream) {
    return enqueue_copy(FILL, target, value, bytes, stream);
}

cu_result sim_read_launch(const cu_kernel_node *launch, const void **words, size_t *bytes) {
    *words = NULL, *bytes = 0;
    for (void **extra = launch->extra; extra && *extra != DRIVER_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == DRIVER_LAUNCH_PARAM_BUFFER_POINTER) *words = extra[1];
        if (*extra == DRIVER_LAUNCH_PARAM_BUFFER_SIZE) *bytes = *(size_t *)extra[1];
    }
    bool is_valid = launch->func && launch->gridDimX && launch->gridDimY == 1 &&
                    launch->gridDimZ == 1 && launch->blockDimX == ASH_BLOCK_THREADS &&
                    launch->blockDimY == 1 && launch->blockDimZ == 1 && !launch->sharedMemBytes &&
                    !launch->kernelParams && *bytes <= SIM_PARAMETER_BYTES;
    return is_valid ? DRIVER_SUCCESS : DRIVER_ERROR_INVALID_VALUE;
}

cu_result sim_launch(cu_function function, ash_word blocks, const void *words, size_t bytes,
                     cu_stream stream) {
    work job = {LAUNCH, .bytes = bytes, .function = function, .blocks = blocks};
    return enqueue(stream, job, words);
}

DEFINE(launch, cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
       cu_stream stream, void **parameters, void **extra) {
    cu_kernel_node launch = {function, grid_x,       grid_y,     grid_z, block_x, block_y,
                             block_z,  shared_bytes, parameters, extra,  NULL,    NULL};
    const void *words;
    size_t bytes;
    return sim_read_launch(&launch, &words, &bytes)
               ?: sim_launch(function, grid_x, words, bytes, stream);
}

DEFINE(create_event, cu_event *event, unsigned flags) {
    return (void)flags, (*event = calloc(1, sizeof **event)) ? 0 : DRIVER_ERROR_OUT_OF_MEMORY;
}

DEFINE(record_event, cu_event event, cu_stream handle) {
    cu_result result = begin();
    if (!result && !(event->stream = queue_of(handle))) result = DRIVER_ERROR_OUT_OF_MEMORY;
    if (!result) *event = (struct CUevent_st){event->stream, now, false};
    return end(result);
}

DEFINE(record_context, cu_context context, cu_event event) {
    cu_result result = begin();
    *event = (struct CUevent_st){NULL, now, false};
    return (void)context, end(result);
}

/* A GPU makes progress by itself, so the work has finished by the second time of asking. */
DEFINE(query_event, cu_event event) {
    cu_result result = begin();
    if (!result && event->was_queried) advance(event->stream, event->time);
    event->was_queried = true;
    for (queue *each = queues; !result && each; each = each->next)
        if ((!event->stream || each == event->stream) && each->first &&
            each->first->time < event->time)
            result = DRIVER_ERROR_NOT_READY;
    return end(result ? result : health());
}

DEFINE(queue_wait, cu_stream stream, cu_event event, unsigned flags) {
    return (void)flags, enqueue(stream, (work){WAIT, .event = *event}, NULL);
}

DEFINE(destroy_event, cu_event event) { return free(event), DRIVER_SUCCESS; }

#define ENTRY(name, symbol, parameters) .name = do_##name,
#define GRAPH_ENTRY(name, symbol, parameters) .name = sim_##name,
const ash_driver ash_simulated_driver = {
    .reuse = &reuse,
    DRIVER_CALLS(ENTRY) DRIVER_GRAPH_CALLS(GRAPH_ENTRY) DRIVER_NEWER_CALLS(ENTRY)
};
