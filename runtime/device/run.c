/* One call of a program for a GPU: its table, and the way in and out for its arrays. */
#include <stdlib.h>

#include "../core/internal.h"
#include "device.h"

void ash_require(ash_call *call, bool is_done) {
    if (!is_done) ash_leave(call, ASH_DEVICE_FAILED, NO_SITE);
}

static ash_buffer *take_memory(ash_call *call, size_t bytes) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    if (!gpu->allocate) return ash_take_block(gpu->stream, bytes);
    ash_buffer *buffer = NULL;
    ash_status status = gpu->allocate(gpu->allocator, bytes, &buffer);
    if (status == ASH_OUT_OF_DEVICE_MEMORY) {
        ash_require(call, ash_empty_pool(gpu->stream.device));
        status = gpu->allocate(gpu->allocator, bytes, &buffer);
    }
    if (status == ASH_INTERRUPTED) ash_leave(call, status, NO_SITE);
    ash_last_complaint.is_out_of_memory = status == ASH_OUT_OF_DEVICE_MEMORY;
    return buffer;
}

static ash_buffer *allocate(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                            const ash_word *sizes, ash_word zeroed) {
    ash_stream stream = ash_gpu_of(call)->stream;
    const ash_driver *driver = stream.device->driver;
    size_t bytes = ash_checked_bytes(call, site, itemsize, rank, sizes);
    /* A fill goes ahead of the batch, so it needs memory that the batch does not use. */
    ash_buffer *buffer = (zeroed ? NULL : ash_take_held(stream, bytes)) ?: take_memory(call, bytes);
    if (!buffer && ash_last_complaint.is_out_of_memory && ash_gpu_of(call)->batch.held) {
        ash_require(call, ash_submit(stream));
        buffer = take_memory(call, bytes);
    }
    if (!buffer && ash_last_complaint.is_out_of_memory)
        ash_fail_on_shape(call, ASH_OUT_OF_DEVICE_MEMORY, site, itemsize, rank, sizes);
    ash_require(call, buffer);
    ash_attach(call->run, buffer, bytes);
    buffer->born = ash_gpu_of(call)->launches;
    /* Also if it is new, so that the sequence of launches does not depend on what was held. */
    if (!zeroed && stream.batch) ash_require(call, ash_poison(stream, buffer));
    if (zeroed && bytes) {
        cu_result result = driver->fill((cu_address)buffer->data, 0, bytes, stream.handle);
        ash_require(call, ash_check(driver, result, "clear an array"));
    }
    return buffer;
}

void ash_release_after_batch(ash_call *call, ash_buffer *buffer) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    bool is_needed = gpu->batch.bytes && buffer && buffer->references == 1;
    if (is_needed && buffer->dispose && !buffer->forget && !buffer->host) {
        ash_detach(call->run, buffer);
        return ash_require(call, ash_hold(gpu->stream, buffer));
    }
    if (is_needed) ash_require(call, ash_submit(gpu->stream));
    ash_release(call, buffer);
}

/* Such a wait is the profile's and not the program's, so it is not counted. */
static void wait_for_profile(ash_call *call) {
    ash_require(call, ash_wait(ash_gpu_of(call)->stream));
    ash_thread_activity.waits--;
}

int64_t ash_before_launch(ash_call *call) {
    ash_require(call, ash_flush_mirrors(ash_gpu_of(call)));
    ash_gpu_of(call)->launches++;
    if (!call->run->profile) return 0;
    wait_for_profile(call);
    return nanoseconds(CLOCK_MONOTONIC);
}

void ash_after_launch(ash_call *call, int64_t start) {
    ash_thread_activity.launches++;
    if (!call->run->profile) return;
    wait_for_profile(call);
    ash_record_time(call, call->kernel, start);
}

static void queue(ash_call *call, ash_word number, ash_word blocks, const ash_word *parameters,
                  ash_word count) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    ash_poll(call);
    if (blocks == 0) return;
    if (number < 0 || number >= gpu->program->kernel_count || blocks < 0 || blocks > INT32_MAX)
        ash_require(call, ash_complain("the program cannot launch kernel %lld on %lld blocks",
                                       (long long)number, (long long)blocks));
    int64_t start = ash_before_launch(call);
    ash_gpu_launch launch = {gpu->residence->kernels[number], blocks, count, parameters};
    ash_require(call, ash_queue(gpu->stream, launch));
    ash_after_launch(call, start);
}

static ash_word capacity(ash_call *call) { return ash_gpu_of(call)->stream.device->capacity; }

static void fetch(ash_call *call, void *target, ash_word address, ash_word bytes) {
    ash_stream stream = ash_gpu_of(call)->stream;
    ash_poll(call);
    ash_require(call, ash_download(stream, target, address, bytes) && ash_wait(stream));
}

