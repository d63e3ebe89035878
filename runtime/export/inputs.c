/* Checks a C caller's arguments, and writes them as the words of `abi.h`. */
#include <inttypes.h>
#include <string.h>

#include "export.h"
#include "../core/sizes.h"

#define MISFIT(format, ...)                                                                    \
    refuse(error, ANYSHAPE_BAD_ARGUMENT, "%s(): `%s` must be %s, but " format, self->name,     \
           input->name, input->spec, ##__VA_ARGS__)

static anyshape_status read_array(const program *self, const leaf *input,
                                  const anyshape_array *array, ash_word *view, ash_buffer *loan,
                                  anyshape_error *error) {
    if (!array) return MISFIT("it is NULL");
    if (array->dtype != input->dtype) return MISFIT("it holds %s", dtype_name(array->dtype));
    if (array->rank != input->rank) return MISFIT("its rank is %d", array->rank);
    ash_word elements = 1;
    bool is_empty = false;
    for (int axis = 0; axis < input->rank; axis++) {
        ash_word size = array->shape[axis];
        if (size < 0) return MISFIT("its axis %d has size %" PRId64, axis, size);
        if (__builtin_mul_overflow(elements, size ? size : 1, &elements) || elements > ASH_MAX_SIZE)
            return MISFIT("it has more than 2**48 elements");
        is_empty |= size == 0;
        view[2 + axis] = size;
        view[2 + input->rank + axis] = array->strides[axis];
    }
    if (!array->data && !is_empty) return MISFIT("its data is NULL");
    *loan = (ash_buffer){.data = array->data, .writable = array->writable};
    view[0] = (ash_word)loan;
    view[1] = (ash_word)array->data;
    return ANYSHAPE_OK;
}

/* Names the array whose size is in `word`. */
static anyshape_status blame(const program *self, const ash_word *words, ash_word word,
                             anyshape_error *error) {
    for (int i = 0; i < self->inputs.count; i++) {
        const leaf *input = &self->inputs.items[i];
        ash_word axis = word - input->word - 2;
        if (axis >= 0 && axis < input->rank)
            return MISFIT("its axis %" PRId64 " has size %" PRId64, axis, words[word]);
    }
    return refuse(error, ANYSHAPE_BAD_ARGUMENT, "%s(): a size of its signature overflows", self->name);
}

anyshape_status read_inputs(const program *self, const void *const *values, ash_word *words,
                            ash_buffer *loans, anyshape_error *error) {
    for (int i = 0; i < self->inputs.count; i++) {
        const leaf *input = &self->inputs.items[i];
        ash_word *place = words + input->word;
        if (input->rank == SCALAR_RANK) {
            *place = 0; /* a bool fills only its first byte */
            memcpy(place, values[i], dtype_size(input->dtype));
            continue;
        }
        anyshape_status status = read_array(self, input, values[i], place, &loans[i], error);
        if (status != ANYSHAPE_OK) return status;
        if (i >= self->inputs.count - self->weight_count) loans[i].packs = self->packs;
    }
    ash_word culprit;
    if (solve_sizes(self->size_program, self->size_program_length, words, &culprit))
        return ANYSHAPE_OK;
    return blame(self, words, culprit, error);
}
