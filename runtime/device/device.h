/* Runs programs for a GPU. Like the core, this knows nothing of Python.
 *
 * A function that fails returns false or NULL, and leaves the reason in `ash_last_complaint`. */
#ifndef ANYSHAPE_DEVICE_H
#define ANYSHAPE_DEVICE_H

#include <pthread.h>

#include "../core/core.h"
#include "driver.h"

#define ASH_MAX_DEVICES 64
#define ASH_CURRENT_DEVICE (-1)
#define ASH_DEVICE_ALIGNMENT 256
#define ASH_POOL_BINS 512

/* devices.c */

typedef struct {
    char text[1024];
    bool is_out_of_memory;
} ash_complaint;

extern _Thread_local ash_complaint ash_last_complaint;

/* What this thread has asked of devices so far. */
typedef struct {
    int64_t launches, waits, replays, library_products;
} ash_activity;

extern _Thread_local ash_activity ash_thread_activity;

typedef struct ash_block ash_block;
typedef struct ash_cublas ash_cublas;

/* Lasts as long as the process. */
typedef struct {
    const ash_driver *driver;
    cu_context context;
    int ordinal, capability; /* 80 for sm_80 */
    ash_word capacity;       /* in blocks of threads */
    bool is_inherited;       /* from the parent of a fork, and so unusable */

    pthread_mutex_t pool_lock;
    ash_block *bins[ASH_POOL_BINS];
    _Atomic size_t cached_bytes;
    size_t cache_limit;
    uint64_t epoch, idle_epoch; /* the work of all epochs before the second has finished */
    cu_event epoch_end;         /* of the one before `epoch` */

    pthread_mutex_t cublas_lock;
    _Atomic(ash_cublas *) cublas; /* NULL until a product is large enough */
} ash_device;

typedef struct ash_batch ash_batch;

typedef struct {
    ash_device *device;
    cu_stream handle;
    ash_batch *batch; /* NULL, or a call's launches that the driver has not been given yet */
} ash_stream;

__attribute__((format(printf, 1, 2))) bool ash_complain(const char *format, ...);

/* Complains unless `result` is a success. `action` follows "could not". */
bool ash_check(const ash_driver *driver, cu_result result, const char *action);

ash_device *ash_open_device(bool simulated, int ordinal);
ash_device *ash_opened_device(bool simulated, int ordinal); /* NULL, if it has not been used */

/* Every function below that takes a stream needs its device entered. Those that wait for it, or
 * copy on it, submit its batch first. */
bool ash_enter_device(ash_device *device);
void ash_leave_device(ash_device *device);

bool ash_wait(ash_stream stream);
bool ash_wait_for_device(ash_device *device);
bool ash_order_after(ash_stream earlier, cu_stream later);

/* Puts its later work after all that any stream has now. Only an old driver makes the host wait. */
bool ash_order_after_all(ash_stream stream);

/* These only queue the copy: the host's memory is in use until `ash_wait`. */
bool ash_upload(ash_stream stream, ash_word target, const void *source, size_t bytes);
bool ash_download(ash_stream stream, void *target, ash_word source, size_t bytes);

/* pool.c */

struct ash_block {
    ash_buffer buffer; /* `ash_free` returns it to the pool, and never calls the driver */
    ash_device *device;
    cu_address start;
    int bin;
    uint64_t order; /* names the one stream that uses it; 0 if any may */
    uint64_t epoch; /* in which it was freed */
    ash_block *next;
};

/* Names a stream. It is never 0. */
uint64_t ash_order_of(cu_stream handle);

/* No launch in the stream's batch uses the block, so work on it may pass them. */
ash_buffer *ash_take_block(ash_stream stream, size_t bytes);

/* Says that other streams use the buffer too, so that it is not reused before they are done. */
static inline void ash_share_block(ash_buffer *buffer) { ((ash_block *)buffer)->order = 0; }

/* Gives the driver all that the pool of an entered device has cached. */
bool ash_empty_pool(ash_device *device);

/* Over all devices. */
extern _Atomic int64_t ash_device_bytes, ash_device_cached_bytes;

/* batches.c */

typedef struct {
    cu_function function;
    ash_word blocks, count;
    const ash_word *parameters;
} ash_gpu_launch;

/* A launch's parameters, in the form of the driver's `extra`. */
typedef struct {
    size_t bytes;
    void *extra[5];
} ash_packed;

