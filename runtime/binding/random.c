/* The steps of random generators that their libraries do not export. Compiled code calls these on
 * the state that `runtime/objects.py` has found. None needs the GIL. */
#include "binding.h"

#include <math.h>
#include <numpy/random/bitgen.h>

#define EXPORTED __attribute__((visibility("default")))
#define WORDS 624
#define SHIFT 397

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
