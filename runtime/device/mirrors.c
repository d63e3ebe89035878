/* Keeps the host's copies of device memory, for serial loops and for calls out of the program.
 *
 * A mirror is brought up to date when the host needs it, and what the host has changed goes back
 * before the next kernel. So the host waits once for an array, and not once for each element. The
 * mirror of a NumPy array is that array itself, so Python sees the same memory as on a CPU. */
#include <stdlib.h>
#include <string.h>

#include "../core/internal.h"
#include "device.h"

/* Between two kernels a loop may touch only a few elements, so a large array is not copied until
 * so many have gone singly. */
#define LARGE_BYTES (1 << 20)
#define SINGLE_ELEMENTS 32
#define STALE (-1)

/* An array that was lent to the call, with its view on the device. */
typedef struct member {
    ash_array array;
    struct member *next;
    ash_word view[];
} member;

struct ash_mirror {
    ash_placement at;
    ash_span whole, changed; /* on the device. The host has written to the second. */
    int64_t seen;            /* the launches that there had been when it was up to date */
    int64_t singles, singles_seen;
    bool is_constant;   /* no kernel writes to it */
    bool is_the_hosts;  /* the memory of its members, and no copy */
    bool is_shared;     /* Python may have the host's side */
    bool is_reachable;  /* Python may have the device's side */
    ash_buffer *source; /* the program's buffer, if it mirrors one */
    ash_buffer *block;  /* device memory of its own, for what a host call has returned */
    ash_buffer *copy;
    char *snapshot; /* of the copy, while Python may write to either side */
    member *members;
    ash_mirror *next, **link;
};

static ash_buffer *buffer_of(const ash_array *array) { return (ash_buffer *)array->view[0]; }
static ash_word length(ash_span span) { return span.high - span.low; }
static bool meet(ash_span a, ash_span b) { return a.low < b.high && b.low < a.high; }
static bool holds(ash_span a, ash_span b) { return a.low <= b.low && b.high <= a.high; }

static ash_span span_of(const ash_array *array) {
    return ash_span_of(array->view, array->itemsize, array->rank);
}

static ash_span hull(ash_span a, ash_span b) {
    if (!length(a) || !length(b)) return length(a) ? a : b;
    return (ash_span){min_word(a.low, b.low), max_word(a.high, b.high)};
}

static char *on_host(const ash_mirror *mirror, ash_word address) {
    ash_word view[] = {0, address};
    if (mirror->at.granule == mirror->at.pitch)
        return (char *)(mirror->at.host + (address - mirror->at.device));
    return ash_view_on_host(mirror->at, view, 0), (char *)view[1];
}

static void *new_zeros(ash_call *call, size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    ash_require(call, memory || ash_complain("the host is out of memory"));
    return memory;
}

static ash_mirror *new_mirror(ash_call *call, ash_mirror model) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    ash_mirror *mirror = new_zeros(call, sizeof *mirror);
    *mirror = model;
    mirror->link = &gpu->mirrors;
    if ((mirror->next = gpu->mirrors)) mirror->next->link = &mirror->next;
    return gpu->mirrors = mirror;
}

static void add_member(ash_call *call, ash_mirror *mirror, const ash_array *array) {
    size_t bytes = (2 + 2 * array->rank) * sizeof(ash_word);
    member *added = new_zeros(call, sizeof *added + bytes);
    added->array = *array;
    added->array.view = memcpy(added->view, array->view, bytes);
    added->array.placement = mirror->at;
    added->next = mirror->members;
    mirror->members = added;
    mirror->whole = hull(mirror->whole, span_of(array));
    buffer_of(array)->mirror = mirror;
}

static bool belong_together(const ash_mirror *mirror, const ash_array *a, const ash_array *b) {
    if (a->origin != b->origin) return false;
    if (a->origin == ASH_ON_DEVICE) return meet(mirror->whole, span_of(b));
    return a->placement.device == b->placement.device;
}

static void mirror_argument(ash_call *call, const ash_array *first) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    bool is_the_hosts = first->origin != ASH_ON_DEVICE;
    ash_mirror model = {
        .at = first->placement,
        .whole = span_of(first),
        .seen = is_the_hosts ? 0 : STALE,
        .is_constant = first->origin == ASH_WEIGHT || !gpu->program->writes_arguments,
        .is_the_hosts = is_the_hosts,
        .is_shared = first->origin == ASH_ON_HOST,
        .is_reachable = !is_the_hosts,
    };
    ash_mirror *mirror = new_mirror(call, model);
    add_member(call, mirror, first);
    for (size_t i = 0; i < gpu->array_count; i++) {
        const ash_array *other = &gpu->arrays[i];
        if (buffer_of(other)->mirror || !belong_together(mirror, first, other)) continue;
        add_member(call, mirror, other);
        i = -1; /* it may reach one that was passed over */
    }
}

