/* The three transforms of `winograd.c`, as part of `matmul_template.h`. Each works along the
 * channels, whose count is a multiple of LANES, and the sixteen planes lie `plane_step` apart. */

static TARGET void NAME(spread_weights)(char *to, ash_word plane_step, const char *taps,
                                        ash_word tap_step, ash_word count) {
    for (ash_word at = 0; at < count * ITEM; at += VECTOR_BYTES) {
        VECTOR half[4][3];
        UNROLL for (int j = 0; j < 3; j++) {
            VECTOR g[3];
            UNROLL for (int i = 0; i < 3; i++) g[i] = VECTOR_AT(taps + (3 * i + j) * tap_step + at);
            half[0][j] = g[0];
            half[1][j] = (g[0] + g[2] + g[1]) / 2;
            half[2][j] = (g[0] + g[2] - g[1]) / 2;
            half[3][j] = g[2];
        }
        UNROLL for (int i = 0; i < 4; i++) {
            const VECTOR *g = half[i];
            char *row = to + 4 * i * plane_step + at;
            VECTOR_AT(row) = g[0];
            VECTOR_AT(row + plane_step) = (g[0] + g[2] + g[1]) / 2;
            VECTOR_AT(row + 2 * plane_step) = (g[0] + g[2] - g[1]) / 2;
            VECTOR_AT(row + 3 * plane_step) = g[2];
        }
    }
}

static TARGET void NAME(spread_patch)(char *to, ash_word plane_step, const char *const rows[4],
                                      const ash_word columns[4], ash_word count) {
    /* Each row of planes is a sum or a difference of two rows of the patch. */
    static const int first[4] = {0, 1, 2, 1}, second[4] = {2, 2, 1, 3};
    const ash_word x1 = columns[1], x2 = columns[2], x3 = columns[3];
    UNROLL for (int i = 0; i < 4; i++) {
        const char *p = rows[first[i]], *q = rows[second[i]];
        char *row = to + 4 * i * plane_step;
        for (ash_word left = count; left > 0; left -= LANES) {
            const ash_word places[4] = {0, x1, x2, x3};
            VECTOR d[4];
            UNROLL for (int j = 0; j < 4; j++) {
                VECTOR one = VECTOR_AT(p + places[j]), other = VECTOR_AT(q + places[j]);
                d[j] = i == 1 ? one + other : one - other;
            }
            VECTOR_AT(row) = d[0] - d[2];
            VECTOR_AT(row + plane_step) = d[1] + d[2];
            VECTOR_AT(row + 2 * plane_step) = d[2] - d[1];
            VECTOR_AT(row + 3 * plane_step) = d[1] - d[3];
            p += VECTOR_BYTES, q += VECTOR_BYTES, row += VECTOR_BYTES;
        }
    }
}

static TARGET bool NAME(combine_patch)(char *const outputs[4], const char *planes,
                                       ash_word plane_step, ash_word count) {
    char *const y[4] = {outputs[0], outputs[1], outputs[2], outputs[3]};
    VECTOR zero_if_finite = {0};
    for (ash_word at = 0; at < count * ITEM; at += VECTOR_BYTES) {
        VECTOR half[2][4];
        UNROLL for (int i = 0; i < 4; i++) {
            VECTOR m[4];
            UNROLL for (int j = 0; j < 4; j++)
                m[j] = VECTOR_AT(planes + (4 * i + j) * plane_step + at);
            half[0][i] = m[0] + m[1] + m[2];
            half[1][i] = m[1] - m[2] - m[3];
        }
        UNROLL for (int j = 0; j < 2; j++) {
            const VECTOR *m = half[j];
            VECTOR upper = m[0] + m[1] + m[2], lower = m[1] - m[2] - m[3];
            VECTOR_AT(y[j] + at) = upper;
            VECTOR_AT(y[2 + j] + at) = lower;
            zero_if_finite += (upper - upper) + (lower - lower);
        }
    }
    return NAME(sum_lanes)(zero_if_finite) == 0;
}
