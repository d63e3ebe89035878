/* Packs the values that a mask selects, in order, on several threads.
 *
 * Threads take pieces in turn. Each packs its piece in the cache, waits to learn how many values
 * came before it, and copies its own to their place. */
#include <sched.h>
#include <string.h>

#include "blocks.h"

#define TILE_POINTS 512
#define PIECE_POINTS (32 * TILE_POINTS)
#define FEW_KEPT 3 /* of 32 */
#define SPARSE 256 /* points for each value, from where on most groups are empty */
#define SLACK 64 /* bytes that a vector may write past the last value */

typedef struct {
    flat_kernel kernel;
    ash_word itemsize, points, room;
    char *target, *scratch;
    ash_word scratch_bytes; /* for each thread */
    _Alignas(CACHE_LINE) _Atomic ash_word next_piece;
    _Alignas(CACHE_LINE) _Atomic ash_word placed_pieces;
    ash_word placed_values;
} job;

INLINED char *pack_singly(size_t itemsize, char *to, const char *from, const uint8_t *flags,
                          ash_word count) {
    for (ash_word i = 0; i < count; i++, from += itemsize) {
        memmove(to, from, itemsize);
        to += flags[i] * itemsize;
    }
    return to;
}

#if defined(__x86_64__)
#include <immintrin.h>

/* For each mask, the places of the 32-bit words that it keeps: of 8 small items, or of 4 large. */
static uint8_t small_orders[256][8], large_orders[16][8];

__attribute__((constructor)) static void list_orders(void) {
    for (int mask = 0; mask < 256; mask++) {
        for (int lane = 0, kept = 0; lane < 8; lane++) {
            if (!(mask >> lane & 1)) continue;
            if (mask < 16) {
                large_orders[mask][2 * kept] = 2 * lane;
                large_orders[mask][2 * kept + 1] = 2 * lane + 1;
            }
            small_orders[mask][kept++] = lane;
        }
    }
}

INLINED __attribute__((target("avx2,popcnt"))) char *
pack_groups(int itemsize, char *to, const char *from, const uint8_t *flags, ash_word count,
            bool is_sparse) {
    int lanes = 32 / itemsize;
    for (ash_word i = 0; i < count; i += 32, from += 32 * itemsize) {
        __m256i bytes = _mm256_loadu_si256((const __m256i *)(flags + i));
        unsigned masks = _mm256_movemask_epi8(_mm256_slli_epi16(bytes, 7));
        if (!(masks | !is_sparse)) continue;
        if (__builtin_popcount(masks) <= FEW_KEPT) { /* with no branch on how many exactly */
            for (int kept = 0; kept < FEW_KEPT; kept++, masks &= masks - 1) {
                memcpy(to, from + __builtin_ctz(masks | 1u << 31) * itemsize, itemsize);
                to += masks ? itemsize : 0;
            }
            continue;
        }
#pragma GCC unroll 8
        for (int part = 0; part < itemsize; part++, masks >>= lanes) {
            unsigned mask = masks & ((1 << lanes) - 1);
            const uint8_t *order = itemsize == 4 ? small_orders[mask] : large_orders[mask];
            __m256i places = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)order));
            __m256i values = _mm256_loadu_si256((const __m256i *)from + part);
            _mm256_storeu_si256((__m256i *)to, _mm256_permutevar8x32_epi32(values, places));
            to += __builtin_popcount(mask) * itemsize;
        }
    }
    return to;
}

__attribute__((target("avx2,popcnt"))) static char *
pack_vectors(ash_word itemsize, char *to, const char *from, const uint8_t *flags, ash_word count,
             bool is_sparse) {
    return itemsize == 4 ? pack_groups(4, to, from, flags, count, is_sparse)
                         : pack_groups(8, to, from, flags, count, is_sparse);
}
#endif

/* Gives the end of what it has packed. */
static char *pack(ash_word itemsize, char *to, const char *from, const uint8_t *flags,
                  ash_word count, bool is_sparse) {
#if defined(__x86_64__)
    if (ash_has_avx2 && (itemsize == 4 || itemsize == 8)) {
        ash_word whole = count & -32;
        to = pack_vectors(itemsize, to, from, flags, whole, is_sparse);
        from += whole * itemsize, flags += whole, count -= whole;
    }
#endif
    switch (itemsize) {
    case 1: return pack_singly(1, to, from, flags, count);
    case 2: return pack_singly(2, to, from, flags, count);
    case 4: return pack_singly(4, to, from, flags, count);
    case 8: return pack_singly(8, to, from, flags, count);
    default: return pack_singly(16, to, from, flags, count);
    }
}

