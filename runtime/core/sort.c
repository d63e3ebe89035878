/* Sorts rows of signed integers, or finds the stable order of their positions.
 *
 * It is a quicksort whose splits go back and forth between the keys and a spare array. Threads
 * share the rows, or the pieces of one long row. A piece with no wanted rank is left as it is. */
#include <string.h>

#include "sort.h"

#define PIECES_PER_THREAD 4
#define SHARED_COUNT 16384 /* keys: fewer do not repay waking a thread */
#define KEY_COST CYCLES(1)
#define MAX_HOST_COUNT (1 << 20) /* keys that the host sorts between two polls */
#define FEW 5                    /* keys, which do not repay calling it */
#define CHECKED_COUNT 64         /* keys, from which a row is first tested for being in order */
#define SAMPLES 63
#define SAMPLED_COUNT 2048

ash_host_sort ash_host_sorts[2];

typedef struct {
    const sort_steps *steps;
    char *keys, *spare;
    ash_word first_wanted, end_wanted;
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

static ash_word count_wanted(row line, piece part) {
    return min_word(line.end_wanted, part.first + part.count) -
           max_word(line.first_wanted, part.first);
}

static void sort_piece(ash_call *call, row line, piece part);

/* From keys at places that no order of the input favours. In a long piece, it lies just outside the
 * wanted ranks if that cuts off much, and otherwise in their middle. */
static int64_t choose_pivot(ash_call *call, row line, piece part) {
    uint64_t state = part.first ^ (uint64_t)part.count << 24;
    int64_t samples[SAMPLES], spare[SAMPLES];
    const char *keys = start_of(line, part, part.is_in_spare);
    for (int i = 0; i < (part.count < SAMPLED_COUNT ? 9 : SAMPLES); i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        samples[i] = key_at(keys, line.steps->itemsize, (unsigned __int128)state * part.count >> 64);
    }
    if (part.count < SAMPLED_COUNT) {
        for (int i = 0; i < 3; i++) samples[i] = median(samples[i], samples[3 + i], samples[6 + i]);
        return median(samples[0], samples[1], samples[2]);
    }
    row sample = {ash_sort_steps(8, ash_has_avx2), (char *)samples, (char *)spare, 0, SAMPLES};
    sort_piece(call, sample, (piece){0, SAMPLES, false});
    ash_word below = max_word(line.first_wanted - part.first, 0) * SAMPLES / part.count;
    ash_word above = max_word(part.first + part.count - line.end_wanted, 0) * SAMPLES / part.count;
    if (max_word(below, above) < SAMPLES / 4) return samples[(SAMPLES + below - above) / 2];
    return samples[below > above ? below - 3 : SAMPLES + 2 - above];
}

/* Leaves the lower keys in `part` and gives the higher, which are none if they are all equal. */
static piece split(ash_call *call, row line, piece *part) {
    ash_word itemsize = line.steps->itemsize, count = part->count;
    char *from = start_of(line, *part, part->is_in_spare);
    char *to = start_of(line, *part, !part->is_in_spare);
    int64_t pivot = choose_pivot(call, line, *part);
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
    ash_word itemsize = line.steps->itemsize, wanted;
    ash_host_sort host_sort = ash_host_sorts[itemsize == 8];
    while ((wanted = count_wanted(line, part)) > 0 && part.count > line.steps->short_count) {
        if (host_sort && part.count <= MAX_HOST_COUNT && wanted > part.count / 2) break;
        piece other = split(call, line, &part);
        bool is_smaller = other.count < part.count; /* recursing on that bounds the stack */
        sort_piece(call, line, is_smaller ? other : part);
        if (!is_smaller) part = other;
    }
    char *keys = start_of(line, part, false), *from = start_of(line, part, part.is_in_spare);
    if (wanted > 0 && part.count <= (host_sort ? FEW : line.steps->short_count))
        return line.steps->finish(keys, from, part.count);
    if (part.is_in_spare) memcpy(keys, from, part.count * itemsize);
    if (wanted > 0) host_sort(keys, part.count, NULL);
    ash_spend(call, part.count * KEY_COST);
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
    bool is_long = count_wanted(work->line, *own) > SHARED_COUNT / 4;
    own[work->count] = is_long ? split(call, work->line, own) : (piece){0};
}

static void sort_item(ash_call *call, const void *context, ash_word item, int seat) {
    (void)seat;
    const level *work = context;
    sort_piece(call, work->line, work->pieces[item]);
}

static void sort_row(ash_call *call, row line, ash_word count, int threads) {
    piece whole = {0, count, false};
    if (threads < 2 || count_wanted(line, whole) < SHARED_COUNT) return sort_piece(call, line, whole);
    piece pieces[2 * PIECES_PER_THREAD * threads];
    level work = {line, 1, pieces};
    pieces[0] = whole;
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
        row run = {line.steps, (char *)(words + first), line.spare, 0, end - first};
        if (end - first > 1) order_positions(call, run, keys, end - first, bits, threads);
    }
}

