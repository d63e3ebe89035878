/* Sorts rows of signed integers, or finds the stable order of their positions.
 *
 * It is a quicksort whose splits go back and forth between the keys and a spare array. Threads
 * share the rows, or the pieces of one long row. */
#include <string.h>

#include "sort.h"

#define PIECES_PER_THREAD 8
#define SHARED_COUNT 16384 /* keys: fewer do not repay waking a thread */
#define KEY_COST CYCLES(1)

typedef struct {
    const sort_steps *steps;
    char *keys, *spare;
} row;

typedef struct {
    ash_word first, count;
    bool is_in_spare;
} piece;

static char *start_of(row line, piece part, bool is_in_spare) {
    return (is_in_spare ? line.spare : line.keys) + part.first * line.steps->itemsize;
}

static int64_t median(int64_t a, int64_t b, int64_t c) {
    return max_word(min_word(a, b), min_word(max_word(a, b), c));
}

/* The median of medians of nine keys, from places that no order of the input favours. */
static int64_t choose_pivot(const char *keys, ash_word itemsize, piece part) {
    uint64_t state = part.first ^ (uint64_t)part.count << 24;
    int64_t samples[9];
    for (int i = 0; i < 9; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        samples[i] = key_at(keys, itemsize, (unsigned __int128)state * part.count >> 64);
    }
    for (int i = 0; i < 3; i++) samples[i] = median(samples[i], samples[3 + i], samples[6 + i]);
    return median(samples[0], samples[1], samples[2]);
}

/* Leaves the lower keys in `part` and gives the higher, which are none if they are all equal. */
static piece split(ash_call *call, row line, piece *part) {
    ash_word itemsize = line.steps->itemsize, count = part->count;
    char *from = start_of(line, *part, part->is_in_spare);
    char *to = start_of(line, *part, !part->is_in_spare);
    int64_t pivot = choose_pivot(from, itemsize, *part);
    ash_word lower = line.steps->split(to, from, count, pivot);
    bool is_greatest = lower == count;
    if (is_greatest) {
        bool is_least = pivot == (itemsize == 4 ? INT32_MIN : INT64_MIN);
        lower = is_least ? 0 : line.steps->split(to, from, count, pivot - 1);
        memcpy(from + lower * itemsize, to + lower * itemsize, (count - lower) * itemsize);
    }
    *part = (piece){part->first, lower, !part->is_in_spare};
    ash_spend(call, count * KEY_COST);
    return (piece){part->first + lower, is_greatest ? 0 : count - lower, part->is_in_spare};
}

static void sort_piece(ash_call *call, row line, piece part) {
    while (part.count > line.steps->short_count) {
        piece other = split(call, line, &part);
        bool is_smaller = other.count < part.count; /* recursing on that bounds the stack */
        sort_piece(call, line, is_smaller ? other : part);
        if (!is_smaller) part = other;
    }
    if (part.count)
        line.steps->finish(start_of(line, part, false), start_of(line, part, part.is_in_spare),
                           part.count);
}

typedef struct {
    row line;
    ash_word count;
    piece *pieces;
} level;

static void split_item(ash_call *call, const void *context, ash_word item, int seat) {
    (void)seat;
    const level *work = context;
    piece *own = &work->pieces[item];
    own[work->count] = own->count > SHARED_COUNT / 4 ? split(call, work->line, own) : (piece){0};
}

static void sort_item(ash_call *call, const void *context, ash_word item, int seat) {
    (void)seat;
    const level *work = context;
    sort_piece(call, work->line, work->pieces[item]);
}

static void sort_row(ash_call *call, row line, ash_word count, int threads) {
    if (threads < 2 || count < SHARED_COUNT) return sort_piece(call, line, (piece){0, count, false});
    piece pieces[2 * PIECES_PER_THREAD * threads];
    level work = {line, 1, pieces};
    pieces[0] = (piece){0, count, false};
    for (; work.count < PIECES_PER_THREAD * threads; work.count *= 2)
        ash_parallel_for(call, split_item, &work, work.count, threads);
    ash_parallel_for(call, sort_item, &work, work.count, threads);
}

