/* The blocks that tasks take, for the parts of the core that make or run them. */
#ifndef ANYSHAPE_BLOCKS_H
#define ANYSHAPE_BLOCKS_H

#include "internal.h"

#define USED_BYTES 0xff /* of an operand's use, in a flat nest */

typedef struct {
    char *start;
    ash_word row_step, step;
} side;

typedef struct {
    ash_word chunk, rows, count;
    side operands[];
} block;

#define BLOCK_WORDS(operands) (3 + 3 * (operands))

/* A nest whose operands are described, with the task that walks it. */
typedef struct {
    ash_task task;
    const void *frame;
    ash_word rank, operands;
    ash_word *nest;
    const ash_word *uses;
    ash_word cost, lanes;
} flat_kernel;

static inline ash_word nest_words(ash_word rank, ash_word operands) {
    return rank + operands * (1 + rank);
}

/* An operand's start, and then its steps. */
static inline ash_word *operand_of(const flat_kernel *kernel, ash_word operand) {
    return kernel->nest + nest_words(kernel->rank, operand);
}

static inline side side_at(side whole, ash_word row, ash_word column) {
    whole.start += row * whole.row_step + column * whole.step;
    return whole;
}

/* moves.c: these copy between two places that do not overlap. */
void ash_move_bytes(char *to, const char *from, size_t bytes);
void ash_move(ash_word itemsize, ash_word rows, ash_word count, side to, side from);

/* copy.c: the task of a nest whose two operands are the target and the source. Its frame is the
 * item size. */
void ash_copy_task(ash_call *call, const void *frame, const ash_word *words);

/* staging.c: as `launch`, for a nest that is arranged with ASH_SHORT_ROWS. It may change it. */
ash_word ash_launch_staged(ash_call *call, const flat_kernel *kernel, ash_word flags,
                           ash_word *partials);

/* overwriting.c: false, with nothing done, if the first operand overlaps no other. */
bool ash_overwrite(ash_call *call, const flat_kernel *kernel);

#endif