/* NULL for memory that never leaves the host, such as a box. */
static ash_mirror *mirror_of(ash_call *call, ash_buffer *buffer) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    if (buffer->mirror) return buffer->mirror;
    if (buffer->dispose) {
        ash_span whole = {(ash_word)buffer->data, (ash_word)buffer->data + buffer->bytes};
        ash_mirror model = {.whole = whole, .seen = STALE, .source = buffer};
        return buffer->mirror = new_mirror(call, model);
    }
    for (size_t i = 0; !buffer->references && !buffer->mirror && i < gpu->array_count; i++)
        if (buffer_of(&gpu->arrays[i]) == buffer) mirror_argument(call, &gpu->arrays[i]);
    return buffer->mirror;
}

static bool is_current(const ash_gpu_run *gpu, const ash_mirror *mirror) {
    return mirror->seen == gpu->launches || (mirror->is_constant && mirror->seen != STALE);
}

/* Whether nothing has been written to it since it was allocated. */
static bool is_blank(const ash_gpu_run *gpu, const ash_mirror *mirror) {
    return mirror->source && !mirror->copy && mirror->source->born == gpu->launches;
}

static void make_copy(ash_call *call, ash_mirror *mirror) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    if (mirror->is_the_hosts || mirror->copy) return;
    if (is_blank(gpu, mirror)) mirror->seen = gpu->launches;
    ash_buffer *copy = mirror->copy = ash_allocate_copy(call, length(mirror->whole));
    if (is_current(gpu, mirror)) memset(copy->data, 0, copy->bytes);
    mirror->at = (ash_placement){(ash_word)copy->data, mirror->whole.low, 1, 1};
    copy->writable = mirror->source && mirror->source->writable;
    for (member *each = mirror->members; each; each = each->next)
        copy->writable |= buffer_of(&each->array)->writable;
}

static bool refresh(ash_gpu_run *gpu, ash_mirror *mirror) {
    if (is_current(gpu, mirror)) return true;
    ash_span whole = mirror->whole;
    if (mirror->copy && !ash_download(gpu->stream, mirror->copy->data, whole.low, length(whole)))
        return false;
    for (member *each = mirror->members; each && mirror->is_the_hosts; each = each->next)
        if (buffer_of(&each->array)->writable && !ash_write_back(gpu->stream, &each->array))
            return false;
    if (!ash_wait(gpu->stream)) return false;
    mirror->seen = gpu->launches;
    return true;
}

static void prepare(ash_call *call, ash_mirror *mirror) {
    make_copy(call, mirror);
    ash_require(call, refresh(ash_gpu_of(call), mirror));
}

static void note_change(ash_gpu_run *gpu, ash_mirror *mirror, ash_span span) {
    mirror->changed = hull(mirror->changed, span);
    gpu->has_changes = true;
}

static bool send_changes(ash_stream stream, ash_mirror *mirror) {
    ash_span changed = mirror->changed;
    mirror->changed = (ash_span){0};
    if (mirror->source)
        return ash_upload(stream, changed.low, on_host(mirror, changed.low), length(changed));
    for (member *each = mirror->members; each; each = each->next) {
        ash_array array = each->array;
        array.placement = mirror->at;
        if (!mirror->is_the_hosts) array.origin = ASH_ON_DEVICE;
        if (!ash_upload_again(stream, &array, changed)) return false;
    }
    return true;
}

bool ash_flush_mirrors(ash_gpu_run *gpu) {
    bool has_sent = false;
    for (ash_mirror *each = gpu->mirrors; gpu->has_changes && each; each = each->next) {
        if (!length(each->changed)) continue;
        if (!send_changes(gpu->stream, each)) return false;
        has_sent = true;
    }
    gpu->has_changes = false;
    return !has_sent || ash_wait(gpu->stream);
}

/* The host's address of an element, or NULL if that should go singly. */
static char *find_element(ash_call *call, ash_buffer *buffer, ash_word address, bool is_in_loop) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    if (!is_in_loop && buffer->dispose && !buffer->mirror) return NULL;
    ash_mirror *mirror = mirror_of(call, buffer);
    if (!mirror) return (char *)address;
    if (is_current(gpu, mirror)) return on_host(mirror, address);
    if (mirror->singles_seen != gpu->launches) mirror->singles = 0;
    mirror->singles_seen = gpu->launches;
    if (!is_in_loop || (length(mirror->whole) > LARGE_BYTES && mirror->singles++ < SINGLE_ELEMENTS))
        return NULL;
    prepare(call, mirror);
    return on_host(mirror, address);
}

