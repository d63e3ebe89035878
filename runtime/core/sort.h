/* The two steps of a quicksort of signed integers of 4 or 8 bytes. */
#ifndef ANYSHAPE_SORT_H
#define ANYSHAPE_SORT_H

#include "internal.h"

typedef struct {
    ash_word itemsize;
    ash_word short_count;

    /* Moves the keys to other memory, with those up to `limit` first. Gives how many those are. */
    ash_word (*split)(void *to, const void *from, ash_word count, int64_t limit);

    /* Sorts at most `short_count` keys into `to`, which may be `from`. */
    void (*finish)(void *to, const void *from, ash_word count);
} sort_steps;

const sort_steps *ash_sort_steps(ash_word itemsize, bool may_use_vectors);

static inline int64_t key_at(const void *keys, ash_word itemsize, ash_word index) {
    return itemsize == 4 ? ((const int32_t *)keys)[index] : ((const int64_t *)keys)[index];
}

#endif
