/* Reorders and merges the axes of a loop nest, now that its strides are known. */
#include "internal.h"

#define LONG_AXIS 16

typedef struct {
    ash_word rank, operands, addresses;
    ash_word *words;
} nest;

static ash_word *size_at(nest loops, ash_word axis) { return &loops.words[axis]; }

static ash_word *step_at(nest loops, ash_word operand, ash_word axis) {
    return &loops.words[loops.rank + operand * (1 + loops.rank) + 1 + axis];
}

static void swap_words(ash_word *a, ash_word *b) {
    ash_word saved = *a;
    *a = *b;
    *b = saved;
}

static void swap_axes(nest loops, ash_word a, ash_word b) {
    if (a == b) return;
    swap_words(size_at(loops, a), size_at(loops, b));
    for (ash_word operand = 0; operand < loops.operands; operand++)
        swap_words(step_at(loops, operand, a), step_at(loops, operand, b));
}

/* Moves the axes of size 1 to the front, and returns how many there are. */
static ash_word set_aside_single_axes(nest loops) {
    ash_word first = loops.rank;
    for (ash_word axis = loops.rank - 1; axis >= 0; axis--)
        if (*size_at(loops, axis) != 1) swap_axes(loops, axis, --first);
    return first;
}

/* The first operand that moves along both axes decides. */
static bool belongs_inside(nest loops, ash_word axis, ash_word other) {
    for (ash_word operand = 0; operand < loops.addresses; operand++) {
        ash_word own = abs_word(*step_at(loops, operand, axis));
        ash_word theirs = abs_word(*step_at(loops, operand, other));
        if (own && theirs && own != theirs) return own < theirs;
    }
    return false;
}

/* The bytes of new cache lines that one step brings in. The first operand counts double, since
 * the destination's lines are also written back. */
static ash_word cache_cost(nest loops, ash_word axis) {
    ash_word cost = 0;
    for (ash_word operand = 0; operand < loops.addresses; operand++) {
        ash_word bytes = min_word(abs_word(*step_at(loops, operand, axis)), CACHE_LINE);
        cost += operand == 0 ? 2 * bytes : bytes;
    }
    return cost;
}

static void sort_axes(nest loops, ash_word first) {
    ash_word last = loops.rank - 1;
    for (ash_word next = first + 1; next <= last; next++)
        for (ash_word axis = next; axis > first && belongs_inside(loops, axis - 1, axis); axis--)
            swap_axes(loops, axis - 1, axis);

    ash_word cheapest = last, lowest = cache_cost(loops, last);
    for (ash_word axis = last - 1; axis >= first; axis--) {
        ash_word cost = cache_cost(loops, axis);
        if (cost < lowest) cheapest = axis, lowest = cost;
    }
    for (ash_word axis = cheapest; axis < last; axis++) swap_axes(loops, axis, axis + 1);
}

static bool walk_as_one(nest loops, ash_word outer, ash_word inner) {
    ash_word size = *size_at(loops, inner), merged;
    if (__builtin_mul_overflow(size, *size_at(loops, outer), &merged)) return false;
    for (ash_word operand = 0; operand < loops.operands; operand++)
        if (*step_at(loops, operand, outer) != *step_at(loops, operand, inner) * size) return false;
    return true;
}

static void merge_axes(nest loops, ash_word first) {
    ash_word inner = loops.rank - 1;
    for (ash_word outer = inner - 1; outer >= first; outer--) {
        if (walk_as_one(loops, outer, inner)) {
            *size_at(loops, inner) *= *size_at(loops, outer);
            *size_at(loops, outer) = 1;
        } else {
            swap_axes(loops, outer, --inner);
        }
    }
}

/* A row too short to fill a vector is slower than a long one with gaps. `launch` then cuts the
 * long rows, so that the short axis is walked in cache. */
void ash_lengthen_rows(ash_word rank, ash_word operands, ash_word *words) {
    if (rank > 1 && words[rank - 1] < SHORT_AXIS && words[rank - 2] >= LONG_AXIS)
        swap_axes((nest){rank, operands, 0, words}, rank - 2, rank - 1);
}

void ash_arrange(ash_word rank, ash_word operands, ash_word addresses, ash_word flags,
                 ash_word *words) {
    if (rank < 2 || is_empty(rank, words)) return;
    nest loops = {rank, operands, addresses, words};
    bool may_reorder = !(flags & ASH_ORDERED);
    ash_word first = set_aside_single_axes(loops);
    if (first >= rank - 1) return;
    if (may_reorder) sort_axes(loops, first);
    merge_axes(loops, first);
    if (!flags) ash_lengthen_rows(rank, operands, words);
}
