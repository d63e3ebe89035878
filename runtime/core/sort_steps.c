/* The steps of `sort.h`, in plain C and in AVX2. None branches on a key but the plain `finish`. */
#include <string.h>

#include "sort.h"

INLINED void set_key(void *keys, int size, ash_word index, int64_t key) {
    if (size == 4)
        ((int32_t *)keys)[index] = key;
    else
        ((int64_t *)keys)[index] = key;
}

/* Each key goes to both ends of the gap from `low` to `high`, and one end then moves past it. */
INLINED void split_singly(int size, void *to, const void *from, ash_word count, int64_t limit,
                          ash_word *low, ash_word *high) {
    for (ash_word i = 0; i < count; i++) {
        int64_t key = key_at(from, size, i);
        set_key(to, size, *low, key);
        set_key(to, size, *high - 1, key);
        *low += key <= limit;
        *high -= key > limit;
    }
}

INLINED ash_word plain_split(int size, void *to, const void *from, ash_word count, int64_t limit) {
    ash_word low = 0, high = count;
    split_singly(size, to, from, count, limit, &low, &high);
    return low;
}

INLINED void plain_finish(int size, void *to, const void *from, ash_word count) {
    for (ash_word i = 0; i < count; i++) {
        int64_t key = key_at(from, size, i);
        ash_word place = i;
        for (; place > 0 && key_at(to, size, place - 1) > key; place--)
            set_key(to, size, place, key_at(to, size, place - 1));
        set_key(to, size, place, key);
    }
}

#define DEFINE_STEPS(kind, size, short_count)                                                      \
    TARGET static ash_word kind##_split_##size(void *to, const void *from, ash_word count,         \
                                               int64_t limit) {                                    \
        return kind##_split(size, to, from, count, limit);                                         \
    }                                                                                              \
    TARGET static void kind##_finish_##size(void *to, const void *from, ash_word count) {          \
        kind##_finish(size, to, from, count);                                                      \
    }                                                                                              \
    static const sort_steps kind##_##size = {size, short_count, kind##_split_##size,               \
                                             kind##_finish_##size}

#define TARGET
DEFINE_STEPS(plain, 4, 12);
DEFINE_STEPS(plain, 8, 12);

#if defined(__x86_64__)
#include <immintrin.h>

#undef TARGET
#define TARGET __attribute__((target("avx2,popcnt")))
#define MAX_VECTORS 16
#define FEW_KEYS 5

/* For each mask of a vector's eight words, their places: first those with a 0, then the others. */
static uint8_t orders[256][8];

__attribute__((constructor)) static void list_orders(void) {
    for (int mask = 0; mask < 256; mask++)
        for (int bit = 0, place = 0; bit < 2; bit++)
            for (int word = 0; word < 8; word++)
                if ((mask >> word & 1) == bit) orders[mask][place++] = word;
}

INLINED TARGET __m256i is_greater(int size, __m256i a, __m256i b) {
    return size == 4 ? _mm256_cmpgt_epi32(a, b) : _mm256_cmpgt_epi64(a, b);
}

INLINED TARGET ash_word vector_split(int size, void *to, const void *from, ash_word count,
                                     int64_t limit) {
    /* With the odd keys first, the stores at the two ends are either apart or the same. */
    ash_word low = 0, high = count, odd = count % (32 / size);
    split_singly(size, to, from, odd, limit, &low, &high);
    __m256i limits = size == 4 ? _mm256_set1_epi32(limit) : _mm256_set1_epi64x(limit);
    char *left = (char *)to + low * size, *right = (char *)to + high * size - 32;
    for (ash_word at = odd * size; at < count * size; at += 32) {
        __m256i keys = _mm256_loadu_si256((const __m256i *)((const char *)from + at));
        int mask = _mm256_movemask_ps((__m256)is_greater(size, keys, limits));
        __m256i places = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)orders[mask]));
        keys = _mm256_permutevar8x32_epi32(keys, places);
        _mm256_storeu_si256((__m256i *)left, keys);
        _mm256_storeu_si256((__m256i *)right, keys);
        ash_word greater = 4 * __builtin_popcount(mask);
        left += 32 - greater;
        right -= greater;
    }
    return (left - (char *)to) / size;
}

INLINED TARGET void put_in_order(int size, __m256i *a, __m256i *b) {
    __m256i first = *a;
    if (size == 4) {
        *a = _mm256_min_epi32(first, *b);
        *b = _mm256_max_epi32(first, *b);
    } else {
        __m256i change = (first ^ *b) & _mm256_cmpgt_epi64(first, *b);
        *a ^= change;
        *b ^= change;
    }
}

