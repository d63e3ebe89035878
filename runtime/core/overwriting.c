/* Runs a kernel whose target overlaps its sources, which NumPy would have read first.
 *
 * Small sources are set aside. In a stencil, each source is the target shifted by a few rows, so
 * a band of results waits in the cache only until the next one has been computed. Anything else
 * goes through a spare array, which is one band. */
#include <string.h>

#include "blocks.h"

#define BAND_BYTES (8 << 10)
#define MIN_BANDS 4 /* for each thread */
#define SLOTS 3     /* for a thread's first band, and two that take turns */

static ash_word itemsize_of(const flat_kernel *kernel, ash_word operand) {
    return kernel->uses[operand] & USED_BYTES;
}

static void make_view(const flat_kernel *kernel, ash_word operand, ash_word *words) {
    const ash_word *own = operand_of(kernel, operand);
    words[0] = 0;
    words[1] = own[0];
    for (ash_word axis = 0; axis < kernel->rank; axis++) {
        words[2 + axis] = own[1 + axis] ? kernel->nest[axis] : 1;
        words[2 + kernel->rank + axis] = own[1 + axis];
    }
}

static ash_word product_of(ash_word count, const ash_word *sizes) {
    ash_word product = 1;
    while (count--) product *= sizes[count];
    return product;
}

/* Points an operand at dense memory of these sizes. It stays still along an axis of size 1. */
static void lay_out(ash_word *operand, char *start, ash_word itemsize, ash_word rank,
                    const ash_word *sizes) {
    operand[0] = (ash_word)start;
    for (ash_word axis = rank - 1, step = itemsize; axis >= 0; step *= sizes[axis--])
        operand[1 + axis] = sizes[axis] == 1 ? 0 : step;
}

static ash_buffer *set_aside(ash_call *call, const flat_kernel *kernel, ash_word operand) {
    ash_word rank = kernel->rank, itemsize = itemsize_of(kernel, operand);
    ash_word source[2 + 2 * rank], target[2 + 2 * rank];
    make_view(kernel, operand, source);
    ash_buffer *copy = ash_allocate(call, NO_SITE, itemsize, rank, source + 2, false);
    lay_out(operand_of(kernel, operand), copy->data, itemsize, rank, source + 2);
    make_view(kernel, operand, target);
    ash_copy(call, itemsize, rank, target, source);
    return copy;
}

typedef struct {
    const flat_kernel *kernel;
    ash_word axis; /* the outermost, which is cut into bands */
    ash_word band_size, bands, band_bytes, parts;
    char *slots;
    ash_word flags; /* ASH_ORDERED keeps a band on its thread */
} banding;

/* Computes a band into a slot, or moves it from there to the target. */
static void pass_band(ash_call *call, const banding *plan, ash_word band, char *slot, bool back) {
    flat_kernel part = *plan->kernel;
    ash_word rank = part.rank, itemsize = itemsize_of(&part, 0), first = band * plan->band_size;
    ash_word operands = back ? 2 : part.operands, nest[nest_words(rank, operands)];
    part.nest = memcpy(nest, part.nest, sizeof nest);
    nest[plan->axis] = min_word(plan->band_size, nest[plan->axis] - first);
    for (ash_word k = 0; k < operands; k++)
        *operand_of(&part, k) += first * operand_of(&part, k)[1 + plan->axis];
    lay_out(operand_of(&part, back), slot, itemsize, rank, nest);
    if (back)
        ash_launch(call, ash_copy_task, &itemsize, rank, 2, nest, 2 * itemsize, CACHE_LINE,
                   plan->flags, NULL);
    else
        ash_launch_staged(call, &part, plan->flags, NULL);
}

static char *slot_of(const banding *plan, ash_word part, ash_word band) {
    ash_word number = band - part_start(plan->bands, plan->parts, part);
    return plan->slots + (part * SLOTS + (number ? 1 + number % 2 : 0)) * plan->band_bytes;
}

/* The first and last bands of a part wait until its neighbours have read what they replace. */
static void run_part(ash_call *call, const void *context, ash_word part, int seat) {
    (void)seat;
    const banding *plan = context;
    ash_word first = part_start(plan->bands, plan->parts, part);
    for (ash_word band = first; band < part_start(plan->bands, plan->parts, part + 1); band++) {
        pass_band(call, plan, band, slot_of(plan, part, band), false);
        if (band > first + 1) pass_band(call, plan, band - 1, slot_of(plan, part, band - 1), true);
    }
}

