/* Part of `matmul_template.h`: the kernels for products with a side too short for tiles. */

static TARGET void NAME(plain)(const product *given) {
    product p = *given;
    for (ash_word i = 0; i < p.m; i++) {
        const char *a = p.a.data + i * p.a.row_step;
        ash_word j = 0;
        for (; p.b.column_step == ITEM && j + 4 <= p.n; j += 4) {
            const char *b = p.b.data + j * ITEM;
            NAME(quad) sum = {0};
            for (ash_word k = 0; k < p.k; k++)
                sum += SCALAR_AT(a + k * p.a.column_step) * QUAD_AT(b + k * p.b.row_step);
            QUAD_AT(p.c.data + i * p.c.row_step + j * ITEM) = sum;
        }
        for (; j < p.n; j++) {
            const char *b = p.b.data + j * p.b.column_step;
            char *c = p.c.data + i * p.c.row_step + j * ITEM;
            REAL sum = 0;
            for (ash_word k = 0; k < p.k; k++)
                sum += SCALAR_AT(a + k * p.a.column_step) * SCALAR_AT(b + k * p.b.row_step);
            SCALAR_AT(c) = sum;
        }
    }
}

INLINE REAL NAME(sum_lanes)(VECTOR vector) {
#if VECTOR_BYTES >= 32
    NAME(quad) quads[LANES / 4];
    memcpy(quads, &vector, sizeof quads);
    UNROLL for (int i = 1; i < LANES / 4; i++) quads[0] += quads[i];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
#else
    REAL sum = vector[0];
    UNROLL for (int i = 1; i < LANES; i++) sum += vector[i];
    return sum;
#endif
}

/* A row's sum does not depend on how many rows are taken together. */
INLINE void NAME(dot_rows)(const product *p, ash_word first, const int rows, const bool ahead) {
    const char *a = p->a.data + first * p->a.row_step, *b = p->b.data;
    ash_word step = p->a.row_step, bytes = p->k * ITEM, at = 0;
    VECTOR even[4], odd[4];
    UNROLL for (int i = 0; i < rows; i++) even[i] = odd[i] = (VECTOR){0};
    for (; at + 2 * VECTOR_BYTES <= bytes; at += 2 * VECTOR_BYTES) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; ahead && j < 2 * VECTOR_BYTES; j += CACHE_LINE)
                __builtin_prefetch(a + i * step + at + j + DOT_AHEAD_BYTES);
            even[i] += VECTOR_AT(a + i * step + at) * VECTOR_AT(b + at);
            odd[i] += VECTOR_AT(a + i * step + at + VECTOR_BYTES) * VECTOR_AT(b + at + VECTOR_BYTES);
        }
    }
    if (at + VECTOR_BYTES <= bytes) {
        UNROLL for (int i = 0; i < rows; i++)
            even[i] += VECTOR_AT(a + i * step + at) * VECTOR_AT(b + at);
        at += VECTOR_BYTES;
    }
    if (at < bytes) {
        ash_word left = (bytes - at) / ITEM;
        UNROLL for (int i = 0; i < rows; i++)
            odd[i] += NAME(load_part)(a + i * step + at, left) * NAME(load_part)(b + at, left);
    }
    UNROLL for (int i = 0; i < rows; i++) {
        char *c = p->c.data + (first + i) * p->c.row_step;
        REAL sum = NAME(sum_lanes)(even[i] + odd[i]);
        SCALAR_AT(c) = p->accumulate ? SCALAR_AT(c) + sum : sum;
    }
}

/* Several columns take turns on a few rows. The hardware then prefetches too little by itself. */
INLINE void NAME(dot_columns)(product p, ash_word first, const int rows) {
    if (p.n == 1) return NAME(dot_rows)(&p, first, rows, false);
    for (ash_word column = 0; column < p.n; column++) {
        product one = some_columns(p, column, 1);
        NAME(dot_rows)(&one, first, rows, true);
    }
}

static TARGET void NAME(dots)(const product *given) {
    product p = *given;
    ash_word row = 0;
    for (; row + 4 <= p.m; row += 4) NAME(dot_columns)(p, row, 4);
    for (; row < p.m; row++) NAME(dot_columns)(p, row, 1);
}

INLINE void NAME(sweep_of)(product p, const int depth) {
    REAL factors[SWEEP_DEPTH];
    UNROLL for (int k = 0; k < depth; k++) factors[k] = SCALAR_AT(p.a.data + k * p.a.column_step);
    ash_word bytes = p.n * ITEM, at = 0;
    for (; at + VECTOR_BYTES <= bytes; at += VECTOR_BYTES) {
        VECTOR sum = {0};
        UNROLL for (int k = 0; k < depth; k++)
            sum += factors[k] * VECTOR_AT(p.b.data + k * p.b.row_step + at);
        if (p.accumulate) sum += VECTOR_AT(p.c.data + at);
        VECTOR_AT(p.c.data + at) = sum;
    }
    for (; at < bytes; at += ITEM) {
        REAL sum = 0;
        UNROLL for (int k = 0; k < depth; k++)
            sum += factors[k] * SCALAR_AT(p.b.data + k * p.b.row_step + at);
        SCALAR_AT(p.c.data + at) = p.accumulate ? SCALAR_AT(p.c.data + at) + sum : sum;
    }
}

