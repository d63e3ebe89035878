/* Runs kernels whose lanes go across their points while each point walks a short row of its own.
 * The rows of neighbouring points are transposed into a tile, where the lanes lie side by side. */
#include "blocks.h"

#define STAGE_BYTES (24 << 10)
#define MAX_TILE_POINTS 256
#define MIN_POINTS 16

typedef struct {
    ash_word operand, use, length;
} short_row;

typedef struct {
    ash_task task;
    const void *frame;
    ash_word operands, count, tile_points;
    const short_row *rows;
} staging;

static bool has_gaps(const short_row *row, ash_word step) {
    return step != 0 && step != (row->use & USED_BYTES);
}

/* Moves the rows with this use between memory and the stage, and points the tile at the stage. */
static void exchange(const staging *plan, const block *given, block *tile, char *stage,
                     ash_word use) {
    for (ash_word k = 0; k < plan->count; k++) {
        const short_row *row = &plan->rows[k];
        ash_word itemsize = row->use & USED_BYTES, stepper = plan->operands - plan->count + k;
        side own = given->operands[row->operand];
        if (!has_gaps(row, own.step)) continue;
        own.row_step = (ash_word)given->operands[stepper].start;
        side staged = {stage, plan->tile_points * itemsize, itemsize};
        if (row->use & use && use == ASH_READS)
            ash_move(itemsize, row->length, tile->count, staged, own);
        else if (row->use & use)
            ash_move(itemsize, row->length, tile->count, own, staged);
        tile->operands[row->operand] = staged;
        tile->operands[stepper].start = (char *)staged.row_step;
        stage += row->length * staged.row_step;
    }
}

static void staged_task(ash_call *call, const void *frame, const ash_word *words) {
    const staging *plan = frame;
    const block *whole = (const block *)words;
    _Alignas(CACHE_LINE) char stage[STAGE_BYTES];
    ash_word room[2][BLOCK_WORDS(plan->operands)];
    block *given = (block *)room[0], *tile = (block *)room[1];
    tile->chunk = whole->chunk;
    tile->rows = 1;
    for (ash_word row = 0; row < whole->rows; row++) {
        for (ash_word column = 0; column < whole->count; column += plan->tile_points) {
            tile->count = min_word(plan->tile_points, whole->count - column);
            for (ash_word k = 0; k < plan->operands; k++)
                tile->operands[k] = given->operands[k] = side_at(whole->operands[k], row, column);
            exchange(plan, given, tile, stage, ASH_READS);
            plan->task(call, plan->frame, &tile->chunk);
            exchange(plan, given, tile, stage, ASH_WRITES);
        }
    }
}

ash_word ash_launch_rows(ash_call *call, ash_task task, const void *frame, ash_word rank,
                         ash_word operands, const ash_word *nest, ash_word cost, ash_word lanes,
                         ash_word flags, ash_word *partials) {
    const ash_word *described = nest + nest_words(rank, operands);
    staging plan = {task, frame, operands, described[0], .rows = (const short_row *)(described + 1)};
    ash_word bytes = 0;
    for (const short_row *row = plan.rows; row < plan.rows + plan.count; row++)
        if (has_gaps(row, nest[nest_words(rank, row->operand) + rank]))
            bytes += row->length * (row->use & USED_BYTES);
    if (bytes > 0 && nest[rank - 1] >= MIN_POINTS)
        plan.tile_points = min_word(STAGE_BYTES / bytes, MAX_TILE_POINTS) & -max_word(lanes, 16);
    if (plan.tile_points) task = staged_task, frame = &plan;
    return ash_launch(call, task, frame, rank, operands, nest, cost, lanes, flags, partials);
}