static ash_word symbol(ash_call *call, ash_word number) { return ash_table.symbol(call, number); }

static void host_from_gpu(ash_call *call, ash_word number, ash_word *words, ash_word reach) {
    ash_table.host_from_gpu(call, number, words, reach);
}

static const ash_runtime table = {
    .fail = ash_fail,
    .poll = ash_poll,
    .allocate = allocate,
    .retain = ash_retain,
    .release = ash_release_on_gpu,
    .layout = ash_layout,
    .overlaps = ash_overlaps,
    .arrange = ash_arrange,
    .restride = ash_restride,
    .queue = queue,
    .capacity = capacity,
    .fetch = fetch,
    .symbol = symbol,
    .has_stack = ash_has_stack,
    .read = ash_read_element,
    .write = ash_write_element,
    .host_address = ash_host_address,
    .host_from_gpu = host_from_gpu,
    .offer_product = ash_offer_product,
};

/* A graph would replay kernels on memory that the pool has since given to others. */
static bool refuse_capture(ash_stream stream) {
    const ash_driver *driver = stream.device->driver;
    cu_enum status = DRIVER_STREAM_CAPTURE_STATUS_NONE;
    if (stream.handle != DRIVER_STREAM_LEGACY &&
        !ash_check(driver, driver->is_capturing(stream.handle, &status), "use the caller's stream"))
        return false;
    return status == DRIVER_STREAM_CAPTURE_STATUS_NONE ||
           ash_complain("a compiled program cannot be captured in a CUDA graph; call it outside "
                        "the capture");
}

static ash_buffer *buffer_of(const ash_array *array) { return (ash_buffer *)array->view[0]; }

/* Whether a write to an argument could change this weight during the call. */
static bool is_under_argument(const ash_gpu_run *gpu, const ash_array *weight) {
    if (!gpu->program->writes_arguments) return false;
    for (const ash_array *array = gpu->arrays; array < gpu->arrays + gpu->array_count; array++)
        if (array->origin == ASH_ON_HOST && buffer_of(array)->writable &&
            ash_overlaps(array->itemsize, array->rank, array->view, weight->itemsize, weight->rank,
                         weight->view))
            return true;
    return false;
}

static void start(ash_call *call, const ash_word *arguments, ash_word *results) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    ash_gpu_program *program = gpu->program;
    ash_device *device = ash_open_device(!program->ptx, gpu->ordinal);
    ash_require(call, device && ash_enter_device(device));
    ash_stream stream = gpu->stream = (ash_stream){device, gpu->handle, NULL};
    ash_require(call, refuse_capture(stream));
    ash_require(call, (gpu->residence = ash_load_program(program, device)));
    for (size_t i = 0, number = 0; i < gpu->array_count; i++) {
        ash_array *array = &gpu->arrays[i];
        if (array->origin != ASH_WEIGHT) continue;
        if (is_under_argument(gpu, array) || (program->shares_weights && array->may_change))
            array->origin = ASH_ON_HOST; /* so that a write to its memory shows at once */
        else
            ash_require(call, ash_hold_weight(program, stream, number, array));
        number++;
    }
    ash_require(call, ash_stage(stream, gpu->arrays, gpu->array_count, ASH_ON_HOST,
                                program->writes_arguments));
    for (size_t i = 0; i < gpu->array_count; i++)
        buffer_of(&gpu->arrays[i])->data = (char *)gpu->arrays[i].view[1];
    gpu->batch.graphs = &gpu->residence->graphs;
    if (program->uses_graphs && device->driver->launch_graph && !call->run->profile)
        gpu->stream.batch = &gpu->batch;
    gpu->has_started = true;
    call->table = &table;
    gpu->entry(call, arguments, results);
}

ash_status ash_execute_on_gpu(ash_gpu_run *gpu, const ash_word *arguments, ash_word *results,
                              bool (*interrupted)(void *context), void *context) {
    return ash_execute(&gpu->run, start, arguments, results, interrupted, context);
}

ash_buffer *ash_allocate_copy(ash_call *call, ash_word bytes) {
    ash_usage before = call->run->usage, *usage = &call->run->usage;
    ash_buffer *copy = ash_allocate(call, NO_SITE, 1, 1, &bytes, false);
    usage->total_buffers = before.total_buffers;
    usage->total_bytes = before.total_bytes;
    usage->peak_bytes = before.peak_bytes;
    return copy;
}

/* The device's buffer stays with the call, and its `host` is the copy, until the call ends. */
static void download_result(ash_gpu_run *gpu, ash_word *view) {
    ash_buffer *buffer = (ash_buffer *)view[0];
    if (!buffer->host) {
        ash_call *call = &gpu->run.root;
        ash_word bytes = buffer->bytes;
        ash_buffer *copy = buffer->host = ash_allocate_copy(call, bytes);
        copy->writable = buffer->writable;
        ash_require(call, ash_download(gpu->stream, copy->data, (ash_word)buffer->data, bytes));
    }
    ash_buffer *copy = buffer->host;
    view[0] = (ash_word)copy;
    view[1] += copy->data - buffer->data;
}

