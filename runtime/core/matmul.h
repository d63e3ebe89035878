/* The kernels under `matmul`, one set for each element type and instruction set. */
#ifndef ANYSHAPE_MATMUL_H
#define ANYSHAPE_MATMUL_H

#include "internal.h"

#define TILE_ROWS 6
#define PACK_ROWS 8 /* of b, packed across all panels while the next ones are prefetched */
#define SWEEP_DEPTH 8
#define SHALLOW_DEPTH 32
#define DOT_AHEAD_BYTES 4096
#define NARROW_VECTORS 4
#define AHEAD_BYTES (2 * CACHE_LINE)

/* Steps are in bytes. */
typedef struct {
    char *data;
    ash_word row_step, column_step;
} matrix;

/* c = a @ b, where a is m by k and b is k by n. The rows of c are dense. */
typedef struct {
    matrix c, a, b;
    ash_word m, n, k;
    bool accumulate; /* add to c instead */
} product;

/* Steps of k that are evenly spaced in a row of a. A convolution has one for each row of taps. */
typedef struct {
    ash_word offset, length;
} run;

/* At most TILE_ROWS rows of c, as tiles side by side. Each takes a panel of b, whose rows are dense
 * and can be read up to the next multiple of `lanes`. */
typedef struct {
    const char *a[TILE_ROWS];
    const run *runs;
    ash_word run_count, a_step;
    const char *b;
    ash_word b_step, panel_step;
    char *c;
    ash_word c_step, m, n;
    bool accumulate;
    /* Memory to prefetch meanwhile. Each panel up to `last_ahead` starts further on, and takes a
     * step for every AHEAD_BYTES of it that are read. */
    const char *ahead;
    ash_word ahead_step, ahead_panel_step, last_ahead;
} strip;

typedef struct {
    ash_word itemsize;
    ash_word lanes;
    ash_word tile_columns;
    ash_word packed_bytes; /* how much of b to keep in the second-level cache */

    /* Any product that does not accumulate, a few elements at a time. */
    void (*plain)(const product *);

    /* All of c, which has no gaps, from at most SHALLOW_DEPTH rows and `tile_columns` of b. */
    void (*shallow)(const product *);

    /* A few columns of c, from rows of a and columns of b that are dense. */
    void (*dots)(const product *);

    /* One row of c, from at most SWEEP_DEPTH rows of b that are dense. */
    void (*sweep)(const product *);

    /* One row of c, from rows of b that are dense, NARROW_VECTORS of each at a time. */
    void (*narrow)(const product *);

    void (*tiles)(const strip *);

    /* Copies columns into panels of `tile_columns`, with zeros up to a multiple of `lanes`. */
    void (*pack)(char *packed, matrix source, ash_word rows, ash_word columns);

    /* Copies rows into strips of TILE_ROWS, each stored column by column. */
    void (*gather)(char *strips, matrix source, ash_word rows, ash_word columns);

    /* See `winograd_template.h`. The last tells whether all that it wrote is finite. */
    void (*spread_weights)(char *to, ash_word plane_step, const char *taps, ash_word tap_step,
                           ash_word count);
    void (*spread_patch)(char *to, ash_word plane_step, const char *const rows[4],
                         const ash_word columns[4], ash_word count);
    bool (*combine_patch)(char *const outputs[4], const char *planes, ash_word plane_step,
                          ash_word count);
} matmul_kernels;

/* Each holds the set for float, then the set for double. */
extern const matmul_kernels *const ash_portable_kernels[2];
extern const matmul_kernels *const ash_avx2_kernels[2];
extern const matmul_kernels *const ash_avx512_kernels[2];

/* Axes that are walked as one, in C order. */
typedef struct {
    ash_word rank, sizes[ASH_MAX_RANK], steps[ASH_MAX_RANK];
} walk;

typedef enum {
    PLAIN,
    SHALLOW,  /* many rows, and a b so small that starting each strip would be most of the work */
    DOTS,     /* few columns, each dense along k, as the rows of a are */
    SWEEPS,   /* few rows, and a large b that is read once along its dense rows */
    NARROW,   /* few rows, and a tall b whose dense rows are short */
    IN_PLACE, /* tiles that read b where it is: it is small, or used only once */
    PACKED,   /* tiles that read a copy of b, laid out in the order of use */
} method;

/* How the tiles of a product go through it. */
typedef struct {
    const matmul_kernels *kernels;
    method method;
    walk rows, depths;     /* of a. Its `matrix` has the steps of their last axes. */
    bool gathers;          /* copy a, whose columns lie too far apart to read again and again */
    ash_word depth, width; /* of the part of b that is in use at one time */
    const char *packed;    /* all of b, if it is a weight that has been packed */
    ash_word panel_bytes, scratch_bytes; /* for each thread: panels of b, then strips of a */
} tiling;

/* A rectangle of c. Its first column is the first of a panel. */
typedef struct {
    ash_word row, row_end, column, column_end;
} part;

static inline matrix from(matrix source, ash_word row, ash_word column) {
    source.data += row * source.row_step + column * source.column_step;
    return source;
}

static inline product some_columns(product p, ash_word first, ash_word limit) {
    p.b = from(p.b, 0, first);
    p.c = from(p.c, 0, first);
    p.n = min_word(limit, p.n - first);
    return p;
}

/* Parts are whole multiples of `unit`, but for the last. */
static inline ash_word boundary(ash_word size, ash_word unit, ash_word parts, ash_word index) {
    return min_word(part_start(ceil_div(size, unit), parts, index) * unit, size);
}

static inline int ash_threads_for(double cost) {
    int threads = ash_thread_count();
    double repaid = 2 * cost / PARALLEL_COST;
    return repaid < threads ? max_word(repaid, 1) : threads;
}

/* matmul_tiles.c. `weights` is NULL unless b never changes. */
bool ash_is_cached(const matmul_kernels *kernels, const product *p);
void ash_plan_tiles(tiling *plan, const product *p, ash_packs *weights);
void ash_run_tiles(ash_call *call, const tiling *plan, const product *p, part area, char *scratch);

/* For a dense a, and a b that the caller packs: all the panels of one slice of k, then the next. */
void ash_plan_packed_tiles(tiling *plan, const product *p);
ash_word ash_packed_offset(const tiling *plan, const product *p, ash_word k, ash_word column);

/* winograd.c: false if the product is still to be computed. */
bool ash_try_winograd(ash_call *call, ash_word site, const tiling *plain, const product *p,
                      ash_packs *weights);

/* packs.c: the lasting copy of `bytes` that `key` names, which `fill` writes if there is none yet.
 * NULL if there is no room, or another thread is filling one. */
#define PACK_KEY_WORDS 7
const char *ash_packed(ash_packs *packs, const ash_word key[PACK_KEY_WORDS], size_t bytes,
                       void (*fill)(const void *context, char *to), const void *context);

/* `contract` with the given set, so that tests can reach those that this machine would not pick. */
void ash_contract_with(const matmul_kernels *kernels, ash_call *call, ash_word site, ash_word rank,
                       ash_word depth, const ash_word *out, const ash_word *a, const ash_word *b);

#endif
