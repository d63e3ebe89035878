/* Collects a call's launches, so that a sequence that recurs can go to the driver as one graph.
 *
 * The host's code runs in full on every call, so a batch always has that call's sizes and
 * addresses. It is submitted before anything else can depend on it. Until then the memory that it
 * uses must reach no other call, so the batch holds the buffers that the program frees. */
#include <stdlib.h>
#include <string.h>

#include "device.h"

#define MOST_KERNELS 128 /* the device may be idle while they are collected */
#define FEWEST_KERNELS 4 /* that repay a graph */
#define HELD_SHARE 8     /* of what the pool may keep */

static bool launch_now(ash_stream stream, const ash_gpu_launch *launch) {
    const ash_driver *driver = stream.device->driver;
    ash_packed packed;
    cu_result result = driver->launch(launch->function, launch->blocks, 1, 1, ASH_BLOCK_THREADS, 1,
                                      1, 0, stream.handle, NULL, ash_pack(launch, &packed));
    return ash_check(driver, result, "launch a kernel");
}

/* Each is followed by its parameters, which may move until the batch is submitted. */
static bool append(ash_batch *batch, ash_gpu_launch launch) {
    size_t parameter_bytes = launch.count * sizeof(ash_word);
    size_t bytes = batch->bytes + sizeof launch + parameter_bytes;
    if (bytes > batch->room) {
        char *grown = realloc(batch->launches, 2 * bytes);
        if (!grown) return ash_complain("the host is out of memory");
        batch->launches = grown;
        batch->room = 2 * bytes;
    }
    ash_gpu_launch *added = memcpy(batch->launches + batch->bytes, &launch, sizeof launch);
    memcpy(added + 1, launch.parameters, parameter_bytes);
    added->parameters = NULL;
    batch->bytes = bytes;
    return true;
}

bool ash_queue(ash_stream stream, ash_gpu_launch launch) {
    if (!stream.batch) return launch_now(stream, &launch);
    return append(stream.batch, launch) &&
           (++stream.batch->kernels < MOST_KERNELS || ash_submit(stream));
}

void ash_clear_batch(ash_batch *batch) {
    for (ash_buffer *buffer; (buffer = batch->held); ash_free(buffer)) batch->held = buffer->next;
    batch->bytes = batch->held_bytes = batch->kernels = 0;
}

bool ash_submit(ash_stream stream) {
    ash_batch *batch = stream.batch;
    if (!batch || !batch->bytes) return true;
    bool is_done = true;
    if (batch->kernels < FEWEST_KERNELS || !ash_replay(stream))
        for (size_t at = 0; is_done && at < batch->bytes;) {
            ash_gpu_launch launch = ash_next_launch(batch->launches, &at);
            is_done = launch_now(stream, &launch);
        }
    ash_clear_batch(batch);
    return is_done;
}

bool ash_hold(ash_stream stream, ash_buffer *buffer) {
    ash_batch *batch = stream.batch;
    buffer->next = batch->held;
    batch->held = buffer;
    batch->held_bytes += buffer->bytes;
    return batch->held_bytes <= stream.device->cache_limit / HELD_SHARE || ash_submit(stream);
}

ash_buffer *ash_take_held(ash_stream stream, size_t bytes) {
    ash_batch *batch = stream.batch;
    if (!batch) return NULL;
    ash_buffer **link = &batch->held;
    while (*link && (*link)->bytes != bytes) link = &(*link)->next;
    ash_buffer *buffer = *link;
    if (!buffer) return NULL;
    *link = buffer->next;
    batch->held_bytes -= bytes;
    return buffer;
}

bool ash_poison(ash_stream stream, const ash_buffer *buffer) {
    ash_word range[] = {(ash_word)buffer->data, buffer->bytes};
    ash_gpu_launch launch = {stream.device->driver->reuse, 1, 2, range};
    if (!launch.function) return true;
    return stream.batch ? append(stream.batch, launch) : launch_now(stream, &launch);
}
