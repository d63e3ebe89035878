/* The steps of random generators that their libraries do not export, or take with branches that a
 * processor cannot predict. Compiled code calls these on the state that `runtime/objects.py` has
 * found. None needs the GIL. */
#include "binding.h"

#include <math.h>
#include <numpy/random/bitgen.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define WORDS 624
#define SHIFT 397
#define BLOCK 512
#define LAYERS 256
#define MAGNITUDES (UINT64_C(1) << 52)

typedef struct {
    int is_there;
    double value;
} spare_normal;

typedef struct {
    int position;
    uint32_t words[WORDS];
} twister;

/* Marsaglia's polar method, as `RandomState` has it. It makes two normals at a time. */
EXPORTED double ash_legacy_normal(bitgen_t *bits, spare_normal *spare) {
    double x = spare->value, y, square;
    if (spare->is_there) return *spare = (spare_normal){0, 0.0}, x;
    do {
        x = 2.0 * bits->next_double(bits->state) - 1.0;
        y = 2.0 * bits->next_double(bits->state) - 1.0;
        square = x * x + y * y;
    } while (square >= 1.0 || square == 0.0);
    double factor = sqrt(-2.0 * log(square) / square);
    *spare = (spare_normal){1, factor * x};
    return factor * y;
}

/* The same normals. A pair that is not accepted is written too, and then overwritten. */
EXPORTED void ash_legacy_normals(bitgen_t *bits, spare_normal *spare, int64_t count, double *out) {
    int64_t done = 0;
    if (count && spare->is_there) out[done++] = ash_legacy_normal(bits, spare);
    while (count - done >= 2) {
        int64_t last = count - done > BLOCK ? done + BLOCK - 1 : count - 1, end = done;
        while (end < last) {
            double x = out[end + 1] = 2.0 * bits->next_double(bits->state) - 1.0;
            double y = out[end] = 2.0 * bits->next_double(bits->state) - 1.0;
            double square = x * x + y * y;
            end += 2 * ((square < 1.0) & (square > 0.0));
        }
        for (; done < end; done += 2) {
            double x = out[done + 1], y = out[done], square = x * x + y * y;
            double factor = sqrt(-2.0 * log(square) / square);
            out[done] = factor * y, out[done + 1] = factor * x;
        }
    }
    if (done < count) out[done] = ash_legacy_normal(bits, spare);
}

/* As `RandomState.randint`, for a span from 1 to 2**32 - 1. */
EXPORTED void ash_legacy_integers(bitgen_t *bits, int64_t first, uint64_t span, int64_t count,
                                  int64_t *out) {
    uint64_t mask = UINT64_MAX >> __builtin_clzll(span);
    for (int64_t done = 0; done < count;) {
        uint64_t value = bits->next_uint32(bits->state) & mask;
        out[done] = (int64_t)((uint64_t)first + value);
        done += value <= span;
    }
}

/* `Generator` makes 99% of its normals of one word: a layer of the ziggurat, a sign and a
 * magnitude below that layer's limit. The others are left to NumPy's own sampler. */
static double (*numpy_normal)(bitgen_t *);
static double layer_widths[LAYERS];
static uint64_t layer_limits[LAYERS];

/* Gives a word that has been drawn already, and then those of its source, if it has one. */
typedef struct {
    uint64_t word;
    int draws;
    bitgen_t *source;
} replay;

static uint64_t replayed_word(void *state) {
    replay *self = state;
    if (!self->draws++) return self->word;
    return self->source ? self->source->next_uint64(self->source->state) : 0;
}

static double replayed_double(void *state) {
    replay *self = state;
    self->draws++;
    return self->source ? self->source->next_double(self->source->state) : 0.5;
}

static double replayed_normal(replay *self) {
    bitgen_t bits = {.state = self, .next_uint64 = replayed_word, .next_double = replayed_double};
    return numpy_normal(&bits);
}

static inline double normal_of(uint64_t word, bitgen_t *source) {
    uint64_t magnitude = word >> 9 & (MAGNITUDES - 1), pattern;
    if (__builtin_expect(magnitude >= layer_limits[word % LAYERS], 0))
        return replayed_normal(&(replay){word, 0, source});
    double value = (double)(int64_t)magnitude * layer_widths[word % LAYERS];
    memcpy(&pattern, &value, sizeof value);
    pattern ^= word >> 8 << 63;
    memcpy(&value, &pattern, sizeof value);
    return value;
}

/* NumPy does not export its tables, so they are found by showing words to its sampler. If that
 * works in another way than this expects, it gets every word. */
EXPORTED void ash_learn_normals(double (*sampler)(bitgen_t *)) {
    if (numpy_normal) return;
    numpy_normal = sampler;
    for (uint64_t layer = 0; layer < LAYERS; layer++) {
        uint64_t limit = 0;
        for (uint64_t step = MAGNITUDES / 2; step; step /= 2) {
            replay probe = {(limit + step - 1) << 9 | layer, 0, NULL};
            replayed_normal(&probe);
            limit += step * (probe.draws == 1);
        }
        layer_widths[layer] = replayed_normal(&(replay){1 << 9 | layer, 0, NULL});
        layer_limits[layer] = limit;
    }
    for (uint64_t turn = 0, word = 1; turn < 16 * LAYERS; turn++) {
        word = (word ^ word >> 29) * 0xbf58476d1ce4e5b9u + turn;
        if (normal_of(word, NULL) != replayed_normal(&(replay){word, 0, NULL}))
            memset(layer_limits, 0, sizeof layer_limits);
    }
}

EXPORTED double ash_normal(bitgen_t *bits) {
    return normal_of(bits->next_uint64(bits->state), bits);
}

EXPORTED void ash_normals(bitgen_t *bits, int64_t count, double *out) {
    for (int64_t i = 0; i < count; i++) out[i] = normal_of(bits->next_uint64(bits->state), bits);
}

/* The next 32 bits of Python's Mersenne Twister. */
EXPORTED int64_t ash_twister_word(twister *state) {
    uint32_t *words = state->words;
    unsigned position = state->position;
    if (position >= WORDS) {
        for (int i = 0; i < WORDS; i++) {
            uint32_t joined = (words[i] & 0x80000000u) | (words[(i + 1) % WORDS] & 0x7fffffffu);
            words[i] = words[(i + SHIFT) % WORDS] ^ joined >> 1 ^ (joined & 1) * 0x9908b0dfu;
        }
        position = 0;
    }
    uint32_t word = words[position];
    state->position = position + 1;
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

static double twister_uniform(twister *state) {
    int64_t high = ash_twister_word(state) >> 5;
    return (double)(high << 26 | ash_twister_word(state) >> 6) * 0x1p-53;
}

/* Box and Muller's method, as `random.gauss` has it. NaN if Python has not lent out the spare. */
EXPORTED double ash_twister_normal(twister *state, spare_normal *spare) {
    if (spare->is_there < 0) return NAN;
    if (spare->is_there) return spare->is_there = 0, spare->value;
    double angle = twister_uniform(state) * (2.0 * M_PI);
    double radius = sqrt(-2.0 * log(1.0 - twister_uniform(state)));
    *spare = (spare_normal){1, sin(angle) * radius};
    return cos(angle) * radius;
}