/* A staged argument ends with the call, and no caller may get to write to a weight. */
static void duplicate_result(ash_gpu_run *gpu, ash_word *view, ash_word itemsize, ash_word rank) {
    const ash_driver *driver = gpu->stream.device->driver;
    ash_call *call = &gpu->run.root;
    ash_span span = ash_span_of(view, itemsize, rank);
    ash_word bytes = span.high - span.low;
    ash_buffer *copy = allocate(call, NO_SITE, 1, 1, &bytes, false);
    copy->writable = ((ash_buffer *)view[0])->writable;
    view[0] = (ash_word)copy;
    view[1] += (ash_word)copy->data - span.low;
    if (!bytes) return;
    ash_require(call, ash_submit(gpu->stream));
    cu_result result = driver->copy((cu_address)copy->data, span.low, bytes, gpu->stream.handle);
    ash_require(call, ash_check(driver, result, "copy a result"));
}

static void deliver(ash_gpu_run *gpu, ash_word *view, ash_word itemsize, ash_word rank,
                    bool to_host) {
    ash_call *call = &gpu->run.root;
    const ash_buffer *buffer = (ash_buffer *)view[0];
    const ash_array *lent = buffer->references ? NULL : gpu->arrays;
    while (lent && buffer_of(lent) != buffer) lent++;
    if (!gpu->keeps_results && lent) return ash_view_on_host(lent->placement, view, rank);
    if (!gpu->keeps_results && !buffer->mirror) return download_result(gpu, view);
    if (!gpu->keeps_results || to_host) return ash_move_to_host(call, view, rank);
    ash_require(call, ash_flush_mirrors(gpu));
    if (lent ? lent->origin == ASH_ON_DEVICE : ash_is_lent_on_device(buffer)) return;
    if (!buffer->dispose) duplicate_result(gpu, view, itemsize, rank);
    if (gpu->has_strangers) ash_share_block((ash_buffer *)view[0]);
}

void ash_deliver(ash_gpu_run *gpu, ash_word *view, ash_word itemsize, ash_word rank,
                 bool to_host) {
    if (gpu->run.status != ASH_OK || !view[0]) return;
    if (_setjmp(gpu->run.root.exit) == 0) deliver(gpu, view, itemsize, rank, to_host);
}

/* Also after a failure, since NumPy keeps the writes that came before it. */
static bool settle_arguments(ash_gpu_run *gpu) {
    bool is_done = ash_submit(gpu->stream) && ash_settle_mirrors(gpu);
    bool must_wait = !gpu->keeps_results || gpu->has_strangers;
    bool writes = gpu->has_started && gpu->program->writes_arguments;
    for (ash_array *array = gpu->arrays; array < gpu->arrays + gpu->array_count; array++) {
        if (array->origin != ASH_ON_HOST) continue;
        must_wait = true;
        if (is_done && writes && buffer_of(array)->writable && !buffer_of(array)->mirror)
            is_done = ash_write_back(gpu->stream, array);
    }
    return (!must_wait || ash_wait(gpu->stream)) && is_done;
}

ash_status ash_end_gpu_run(ash_gpu_run *gpu) {
    ash_run *run = &gpu->run;
    ash_device *device = gpu->stream.device;
    if (!device) return run->status;
    if (run->status == ASH_DEVICE_FAILED) {
        ash_complaint first = ash_last_complaint;
        if (!gpu->has_left) ash_submit(gpu->stream);
        ash_last_complaint = first;
        /* Copies may still be using the host's memory. */
        if (gpu->residence) device->driver->wait_for_stream(gpu->stream.handle);
    } else if (!settle_arguments(gpu) && run->status != ASH_INTERRUPTED) {
        run->status = ASH_DEVICE_FAILED;
    }
    if (!gpu->has_left) ash_leave_device(device);

    ash_clear_batch(&gpu->batch);
    free(gpu->batch.launches);
    gpu->stream.batch = NULL;
    ash_drop_mirrors(gpu);
    for (ash_array *array = gpu->arrays; array < gpu->arrays + gpu->array_count; array++) {
        if (array->block) ash_free(array->block);
        ash_drop_weight(array->weight);
    }
    for (ash_buffer *buffer = run->live, *next; buffer; buffer = next) {
        next = buffer->next;
        if (!buffer->dispose || !buffer->host || buffer->forget) continue;
        ash_detach(run, buffer);
        ash_free(buffer);
    }
    return run->status;
}
