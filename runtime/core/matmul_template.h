/* The body of one set of kernels. The including file defines:
 *   REAL, INDEX   float or double, and the integer of the same size
 *   NAME(name)    a name unique to this set
 *   TARGET        the attribute that enables the instruction set
 *   VECTOR_BYTES, TILE_VECTORS, PACKED_BYTES */

#define LANES ((ash_word)(VECTOR_BYTES / sizeof(REAL)))
#define ITEM ((ash_word)sizeof(REAL))
#define TILE_BYTES (TILE_VECTORS * VECTOR_BYTES)
#define INLINE INLINED TARGET
#define UNROLL _Pragma("GCC unroll 16")

/* No element need be aligned. */
typedef REAL NAME(scalar) __attribute__((aligned(1), may_alias));
typedef REAL NAME(quad) __attribute__((vector_size(4 * sizeof(REAL)), aligned(1), may_alias));
typedef REAL NAME(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef INDEX NAME(picks) __attribute__((vector_size(4 * sizeof(REAL))));
#define VECTOR NAME(vector)
#define SCALAR_AT(address) (*(NAME(scalar) *)(address))
#define QUAD_AT(address) (*(NAME(quad) *)(address))
#define VECTOR_AT(address) (*(VECTOR *)(address))

/* Reads the first `count` lanes, and touches no memory after them. The others are zero. */
INLINE VECTOR NAME(load_part)(const char *at, ash_word count) {
#if VECTOR_BYTES == 64
    return (VECTOR)_mm512_maskz_loadu_ps((1u << count * ITEM / 4) - 1, at);
#elif VECTOR_BYTES == 32
    __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count * ITEM / 4),
                                      _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return (VECTOR)_mm256_maskload_ps((const float *)at, mask);
#else
    VECTOR part = {0};
    UNROLL for (int j = 0; j < LANES; j++)
        if (j < count) part[j] = SCALAR_AT(at + j * ITEM);
    return part;
#endif
}

/* Writes fewer lanes than a vector has. AVX2's masked store is slow on AMD's processors. */
INLINE void NAME(store_part)(char *at, VECTOR sums, ash_word count, bool accumulate) {
    if (accumulate) sums += NAME(load_part)(at, count);
#if VECTOR_BYTES == 64
    _mm512_mask_storeu_ps(at, (1u << count * ITEM / 4) - 1, (__m512)sums);
#elif VECTOR_BYTES == 32
    __m128 rest = _mm256_castps256_ps128((__m256)sums);
    if (count * ITEM & 16) {
        _mm_storeu_ps((float *)at, rest);
        rest = _mm256_extractf128_ps((__m256)sums, 1);
        at += 16;
    }
    if (count * ITEM & 8) {
        memcpy(at, &rest, 8);
        rest = _mm_movehl_ps(rest, rest);
        at += 8;
    }
    if (count * ITEM & 4) memcpy(at, &rest, 4);
#else
    UNROLL for (int j = 0; j < LANES; j++)
        if (j < count) SCALAR_AT(at + j * ITEM) = sums[j];
#endif
}

/* Left to itself, GCC mixes the steps of an unrolled loop, and then moves and spills the sums. */
INLINE void NAME(add_product)(VECTOR *sum, REAL factor, VECTOR row) {
#if VECTOR_BYTES >= 32
    VECTOR total = *sum, factors = factor - (VECTOR){0};
    if (ITEM == sizeof(float))
        __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(factors), "v"(row));
    else
        __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(total) : "v"(factors), "v"(row));
    *sum = total;
#else
    *sum += factor * row;
#endif
}

/* In the first half of the lanes, which takes half the time where the units are 256 bits wide.
 * Clang's `%t` names the wrong register from zmm16 on, so it multiplies every lane. */
INLINE void NAME(add_half_product)(VECTOR *sum, REAL factor, VECTOR row) {
#if VECTOR_BYTES == 64 && !defined(__clang__)
    VECTOR total = *sum, factors = factor - (VECTOR){0};
    if (ITEM == sizeof(float))
        __asm__ volatile("vfmadd231ps %t2, %t1, %t0" : "+v"(total) : "v"(factors), "v"(row));
    else
        __asm__ volatile("vfmadd231pd %t2, %t1, %t0" : "+v"(total) : "v"(factors), "v"(row));
    *sum = total;
#else
    NAME(add_product)(sum, factor, row);
#endif
}