/* Each word holds a position in its low bits, which come out in the order of their keys. The high
 * bits take as much of each key as fits, and words that tie there are sorted again. */
static void order_positions(ash_call *call, row line, const int64_t *keys, ash_word count, int bits,
                            int threads) {
    int64_t *words = (int64_t *)line.keys, mask = ((int64_t)1 << bits) - 1;
    int64_t least = INT64_MAX, greatest = INT64_MIN;
    for (ash_word i = 0; i < count; i++) {
        least = min_word(least, keys[words[i] & mask]);
        greatest = max_word(greatest, keys[words[i] & mask]);
    }
    if (least == greatest) return;
    int dropped = max_word(bits + 1 - __builtin_clzll(greatest - least), 0);
    for (ash_word i = 0; i < count; i++) {
        int64_t position = words[i] & mask;
        words[i] = (uint64_t)(keys[position] - least) >> dropped << bits | position;
    }
    sort_row(call, line, count, threads);
    for (ash_word first = 0, end; dropped && first < count; first = end) {
        for (end = first + 1; end < count && (words[end] ^ words[first]) <= mask;) end++;
        row run = {line.steps, (char *)(words + first), line.spare};
        if (end - first > 1) order_positions(call, run, keys, end - first, bits, threads);
    }
}

typedef struct {
    const sort_steps *steps;
    char *keys, *scratch;
    ash_word rows, count, parts, scratch_bytes; /* for each thread */
    bool gives_positions;
    int threads_in_a_row;
} job;

static void sort_rows(ash_call *call, const void *context, ash_word part, int seat) {
    const job *work = context;
    ash_word count = work->count, bytes = count * work->steps->itemsize;
    ash_word end = part_start(work->rows, work->parts, part + 1);
    for (ash_word at = part_start(work->rows, work->parts, part); at < end; at++) {
        row line = {work->steps, work->keys + at * bytes, work->scratch + seat * work->scratch_bytes};
        ash_spend(call, count * KEY_COST);
        if (!work->gives_positions) {
            sort_row(call, line, count, work->threads_in_a_row);
            continue;
        }
        int64_t *words = (int64_t *)line.keys, *keys = memcpy(line.spare + bytes, words, bytes);
        int bits = 64 - __builtin_clzll(count);
        for (ash_word i = 0; i < count; i++) words[i] = i;
        order_positions(call, line, keys, count, bits, work->threads_in_a_row);
        for (ash_word i = 0; i < count; i++) words[i] &= ((int64_t)1 << bits) - 1;
    }
}

void ash_sort(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
              const ash_word *keys_view, ash_word gives_positions) {
    view keys = read_view(keys_view, rank);
    if (is_empty(rank, keys.sizes)) return;
    job work = {ash_sort_steps(itemsize, ash_has_avx2), keys.data, .rows = 1,
                .count = keys.sizes[rank - 1], .gives_positions = gives_positions};
    for (ash_word axis = 0; axis < rank - 1; axis++) work.rows *= keys.sizes[axis];
    int threads = work.rows * work.count < SHARED_COUNT / 4 ? 1 : ash_thread_count();
    bool shares_rows = work.rows >= 4 * threads || work.count < SHARED_COUNT;
    work.threads_in_a_row = shares_rows ? 1 : threads;
    threads = shares_rows ? min_word(threads, work.rows) : 1;
    work.parts = min_word(work.rows, PIECES_PER_THREAD * threads);
    work.scratch_bytes = round_up(work.count * itemsize * (gives_positions ? 2 : 1), CACHE_LINE);

    ash_word bytes = threads * work.scratch_bytes;
    ash_buffer *scratch = ash_allocate(call, site, 1, 1, &bytes, false);
    work.scratch = scratch->data;
    ash_parallel_for(call, sort_rows, &work, work.parts, threads);
    ash_release(call, scratch);
}
