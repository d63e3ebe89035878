/* Reference-counted buffers. Each is on its call's list, so one error exit can free them all.
 * Only the thread of that run touches the list. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define LARGE_BYTES (256 << 10) /* from here on, a buffer is a mapping of its own */

_Static_assert(offsetof(ash_buffer, data) == 0 && offsetof(ash_buffer, writable) == 8, "abi.h");
_Static_assert(offsetof(ash_call, table) == 0 && offsetof(ash_call, kernel) == 8, "abi.h");

static ash_buffer *new_small(size_t bytes) {
    size_t capacity = round_up(bytes ? bytes : 1, CACHE_LINE);
    ash_buffer *buffer = malloc(sizeof *buffer + CACHE_LINE + capacity);
    if (!buffer) return NULL;
    buffer->mapped = 0;
    buffer->dispose = NULL;
    buffer->capacity = capacity;
    buffer->data = (char *)round_up((ash_word)(buffer + 1), CACHE_LINE);
    return buffer;
}

static ash_buffer *new_large(size_t bytes, bool zeroed, int64_t serial) {
    /* A load stalls behind a store to the same offset of another page. NumPy's large arrays
     * start early in a page, so ours start later, and apart from each other. */
    size_t offset = 1024 + 768 * (serial % 4);
    size_t length = offset + bytes;
    ash_buffer *buffer = ash_take_pages(&length, zeroed);
    if (!buffer) return NULL;
    buffer->mapped = length;
    buffer->dispose = NULL;
    buffer->capacity = length - offset;
    buffer->data = (char *)buffer + offset;
    return buffer;
}

/* A loop frees and allocates the same few sizes on every iteration. */
static ash_buffer *take_spare(ash_run *run, size_t bytes) {
    for (int i = run->spare_count - 1; i >= 0; i--) {
        ash_buffer *spare = run->spares[i];
        if (spare->capacity >= bytes && spare->capacity <= 2 * bytes + CACHE_LINE) {
            run->spares[i] = run->spares[--run->spare_count];
            return spare;
        }
    }
    return NULL;
}

static void keep_spare(ash_run *run, ash_buffer *buffer) {
    if (run->spare_count < ASH_SPARE_BUFFERS) {
        run->spares[run->spare_count++] = buffer;
        return;
    }
    ash_buffer **victim = &run->spares[run->usage.total_buffers % ASH_SPARE_BUFFERS];
    ash_free(*victim);
    *victim = buffer;
}

size_t ash_checked_bytes(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                         const ash_word *sizes) {
    /* As in NumPy, an axis of size 0 does not excuse an overflow among the others. */
    ash_word bytes = itemsize, elements = 1;
    bool empty = false;
    for (ash_word axis = 0; axis < rank; axis++) {
        ash_word size = sizes[axis];
        if (size < 0) ash_fail_on_shape(call, ASH_NEGATIVE_SIZE, site, itemsize, rank, sizes);
        if (size == 0) {
            empty = true;
            continue;
        }
        if (__builtin_mul_overflow(bytes, size, &bytes))
            ash_fail_on_shape(call, ASH_TOO_BIG, site, itemsize, rank, sizes);
        elements *= size;
    }
    if (elements > ASH_MAX_SIZE)
        ash_fail_on_shape(call, ASH_OUT_OF_MEMORY, site, itemsize, rank, sizes);
    return empty ? 0 : bytes;
}

void ash_attach(ash_run *run, ash_buffer *buffer, size_t bytes) {
    ash_usage *usage = &run->usage;
    buffer->writable = 1;
    buffer->references = 1;
    buffer->host = NULL;
    buffer->forget = NULL;
    buffer->mirror = NULL;
    buffer->links = 0;
    buffer->bytes = bytes;
    buffer->previous = NULL;
    buffer->next = run->live;
    if (run->live) run->live->previous = buffer;
    run->live = buffer;

    usage->live_buffers++;
    usage->total_buffers++;
    usage->live_bytes += bytes;
    usage->total_bytes += bytes;
    usage->peak_bytes = max_word(usage->peak_bytes, usage->live_bytes);
}

