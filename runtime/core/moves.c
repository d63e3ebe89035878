/* Copies a block of items from one pair of strides to another. */
#include <string.h>

#include "blocks.h"

#define STRIP 64 /* items of a row that a transpose finishes before it goes on */

typedef uint32_t four __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t two __attribute__((vector_size(16), aligned(1), may_alias));

static side turned(side given) { return (side){given.start, given.step, given.row_step}; }

/* With a constant item size, memcpy is one unaligned load and store. */
INLINED void move_items(size_t itemsize, ash_word rows, ash_word count, side to, side from) {
    for (ash_word row = 0; row < rows; row++) {
        char *target = to.start + row * to.row_step, *source = from.start + row * from.row_step;
#pragma GCC unroll 4
        for (ash_word i = 0; i < count; i++)
            memcpy(target + i * to.step, source + i * from.step, itemsize);
    }
}

/* Rows of 1 to 2 times `half` bytes, each as two moves that may overlap. */
INLINED void move_halves(size_t half, ash_word rows, ash_word bytes, side to, side from) {
    for (; rows--; to.start += to.row_step, from.start += from.row_step) {
        memcpy(to.start, from.start, half);
        memcpy(to.start + bytes - half, from.start + bytes - half, half);
    }
}

#if defined(__x86_64__)
#include <immintrin.h>

#define WITH_AVX2 __attribute__((target("avx2")))
#define MOST_VECTOR_BYTES (256 << 10)

WITH_AVX2 static void move_vectors(char *to, const char *from, size_t bytes) {
    size_t last = bytes - 32;
    _mm256_storeu_si256((__m256i *)to, _mm256_loadu_si256((const __m256i *)from));
#pragma GCC unroll 4
    for (size_t at = -(uintptr_t)to & 31; at < last; at += 32)
        _mm256_store_si256((__m256i *)(to + at), _mm256_loadu_si256((const __m256i *)(from + at)));
    _mm256_storeu_si256((__m256i *)(to + last), _mm256_loadu_si256((const __m256i *)(from + last)));
}
#endif

/* From about a kilobyte, glibc's memcpy is `rep movsb`, which is slow on AMD's processors. */
void ash_move_bytes(char *to, const char *from, size_t bytes) {
#if defined(__x86_64__)
    if (ash_has_avx2 && bytes >= 32 && bytes <= MOST_VECTOR_BYTES)
        return move_vectors(to, from, bytes);
#endif
    memcpy(to, from, bytes);
}

static void move_rows(ash_word rows, ash_word bytes, side to, side from) {
    if (to.row_step == bytes && from.row_step == bytes) {
        ash_move_bytes(to.start, from.start, rows * bytes);
    } else if (bytes > 64) {
        for (; rows--; to.start += to.row_step, from.start += from.row_step)
            ash_move_bytes(to.start, from.start, bytes);
    } else if (bytes >= 32) {
        move_halves(32, rows, bytes, to, from);
    } else if (bytes >= 16) {
        move_halves(16, rows, bytes, to, from);
    } else if (bytes >= 8) {
        move_halves(8, rows, bytes, to, from);
    } else if (bytes >= 4) {
        move_halves(4, rows, bytes, to, from);
    } else if (bytes >= 2) {
        move_halves(2, rows, bytes, to, from);
    } else {
        move_halves(1, rows, bytes, to, from);
    }
}

INLINED void transpose_square(size_t itemsize, side to, side from) {
    if (itemsize == 8) {
        two a = *(two *)from.start, b = *(two *)(from.start + from.step);
        *(two *)to.start = PICK(two, a, b, 0, 2);
        *(two *)(to.start + to.row_step) = PICK(two, a, b, 1, 3);
        return;
    }
    four a = *(four *)from.start, b = *(four *)(from.start + from.step);
    four c = *(four *)(from.start + 2 * from.step), d = *(four *)(from.start + 3 * from.step);
    four low_ab = PICK(four, a, b, 0, 4, 1, 5), high_ab = PICK(four, a, b, 2, 6, 3, 7);
    four low_cd = PICK(four, c, d, 0, 4, 1, 5), high_cd = PICK(four, c, d, 2, 6, 3, 7);
    *(four *)to.start = PICK(four, low_ab, low_cd, 0, 1, 4, 5);
    *(four *)(to.start + to.row_step) = PICK(four, low_ab, low_cd, 2, 3, 6, 7);
    *(four *)(to.start + 2 * to.row_step) = PICK(four, high_ab, high_cd, 0, 1, 4, 5);
    *(four *)(to.start + 3 * to.row_step) = PICK(four, high_ab, high_cd, 2, 3, 6, 7);
}

typedef void transposer(size_t itemsize, side to, side from);

/* The target is dense along its rows, and the source across them. `each` takes `squares` side by
 * side. The last of each row and column is moved back to fit. */
INLINED void transpose(size_t itemsize, transposer each, int squares, ash_word rows, ash_word count,
                       side to, side from) {
    ash_word edge = 16 / itemsize, width = squares * edge;
    to.step = from.row_step = itemsize;
    for (ash_word first = 0; first < count; first += STRIP) {
        ash_word end = min_word(first + STRIP, count);
        for (ash_word next_row = 0; next_row < rows; next_row += edge) {
            ash_word row = min_word(next_row, rows - edge);
            for (ash_word next = first; next < end; next += width) {
                ash_word column = min_word(next, count - width);
                each(itemsize, side_at(to, row, column), side_at(from, row, column));
            }
        }
    }
}

#if defined(__x86_64__)
INLINED WITH_AVX2 __m256 load_halves(side from, ash_word low, ash_word high) {
    return _mm256_loadu2_m128((float *)side_at(from, 0, high).start,
                              (float *)side_at(from, 0, low).start);
}

