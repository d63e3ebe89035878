/* Matrix products that sum over several axes, such as convolutions. */
#include "internal.h"

/* Merges `count` axes from `first` on, as a copy if the strides do not allow a view. */
static void merge_axes(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                       const ash_word *source, ash_word first, ash_word count, ash_word *merged) {
    const ash_word *sizes = read_view(source, rank + count - 1).sizes;
    for (ash_word axis = 0; axis < rank; axis++)
        merged[2 + axis] = sizes[axis > first ? axis + count - 1 : axis];
    for (ash_word axis = 1; axis < count; axis++) merged[2 + first] *= sizes[first + axis];
    ash_reshape(call, site, itemsize, rank + count - 1, source, rank, merged);
}

void ash_contract(ash_call *call, ash_word site, ash_word itemsize, ash_word rank, ash_word depth,
                  const ash_word *out, const ash_word *a, const ash_word *b) {
    ash_word left[2 + 2 * rank], right[2 + 2 * rank];
    merge_axes(call, site, itemsize, rank, a, rank - 1, depth, left);
    merge_axes(call, site, itemsize, rank, b, rank - 2, depth, right);
    ash_matmul(call, site, itemsize, rank, out, left, right);
    ash_release(call, (ash_buffer *)left[0]);
    ash_release(call, (ash_buffer *)right[0]);
}
