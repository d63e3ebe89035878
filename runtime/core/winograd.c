/* Convolutions of 3 by 3 taps and stride 1 with fixed weights, by Winograd's F(2x2, 3x3).
 *
 * A patch of 4 by 4 inputs gives 2 by 2 outputs with 16 multiplications for each pair of channels,
 * where the plain sum takes 36. The transforms only add and halve, and an output still depends on
 * its own window alone, so it rounds about as well. They would turn an infinity into NaN, so a
 * result that is not finite is left to the plain sum. */
#include "matmul.h"

#define PLANES 16
#define MIN_CHANNELS 16
#define MIN_PATCHES 12
#define MIN_BLOCK_PATCHES (8 * TILE_ROWS) /* over which one pass through the weights is spread */
#define MIN_PART_PANELS 4

typedef struct {
    const tiling *plain;
    const product *whole;
    ash_word channels, height, width, patches; /* the height and width of one image's result */
    product one;                               /* of a plane, without its memory */
    tiling plan;
    ash_word weight_step, input_step, output_step; /* from plane to plane */
    ash_word blocks, column_parts;
    char *scratch;
    ash_word scratch_bytes; /* for each thread: the inputs, the outputs, and a row to discard */
    atomic_bool *is_finite;
} job;

/* The strides show it: a step to the next tap goes as far as a step to the next output. */
static bool recognise(job *work) {
    const walk *rows = &work->plain->rows, *depths = &work->plain->depths;
    const product *p = work->whole;
    ash_word itemsize = work->plain->kernels->itemsize, lanes = work->plain->kernels->lanes;
    ash_word last = rows->rank - 1, channels = work->channels = p->k / 9;
    if (last < 1 || last > 2 || depths->rank != 2 || depths->sizes[1] != 3 * channels ||
        depths->sizes[0] != 3 || depths->steps[1] != itemsize || p->b.column_step != itemsize ||
        rows->steps[last] != channels * itemsize || rows->steps[last - 1] != depths->steps[0])
        return false;
    work->height = rows->sizes[last - 1];
    work->width = rows->sizes[last];
    ash_word images = p->m / (work->height * work->width);
    work->patches = images * ceil_div(work->height, 2) * ceil_div(work->width, 2);
    return min_word(channels, p->n) >= MIN_CHANNELS && channels % lanes == 0 && p->n % lanes == 0 &&
           work->patches >= MIN_PATCHES && 8 * work->patches <= 3 * p->m;
}

static void spread_weights(const void *context, char *to) {
    const job *work = context;
    const product *p = work->whole;
    const matmul_kernels *kernels = work->plan.kernels;
    ash_word panel = kernels->tile_columns;
    for (ash_word channel = 0; channel < work->channels; channel++) {
        ash_word row = channel % work->plan.depth;
        for (ash_word column = 0; column < p->n; column += panel) {
            ash_word offset = ash_packed_offset(&work->plan, &work->one, channel - row, column);
            kernels->spread_weights(to + offset + row * panel * kernels->itemsize,
                                    work->weight_step, from(p->b, channel, column).data,
                                    work->channels * p->b.row_step, min_word(panel, p->n - column));
        }
    }
}

/* Where a patch's first output is. It has one row or column fewer at an odd edge. */
typedef struct {
    ash_word image, y, x;
    bool is_tall, is_wide;
} patch;

static patch patch_at(const job *work, ash_word number) {
    ash_word across = ceil_div(work->width, 2), down = ceil_div(work->height, 2);
    ash_word x = number % across * 2, y = number / across % down * 2;
    return (patch){number / across / down, y, x, y + 1 < work->height, x + 1 < work->width};
}

static void spread_patch(const job *work, patch at, char *to) {
    const walk *axes = &work->plain->rows;
    ash_word down = axes->steps[axes->rank - 2], across = axes->steps[axes->rank - 1];
    const char *top = work->whole->a.data + at.image * axes->steps[0] + at.y * down + at.x * across;
    /* What lies past the edge would only reach outputs that are discarded. */
    const char *rows[4] = {top, top + down, top + 2 * down, top + (2 + at.is_tall) * down};
    ash_word columns[4] = {0, across, 2 * across, (2 + at.is_wide) * across};
    work->plan.kernels->spread_patch(to, work->input_step, rows, columns, work->channels);
}

static bool combine_patch(const job *work, patch at, part area, const char *planes, char *discard) {
    char *outputs[4];
    for (int i = 0; i < 4; i++) {
        ash_word row = (at.image * work->height + at.y + i / 2) * work->width + at.x + i % 2;
        bool exists = (at.is_tall || i < 2) && (at.is_wide || i % 2 == 0);
        outputs[i] = exists ? from(work->whole->c, row, area.column).data : discard;
    }
    return work->plan.kernels->combine_patch(outputs, planes, work->output_step,
                                             area.column_end - area.column);
}