/* If `halved`, at most half of the last vector is in use. */
INLINE void NAME(step)(VECTOR sums[TILE_ROWS][TILE_VECTORS], const char *const a[TILE_ROWS],
                       ash_word at, const char *b, const int rows, const int vectors,
                       const bool halved) {
    VECTOR row[TILE_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) row[j] = VECTOR_AT(b + j * VECTOR_BYTES);
    UNROLL for (int i = 0; i < rows; i++) {
        REAL factor = SCALAR_AT(a[i] + at);
        UNROLL for (int j = 0; j < vectors - halved; j++)
            NAME(add_product)(&sums[i][j], factor, row[j]);
        if (halved) NAME(add_half_product)(&sums[i][vectors - 1], factor, row[vectors - 1]);
    }
}

INLINE void NAME(store_tile)(const strip *s, VECTOR sums[TILE_ROWS][TILE_VECTORS], char *c,
                             ash_word last_count, const int rows, const int vectors) {
    const ash_word c_step = s->c_step;
    const bool accumulate = s->accumulate;
    UNROLL for (int i = 0; i < rows; i++, c += c_step) {
        UNROLL for (int j = 0; j < vectors; j++) {
            char *to = c + j * VECTOR_BYTES;
            if (j == vectors - 1 && last_count < LANES) {
                NAME(store_part)(to, sums[i][j], last_count, accumulate);
            } else {
                if (accumulate) sums[i][j] += VECTOR_AT(to);
                VECTOR_AT(to) = sums[i][j];
            }
        }
    }
}

/* The sums stay in registers: each step loads one row of b and broadcasts one column of a. If
 * `dense`, the rows of a and the panels of b have no gaps, and the panels are whole. */
INLINE void NAME(tiles_of)(const strip *s, ash_word first, ash_word end, const int rows,
                           const int vectors, const bool dense, const bool halved) {
    const ash_word a_step = dense ? ITEM : s->a_step, b_step = dense ? TILE_BYTES : s->b_step;
    const ash_word ahead_step = s->ahead_step;
    const char *a[TILE_ROWS];
    UNROLL for (int i = 0; i < rows; i++) a[i] = s->a[i];
    for (ash_word panel = first; panel < end; panel++) {
        const char *b = s->b + panel * s->panel_step;
        const char *ahead = s->ahead + min_word(panel, s->last_ahead) * s->ahead_panel_step;
        char *c = s->c + panel * TILE_BYTES;
        VECTOR sums[TILE_ROWS][TILE_VECTORS];
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (VECTOR){0};
            UNROLL for (int j = 0; j < vectors * VECTOR_BYTES; j += CACHE_LINE)
                __builtin_prefetch(c + i * s->c_step + j + CACHE_LINE - 1, 1, 2);
        }
        for (const run *each = s->runs; each < s->runs + s->run_count; each++) {
            ash_word at = each->offset, left = each->length;
            for (; dense && left >= 4; left -= 4, at += 4 * ITEM, b += 4 * TILE_BYTES) {
                UNROLL for (int j = 0; j < 4 * TILE_BYTES; j += AHEAD_BYTES, ahead += ahead_step)
                    __builtin_prefetch(ahead, 0, 2);
                UNROLL for (int k = 0; k < 4; k++)
                    NAME(step)(sums, a, at + k * ITEM, b + k * TILE_BYTES, rows, vectors, false);
            }
            for (; left > 0; left--, at += a_step, b += b_step)
                NAME(step)(sums, a, at, b, rows, vectors, halved);
        }
        ash_word last_count = dense ? LANES : s->n - (panel * TILE_VECTORS + vectors - 1) * LANES;
        NAME(store_tile)(s, sums, c, last_count, rows, vectors);
    }
}