typedef struct {
    const sort_steps *steps;
    char *keys, *scratch;
    ash_word rows, count, parts, scratch_bytes; /* for each thread */
    ash_word first_wanted, end_wanted;
    bool gives_positions;
    int threads_in_a_row;
} job;

static bool is_ascending(const char *keys, ash_word itemsize, ash_word count) {
    for (ash_word i = 1; i < count; i++)
        if (key_at(keys, itemsize, i) < key_at(keys, itemsize, i - 1)) return false;
    return true;
}

static void sort_rows(ash_call *call, const void *context, ash_word part, int seat) {
    const job *work = context;
    ash_word count = work->count, bytes = count * work->steps->itemsize;
    ash_word end = part_start(work->rows, work->parts, part + 1);
    for (ash_word at = part_start(work->rows, work->parts, part); at < end; at++) {
        row line = {work->steps, work->keys + at * bytes, work->scratch + seat * work->scratch_bytes,
                    work->first_wanted, work->end_wanted};
        ash_spend(call, count * KEY_COST);
        bool is_done = count >= CHECKED_COUNT && is_ascending(line.keys, work->steps->itemsize, count);
        if (!work->gives_positions) {
            if (!is_done) sort_row(call, line, count, work->threads_in_a_row);
            continue;
        }
        int64_t *words = (int64_t *)line.keys, *keys = (int64_t *)(line.spare + bytes);
        if (!is_done) memcpy(keys, words, bytes);
        for (ash_word i = 0; i < count; i++) words[i] = i;
        if (is_done) continue;
        int bits = 64 - __builtin_clzll(count);
        order_positions(call, line, keys, count, bits, work->threads_in_a_row);
        for (ash_word i = 0; i < count; i++) words[i] &= ((int64_t)1 << bits) - 1;
    }
}

void ash_partition(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                   const ash_word *keys_view, ash_word gives_positions, ash_word first,
                   ash_word end) {
    view keys = read_view(keys_view, rank);
    if (is_empty(rank, keys.sizes)) return;
    job work = {ash_sort_steps(itemsize, ash_has_avx2), keys.data, .rows = 1,
                .count = keys.sizes[rank - 1], .gives_positions = gives_positions};
    work.first_wanted = gives_positions ? 0 : first;
    work.end_wanted = gives_positions ? work.count : end;
    for (ash_word axis = 0; axis < rank - 1; axis++) work.rows *= keys.sizes[axis];
    int threads = work.rows * work.count < SHARED_COUNT / 4 ? 1 : ash_thread_count();
    bool shares_rows = work.rows >= 4 * threads || work.count < SHARED_COUNT;
    work.threads_in_a_row = shares_rows ? 1 : threads;
    threads = shares_rows ? min_word(threads, work.rows) : 1;
    work.parts = min_word(work.rows, 2 * PIECES_PER_THREAD * threads);
    work.scratch_bytes = round_up(work.count * itemsize * (gives_positions ? 2 : 1), CACHE_LINE);

    ash_word bytes = threads * work.scratch_bytes;
    ash_buffer *scratch = ash_allocate(call, site, 1, 1, &bytes, false);
    work.scratch = scratch->data;
    ash_parallel_for(call, sort_rows, &work, work.parts, threads);
    ash_release(call, scratch);
}

void ash_sort(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
              const ash_word *keys_view, ash_word gives_positions) {
    ash_partition(call, site, itemsize, rank, keys_view, gives_positions, 0, ASH_MAX_SIZE);
}