static inline void **ash_pack(const ash_gpu_launch *launch, ash_packed *packed) {
    *packed = (ash_packed){launch->count * sizeof(ash_word),
                           {DRIVER_LAUNCH_PARAM_BUFFER_POINTER, (void *)launch->parameters,
                            DRIVER_LAUNCH_PARAM_BUFFER_SIZE, &packed->bytes,
                            DRIVER_LAUNCH_PARAM_END}};
    return launch->count ? packed->extra : NULL;
}

struct ash_batch {
    struct ash_graphs *graphs;
    char *launches;
    size_t bytes, room, kernels;
    ash_buffer *held;
    size_t held_bytes;
};

/* Reads the one at byte `at` of a batch's launches, and moves on. */
static inline ash_gpu_launch ash_next_launch(const char *launches, size_t *at) {
    const ash_gpu_launch *stored = (const ash_gpu_launch *)(launches + *at);
    *at += sizeof *stored + stored->count * sizeof(ash_word);
    const ash_word *parameters = (const ash_word *)(stored + 1);
    return (ash_gpu_launch){stored->function, stored->blocks, stored->count, parameters};
}

bool ash_queue(ash_stream stream, ash_gpu_launch launch);
bool ash_submit(ash_stream stream);
void ash_clear_batch(ash_batch *batch);

/* Frees a detached buffer once the batch, which is not empty, is submitted. Until then the call
 * may take it again, for work that comes later in the batch. */
bool ash_hold(ash_stream stream, ash_buffer *buffer);
ash_buffer *ash_take_held(ash_stream stream, size_t bytes); /* NULL if it has none of this size */

/* Tells the simulator that the buffer holds nothing from here on. */
bool ash_poison(ash_stream stream, const ash_buffer *buffer);

/* graphs.c */

typedef struct ash_graph ash_graph;

typedef struct ash_graphs {
    pthread_mutex_t lock;
    ash_graph *first;
} ash_graphs;

/* Whether it has launched the stream's batch. It never complains. */
bool ash_replay(ash_stream stream);

/* With no driver, as after a fork, only the host's memory is freed. */
void ash_free_graphs(const ash_driver *driver, ash_graphs *graphs);

/* transfer.c */

/* Where a range of the host's memory is on the device. Each `granule` bytes of the host start
 * `pitch` bytes of the device; the two differ only for elements that are out of step. */
typedef struct {
    ash_word host, device, granule, pitch;
} ash_placement;

typedef enum { ASH_ON_DEVICE, ASH_ON_HOST, ASH_WEIGHT } ash_origin;

/* An array among the arguments. The host fills in the first two lines. */
typedef struct {
    ash_word *view, itemsize, rank, origin;
    bool may_change; /* of a weight: whether to compare it with what was uploaded */
    ash_placement placement;
    ash_buffer *block; /* set in one of the arrays that share it */
    struct ash_weight *weight;
} ash_array;

typedef struct {
    ash_word low, high;
} ash_span;

ash_span ash_span_of(const ash_word *view, ash_word itemsize, ash_word rank);

/* Uploads those of the arrays that have this origin, and rewrites their views. */
bool ash_stage(ash_stream stream, ash_array *arrays, size_t count, ash_origin origin, bool written);
bool ash_write_back(ash_stream stream, const ash_array *array);
bool ash_upload_again(ash_stream stream, const ash_array *array, ash_span within);
bool ash_fits(const ash_array *on_host, ash_placement placement); /* with its elements aligned */
void ash_view_on_device(ash_placement placement, ash_word *view, ash_word rank);
void ash_view_on_host(ash_placement placement, ash_word *view, ash_word rank);

/* program.c */

typedef struct ash_residence {
    cu_module module;
    cu_function *kernels;
    struct ash_weight **weights;
    ash_graphs graphs;
} ash_residence;

typedef struct {
    void *library;
    const char *ptx; /* NULL for the simulator */
    int capability;
    ash_word kernel_count;
    size_t weight_count;
    bool writes_arguments, shares_weights;

    /* The host sets these. Each path ends with a NUL, and another follows the last. */
    bool uses_graphs;
    const char *cublaslt_paths; /* NULL if it is not to be used */

    pthread_mutex_t lock;
    _Atomic(ash_residence *) residences[ASH_MAX_DEVICES];
} ash_gpu_program;

/* `gpu` is "sim", or such as "sm_80". This needs no driver. */
ash_gpu_program *ash_new_gpu_program(void *library, const char *gpu, size_t weight_count);
void ash_free_gpu_program(ash_gpu_program *program); /* waits for its kernels */