INLINED WITH_AVX2 void transpose_two_squares(size_t itemsize, side to, side from) {
    __m256 halves[4];
    if (itemsize == 8) {
        halves[0] = load_halves(from, 0, 2), halves[1] = load_halves(from, 1, 3);
    } else {
        __m256 a = load_halves(from, 0, 4), b = load_halves(from, 1, 5);
        __m256 c = load_halves(from, 2, 6), d = load_halves(from, 3, 7);
        halves[0] = _mm256_unpacklo_ps(a, b), halves[1] = _mm256_unpacklo_ps(c, d);
        halves[2] = _mm256_unpackhi_ps(a, b), halves[3] = _mm256_unpackhi_ps(c, d);
    }
#pragma GCC unroll 2
    for (size_t row = 0; row < 16 / itemsize; row += 2) {
        __m256 left = halves[row], right = halves[row + 1];
        _mm256_storeu_ps((float *)side_at(to, row, 0).start, _mm256_shuffle_ps(left, right, 0x44));
        _mm256_storeu_ps((float *)side_at(to, row + 1, 0).start,
                         _mm256_shuffle_ps(left, right, 0xee));
    }
}

WITH_AVX2 static void transpose_wide(size_t itemsize, ash_word rows, ash_word count, side to,
                                     side from) {
    if (itemsize == 4) transpose(4, transpose_two_squares, 2, rows, count, to, from);
    else transpose(8, transpose_two_squares, 2, rows, count, to, from);
}

#define MAX_SPREAD 4

/* Small items that lie `spread` items apart, as the channels of an image do, come 16 bytes at a
 * time. Gives how many of each row it has moved: never the last, after which nothing may be read. */
__attribute__((target("ssse3"))) static ash_word
pick_channels(ash_word itemsize, ash_word rows, ash_word count, side to, side from) {
    ash_word spread = from.step / itemsize, group = 16 / itemsize, done = (count - 1) & -group;
    __m128i bytes = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __m128i within = _mm_and_si128(bytes, _mm_set1_epi8(itemsize - 1));
    __m128i places = _mm_mullo_epi16(_mm_sub_epi8(bytes, within), _mm_set1_epi16(spread));
    __m128i picks[MAX_SPREAD];
    for (int part = 0; part < spread; part++) { /* a pick whose top bit is set gives 0 */
        __m128i own = _mm_sub_epi8(_mm_add_epi8(places, within), _mm_set1_epi8(16 * part));
        picks[part] = _mm_or_si128(own, _mm_cmpgt_epi8(own, _mm_set1_epi8(15)));
    }
    for (ash_word row = 0; row < rows; row++) {
        const __m128i *source = (const __m128i *)side_at(from, row, 0).start;
        __m128i *target = (__m128i *)side_at(to, row, 0).start;
        for (ash_word at = 0; at < done; at += group) {
            __m128i picked = _mm_setzero_si128();
#pragma GCC unroll 4
            for (int part = 0; part < MAX_SPREAD; part++)
                if (part < spread) picked |= _mm_shuffle_epi8(_mm_loadu_si128(source++), picks[part]);
            _mm_storeu_si128(target++, picked);
        }
    }
    return done;
}

static bool has_channels(ash_word itemsize, ash_word count, side to, side from) {
    return itemsize <= 4 && to.step == itemsize && count >= 32 && from.step > itemsize &&
           from.step <= MAX_SPREAD * itemsize && !(from.step & (itemsize - 1)) && ash_has_avx2;
}
#endif

void ash_move(ash_word itemsize, ash_word rows, ash_word count, side to, side from) {
    if (to.step == itemsize && from.step == itemsize) {
        move_rows(rows, count * itemsize, to, from);
        return;
    }
    bool turns = count < SHORT_AXIS || (to.row_step == itemsize && from.step == itemsize);
    if (turns && rows >= SHORT_AXIS) {
        ash_word height = count;
        count = rows, rows = height, to = turned(to), from = turned(from);
    }
    if (to.step == itemsize && from.row_step == itemsize && min_word(rows, count) * itemsize >= 16) {
#if defined(__x86_64__)
        if (ash_has_avx2 && (itemsize == 4 || itemsize == 8) && count * itemsize >= 32)
            return transpose_wide(itemsize, rows, count, to, from);
#endif
        if (itemsize == 4) return transpose(4, transpose_square, 1, rows, count, to, from);
        if (itemsize == 8) return transpose(8, transpose_square, 1, rows, count, to, from);
    }
#if defined(__x86_64__)
    if (has_channels(itemsize, count, to, from)) {
        ash_word done = pick_channels(itemsize, rows, count, to, from);
        count -= done, to = side_at(to, 0, done), from = side_at(from, 0, done);
    }
#endif
    /* Where rows share cache lines, narrow strips use them before they are evicted. */
    bool is_far = abs_word(from.step) >= CACHE_LINE || abs_word(to.step) >= CACHE_LINE;
    ash_word strip = rows == 1 ? count : is_far ? STRIP / 2 : 8 * STRIP;
    for (ash_word first = 0; first < count; first += strip) {
        ash_word width = min_word(strip, count - first);
        side target = side_at(to, 0, first), source = side_at(from, 0, first);
        switch (itemsize) {
        case 1: move_items(1, rows, width, target, source); break;
        case 2: move_items(2, rows, width, target, source); break;
        case 4: move_items(4, rows, width, target, source); break;
        case 8: move_items(8, rows, width, target, source); break;
        case 16: move_items(16, rows, width, target, source); break;
        default: move_items(itemsize, rows, width, target, source);
        }
    }
}