INLINE void NAME(tiles_of_width)(const strip *s, ash_word first, ash_word end, const int vectors) {
    ash_word last_count = s->n - ((end - 1) * TILE_VECTORS + vectors - 1) * LANES;
    if (VECTOR_BYTES == 64 && vectors > 1 && s->m == TILE_ROWS && 2 * last_count <= LANES)
        return NAME(tiles_of)(s, first, end, TILE_ROWS, vectors, false, true);
    switch (s->m) {
    case 1: NAME(tiles_of)(s, first, end, 1, vectors, false, false); break;
    case 2: NAME(tiles_of)(s, first, end, 2, vectors, false, false); break;
    case 3: NAME(tiles_of)(s, first, end, 3, vectors, false, false); break;
    case 4: NAME(tiles_of)(s, first, end, 4, vectors, false, false); break;
    case 5: NAME(tiles_of)(s, first, end, 5, vectors, false, false); break;
    default: NAME(tiles_of)(s, first, end, TILE_ROWS, vectors, false, false);
    }
}

static TARGET __attribute__((noinline)) void NAME(any_tiles)(const strip *s, ash_word first,
                                                             ash_word end, ash_word vectors) {
    switch (vectors) {
    case 1: NAME(tiles_of_width)(s, first, end, 1); break;
#if TILE_VECTORS == 4
    case 2: NAME(tiles_of_width)(s, first, end, 2); break;
    case 3: NAME(tiles_of_width)(s, first, end, 3); break;
#endif
    default: NAME(tiles_of_width)(s, first, end, TILE_VECTORS);
    }
}

static TARGET void NAME(tiles)(const strip *s) {
    const ash_word columns = TILE_VECTORS * LANES, whole = s->n / columns, rest = s->n % columns;
    switch (s->a_step == ITEM && s->b_step == TILE_BYTES ? s->m : 0) {
    case 4: NAME(tiles_of)(s, 0, whole, 4, TILE_VECTORS, true, false); break;
    case 5: NAME(tiles_of)(s, 0, whole, 5, TILE_VECTORS, true, false); break;
    case 6: NAME(tiles_of)(s, 0, whole, 6, TILE_VECTORS, true, false); break;
    default:
        if (whole) NAME(any_tiles)(s, 0, whole, TILE_VECTORS);
    }
    if (rest) NAME(any_tiles)(s, whole, whole + 1, ceil_div(rest, LANES));
}

/* Four columns that are dense down the rows, transposed four rows at a time. */
INLINE void NAME(pack_four_columns)(char *to, ash_word to_step, const char *from,
                                    ash_word from_step, ash_word rows) {
    ash_word i = 0;
    for (; i + 4 <= rows; i += 4, from += 4 * ITEM, to += 4 * to_step) {
        NAME(quad) w = QUAD_AT(from), x = QUAD_AT(from + from_step);
        NAME(quad) y = QUAD_AT(from + 2 * from_step), z = QUAD_AT(from + 3 * from_step);
        NAME(quad) even_wx = SHUFFLE(w, x, 0, 4, 2, 6), odd_wx = SHUFFLE(w, x, 1, 5, 3, 7);
        NAME(quad) even_yz = SHUFFLE(y, z, 0, 4, 2, 6), odd_yz = SHUFFLE(y, z, 1, 5, 3, 7);
        QUAD_AT(to) = SHUFFLE(even_wx, even_yz, 0, 1, 4, 5);
        QUAD_AT(to + to_step) = SHUFFLE(odd_wx, odd_yz, 0, 1, 4, 5);
        QUAD_AT(to + 2 * to_step) = SHUFFLE(even_wx, even_yz, 2, 3, 6, 7);
        QUAD_AT(to + 3 * to_step) = SHUFFLE(odd_wx, odd_yz, 2, 3, 6, 7);
    }
    for (; i < rows; i++, from += ITEM, to += to_step) {
        UNROLL for (int j = 0; j < 4; j++)
            SCALAR_AT(to + j * ITEM) = SCALAR_AT(from + j * from_step);
    }
}