ash_residence *ash_load_program(ash_gpu_program *program, ash_device *device);

/* Rewrites the view of weight `number` to its copy on the device, until `ash_drop_weight`. */
bool ash_hold_weight(ash_gpu_program *program, ash_stream stream, size_t number, ash_array *array);
void ash_drop_weight(struct ash_weight *weight);

/* run.c */

typedef struct ash_mirror ash_mirror;

typedef struct {
    ash_run run;

    /* The host fills these in, and zeroes the rest. */
    ash_gpu_program *program;
    ash_main entry;
    ash_array *arrays;
    size_t array_count;
    int ordinal;
    cu_stream handle;
    bool keeps_results; /* on the device */
    bool has_strangers; /* arguments or results that are used on other streams */

    /* NULL, or what takes the place of the pool for the program's arrays, on the call's stream. It
     * gives ASH_OK, ASH_OUT_OF_DEVICE_MEMORY or ASH_INTERRUPTED. Not for a call with strangers. */
    ash_status (*allocate)(void *allocator, size_t bytes, ash_buffer **buffer);
    void *allocator;

    ash_stream stream;
    ash_batch batch;
    ash_residence *residence;
    bool has_started, has_left; /* the second if its device could not be entered again */
    int64_t launches;
    ash_mirror *mirrors;
    bool has_changes; /* in a mirror, which the device lacks */
} ash_gpu_run;

static inline ash_gpu_run *ash_gpu_of(ash_call *call) { return (ash_gpu_run *)call->run; }

/* Ends the call with the last complaint, unless `is_done`. */
void ash_require(ash_call *call, bool is_done);

/* These stand around the queueing of any kernel. The first gives the time for the second. */
int64_t ash_before_launch(ash_call *call);
void ash_after_launch(ash_call *call, int64_t start);

/* As `ash_release`, for a buffer that the call's batch may still need. */
void ash_release_after_batch(ash_call *call, ash_buffer *buffer);

/* The host's memory for an array on the device, which does not count as one more array. */
ash_buffer *ash_allocate_copy(ash_call *call, ash_word bytes);

/* As `ash_execute`. On success each array result must go to `ash_deliver`. Then, whatever the
 * status, come `ash_end_gpu_run` and `ash_finish`. */
ash_status ash_execute_on_gpu(ash_gpu_run *gpu, const ash_word *arguments, ash_word *results,
                              bool (*interrupted)(void *context), void *context);

/* Rewrites the view of a result for where the caller wants it. */
void ash_deliver(ash_gpu_run *gpu, ash_word *view, ash_word itemsize, ash_word rank,
                 bool to_host);
ash_status ash_end_gpu_run(ash_gpu_run *gpu);

/* products.c */

ash_word ash_offer_product(ash_call *call, const ash_word *words); /* the entry of the table */

/* mirrors.c. Those that take a call end it if they fail. */

/* The entries of the table. */
void ash_read_element(ash_call *call, ash_buffer *buffer, ash_word address, ash_word bytes,
                      void *target, ash_word is_in_loop);
void ash_write_element(ash_call *call, ash_buffer *buffer, ash_word address, ash_word bytes,
                       const void *source);
ash_word ash_host_address(ash_call *call, ash_buffer *buffer, ash_word address, ash_word writes);
void ash_release_on_gpu(ash_call *call, ash_buffer *buffer);

/* Both rewrite a view to the host's side. The second is for one that holds a reference. An array
 * that `is_kept` stays up to date for Python from then on. */
void ash_show_to_host(ash_call *call, ash_word *view, ash_word rank, bool is_kept);
void ash_move_to_host(ash_call *call, ash_word *view, ash_word rank);

/* Says that Python gets one of the program's buffers as it is, while the call goes on. */
void ash_show_on_device(ash_call *call, ash_buffer *buffer);

/* Rewrites the view of an array that Python has just returned to the device's side. */
void ash_take_from_python(ash_call *call, ash_array array, bool is_kept);
bool ash_is_lent_on_device(const ash_buffer *buffer);

void ash_before_python(ash_call *call, bool may_write);
void ash_after_writes_by_python(ash_call *call);

bool ash_flush_mirrors(ash_gpu_run *gpu); /* gives the device all that the host has changed */
bool ash_settle_mirrors(ash_gpu_run *gpu); /* at the end of a call, for all that outlasts it */
void ash_drop_mirrors(ash_gpu_run *gpu);

#endif