void ash_read_element(ash_call *call, ash_buffer *buffer, ash_word address, ash_word bytes,
                      void *target, ash_word is_in_loop) {
    ash_stream stream = ash_gpu_of(call)->stream;
    const char *element = find_element(call, buffer, address, is_in_loop);
    if (!element) ash_poll(call);
    if (element)
        memcpy(target, element, bytes);
    else
        ash_require(call, ash_download(stream, target, address, bytes) && ash_wait(stream));
}

void ash_write_element(ash_call *call, ash_buffer *buffer, ash_word address, ash_word bytes,
                       const void *source) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    char *element = find_element(call, buffer, address, true);
    if (!element) {
        buffer->born = STALE;
        ash_require(call, ash_upload(gpu->stream, address, source, bytes) && ash_wait(gpu->stream));
        return;
    }
    memcpy(element, source, bytes);
    if (buffer->mirror) note_change(gpu, buffer->mirror, (ash_span){address, address + bytes});
}

ash_word ash_host_address(ash_call *call, ash_buffer *buffer, ash_word address, ash_word writes) {
    ash_mirror *mirror = mirror_of(call, buffer);
    if (!mirror) return address;
    prepare(call, mirror);
    if (writes) note_change(ash_gpu_of(call), mirror, mirror->whole);
    return (ash_word)on_host(mirror, address);
}

void ash_show_to_host(ash_call *call, ash_word *view, ash_word rank, bool is_kept) {
    ash_mirror *mirror = view[0] ? mirror_of(call, (ash_buffer *)view[0]) : NULL;
    if (!mirror) return;
    prepare(call, mirror);
    /* What Python can see of a weight, it cannot change during the call. */
    if (is_kept && !(mirror->is_the_hosts && mirror->is_constant)) mirror->is_shared = true;
    ash_buffer *buffer = (ash_buffer *)view[0];
    if (buffer == mirror->source || ash_is_lent_on_device(buffer)) view[0] = (ash_word)mirror->copy;
    ash_view_on_host(mirror->at, view, rank);
}

void ash_move_to_host(ash_call *call, ash_word *view, ash_word rank) {
    ash_buffer *before = (ash_buffer *)view[0];
    ash_show_to_host(call, view, rank, true);
    ash_retain(call, (ash_buffer *)view[0]);
    ash_release_on_gpu(call, before);
}

void ash_show_on_device(ash_call *call, ash_buffer *buffer) {
    mirror_of(call, buffer)->is_reachable = true;
    buffer->born = STALE;
    if (ash_gpu_of(call)->has_strangers) ash_share_block(buffer);
}

static ash_span span_on_host(const ash_mirror *mirror) {
    ash_span whole = mirror->whole;
    return (ash_span){(ash_word)on_host(mirror, whole.low), (ash_word)on_host(mirror, whole.high)};
}

static void join(ash_call *call, ash_mirror *mirror, const ash_array *array, bool fits) {
    ash_require(call, fits || ash_complain("a host call has returned an array that partly overlaps "
                                           "one that the program has already; return a copy"));
    add_member(call, mirror, array);
    ash_retain(call, mirror->source);
}

static void take_from_device(ash_call *call, ash_array array) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    for (ash_array *each = gpu->arrays; each < gpu->arrays + gpu->array_count; each++)
        mirror_of(call, buffer_of(each));
    ash_span span = span_of(&array);
    ash_mirror *mirror = length(span) ? gpu->mirrors : NULL;
    while (mirror && !(mirror->is_reachable && meet(mirror->whole, span))) mirror = mirror->next;
    ash_mirror model = {.whole = span, .seen = STALE, .is_reachable = true};
    mirror = mirror ?: new_mirror(call, model);
    join(call, mirror, &array, holds(mirror->whole, span));
}

static void take_from_host(ash_call *call, ash_array array, bool is_kept) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    ash_span span = span_of(&array);
    ash_mirror *mirror = length(span) ? gpu->mirrors : NULL;
    while (mirror && !(mirror->is_shared && meet(span_on_host(mirror), span)))
        mirror = mirror->next;
    if (!mirror) {
        ash_mirror model = {.seen = gpu->launches, .is_the_hosts = true, .is_shared = is_kept};
        mirror = new_mirror(call, model);
        bool is_staged = ash_stage(gpu->stream, &array, 1, ASH_ON_HOST, true);
        mirror->block = array.block;
        mirror->at = array.placement;
        ash_require(call, is_staged && ash_wait(gpu->stream));
        return add_member(call, mirror, &array);
    }
    bool fits = holds(span_on_host(mirror), span) && ash_fits(&array, mirror->at);
    ash_view_on_device(mirror->at, array.view, array.rank);
    join(call, mirror, &array, fits);
    /* It may lie in the gaps of the others, which Python is free to change. */
    if (mirror->is_the_hosts) note_change(gpu, mirror, span_of(&array));
}

