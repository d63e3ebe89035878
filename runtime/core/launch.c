/* Cuts a loop nest into chunks for the threads, and each chunk into blocks for a task.
 *
 * The nest is seen as a list of bands, each one row or a few rows high, and each band as a list
 * of equal pieces. A chunk is a run of pieces. The cuts depend only on sizes, cost and lanes, so
 * a reduction rounds the same way with any number of threads. */
#include <string.h>

#include "internal.h"

#define CHUNK_COST CYCLES(16000)
#define BLOCK_COST CYCLES(4000000) /* the most work between two polls */
#define LAUNCH_COST CYCLES(100)
#define PIECES_PER_CHUNK 8 /* enough to keep chunks about equal */
#define TALL_ROWS 32
#define MAX_PIECE_POINTS 256
#define BAND_BLOCK_POINTS 512 /* in each row of a band, so that all its rows fit in cache */
#define STRIP_BYTES (24 << 10) /* a point's cost is at least the bytes that it reads */
#define STRIP_ROWS 8
#define GLANCE_POINTS 256 /* that a search looks at before it starts any thread */

typedef struct {
    ash_task task;
    const void *frame;
    ash_word rank, operands, cost;
    const ash_word *nest;
    ash_word row_points;
    ash_word band_rows;
    ash_word piece_points, band_pieces, pieces;
    ash_word block_points; /* the longest part of a row that one block takes */
    ash_word strip_points; /* the same, in a block of several whole rows */
    ash_word chunks;
    const ash_word *hits; /* of a search: the second word of each chunk's partials */
    atomic_long *first_hit; /* the least chunk that has one */
} schedule;

/* Fills in a block's operands for the first point of the nest. */
static inline void start_block(ash_word *block, ash_word rank, ash_word operands,
                               const ash_word *nest) {
    const ash_word *from = nest + rank;
    for (ash_word *to = block + 3; operands--; to += 3, from += 1 + rank) {
        to[0] = from[0];
        to[1] = rank > 1 ? from[rank - 1] : 0;
        to[2] = rank > 0 ? from[rank] : 0;
    }
}

static void run_block(ash_call *call, const schedule *plan, ash_word *block, const ash_word *index,
                      ash_word rows, ash_word count) {
    if (plan->hits && atomic_load_explicit(plan->first_hit, memory_order_relaxed) <= block[0]) return;
    const ash_word *from = plan->nest + plan->rank;
    for (ash_word operand = 0; operand < plan->operands; operand++, from += 1 + plan->rank) {
        ash_word value = from[0];
        for (ash_word axis = 0; axis < plan->rank; axis++) value += index[axis] * from[1 + axis];
        block[3 + 3 * operand] = value;
    }
    block[1] = rows;
    block[2] = count;
    plan->task(call, plan->frame, block);
    ash_spend(call, rows * count * plan->cost + LAUNCH_COST);
    if (plan->hits && plan->hits[2 * block[0]]) /* a race may leave a later chunk, which is safe */
        atomic_store_explicit(plan->first_hit, block[0], memory_order_relaxed);
}

static void skip_rows(const schedule *plan, ash_word *index, ash_word rows) {
    for (ash_word axis = plan->rank - 2; axis >= 0; axis--, rows = 1) {
        index[axis] += rows;
        if (index[axis] < plan->nest[axis]) return;
        index[axis] = 0;
    }
}

static void run_chunk(ash_call *call, const void *context, ash_word chunk, int seat) {
    (void)seat;
    const schedule *plan = context;
    const ash_word *sizes = plan->nest;
    ash_word last = plan->rank - 1;
    ash_word block[3 + 3 * plan->operands], index[plan->rank];
    block[0] = chunk;
    start_block(block, plan->rank, plan->operands, plan->nest);

    ash_word first = part_start(plan->pieces, plan->chunks, chunk);
    ash_word pieces = part_start(plan->pieces, plan->chunks, chunk + 1) - first;
    ash_word piece = first % plan->band_pieces;
    ash_word row = first / plan->band_pieces * plan->band_rows;
    for (ash_word axis = last - 1; axis >= 0; axis--) {
        index[axis] = row % sizes[axis];
        row /= sizes[axis];
    }
    /* Short rows go to the task many at a time. */
    ash_word batch = last > 0 && plan->band_rows == 1 ? plan->block_points / plan->row_points : 0;

    while (pieces > 0) {
        ash_word rows = plan->band_rows;
        if (batch && piece == 0 && pieces >= plan->band_pieces) {
            rows = min_word(batch, sizes[last - 1] - index[last - 1]);
            if (rows * plan->band_pieces > pieces) rows = pieces / plan->band_pieces;
            for (index[last] = 0; index[last] < plan->row_points; index[last] += plan->strip_points)
                run_block(call, plan, block, index, rows,
                          min_word(plan->strip_points, plan->row_points - index[last]));
            pieces -= rows * plan->band_pieces;
        } else {
            ash_word taken = min_word(pieces, plan->band_pieces - piece);
            ash_word end = min_word((piece + taken) * plan->piece_points, plan->row_points);
            for (ash_word at = piece * plan->piece_points; at < end; at += plan->block_points) {
                index[last] = at;
                run_block(call, plan, block, index, rows, min_word(plan->block_points, end - at));
            }
            pieces -= taken;
            piece = 0;
        }
        skip_rows(plan, index, rows);
    }
}

