/* Runs kernels that have no inner loops. A task is fast only on long, dense rows, so what is not
 * dense goes through tiles in the first-level cache, and short rows are joined end to end. */
#include <string.h>

#include "blocks.h"

#define STAGE_BYTES (16 << 10)
#define MAX_TILE_POINTS 1024
#define MIN_STAGED_POINTS 64
#define STACKED 128 /* small matrices in a tile */
#define LONG_ROW 128
#define TRANSPOSED_ROWS 16

typedef struct {
    const flat_kernel *kernel;
    bool joins_rows;
    ash_word tile_rows, tile_count;
    const ash_word *places; /* of each operand's tile in the stage, or -1 */
} staging;

static void run_tile(ash_call *call, const staging *plan, const block *whole, block *tile,
                     ash_word row, ash_word column, char *stage) {
    const flat_kernel *kernel = plan->kernel;
    ash_word rows = min_word(plan->tile_rows, whole->rows - row);
    ash_word count = min_word(plan->tile_count, whole->count - column);
    for (ash_word k = 0; k < kernel->operands; k++) {
        side own = tile->operands[k] = side_at(whole->operands[k], row, column);
        if (plan->places[k] < 0) continue;
        ash_word itemsize = kernel->uses[k] & USED_BYTES;
        bool repeats = own.row_step == 0, is_one_row = repeats && !plan->joins_rows;
        side staged = {stage + plan->places[k], is_one_row ? 0 : count * itemsize, itemsize};
        bool is_there = row > 0 && repeats && count == whole->count;
        if (kernel->uses[k] & ASH_READS && !is_there)
            ash_move(itemsize, is_one_row ? 1 : rows, count, staged, own);
        tile->operands[k] = staged;
    }
    tile->rows = plan->joins_rows ? 1 : rows;
    tile->count = plan->joins_rows ? rows * count : count;
    kernel->task(call, kernel->frame, &tile->chunk);
    for (ash_word k = 0; k < kernel->operands; k++)
        if (plan->places[k] >= 0 && kernel->uses[k] & ASH_WRITES)
            ash_move(kernel->uses[k] & USED_BYTES, rows, count,
                     side_at(whole->operands[k], row, column), tile->operands[k]);
}

/* A block of several rows that are joined holds each of them whole. */
static void staged_task(ash_call *call, const void *frame, const ash_word *words) {
    const staging *plan = frame;
    const block *whole = (const block *)words;
    _Alignas(CACHE_LINE) char stage[STAGE_BYTES];
    ash_word tile[BLOCK_WORDS(plan->kernel->operands)];
    tile[0] = whole->chunk;
    for (ash_word row = 0; row < whole->rows; row += plan->tile_rows)
        for (ash_word column = 0; column < whole->count; column += plan->tile_count)
            run_tile(call, plan, whole, (block *)tile, row, column, stage);
}

static side last_axes(const flat_kernel *kernel, ash_word operand) {
    const ash_word *words = operand_of(kernel, operand);
    return (side){NULL, kernel->rank > 1 ? words[kernel->rank - 1] : 0, words[kernel->rank]};
}

static bool is_movable(ash_word use) { return use & (ASH_READS | ASH_WRITES); }

static bool is_gapped(ash_word use, side steps) {
    return is_movable(use) && steps.step != 0 && steps.step != (use & USED_BYTES);
}

/* Joining costs a copy of each operand whose rows do not already follow one another. That is
 * nearly free for one that repeats the same row. */
static bool pays_to_join(const flat_kernel *kernel, ash_word rows, ash_word count) {
    if (count >= LONG_ROW || rows < SHORT_AXIS) return false;
    for (ash_word k = 0; k < kernel->operands; k++) {
        side steps = last_axes(kernel, k);
        if (steps.row_step == count * steps.step) continue;
        if (!is_movable(kernel->uses[k]) || (steps.row_step != 0 && count >= SHORT_AXIS))
            return false;
    }
    return true;
}

/* False if nothing is to be staged. */
static bool plan_tiles(staging *plan, ash_word *places) {
    const flat_kernel *kernel = plan->kernel;
    ash_word count = kernel->nest[kernel->rank - 1], bytes = 0;
    bool transposes = false;
    for (ash_word k = 0; k < kernel->operands; k++) {
        side steps = last_axes(kernel, k);
        bool is_apart = plan->joins_rows && steps.row_step != count * steps.step;
        places[k] = is_apart || is_gapped(kernel->uses[k], steps) ? bytes : -1;
        if (places[k] < 0) continue;
        bytes += kernel->uses[k] & USED_BYTES;
        transposes |= steps.row_step && abs_word(steps.row_step) < abs_word(steps.step);
    }
    if (!bytes) return false;
    ash_word points = min_word(STAGE_BYTES / bytes, MAX_TILE_POINTS) & -CACHE_LINE;
    if (points < LONG_ROW) return false;
    for (ash_word k = 0; k < kernel->operands; k++)
        if (places[k] > 0) places[k] *= points;

    ash_word width = transposes ? max_word(points / TRANSPOSED_ROWS & -CACHE_LINE, CACHE_LINE) : points;
    plan->tile_count = plan->joins_rows ? count : min_word(count, width);
    plan->tile_rows = points / plan->tile_count;
    if (plan->joins_rows && plan->tile_rows > kernel->lanes) plan->tile_rows &= -kernel->lanes;
    return true;
}