INLINE void NAME(pack_panel)(char *packed, matrix source, ash_word rows, ash_word columns) {
    const ash_word step = TILE_BYTES;
    ash_word whole = columns / LANES * VECTOR_BYTES, ragged = columns % LANES, done = 0;
    if (source.column_step == ITEM) {
        for (const char *row = source.data; rows > 0; rows--, row += source.row_step) {
            UNROLL for (int j = 0; j < TILE_BYTES; j += VECTOR_BYTES)
                if (j < whole) VECTOR_AT(packed + j) = VECTOR_AT(row + j);
            if (ragged) VECTOR_AT(packed + whole) = NAME(load_part)(row + whole, ragged);
            packed += step;
        }
        return;
    }
    /* The padding is never stored, but stray denormals there would be slow. */
    for (ash_word i = 0; ragged && i < rows; i++)
        VECTOR_AT(packed + i * step + whole) = (VECTOR){0};
    if (source.row_step == ITEM) {
        for (; done + 4 <= columns; done += 4)
            NAME(pack_four_columns)(packed + done * ITEM, step,
                                    source.data + done * source.column_step, source.column_step,
                                    rows);
    }
    for (ash_word i = 0; done < columns && i < rows; i++) {
        const char *from = source.data + i * source.row_step;
        for (ash_word j = done; j < columns; j++)
            SCALAR_AT(packed + i * step + j * ITEM) = SCALAR_AT(from + j * source.column_step);
    }
}

/* Dense rows are read a few at a time from end to end, which the hardware prefetches well. */
static TARGET void NAME(pack)(char *packed, matrix source, ash_word rows, ash_word columns) {
    const ash_word panel = TILE_VECTORS * LANES, panel_step = rows * TILE_BYTES;
    ash_word whole = source.column_step == ITEM && rows >= PACK_ROWS ? columns / panel : 0;
    ash_word ahead = PACK_ROWS * source.row_step;
    for (ash_word next = 0; whole && next < rows; next += PACK_ROWS) {
        ash_word row = min_word(next, rows - PACK_ROWS);
        const char *start = source.data + row * source.row_step;
        char *to = packed + row * TILE_BYTES;
        for (ash_word left = whole; left > 0; left--, start += TILE_BYTES, to += panel_step) {
            UNROLL for (int i = 0; i < PACK_ROWS; i++) {
                const char *line = start + i * source.row_step;
                UNROLL for (int j = 0; j < TILE_BYTES; j += VECTOR_BYTES) {
                    if (j % CACHE_LINE == 0) __builtin_prefetch(line + ahead + j, 0, 2);
                    VECTOR_AT(to + i * TILE_BYTES + j) = VECTOR_AT(line + j);
                }
            }
        }
    }
    for (ash_word column = whole * panel; column < columns; column += panel)
        NAME(pack_panel)(packed + column * rows * ITEM, from(source, 0, column), rows,
                         min_word(panel, columns - column));
}

static TARGET void NAME(gather)(char *strips, matrix source, ash_word rows, ash_word columns) {
    const ash_word step = TILE_ROWS * ITEM;
    for (ash_word k = 0; k < columns; k++) {
        const char *from = source.data + k * source.column_step;
        char *to = strips + k * step;
        for (ash_word row = 0; row < rows; row += TILE_ROWS, to += columns * step) {
            __builtin_prefetch(from + row * source.row_step + 8 * source.column_step);
            if (source.row_step == ITEM && row + TILE_ROWS <= rows) {
                memcpy(to, from + row * ITEM, step);
                continue;
            }
            for (ash_word i = 0; i < min_word(TILE_ROWS, rows - row); i++)
                SCALAR_AT(to + i * ITEM) = SCALAR_AT(from + (row + i) * source.row_step);
        }
    }
}

#include "thin_template.h"
#include "winograd_template.h"

static const matmul_kernels NAME(kernels) = {
    .itemsize = ITEM,
    .lanes = LANES,
    .tile_columns = TILE_VECTORS * LANES,
    .packed_bytes = PACKED_BYTES,
    .plain = NAME(plain),
    .shallow = NAME(shallow),
    .dots = NAME(dots),
    .sweep = NAME(sweep),
    .narrow = NAME(narrow),
    .tiles = NAME(tiles),
    .pack = NAME(pack),
    .gather = NAME(gather),
    .spread_weights = NAME(spread_weights),
    .spread_patch = NAME(spread_patch),
    .combine_patch = NAME(combine_patch),
};

#undef REAL
#undef INDEX
#undef NAME
