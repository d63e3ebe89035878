/* Keeps freed device memory, because the driver's allocator is slow and its `free` waits.
 *
 * A block is freed while work that uses it is still queued. Later work on the same stream can
 * have it at once. Nobody knows which streams use a block that another library has had, or whether
 * they still exist. So it is left alone until all the work that was queued before it was freed has
 * finished. An event tells when that is, and nothing waits for that event. */
#include <stdlib.h>

#include "../core/internal.h"
#include "device.h"

#define STEP_BITS 3 /* eight sizes for each power of two, so a block wastes at most an eighth */

/* Of so many blocks that were freed last, the lowest is taken. So a call gets the addresses of the
 * one before, in whichever order they were freed, and its graphs need no update. */
#define CHOICES 32

#define MOST_BUSY 8 /* blocks of one size, before the host waits if the driver has no such event */

_Atomic int64_t ash_device_bytes, ash_device_cached_bytes;

static int bin_of(size_t bytes) {
    size_t last_unit = bytes ? (bytes - 1) / ASH_DEVICE_ALIGNMENT : 0;
    int shift = max_word(0, 63 - __builtin_clzll(last_unit | 1) - STEP_BITS);
    return (shift << STEP_BITS) + (last_unit >> shift);
}

static size_t bin_bytes(int bin) {
    int shift = max_word(0, (bin >> STEP_BITS) - 1);
    return ((size_t)(bin - (shift << STEP_BITS) + 1) << shift) * ASH_DEVICE_ALIGNMENT;
}

/* One handle stands for the default stream of every thread. Real handles are even. */
uint64_t ash_order_of(cu_stream handle) {
    static atomic_ullong threads;
    static _Thread_local uint64_t own;
    if (handle != DRIVER_STREAM_PER_THREAD) return (uintptr_t)handle;
    if (!own) own = 2 * ++threads + 1;
    return own;
}

static void count_cached(ash_device *device, int64_t bytes) {
    device->cached_bytes += bytes;
    ash_device_cached_bytes += bytes;
}

static void cache_block(ash_block *block) {
    ash_device *device = block->device;
    pthread_mutex_lock(&device->pool_lock);
    block->epoch = device->epoch;
    block->next = device->bins[block->bin];
    device->bins[block->bin] = block;
    count_cached(device, bin_bytes(block->bin));
    pthread_mutex_unlock(&device->pool_lock);
}

static void return_block(ash_buffer *buffer) {
    ash_block *block = (ash_block *)buffer;
    ash_device_bytes -= buffer->bytes;
    if (block->device->is_inherited)
        free(block); /* the parent's lock may have been held */
    else
        cache_block(block);
}

/* Also counts the blocks that other streams may still be using. */
static ash_block *take_cached(ash_device *device, int bin, uint64_t order, int *busy) {
    pthread_mutex_lock(&device->pool_lock);
    ash_block **best = NULL;
    int choices = *busy = 0;
    for (ash_block **link = &device->bins[bin]; *link && choices < CHOICES; link = &(*link)->next) {
        const ash_block *each = *link;
        bool is_busy = !each->order && each->epoch >= device->idle_epoch;
        *busy += is_busy;
        if (is_busy || (each->order && each->order != order)) continue;
        if (!choices++ || each->start < (*best)->start) best = link;
    }
    ash_block *block = best ? *best : NULL;
    if (block) {
        *best = block->next;
        count_cached(device, -bin_bytes(bin));
    }
    pthread_mutex_unlock(&device->pool_lock);
    return block;
}

static bool has_ended(ash_device *device) {
    if (device->idle_epoch < device->epoch && !device->driver->query_event(device->epoch_end))
        device->idle_epoch = device->epoch;
    return device->idle_epoch == device->epoch;
}

/* Learns what has finished, and starts a new epoch unless the last is still under way. A failure
 * only leaves blocks busy. */