ash_word ash_launch_staged(ash_call *call, const flat_kernel *kernel, ash_word flags,
                           ash_word *partials) {
    ash_word rank = kernel->rank, *nest = kernel->nest, places[kernel->operands + 1];
    ash_word count = nest[rank - 1], rows = rank > 1 ? nest[rank - 2] : 1;
    staging plan = {kernel, .places = places};
    bool stages = false;
    if (max_word(rows, count) >= MIN_STAGED_POINTS || rows * count >= MIN_STAGED_POINTS) {
        plan.joins_rows = pays_to_join(kernel, rows, count);
        if (!plan.joins_rows) ash_lengthen_rows(rank, kernel->operands, nest);
        stages = plan_tiles(&plan, places);
    }
    ash_word cost = kernel->cost;
    if (stages && !plan.joins_rows) cost += CYCLES(1), flags |= TALL_BLOCKS;
    return ash_launch(call, stages ? staged_task : kernel->task, stages ? &plan : kernel->frame,
                      rank, kernel->operands, nest, cost, kernel->lanes, flags, partials);
}

/* Runs `tiles` times `size` matrices of a stack from `first` on, as a nest with one more axis:
 * the tiles, the matrices' rows, the matrices of a tile, and their columns. */
static void launch_tiles(ash_call *call, const flat_kernel *kernel, ash_word first, ash_word tiles,
                         ash_word size) {
    ash_word rank = kernel->rank, stack = rank - 3, nest[nest_words(rank + 1, kernel->operands)];
    flat_kernel tiled = *kernel;
    tiled.rank++, tiled.nest = nest;
    for (ash_word k = -1; k < kernel->operands; k++) {
        const ash_word *from = k < 0 ? kernel->nest : operand_of(kernel, k) + 1;
        ash_word *to = k < 0 ? nest : operand_of(&tiled, k) + 1;
        if (k >= 0) to[-1] = from[-1] + first * from[stack];
        memcpy(to, from, rank * sizeof *to);
        to[stack] = k < 0 ? tiles : size * from[stack];
        to[stack + 2] = k < 0 ? size : from[stack];
        to[stack + 3] = from[stack + 2];
    }
    if (tiles && size) ash_launch_staged(call, &tiled, 0, NULL);
}

/* A block is one matrix, which in a stack of small ones would leave the lanes idle. */
static bool launch_small_matrices(ash_call *call, const flat_kernel *kernel) {
    if (kernel->rank < 3 || kernel->rank == ASH_MAX_RANK) return false;
    const ash_word *sizes = kernel->nest + kernel->rank - 3;
    if (sizes[0] < LONG_ROW || sizes[2] >= SHORT_AXIS || sizes[1] >= SHORT_AXIS) return false;
    launch_tiles(call, kernel, 0, sizes[0] / STACKED, STACKED);
    launch_tiles(call, kernel, sizes[0] / STACKED * STACKED, 1, sizes[0] % STACKED);
    return true;
}

ash_word ash_sweep(ash_call *call, ash_task task, const void *frame, ash_word rank,
                   ash_word operands, ash_word *nest, ash_word cost, ash_word lanes, ash_word flags,
                   ash_word *partials) {
    if (rank == 1 && nest[0] < MIN_STAGED_POINTS && !(flags & ASH_MAY_OVERLAP)) /* a loop may come here very often */
        return ash_launch(call, task, frame, rank, operands, nest, cost, lanes, 0, partials);
    if (is_empty(rank, nest)) return 0;
    const ash_word *uses = nest + nest_words(rank, operands);
    flat_kernel kernel = {task, frame, rank, operands, nest, uses, cost, lanes};
    ash_word addresses = 0;
    while (addresses < operands && uses[addresses]) addresses++;
    ash_arrange(rank, operands, addresses, ASH_SHORT_ROWS, nest);
    if (flags & ASH_MAY_OVERLAP && ash_overwrite(call, &kernel)) return 1;
    if (!partials && launch_small_matrices(call, &kernel)) return 1;
    return ash_launch_staged(call, &kernel, flags & ASH_SEARCHES, partials);
}
