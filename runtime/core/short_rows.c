/* Runs kernels whose lanes go across their points while each point walks a short row of its own.
 * The rows of neighbouring points are transposed into a tile, where the lanes lie side by side. */
#include <string.h>

#include "blocks.h"

#define STAGE_BYTES (24 << 10)
#define MAX_TILE_POINTS 256
#define MIN_POINTS 16

typedef struct {
    ash_word operand, use, length;
} short_row;

typedef struct {
    ash_word place; /* of its tile, in bytes for each point of the stage, or -1 */
    ash_word moves; /* ASH_READS and ASH_WRITES */
} staged_row;

typedef struct {
    ash_task task;
    const void *frame;
    ash_word operands, count, tile_points;
    const short_row *rows;
    staged_row *staged;
} staging;

/* The operand that holds the step within a row. */
static ash_word stepper_of(const staging *plan, ash_word row) {
    return plan->operands - plan->count + row;
}

/* Points the tile at the stage, and moves the rows there or back. */
static void exchange(const staging *plan, const block *given, block *tile, char *stage,
                     ash_word way) {
    for (ash_word k = 0; k < plan->count; k++) {
        if (plan->staged[k].place < 0) continue;
        const short_row *row = &plan->rows[k];
        ash_word itemsize = row->use & USED_BYTES, points = plan->tile_points;
        side own = given->operands[row->operand];
        own.row_step = (ash_word)given->operands[stepper_of(plan, k)].start;
        side copy = {stage + plan->staged[k].place * points, points * itemsize, itemsize};
        tile->operands[row->operand] = copy;
        tile->operands[stepper_of(plan, k)].start = (char *)copy.row_step;
        if (!(plan->staged[k].moves & way)) continue;
        bool is_in = way == ASH_READS;
        ash_move(itemsize, row->length, tile->count, is_in ? copy : own, is_in ? own : copy);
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

/* Two rows may prove to be one only now, when their sizes and steps are known. */
static bool read_the_same(const staging *plan, ash_word rank, const ash_word *nest, ash_word a,
                          ash_word b) {
    const short_row *one = &plan->rows[a], *other = &plan->rows[b];
    const ash_word *steps = nest + nest_words(rank, stepper_of(plan, 0));
    return one->use == other->use && !(one->use & ASH_WRITES) && one->length == other->length &&
           steps[a * (1 + rank)] == steps[b * (1 + rank)] &&
           !memcmp(nest + nest_words(rank, one->operand), nest + nest_words(rank, other->operand),
                   (1 + rank) * sizeof *nest);
}

/* Gives the bytes that each point takes in the stage. */
static ash_word place_rows(const staging *plan, ash_word rank, const ash_word *nest) {
    ash_word bytes = 0;
    for (ash_word k = 0; k < plan->count; k++) {
        const short_row *row = &plan->rows[k];
        ash_word itemsize = row->use & USED_BYTES, twin = 0;
        ash_word step = nest[nest_words(rank, row->operand) + rank];
        while (twin < k && !read_the_same(plan, rank, nest, twin, k)) twin++;
        if (step == 0 || step == itemsize) {
            plan->staged[k] = (staged_row){-1, 0};
        } else if (twin < k) {
            plan->staged[k] = (staged_row){plan->staged[twin].place, 0};
        } else {
            plan->staged[k] = (staged_row){bytes, row->use};
            bytes += row->length * itemsize;
        }
    }
    return bytes;
}

ash_word ash_launch_rows(ash_call *call, ash_task task, const void *frame, ash_word rank,
                         ash_word operands, const ash_word *nest, ash_word cost, ash_word lanes,
                         ash_word flags, ash_word *partials) {
    const ash_word *words = nest + nest_words(rank, operands);
    staged_row staged[words[0]];
    staging plan = {task, frame, operands, words[0], 0, (const short_row *)(words + 1), staged};
    ash_word bytes = nest[rank - 1] < MIN_POINTS ? 0 : place_rows(&plan, rank, nest);
    if (bytes > 0)
        plan.tile_points = min_word(STAGE_BYTES / bytes, MAX_TILE_POINTS) & -max_word(lanes, 16);
    if (plan.tile_points) task = staged_task, frame = &plan;
    return ash_launch(call, task, frame, rank, operands, nest, cost, lanes, flags, partials);
}