ash_buffer *ash_allocate(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                         const ash_word *sizes, ash_word zeroed) {
    ash_run *run = call->run;
    ash_usage *usage = &run->usage;
    size_t bytes = ash_checked_bytes(call, site, itemsize, rank, sizes);
    ash_buffer *buffer;
    if (bytes >= LARGE_BYTES) {
        if (zeroed) ash_poll(call); /* clearing a reused mapping takes time */
        buffer = new_large(bytes, zeroed, usage->total_buffers);
    } else {
        buffer = take_spare(run, bytes);
        if (!buffer) buffer = new_small(bytes);
        if (buffer && zeroed) memset(buffer->data, 0, bytes);
    }
    if (!buffer) ash_fail_on_shape(call, ASH_OUT_OF_MEMORY, site, itemsize, rank, sizes);
    ash_attach(run, buffer, bytes);
    return buffer;
}

void ash_detach(ash_run *run, ash_buffer *buffer) {
    *(buffer->previous ? &buffer->previous->next : &run->live) = buffer->next;
    if (buffer->next) buffer->next->previous = buffer->previous;
    run->usage.live_buffers--;
    run->usage.live_bytes -= buffer->bytes;
}

/* Whether that was the last. The iterations of a shared loop all borrow the buffers from before
 * it. */
static inline bool count_reference(ash_call *call, ash_buffer *buffer, int change) {
    if (!buffer || !__atomic_load_n(&buffer->references, __ATOMIC_RELAXED)) return false;
    if (!call->run->parent) return !(buffer->references += change);
    return !__atomic_add_fetch(&buffer->references, change, __ATOMIC_RELAXED);
}

void ash_retain(ash_call *call, ash_buffer *buffer) {
    count_reference(call, buffer, 1);
}

void ash_hold_links(ash_call *call, ash_buffer *buffer, ash_word width, ash_word links) {
    buffer->width = width;
    buffer->links = links;
    call->run->has_links = true;
}

/* Buffers that have lost their last reference wait in a chain, since links may go very deep. */
static ash_buffer *add_unused(ash_call *call, ash_buffer *buffer, ash_buffer *unused) {
    ash_detach(call->run, buffer);
    buffer->next = unused;
    return buffer;
}

static ash_buffer *release_links(ash_call *call, const ash_buffer *holder, ash_buffer *unused) {
    ash_buffer **item = (ash_buffer **)holder->data, **end = item + holder->bytes / sizeof *item;
    for (; item < end; item += holder->width)
        for (uint64_t links = holder->links; links; links &= links - 1) {
            ash_buffer *linked = item[__builtin_ctzll(links)];
            if (count_reference(call, linked, -1)) unused = add_unused(call, linked, unused);
        }
    return unused;
}

static __attribute__((noinline)) void free_unused(ash_call *call, ash_buffer *buffer) {
    for (ash_buffer *next; buffer; buffer = next) {
        next = buffer->links ? release_links(call, buffer, buffer->next) : buffer->next;
        if (buffer->forget)
            buffer->forget(buffer);
        else if (buffer->mapped || buffer->dispose)
            ash_free(buffer);
        else
            keep_spare(call->run, buffer);
    }
}

void ash_release(ash_call *call, ash_buffer *buffer) {
    if (count_reference(call, buffer, -1)) free_unused(call, add_unused(call, buffer, NULL));
}

void ash_free(ash_buffer *buffer) {
    if (buffer->dispose)
        buffer->dispose(buffer);
    else if (buffer->mapped)
        ash_return_pages(buffer, buffer->mapped);
    else
        free(buffer);
}

int64_t ash_finish(ash_run *run) {
    int64_t unreleased = 0;
    while (run->live) {
        ash_buffer *buffer = run->live;
        ash_detach(run, buffer);
        unreleased += !buffer->forget && !run->has_links;
        (buffer->forget ? buffer->forget : ash_free)(buffer);
    }
    while (run->spare_count) ash_free(run->spares[--run->spare_count]);
    return unreleased;
}
