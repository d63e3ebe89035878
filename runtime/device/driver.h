/* The part of the CUDA driver API that we use. `libcuda.so.1` and the simulator both provide it.
 *
 * The declarations are our own, so that building needs no toolkit. A test compares them with
 * `cuda.h` where there is one. */
#ifndef ANYSHAPE_DRIVER_H
#define ANYSHAPE_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

typedef unsigned cu_result, cu_enum;
typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphNode_st *cu_graph_node;
typedef struct CUgraphExec_st *cu_graph_exec;

/* CUDA_KERNEL_NODE_PARAMS_v2 */
typedef struct {
    cu_function func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    struct CUkern_st *kern;
    cu_context ctx;
} cu_kernel_node;

enum {
    DRIVER_SUCCESS = 0,
    DRIVER_ERROR_INVALID_VALUE = 1,
    DRIVER_ERROR_OUT_OF_MEMORY = 2,
    DRIVER_ERROR_NOT_INITIALIZED = 3,
    DRIVER_ERROR_NO_DEVICE = 100,
    DRIVER_ERROR_INVALID_CONTEXT = 201,
    DRIVER_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    DRIVER_ERROR_NOT_FOUND = 500,
    DRIVER_ERROR_NOT_READY = 600,
    DRIVER_ERROR_LAUNCH_FAILED = 719,

    DRIVER_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    DRIVER_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    DRIVER_JIT_ERROR_LOG_BUFFER = 5,
    DRIVER_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
    DRIVER_EVENT_DISABLE_TIMING = 2,
    DRIVER_STREAM_CAPTURE_STATUS_NONE = 0,
};

#define DRIVER_STREAM_LEGACY ((cu_stream)1)
#define DRIVER_STREAM_PER_THREAD ((cu_stream)2)
#define DRIVER_LAUNCH_PARAM_END ((void *)0)
#define DRIVER_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define DRIVER_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)

/* Our name, the exported symbol, and the parameters. */
#define DRIVER_CALLS(X)                                                                           \
    X(error_name, cuGetErrorName, (cu_result, const char **))                                     \
    X(error_text, cuGetErrorString, (cu_result, const char **))                                   \
    X(version, cuDriverGetVersion, (int *))                                                       \
    X(start, cuInit, (unsigned flags))                                                            \
    X(count_devices, cuDeviceGetCount, (int *))                                                   \
    X(get_device, cuDeviceGet, (int *, int ordinal))                                              \
    X(get_attribute, cuDeviceGetAttribute, (int *, cu_enum, int device))                          \
    X(total_memory, cuDeviceTotalMem_v2, (size_t *, int device))                                  \
    X(retain_context, cuDevicePrimaryCtxRetain, (cu_context *, int device))                       \
    X(push_context, cuCtxPushCurrent_v2, (cu_context))                                            \
    X(pop_context, cuCtxPopCurrent_v2, (cu_context *))                                            \
    X(current_device, cuCtxGetDevice, (int *))                                                    \
    X(wait_for_context, cuCtxSynchronize, (void))                                                 \
    X(load_module, cuModuleLoadDataEx, (cu_module *, const void *, unsigned, cu_enum *, void **)) \
    X(unload_module, cuModuleUnload, (cu_module))                                                 \
    X(get_function, cuModuleGetFunction, (cu_function *, cu_module, const char *))                \
    X(allocate, cuMemAlloc_v2, (cu_address *, size_t))                                            \
    X(free, cuMemFree_v2, (cu_address))                                                           \
    X(upload, cuMemcpyHtoDAsync_v2, (cu_address, const void *, size_t, cu_stream))                \
    X(download, cuMemcpyDtoHAsync_v2, (void *, cu_address, size_t, cu_stream))                    \
    X(copy, cuMemcpyDtoDAsync_v2, (cu_address to, cu_address from, size_t, cu_stream))            \
    X(fill, cuMemsetD8Async, (cu_address, unsigned char, size_t, cu_stream))                      \
    X(launch, cuLaunchKernel,                                                                     \
      (cu_function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,          \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, cu_stream, void **parameters,   \
       void **extra))                                                                             \
    X(wait_for_stream, cuStreamSynchronize, (cu_stream))                                          \
    X(is_capturing, cuStreamIsCapturing, (cu_stream, cu_enum *))                                  \
    X(create_event, cuEventCreate, (cu_event *, unsigned flags))                                  \
    X(record_event, cuEventRecord, (cu_event, cu_stream))                                         \
    X(query_event, cuEventQuery, (cu_event))                                                      \
    X(queue_wait, cuStreamWaitEvent, (cu_stream, cu_event, unsigned flags))                       \
    X(destroy_event, cuEventDestroy_v2, (cu_event))

/* These have this form since CUDA 12.0, and are NULL with an older driver. */
#define GRAPH_DRIVER 12000
#define DRIVER_GRAPH_CALLS(X)                                                                    \
    X(create_graph, cuGraphCreate, (cu_graph *, unsigned flags))                                 \
    X(add_node, cuGraphAddKernelNode_v2,                                                         \
      (cu_graph_node *, cu_graph, const cu_graph_node *after, size_t, const cu_kernel_node *))   \
    X(instantiate, cuGraphInstantiateWithFlags, (cu_graph_exec *, cu_graph, unsigned long long)) \
    X(update_node, cuGraphExecKernelNodeSetParams_v2,                                            \
      (cu_graph_exec, cu_graph_node, const cu_kernel_node *))                                    \
    X(launch_graph, cuGraphLaunch, (cu_graph_exec, cu_stream))                                   \
    X(destroy_graph_exec, cuGraphExecDestroy, (cu_graph_exec))                                   \
    X(destroy_graph, cuGraphDestroy, (cu_graph))

/* These came with CUDA 12.5, and are NULL with an older driver. */
#define NEWER_DRIVER 12050
#define DRIVER_NEWER_CALLS(X) X(record_context, cuCtxRecordEvent, (cu_context, cu_event))

typedef struct {
#define DECLARE(name, symbol, parameters) cu_result(*name) parameters;
    DRIVER_CALLS(DECLARE)
    DRIVER_GRAPH_CALLS(DECLARE)
    DRIVER_NEWER_CALLS(DECLARE)
#undef DECLARE

    /* The simulator's alone, and launched with an address and a length: from this point of the
     * stream on, only these bytes of their allocation are in use, and they hold nothing yet. */
    cu_function reuse;
} ash_driver;

/* The "image" of one of its modules is the handle of a loaded library. */
extern const ash_driver ash_simulated_driver;

#endif