void ash_take_from_python(ash_call *call, ash_array array, bool is_kept) {
    if (array.origin == ASH_ON_DEVICE) return take_from_device(call, array);
    take_from_host(call, array, is_kept);
}

bool ash_is_lent_on_device(const ash_buffer *buffer) {
    const member *each = buffer->mirror ? buffer->mirror->members : NULL;
    while (each && buffer_of(&each->array) != buffer) each = each->next;
    return each && each->array.origin == ASH_ON_DEVICE;
}

void ash_before_python(ash_call *call, bool may_write) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    ash_require(call, ash_submit(gpu->stream));
    for (ash_array *array = gpu->arrays; array < gpu->arrays + gpu->array_count; array++)
        if (array->origin == ASH_ON_HOST) mirror_of(call, buffer_of(array));
    for (ash_mirror *each = gpu->mirrors; each; each = each->next) {
        if (!each->is_shared) continue;
        prepare(call, each);
        if (!may_write || !each->is_reachable) continue;
        each->snapshot = new_zeros(call, each->copy->bytes);
        memcpy(each->snapshot, each->copy->data, each->copy->bytes);
    }
    if (gpu->keeps_results) ash_require(call, ash_flush_mirrors(gpu));
    /* An upload may still be reading the host's memory, and Python may use any stream. */
    if (may_write || gpu->has_strangers) ash_require(call, ash_wait(gpu->stream));
}

static ash_span difference(const ash_mirror *mirror) {
    const char *now = mirror->copy->data, *before = mirror->snapshot;
    ash_word low = 0, high = mirror->copy->bytes;
    while (low < high && now[low] == before[low]) low++;
    while (low < high && now[high - 1] == before[high - 1]) high--;
    return (ash_span){mirror->whole.low + low, mirror->whole.low + high};
}

void ash_after_writes_by_python(ash_call *call) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    /* It may have queued work on their streams. */
    if (gpu->has_strangers) ash_require(call, ash_order_after_all(gpu->stream));
    for (ash_mirror *each = gpu->mirrors; each; each = each->next) {
        if (each->is_shared && !each->is_reachable) note_change(gpu, each, each->whole);
        if (!each->is_reachable) continue;
        each->seen = STALE;
        if (!each->snapshot) continue;
        each->changed = difference(each);
        free(each->snapshot);
        each->snapshot = NULL;
        if (length(each->changed))
            ash_require(call, send_changes(gpu->stream, each) && ash_wait(gpu->stream));
    }
}

static void drop_member(member **link) {
    member *dropped = *link;
    *link = dropped->next;
    buffer_of(&dropped->array)->mirror = NULL;
    free(dropped);
}

static void drop_mirror(ash_call *call, ash_mirror *mirror) {
    if ((*mirror->link = mirror->next)) mirror->next->link = mirror->link;
    if (mirror->source) mirror->source->mirror = NULL;
    if (mirror->block) ash_free(mirror->block);
    ash_release(call, mirror->copy);
    free(mirror->snapshot);
    free(mirror);
}

/* Leaves the newest values on each side that outlasts the program's use of it. */
static bool settle(ash_gpu_run *gpu, ash_mirror *mirror) {
    if (mirror->is_shared && !refresh(gpu, mirror)) return false;
    return !mirror->is_reachable || ash_flush_mirrors(gpu);
}

void ash_release_on_gpu(ash_call *call, ash_buffer *buffer) {
    ash_mirror *mirror = buffer && buffer->references == 1 ? buffer->mirror : NULL;
    ash_gpu_run *gpu = ash_gpu_of(call);
    if (mirror) ash_require(call, ash_submit(gpu->stream));
    if (mirror && (mirror->source == buffer || !mirror->source))
        ash_require(call, settle(gpu, mirror));
    if (mirror && mirror->source == buffer) {
        drop_mirror(call, mirror);
    } else if (mirror) {
        member **link = &mirror->members;
        while (buffer_of(&(*link)->array) != buffer) link = &(*link)->next;
        drop_member(link);
        if (mirror->source)
            ash_release_on_gpu(call, mirror->source);
        else if (!mirror->members)
            drop_mirror(call, mirror);
    }
    ash_release_after_batch(call, buffer);
}

bool ash_settle_mirrors(ash_gpu_run *gpu) {
    for (ash_mirror *each = gpu->mirrors; each; each = each->next)
        if (!settle(gpu, each)) return false;
    return true;
}

void ash_drop_mirrors(ash_gpu_run *gpu) {
    for (ash_mirror *mirror; (mirror = gpu->mirrors);) {
        ash_buffer *source = mirror->source;
        int references = 0;
        for (; mirror->members; references++) drop_member(&mirror->members);
        drop_mirror(&gpu->run.root, mirror);
        while (references--) ash_release(&gpu->run.root, source);
    }
}