static void poll_epochs(ash_device *device) {
    const ash_driver *driver = device->driver;
    pthread_mutex_lock(&device->pool_lock);
    cu_event event;
    if (!device->epoch_end && !driver->create_event(&event, DRIVER_EVENT_DISABLE_TIMING))
        device->epoch_end = event;
    if (device->epoch_end && has_ended(device) &&
        !driver->record_context(device->context, device->epoch_end)) {
        device->epoch++;
        has_ended(device);
    }
    pthread_mutex_unlock(&device->pool_lock);
}

static bool wait_for_epoch(ash_device *device) {
    pthread_mutex_lock(&device->pool_lock);
    uint64_t epoch = ++device->epoch;
    pthread_mutex_unlock(&device->pool_lock);
    if (!ash_wait_for_device(device)) return false;
    pthread_mutex_lock(&device->pool_lock);
    device->idle_epoch = max_word(device->idle_epoch, epoch);
    pthread_mutex_unlock(&device->pool_lock);
    return true;
}

bool ash_empty_pool(ash_device *device) {
    ash_block *taken = NULL;
    pthread_mutex_lock(&device->pool_lock);
    for (int bin = 0; bin < ASH_POOL_BINS; bin++) {
        for (ash_block *block; (block = device->bins[bin]); taken = block) {
            device->bins[bin] = block->next;
            block->next = taken;
        }
    }
    count_cached(device, -device->cached_bytes);
    pthread_mutex_unlock(&device->pool_lock);

    bool is_idle = !taken || ash_wait_for_device(device);
    for (ash_block *block; (block = taken); free(block)) {
        taken = block->next;
        device->driver->free(block->start);
    }
    return is_idle;
}

static ash_block *new_block(ash_device *device, int bin, size_t bytes) {
    const ash_driver *driver = device->driver;
    cu_address start;
    cu_result result = driver->allocate(&start, bin_bytes(bin));
    if (result == DRIVER_ERROR_OUT_OF_MEMORY) {
        if (!ash_empty_pool(device)) return NULL;
        result = driver->allocate(&start, bin_bytes(bin));
    }
    if (result == DRIVER_ERROR_OUT_OF_MEMORY) {
        ash_complain("GPU %d is out of memory: it has no room for %zu bytes, with %lld in use by "
                     "anyshape",
                     device->ordinal, bytes, (long long)ash_device_bytes);
        ash_last_complaint.is_out_of_memory = true;
        return NULL;
    }
    if (!ash_check(driver, result, "allocate memory")) return NULL;
    ash_block *block = malloc(sizeof *block);
    if (!block) {
        driver->free(start);
        return ash_complain("the host is out of memory"), NULL;
    }
    *block = (ash_block){.device = device, .start = start, .bin = bin};
    return block;
}

static ash_block *find_block(ash_device *device, size_t bytes, uint64_t order) {
    int bin = bin_of(bytes), busy;
    ash_block *block = take_cached(device, bin, order, &busy);
    if (block) return block;
    if (busy && device->driver->record_context)
        poll_epochs(device);
    else if (busy >= MOST_BUSY && !wait_for_epoch(device))
        return NULL;
    if (busy && (block = take_cached(device, bin, order, &busy))) return block;
    if (device->cached_bytes > device->cache_limit && !ash_empty_pool(device)) return NULL;
    return new_block(device, bin, bytes);
}

ash_buffer *ash_take_block(ash_stream stream, size_t bytes) {
    uint64_t order = ash_order_of(stream.handle);
    ash_block *block = find_block(stream.device, bytes, order);
    if (!block) return NULL;
    block->order = order;
    /* At the end of the block, where the simulator has a page that faults. */
    cu_address end = block->start + bin_bytes(block->bin);
    cu_address data = end - round_up(bytes ? bytes : 1, ASH_DEVICE_ALIGNMENT);
    block->buffer = (ash_buffer){
        .data = (char *)data,
        .writable = 1,
        .references = 1,
        .bytes = bytes,
        .dispose = return_block,
    };
    ash_device_bytes += bytes;
    stream.batch = NULL;
    if (ash_poison(stream, &block->buffer)) return &block->buffer;
    return_block(&block->buffer);
    return NULL;
}