static void cut(schedule *plan, ash_word points, ash_word work, ash_word lanes, ash_word flags) {
    bool ordered = flags & ASH_ORDERED;
    ash_word row_points = plan->nest[plan->rank - 1];
    ash_word rows_together = plan->rank > 1 ? plan->nest[plan->rank - 2] : 1;
    plan->row_points = row_points;
    plan->band_rows = 1;
    plan->block_points = max_word(BLOCK_COST / plan->cost / lanes, 1) * lanes;
    if (!ordered && rows_together > 1 && rows_together < SHORT_AXIS &&
        row_points > BAND_BLOCK_POINTS) {
        plan->band_rows = rows_together;
        plan->block_points = min_word(plan->block_points, round_up(BAND_BLOCK_POINTS, lanes));
    }

    ash_word bands = points / row_points / plan->band_rows;
    ash_word chunks = ordered || work < PARALLEL_COST ? 1 : work / CHUNK_COST;
    chunks = min_word(chunks, ASH_MAX_CHUNKS);
    if (flags & TALL_BLOCKS && bands >= 4 * TALL_ROWS) chunks = min_word(chunks, bands / TALL_ROWS);
    plan->strip_points = row_points;
    if (flags & ASH_IN_STRIPS && rows_together >= SHORT_AXIS && bands >= 8 * STRIP_ROWS) {
        /* The rows take turns on a strip, so that what they share stays in the nearest cache. */
        ash_word strips = row_points / (ceil_div(STRIP_BYTES, plan->cost * lanes) * lanes);
        if (strips > 1) {
            plan->strip_points = round_up(ceil_div(row_points, strips), lanes);
            chunks = min_word(chunks, bands / STRIP_ROWS);
        }
    }
    ash_word enough = chunks * PIECES_PER_CHUNK;
    ash_word piece_points = lanes;
    if (chunks == 1 || bands >= enough) {
        piece_points = row_points;
    } else {
        /* Longer pieces keep threads off each other's cache lines. */
        while (piece_points < MAX_PIECE_POINTS && bands * row_points >= enough * 2 * piece_points)
            piece_points *= 2;
    }
    plan->piece_points = piece_points;
    plan->band_pieces = ceil_div(row_points, piece_points);
    plan->pieces = bands * plan->band_pieces;
    plan->chunks = min_word(chunks, plan->pieces);
}

ash_word ash_launch(ash_call *call, ash_task task, const void *frame, ash_word rank,
                    ash_word operands, const ash_word *nest, ash_word cost, ash_word lanes,
                    ash_word flags, ash_word *partials) {
    if (is_empty(rank, nest)) return 0;
    ash_word points = 1, work;
    for (ash_word axis = 0; axis < rank; axis++)
        if (__builtin_mul_overflow(points, nest[axis], &points) || points > INT64_MAX / 2)
            ash_fail_on_shape(call, ASH_TOO_BIG, NO_SITE, 1, rank, nest);
    cost = max_word(1, min_word(cost, BLOCK_COST));
    if (__builtin_mul_overflow(points, cost, &work)) work = INT64_MAX;

    ash_word count = rank > 0 ? nest[rank - 1] : 1, rows = rank > 1 ? nest[rank - 2] : 1;
    ash_word block[3 + 3 * operands];
    block[0] = 0;
    start_block(block, rank, operands, nest);
    if (flags & ASH_SEARCHES && points >= 16 * GLANCE_POINTS) {
        block[1] = max_word(min_word(rows, GLANCE_POINTS / count), 1);
        block[2] = min_word(count, GLANCE_POINTS);
        task(call, frame, block);
        if (partials[1]) return 1;
    }
    if (rank == 0 || (work < PARALLEL_COST && rows * count == points)) {
        block[1] = rows;
        block[2] = count;
        task(call, frame, block);
        ash_spend(call, work + LAUNCH_COST);
        return 1;
    }

    atomic_long first_hit = ASH_MAX_CHUNKS;
    schedule plan = {task, frame, rank, operands, cost, .nest = nest, .first_hit = &first_hit};
    if (flags & ASH_SEARCHES) plan.hits = partials + 1, partials[0] = 0;
    cut(&plan, points, work, max_word(lanes, 1), flags);
    for (ash_word chunk = 1; partials && chunk < plan.chunks; chunk++)
        memcpy(partials + 2 * chunk, partials, 2 * sizeof *partials);
    ash_parallel_for(call, run_chunk, &plan, plan.chunks, ash_thread_count());
    /* Every chunk up to a hit has a result, unless an earlier one has a hit too. */
    for (ash_word chunk = 0; plan.hits && chunk < plan.chunks; chunk++)
        if (plan.hits[2 * chunk]) return chunk + 1;
    return plan.chunks;
}