/* Word w takes the value of word w ^ flip. */
INLINED TARGET __m256i flipped(__m256i keys, int flip) {
    switch (flip) {
    case 1: return _mm256_shuffle_epi32(keys, 0xb1);
    case 2: return _mm256_shuffle_epi32(keys, 0x4e);
    case 3: return _mm256_shuffle_epi32(keys, 0x1b);
    case 4: return _mm256_permute2x128_si256(keys, keys, 1);
    case 6: return _mm256_shuffle_epi32(_mm256_permute2x128_si256(keys, keys, 1), 0x4e);
    default: return _mm256_shuffle_epi32(_mm256_permute2x128_si256(keys, keys, 1), 0x1b);
    }
}

INLINED TARGET __m256i order_pairs(int size, __m256i keys, int flip) {
    __m256i other = flipped(keys, flip);
    put_in_order(size, &keys, &other);
    return flip >= 4   ? _mm256_blend_epi32(keys, other, 0xf0)
           : flip >= 2 ? _mm256_blend_epi32(keys, other, 0xcc)
                       : _mm256_blend_epi32(keys, other, 0xaa);
}

/* The last steps of a bitonic merge, from a distance in words down to one key. */
INLINED TARGET __m256i settle(int size, __m256i keys, int distance) {
    if (distance >= 4) keys = order_pairs(size, keys, 4);
    if (distance >= 2) keys = order_pairs(size, keys, 2);
    return size == 4 ? order_pairs(size, keys, 1) : keys;
}

/* Merges each two sorted runs of `run` vectors. */
INLINED TARGET void merge_runs(int size, __m256i *v, int vectors, int run) {
#pragma GCC unroll 16
    for (int i = 0; i < vectors; i++) {
        if (i & run) continue;
        int mirror = i ^ (2 * run - 1), reverse = 8 - size / 4;
        v[mirror] = flipped(v[mirror], reverse);
        put_in_order(size, &v[i], &v[mirror]);
        v[mirror] = flipped(v[mirror], reverse);
    }
#pragma GCC unroll 4
    for (int shift = 1; shift <= 3; shift++)
#pragma GCC unroll 16
        for (int i = 0; i < vectors; i++)
            if (run >> shift && !(i & run >> shift)) put_in_order(size, &v[i], &v[i + (run >> shift)]);
#pragma GCC unroll 16
    for (int i = 0; i < vectors; i++) v[i] = settle(size, v[i], 4);
}

INLINED TARGET void sort_vectors(int size, __m256i *memory, int vectors) {
    __m256i v[MAX_VECTORS];
#pragma GCC unroll 16
    for (int i = 0; i < vectors; i++) {
        v[i] = order_pairs(size, memory[i], size / 4);
        if (size == 4) v[i] = settle(size, order_pairs(size, v[i], 3), 1);
        v[i] = settle(size, order_pairs(size, v[i], 8 - size / 4), 2);
    }
    if (vectors > 1) merge_runs(size, v, vectors, 1);
    if (vectors > 2) merge_runs(size, v, vectors, 2);
    if (vectors > 4) merge_runs(size, v, vectors, 4);
    if (vectors > 8) merge_runs(size, v, vectors, 8);
#pragma GCC unroll 16
    for (int i = 0; i < vectors; i++) memory[i] = v[i];
}

/* Each key sinks through all the earlier ones. */
INLINED void sort_few(int size, void *to, const void *from, ash_word count) {
    for (ash_word i = 0; i < count; i++) {
        int64_t key = key_at(from, size, i);
        for (ash_word place = i; place > 0; place--) {
            int64_t other = key_at(to, size, place - 1);
            set_key(to, size, place, max_word(key, other));
            key = min_word(key, other);
        }
        set_key(to, size, 0, key);
    }
}

INLINED TARGET void vector_finish(int size, void *to, const void *from, ash_word count) {
    if (count <= FEW_KEYS) return sort_few(size, to, from, count);
    __m256i padded[MAX_VECTORS];
    __m256i greatest = size == 4 ? _mm256_set1_epi32(INT32_MAX) : _mm256_set1_epi64x(INT64_MAX);
    ash_word bytes = count * size;
#pragma GCC unroll 16
    for (int i = 0; i < MAX_VECTORS; i++) padded[i] = greatest;
    memcpy(padded, from, bytes);
    if (bytes <= 64)
        sort_vectors(size, padded, 2);
    else if (bytes <= 128)
        sort_vectors(size, padded, 4);
    else if (bytes <= 256)
        sort_vectors(size, padded, 8);
    else
        sort_vectors(size, padded, 16);
    memcpy(to, padded, bytes);
}

DEFINE_STEPS(vector, 4, MAX_VECTORS * 8);
DEFINE_STEPS(vector, 8, MAX_VECTORS * 4);
#endif

const sort_steps *ash_sort_steps(ash_word itemsize, bool may_use_vectors) {
#if defined(__x86_64__)
    if (may_use_vectors) return itemsize == 4 ? &vector_4 : &vector_8;
#endif
    (void)may_use_vectors;
    return itemsize == 4 ? &plain_4 : &plain_8;
}