static void finish_part(ash_call *call, const void *context, ash_word part, int seat) {
    (void)seat;
    const banding *plan = context;
    ash_word first = part_start(plan->bands, plan->parts, part);
    ash_word last = part_start(plan->bands, plan->parts, part + 1) - 1;
    pass_band(call, plan, first, slot_of(plan, part, first), true);
    if (last > first) pass_band(call, plan, last, slot_of(plan, part, last), true);
}

/* `reach` is how many steps along the outermost axis a source may lie from its point's target. */
static void run_in_bands(ash_call *call, const flat_kernel *kernel, ash_word axis, ash_word reach) {
    ash_word size = kernel->nest[axis], itemsize = itemsize_of(kernel, 0);
    ash_word slab = product_of(kernel->rank - axis - 1, kernel->nest + axis + 1);
    banding plan = {kernel, axis, .parts = 1, .flags = ASH_ORDERED};
    plan.band_size = max_word(reach, ceil_div(BAND_BYTES, slab * itemsize));
    plan.bands = ceil_div(size, plan.band_size);
    double work = (double)size * slab * kernel->cost;
    int threads = work < PARALLEL_COST ? 1 : ash_thread_count();
    if (plan.bands < MIN_BANDS * threads)
        plan.band_size = size, plan.bands = 1, plan.flags = 0;
    else if (threads > 1) /* a few more parts, so that one slow thread delays the rest less */
        plan.parts = min_word(plan.bands / (16 * MIN_BANDS * threads) + 1, 4) * threads;

    ash_word shape[] = {plan.bands == 1 ? 1 : plan.parts * SLOTS, plan.band_size, slab};
    ash_buffer *slots = ash_allocate(call, NO_SITE, itemsize, 3, shape, false);
    plan.slots = slots->data;
    plan.band_bytes = plan.band_size * slab * itemsize;
    ash_parallel_for(call, run_part, &plan, plan.parts, threads);
    ash_parallel_for(call, finish_part, &plan, plan.parts, threads);
    ash_release(call, slots);
}

/* For a source that moves as the target does; otherwise the whole axis. */
static ash_word reach_of(const flat_kernel *kernel, ash_word operand, ash_word outermost) {
    const ash_word *target = operand_of(kernel, 0), *source = operand_of(kernel, operand);
    ash_word bytes = abs_word(source[0] - target[0]) - 1;
    bytes += max_word(itemsize_of(kernel, 0), itemsize_of(kernel, operand));
    for (ash_word axis = outermost; axis < kernel->rank; axis++) {
        if (source[1 + axis] != target[1 + axis] || !target[1 + axis])
            return kernel->nest[outermost];
        if (axis > outermost) bytes += abs_word(target[1 + axis]) * (kernel->nest[axis] - 1);
    }
    return bytes / abs_word(target[1 + outermost]);
}

bool ash_overwrite(ash_call *call, const flat_kernel *kernel) {
    ash_word rank = kernel->rank, points = product_of(rank, kernel->nest), outermost = 0;
    while (outermost < rank - 1 && kernel->nest[outermost] == 1) outermost++;
    ash_word target[2 + 2 * rank], source[2 + 2 * rank], reach = -1, count = 0;
    ash_buffer *copies[kernel->operands];
    make_view(kernel, 0, target);
    for (ash_word k = 1; k < kernel->operands; k++) {
        if (!(kernel->uses[k] & ASH_READS) || kernel->uses[k] & ASH_IN_PLACE) continue;
        make_view(kernel, k, source);
        if (!ash_overlaps(itemsize_of(kernel, 0), rank, target, itemsize_of(kernel, k), rank, source))
            continue;
        if (product_of(rank, source + 2) <= points / 4)
            copies[count++] = set_aside(call, kernel, k);
        else
            reach = max_word(reach, reach_of(kernel, k, outermost));
    }
    if (reach >= 0)
        run_in_bands(call, kernel, outermost, reach);
    else if (count)
        ash_launch_staged(call, kernel, 0, NULL);
    for (ash_word k = 0; k < count; k++) ash_release(call, copies[k]);
    return reach >= 0 || count;
}