/* The block of at most `limit` points that starts at a point, in C order. */
static void block_at(const flat_kernel *kernel, ash_word point, ash_word limit, block *tile) {
    ash_word last = kernel->rank - 1, *sizes = kernel->nest, index[kernel->rank];
    for (ash_word axis = last; axis >= 0; axis--) {
        index[axis] = axis ? point % sizes[axis] : point;
        if (axis) point /= sizes[axis];
    }
    tile->count = min_word(limit, sizes[last] - index[last]);
    tile->rows = 1;
    if (last > 0 && tile->count == sizes[last])
        tile->rows = min_word(limit / sizes[last], sizes[last - 1] - index[last - 1]);
    for (ash_word k = 0; k < kernel->operands; k++) {
        const ash_word *words = operand_of(kernel, k);
        ash_word start = words[0];
        for (ash_word axis = 0; axis <= last; axis++) start += index[axis] * words[1 + axis];
        tile->operands[k] = (side){(char *)start, last ? words[last] : 0, words[1 + last]};
    }
}

static void run_piece(ash_call *call, const void *context, ash_word item, int seat) {
    (void)item;
    job *work = (job *)context;
    const flat_kernel *kernel = &work->kernel;
    ash_word piece = atomic_fetch_add(&work->next_piece, 1), itemsize = work->itemsize;
    ash_word words[BLOCK_WORDS(kernel->operands + 2)];
    _Alignas(CACHE_LINE) char values[TILE_POINTS * 16];
    _Alignas(CACHE_LINE) uint8_t flags[TILE_POINTS];
    block *tile = (block *)words;
    char *packed = work->scratch + seat * work->scratch_bytes, *end = packed;

    tile->chunk = 0;
    ash_word stop = min_word(work->points, (piece + 1) * PIECE_POINTS);
    for (ash_word point = piece * PIECE_POINTS, count; point < stop; point += count) {
        block_at(kernel, point, min_word(TILE_POINTS, stop - point), tile);
        tile->operands[kernel->operands] = (side){values, tile->count * itemsize, itemsize};
        tile->operands[kernel->operands + 1] = (side){(char *)flags, tile->count, 1};
        kernel->task(call, kernel->frame, words);
        count = tile->rows * tile->count;
        end = pack(itemsize, end, values, flags, count, work->room < work->points / SPARSE);
    }

    for (int spins = 1; atomic_load(&work->placed_pieces) != piece; spins++) {
        if (spins % 4096) continue;
        ash_poll(call); /* the thread that it waits for may have been cancelled */
        sched_yield();
    }
    /* Another thread of the user's may have changed the mask since it was counted. */
    ash_word first = work->placed_values;
    ash_word taken = min_word((end - packed) / itemsize, work->room - first);
    work->placed_values = first + taken;
    atomic_store(&work->placed_pieces, piece + 1);
    ash_move_bytes(work->target + first * itemsize, packed, taken * itemsize);
    ash_spend(call, PIECE_POINTS * kernel->cost);
}

void ash_compact(ash_call *call, ash_task task, const void *frame, ash_word rank, ash_word operands,
                 ash_word *nest, ash_word cost, ash_word itemsize, ash_word target, ash_word room) {
    if (!room || is_empty(rank, nest)) return;
    job work = {{task, frame, rank, operands, nest, .cost = cost + CYCLES(1) / 4}, itemsize, 1, room,
                .target = (char *)target};
    for (ash_word axis = 0; axis < rank; axis++) work.points *= nest[axis];
    ash_arrange(rank, operands, 0, ASH_ORDERED, nest);

    ash_word pieces = ceil_div(work.points, PIECE_POINTS);
    bool is_large = (double)work.points * work.kernel.cost >= 2 * PARALLEL_COST;
    int threads = is_large ? min_word(ash_thread_count(), pieces) : 1;
    work.scratch_bytes = min_word(work.points, PIECE_POINTS) * itemsize + SLACK;
    ash_word bytes = threads * work.scratch_bytes;
    ash_buffer *scratch = ash_allocate(call, NO_SITE, 1, 1, &bytes, false);
    work.scratch = scratch->data;
    ash_parallel_for(call, run_piece, &work, pieces, threads);
    ash_release(call, scratch);
}