static TARGET void NAME(sweep)(const product *given) {
    product p = *given;
    UNROLL for (int depth = 1; depth <= SWEEP_DEPTH; depth++)
        if (p.k == depth) NAME(sweep_of)(p, depth);
}

INLINE void NAME(narrow_step)(VECTOR sums[NARROW_VECTORS], product p, ash_word k,
                              const int vectors) {
    REAL factor = SCALAR_AT(p.a.data + k * p.a.column_step);
    const char *b = p.b.data + k * p.b.row_step;
    const int last = vectors - 1;
    UNROLL for (int j = 0; j < last; j++)
        NAME(add_product)(&sums[j], factor, VECTOR_AT(b + j * VECTOR_BYTES));
    VECTOR ragged = NAME(load_part)(b + last * VECTOR_BYTES, p.n - last * LANES);
    NAME(add_product)(&sums[last], factor, ragged);
}

/* Each addition waits for the last, so the steps of k take turns on several sums. */
INLINE void NAME(narrow_of)(product p, const int vectors) {
    const int chains = vectors > 2 ? 2 : 4;
    VECTOR sums[4][NARROW_VECTORS];
    UNROLL for (int i = 0; i < chains; i++)
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (VECTOR){0};
    ash_word k = 0;
    for (; k + chains <= p.k; k += chains)
        UNROLL for (int i = 0; i < chains; i++) NAME(narrow_step)(sums[i], p, k + i, vectors);
    for (; k < p.k; k++) NAME(narrow_step)(sums[0], p, k, vectors);
    UNROLL for (int j = 0; j < vectors; j++) {
        char *to = p.c.data + j * VECTOR_BYTES;
        UNROLL for (int i = 1; i < chains; i++) sums[0][j] += sums[i][j];
        if (p.n - j * LANES < LANES) {
            NAME(store_part)(to, sums[0][j], p.n - j * LANES, p.accumulate);
        } else {
            if (p.accumulate) sums[0][j] += VECTOR_AT(to);
            VECTOR_AT(to) = sums[0][j];
        }
    }
}

static TARGET void NAME(narrow)(const product *given) {
    for (ash_word column = 0; column < given->n; column += NARROW_VECTORS * LANES) {
        product p = some_columns(*given, column, NARROW_VECTORS * LANES);
        UNROLL for (int vectors = 1; vectors <= NARROW_VECTORS; vectors++)
            if (ceil_div(p.n, LANES) == vectors) NAME(narrow_of)(p, vectors);
    }
}

/* Unless `is_last`, a ragged vector is stored whole, and later rows write over its end. */
INLINE void NAME(shallow_rows)(product p, const char *b, ash_word first, const int rows,
                               const int vectors, const bool is_last) {
    const char *a[TILE_ROWS];
    VECTOR sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++) {
        a[i] = p.a.data + (first + i) * p.a.row_step;
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (VECTOR){0};
    }
    for (ash_word k = 0; k < p.k; k++)
        NAME(step)(sums, a, k * p.a.column_step, b + k * TILE_BYTES, rows, vectors, false);
    strip target = {.c_step = p.c.row_step};
    NAME(store_tile)(&target, sums, p.c.data + first * p.c.row_step,
                     is_last ? p.n - (vectors - 1) * LANES : LANES, rows, vectors);
}

INLINE void NAME(shallow_of)(product p, const char *b, const int vectors) {
    ash_word row = 0, roomy = p.m - ceil_div(vectors * LANES - p.n, p.n);
    for (; row + TILE_ROWS <= roomy; row += TILE_ROWS)
        NAME(shallow_rows)(p, b, row, TILE_ROWS, vectors, false);
    for (; row < p.m; row++) NAME(shallow_rows)(p, b, row, 1, vectors, true);
}

static TARGET void NAME(shallow)(const product *p) {
    _Alignas(CACHE_LINE) char b[SHALLOW_DEPTH * TILE_BYTES];
    NAME(pack_panel)(b, p->b, p->k, p->n);
    switch (ceil_div(p->n, LANES)) {
    case 1: NAME(shallow_of)(*p, b, 1); break;
#if TILE_VECTORS == 4
    case 2: NAME(shallow_of)(*p, b, 2); break;
    case 3: NAME(shallow_of)(*p, b, 3); break;
#endif
    default: NAME(shallow_of)(*p, b, TILE_VECTORS);
    }
}
