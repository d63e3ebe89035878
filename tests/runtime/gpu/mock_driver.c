/* A libcuda.so.1 with two GPUs of 1 MiB, whose memory is the host's. It aborts on a call that the
 * real one would refuse. Its one kernel adds two vectors. MOCK names a way to go wrong. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MEMORY (1 << 20)

int allocations, live_allocations, loads, live_modules, uploads, waits, last_device, last_grid;
int context_waits, context_events, stream_waits, launches, replays, updates, live_graphs;
__thread int depth;
static __thread int stack[8];
static size_t used[2];
static int is_started;

static int is(const char *fault) { return getenv("MOCK") && !strcmp(getenv("MOCK"), fault); }
static int current(void) { return assert(depth), stack[depth - 1]; }
int context_depth(void) { return depth; }

int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR_MOCK", 0; }
int cuGetErrorString(int error, const char **text) { return *text = "mock failure", 0; }

int cuDriverGetVersion(int *version) {
    return *version = is("old") ? 11040 : is("11.8") ? 11080 : is("12.4") ? 12040 : 12050, 0;
}

int cuInit(unsigned flags) {
    is_started = !flags;
    return is("no device") ? 100 : is("mismatch") ? 803 : 0;
}

int cuDeviceGetCount(int *count) { return assert(is_started), *count = 2, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 10 + ordinal, 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = MEMORY, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    assert(device == 10 || device == 11);
    int values[] = {[16] = 108, [39] = 2048, [75] = is("turing") ? 7 : 8, [76] = 6};
    return *value = values[attribute], 0;
}

int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { return *context = 10 * device, 0; }
int cuCtxPushCurrent_v2(intptr_t context) { return stack[depth++] = context / 10 - 10, 0; }
int cuCtxPopCurrent_v2(intptr_t *context) { return *context = 100 + 10 * current(), depth--, 0; }
int cuCtxGetDevice(int *device) { return depth ? *device = 10 + current(), 0 : 201; }
int cuCtxSynchronize(void) { return current(), context_waits++, 0; }
int cuStreamSynchronize(void *stream) { return current(), waits++, is("fault") ? 700 : 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = is("capture"), 0; }

int cuModuleLoadDataEx(intptr_t *module, const char *image, unsigned count, int *options,
                       void **values) {
    assert(!strcmp(image, "the kernels") && count == 2 && options[0] == 5 && options[1] == 6);
    if (is("bad ptx")) return snprintf(values[0], (size_t)values[1], "line 1: nonsense"), 218;
    if (is("new ptx")) return 222;
    return *module = 1 + current(), loads++, live_modules++, 0;
}

int cuModuleUnload(intptr_t module) { return assert(module == 1 + current()), live_modules--, 0; }

int cuModuleGetFunction(intptr_t *function, intptr_t module, const char *name) {
    return *function = module, strcmp(name, "kernel0") ? 500 : 0;
}

int cuMemAlloc_v2(char **address, size_t bytes) {
    assert(bytes);
    if (used[current()] + bytes > MEMORY) return 2;
    size_t *header = aligned_alloc(256, 256 + bytes);
    header[0] = bytes, header[1] = current();
    used[current()] += bytes, allocations++, live_allocations++;
    return *address = (char *)header + 256, 0;
}

int cuMemFree_v2(char *address) {
    size_t *header = (size_t *)(address - 256);
    assert(header[1] == current());
    return used[current()] -= header[0], live_allocations--, free(header), 0;
}

static int copy(void *to, void *from, size_t bytes) {
    return current(), memcpy(to, from, bytes), 0;
}
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes) {
    return uploads++, copy(to, from, bytes);
}
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes) {
    return memset(to, value, bytes), 0;
}

typedef struct {
    intptr_t function;
    unsigned x, y, z, threads_x, threads_y, threads_z, shared;
    void **parameters, **extra;
} launch;

static const int64_t *parameters_of(const launch *l) {
    assert(l->function == 1 + current() && l->threads_x == 256);
    assert(l->y * l->z * l->threads_y * l->threads_z == 1 && !l->parameters);
    assert(l->extra[0] == (void *)1 && l->extra[2] == (void *)2 && !l->extra[4]);
    assert(*(size_t *)l->extra[3] == 7 * 8);
    return l->extra[1];
}

static void add(const int64_t *p) {
    for (int64_t i = 0; i < p[0]; i++)
        *(double *)(p[1] + i * p[2]) = *(double *)(p[3] + i * p[4]) + *(double *)(p[5] + i * p[6]);
}

int cuLaunchKernel(intptr_t function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared, void *stream,
                   void **parameters, void **extra) {
    launch given = {function, x, y, z, threads_x, threads_y, threads_z, shared, parameters, extra};
    if (is("launch")) return 701;
    add(parameters_of(&given));
    return launches++, last_device = current(), last_grid = x, 0;
}

/* A node is its number, from 1. Each has to follow the one before. */
typedef struct {
    intptr_t count;
    int64_t nodes[128][7];
} graph;

int cuGraphCreate(graph **made) { return live_graphs++, *made = calloc(1, sizeof **made), 0; }
int cuGraphDestroy(graph *old) { return live_graphs--, free(old), 0; }
int cuGraphExecDestroy(graph *old) { return cuGraphDestroy(old); }

int cuGraphAddKernelNode_v2(intptr_t *node, graph *to, intptr_t *after, size_t count, launch *l) {
    assert(!is("11.8") && to->count < 128);
    assert(to->count ? count == 1 && *after == to->count : !count);
    return memcpy(to->nodes[to->count], parameters_of(l), 7 * 8), *node = ++to->count, 0;
}

int cuGraphInstantiateWithFlags(graph **made, graph *source) {
    return is("no graph") ? 2 : (cuGraphCreate(made), **made = *source, 0);
}

int cuGraphExecKernelNodeSetParams_v2(graph *exec, intptr_t node, launch *l) {
    if (is("no update")) return 1;
    return memcpy(exec->nodes[node - 1], parameters_of(l), 7 * 8), updates++, 0;
}

int cuGraphLaunch(graph *exec, void *stream) {
    for (intptr_t i = 0; i < exec->count; i++) add(exec->nodes[i]);
    return current(), replays++, 0;
}

int cuEventCreate(void **event, unsigned flags) { return current(), *event = malloc(1), 0; }
int cuEventRecord(void *event, void *stream) { return 0; }

int cuCtxRecordEvent(intptr_t context, void *event) {
    return assert(!is("12.4") && context == 100 + 10 * current()), context_events++, 0;
}

int cuEventQuery(void *event) { return is("busy") ? 600 : 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return stream_waits++, 0; }
int cuEventDestroy_v2(void *event) { return free(event), 0; }
