/* Copies between strided views. */
#include "blocks.h"

void ash_copy_task(ash_call *call, const void *frame, const ash_word *words) {
    (void)call;
    const block *part = (const block *)words;
    ash_word itemsize = *(const ash_word *)frame;
    ash_move(itemsize, part->rows, part->count, part->operands[0], part->operands[1]);
}

void ash_copy(ash_call *call, ash_word itemsize, ash_word rank, const ash_word *target,
              const ash_word *source) {
    ash_word nest[nest_words(rank, 2)];
    ash_word *to = nest + rank, *from = to + 1 + rank;
    to[0] = target[1];
    from[0] = source[1];
    for (ash_word axis = 0; axis < rank; axis++) {
        nest[axis] = target[2 + axis];
        to[1 + axis] = target[2 + rank + axis];
        from[1 + axis] = source[2 + rank + axis];
    }
    ash_arrange(rank, 2, 2, ASH_SHORT_ROWS, nest);
    bool is_dense = rank > 0 && to[rank] == itemsize && from[rank] == itemsize;
    ash_word cost = 2 * itemsize + (is_dense ? 0 : CYCLES(1));
    ash_word flags = is_dense ? 0 : TALL_BLOCKS;
    ash_launch(call, ash_copy_task, &itemsize, rank, 2, nest, cost, CACHE_LINE, flags, NULL);
}