static void run_item(ash_call *call, const void *context, ash_word item, int seat) {
    const job *work = context;
    ash_word block = item / work->column_parts, column_part = item % work->column_parts;
    ash_word first = part_start(work->patches, work->blocks, block);
    ash_word count = part_start(work->patches, work->blocks, block + 1) - first;
    ash_word panel = work->plan.kernels->tile_columns, n = work->one.n;
    part area = {0, count, boundary(n, panel, work->column_parts, column_part),
                 boundary(n, panel, work->column_parts, column_part + 1)};
    char *inputs = work->scratch + seat * work->scratch_bytes;
    char *outputs = inputs + PLANES * work->input_step;
    product p = work->one;
    for (ash_word i = 0; i < count; i++)
        spread_patch(work, patch_at(work, first + i), inputs + i * p.a.row_step);
    tiling plan = work->plan;
    for (int plane = 0; plane < PLANES; plane++, plan.packed += work->weight_step) {
        p.a.data = inputs + plane * work->input_step;
        p.c.data = outputs + plane * work->output_step;
        ash_run_tiles(call, &plan, &p, area, NULL);
    }
    p.c.data = outputs;
    for (ash_word i = 0; i < count; i++)
        if (!combine_patch(work, patch_at(work, first + i), area, from(p.c, i, area.column).data,
                           outputs + PLANES * work->output_step))
            *work->is_finite = false;
}

/* A block's planes should stay in the second-level cache. Few blocks are split by their columns. */
static void split_patches(job *work, int threads) {
    const matmul_kernels *kernels = work->plan.kernels;
    ash_word patch_bytes = PLANES * (work->channels + work->one.n) * kernels->itemsize;
    ash_word each = max_word(kernels->packed_bytes / patch_bytes, MIN_BLOCK_PATCHES);
    work->blocks = max_word(work->patches / each, 1);
    ash_word most = max_word(work->one.n / (MIN_PART_PANELS * kernels->tile_columns), 1);
    work->column_parts = min_word(ceil_div(threads, work->blocks), most);
    ash_word across = ceil_div(threads, work->column_parts);
    work->blocks = min_word(round_up(work->blocks, across), ceil_div(work->patches, TILE_ROWS));
}

bool ash_try_winograd(ash_call *call, ash_word site, const tiling *plain, const product *p,
                      ash_packs *weights) {
    atomic_bool is_finite = true;
    job work;
    work.plain = plain;
    work.whole = p;
    work.is_finite = &is_finite;
    if (!recognise(&work)) return false;
    const matmul_kernels *kernels = work.plan.kernels = plain->kernels;
    ash_word itemsize = kernels->itemsize, channels = work.channels;
    int threads = ash_threads_for(CYCLES(PLANES) * (double)work.patches * channels * p->n /
                                  (2 * kernels->lanes));
    work.one = (product){.a = {NULL, channels * itemsize, itemsize},
                         .c = {NULL, p->n * itemsize, itemsize},
                         .n = p->n,
                         .k = channels};
    split_patches(&work, threads);
    work.one.m = ceil_div(work.patches, work.blocks);
    ash_plan_packed_tiles(&work.plan, &work.one);
    work.weight_step = ash_packed_offset(&work.plan, &work.one, channels, 0);
    /* An odd number of lines apart, so that the planes do not compete for a set of the cache. */
    work.input_step = round_up(work.one.m * work.one.a.row_step, 2 * CACHE_LINE) + CACHE_LINE;
    work.output_step = round_up(work.one.m * work.one.c.row_step, 2 * CACHE_LINE) + CACHE_LINE;
    work.scratch_bytes = PLANES * (work.input_step + work.output_step) + work.output_step;

    ash_word key[PACK_KEY_WORDS] = {(ash_word)p->b.data, p->b.row_step, itemsize, p->k, p->n,
                                    itemsize, -kernels->tile_columns};
    ash_word weight_bytes = PLANES * work.weight_step, items = work.blocks * work.column_parts;
    work.plan.packed = ash_packed(weights, key, weight_bytes, spread_weights, &work);
    threads = min_word(threads, items);
    ash_word bytes = threads * work.scratch_bytes + (work.plan.packed ? 0 : weight_bytes);
    ash_buffer *scratch = ash_allocate(call, site, 1, 1, &bytes, false);
    work.scratch = scratch->data;
    if (!work.plan.packed) { /* the rounding must not depend on that */
        char *own = work.scratch + threads * work.scratch_bytes;
        spread_weights(&work, own);
        work.plan.packed = own;
    }
    ash_parallel_for(call, run_item, &work, items, threads);
    ash_release(call, scratch);
    return is_finite;
}
