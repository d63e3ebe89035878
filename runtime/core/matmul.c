/* Matrix products: picks a method from the shapes, and shares the output among the threads.
 *
 * The shapes and strides alone decide the order of each sum, so the number of threads never changes
 * a result. */
#include <string.h>

#include "blocks.h"
#include "matmul.h"

#define TINY_VOLUME 80 /* multiplications, of one element or of four */
#define PRODUCT_COST CYCLES(60) /* of starting on one */
#define SHALLOW_ROWS (4 * TILE_ROWS) /* at least */
#define SHALLOW_BLOCK (256 * TILE_ROWS)
#define SWEEP_ROWS 3
#define SWEEP_BYTES 16384
#define NARROW_DEPTH 512
#define DOT_DEPTH 4096
#define DOT_BLOCK_BYTES (16 << 10)
#define DOT_COLUMNS 4
#define SLICED_OUTPUTS (64 * 64)
#define SLICE_DEPTH 2048
#define MAX_SLICES 64
#define MIRRORED_COLUMNS 48 /* at least, in each band of a symmetric product */
#define ITEMS_PER_THREAD 4
#define PACKING_ROWS 16  /* packing b takes as long as multiplying it by this many rows */
#define READING_COLUMNS 6 /* and fetching rows as long as multiplying them by this many columns */

typedef struct {
    tiling plan;
    product whole; /* the first of the batch */
    ash_word batch_rank, batch;
    view out, a, b;
    ash_word batch_parts, row_parts, column_parts;
    char *scratch;
} job;

static matrix transposed(matrix source) {
    return (matrix){source.data, source.column_step, source.row_step};
}

static product transposed_product(product p) {
    return (product){transposed(p.c), transposed(p.b), transposed(p.a), p.n, p.m, p.k, false};
}

static product some_rows(product p, ash_word first, ash_word limit) {
    p.a = from(p.a, first, 0);
    p.c = from(p.c, first, 0);
    p.m = min_word(limit, p.m - first);
    return p;
}

static product some_depth(product p, ash_word first, ash_word limit) {
    p.a = from(p.a, 0, first);
    p.b = from(p.b, first, 0);
    p.k = min_word(limit, p.k - first);
    p.accumulate = first > 0;
    return p;
}

static void run_shallow(ash_call *call, const matmul_kernels *kernels, product p) {
    for (ash_word row = 0; row < p.m; row += SHALLOW_BLOCK) {
        product block = some_rows(p, row, SHALLOW_BLOCK);
        kernels->shallow(&block);
        ash_spend(call, block.m * block.n * block.k * kernels->itemsize);
    }
}

static void run_dots(ash_call *call, const matmul_kernels *kernels, product p) {
    ash_word row_bytes = min_word(p.k, DOT_DEPTH) * kernels->itemsize;
    ash_word rows = round_up(ceil_div(DOT_BLOCK_BYTES, row_bytes), 4);
    for (ash_word row = 0; row < p.m; row += rows) {
        for (ash_word k = 0; k < p.k; k += DOT_DEPTH) {
            product block = some_depth(some_rows(p, row, rows), k, DOT_DEPTH);
            kernels->dots(&block);
            ash_spend(call, block.m * block.n * block.k * kernels->itemsize);
        }
    }
}

static void run_sweeps(ash_call *call, const matmul_kernels *kernels, product p, bool is_narrow) {
    ash_word width = SWEEP_BYTES / kernels->itemsize;
    ash_word depth = is_narrow ? NARROW_DEPTH : SWEEP_DEPTH;
    for (ash_word column = 0; column < p.n; column += width) {
        for (ash_word k = 0; k < p.k; k += depth) {
            product block = some_depth(some_columns(p, column, width), k, depth);
            for (ash_word row = 0; row < p.m; row++) {
                product piece = some_rows(block, row, 1);
                (is_narrow ? kernels->narrow : kernels->sweep)(&piece);
            }
            ash_spend(call, block.m * block.n * block.k * kernels->itemsize);
        }
    }
}

static void run_product(ash_call *call, const job *work, product p, part area, int seat) {
    const tiling *plan = &work->plan;
    if (plan->method >= IN_PLACE) {
        ash_run_tiles(call, plan, &p, area, work->scratch + seat * plan->scratch_bytes);
        return;
    }
    p = some_rows(p, area.row, area.row_end - area.row);
    p = some_columns(p, area.column, area.column_end - area.column);
    if (plan->method == SHALLOW) {
        run_shallow(call, plan->kernels, p);
    } else if (plan->method == DOTS) {
        run_dots(call, plan->kernels, p);
    } else if (plan->method == SWEEPS || plan->method == NARROW) {
        run_sweeps(call, plan->kernels, p, plan->method == NARROW);
    } else {
        plan->kernels->plain(&p);
        ash_spend(call, PRODUCT_COST);
    }
}

static product batch_member(const job *work, product p, ash_word index) {
    for (ash_word axis = work->batch_rank - 1; axis >= 0 && index; axis--) {
        ash_word size = work->out.sizes[axis], at = axis ? index % size : index;
        index = axis ? index / size : 0;
        p.c.data += at * work->out.strides[axis];
        p.a.data += at * work->a.strides[axis];
        p.b.data += at * work->b.strides[axis];
    }
    return p;
}

static void run_item(ash_call *call, const void *context, ash_word item, int seat) {
    const job *work = context;
    const product *p = &work->whole;
    part area = {0, p->m, 0, p->n};
    if (work->row_parts * work->column_parts > 1) {
        /* Neighbouring items share rows, as those of the kernels before and after do. */
        ash_word column = item % work->column_parts;
        ash_word row = item / work->column_parts % work->row_parts;
        ash_word panel = work->plan.kernels->tile_columns;
        item /= work->row_parts * work->column_parts;
        area = (part){boundary(p->m, TILE_ROWS, work->row_parts, row),
                      boundary(p->m, TILE_ROWS, work->row_parts, row + 1),
                      boundary(p->n, panel, work->column_parts, column),
                      boundary(p->n, panel, work->column_parts, column + 1)};
    }
    ash_word end = part_start(work->batch, work->batch_parts, item + 1);
    for (ash_word at = part_start(work->batch, work->batch_parts, item); at < end; at++)
        run_product(call, work, batch_member(work, *p, at), area, seat);
}

/* Of `x.T @ x`, an item computes a band of columns down to the diagonal, and mirrors it. */
static void run_mirrored_item(ash_call *call, const void *context, ash_word item, int seat) {
    const job *work = context;
    const product *p = &work->whole;
    ash_word panel = work->plan.kernels->tile_columns, itemsize = work->plan.kernels->itemsize;
    ash_word band = item % 2 ? item / 2 : work->column_parts - 1 - item / 2; /* tall, then short */
    ash_word first = boundary(p->n, panel, work->column_parts, band);
    ash_word end = boundary(p->n, panel, work->column_parts, band + 1);
    run_product(call, work, *p, (part){0, end, first, end}, seat);
    ash_move(itemsize, end - first, first, (side){from(p->c, first, 0).data, p->c.row_step, itemsize},
             (side){from(p->c, 0, first).data, itemsize, p->c.row_step});
}

/* Whether it is worth computing only half. */
static bool is_symmetric(const job *work) {
    const product *p = &work->whole;
    const tiling *plan = &work->plan;
    return plan->method >= IN_PLACE && work->batch == 1 && plan->rows.rank == 1 &&
           plan->depths.rank == 1 && p->m == p->n && p->n >= 2 * MIRRORED_COLUMNS &&
           p->k >= MIRRORED_COLUMNS && p->a.data == p->b.data &&
           p->a.row_step == p->b.column_step && p->a.column_step == p->b.row_step;
}

/* Puts an axis in front. False if that would take another axis, and `may_grow` is not set. */
static bool prepend_axis(walk *axes, ash_word size, ash_word step, bool may_grow) {
    if (size == 1) return true;
    if (axes->sizes[0] == 1) axes->steps[0] = step;
    if (step == axes->sizes[0] * axes->steps[0]) {
        axes->sizes[0] *= size;
        return true;
    }
    if (!may_grow) return false;
    memmove(axes->sizes + 1, axes->sizes, axes->rank * sizeof(ash_word));
    memmove(axes->steps + 1, axes->steps, axes->rank++ * sizeof(ash_word));
    axes->sizes[0] = size;
    axes->steps[0] = step;
    return true;
}

static void merge_axes(walk *axes, view array, ash_word first, ash_word count) {
    axes->rank = 1;
    axes->sizes[0] = array.sizes[first + count - 1];
    axes->steps[0] = array.strides[first + count - 1];
    for (ash_word axis = first + count - 2; axis >= first; axis--)
        prepend_axis(axes, array.sizes[axis], array.strides[axis], true);
}

/* Where one b serves several matrices of a, they are one taller matrix. Only tiles can take rows
 * that are unevenly spaced, and then they cannot gather them. */
static void fold_batch_into_rows(job *work) {
    product *p = &work->whole;
    walk *rows = &work->plan.rows;
    bool suits_tiles = p->n > DOT_COLUMNS && abs_word(p->a.column_step) < CACHE_LINE;
    bool may_grow = suits_tiles || work->plan.depths.rank > 1;
    for (; work->batch_rank > 0; work->batch_rank--) {
        ash_word axis = work->batch_rank - 1, size = work->out.sizes[axis];
        if (size > 1 && work->b.strides[axis] != 0) break;
        if (!prepend_axis(rows, size, work->a.strides[axis], may_grow)) break;
        p->m *= size;
    }
    p->a.row_step = rows->steps[rows->rank - 1];
}

static void transpose_job(job *work) {
    view a = work->a;
    work->a = work->b;
    work->b = a;
    product *p = &work->whole;
    *p = transposed_product(*p);
    work->plan.rows.sizes[0] = p->m;
    work->plan.rows.steps[0] = p->a.row_step;
    work->plan.depths.steps[0] = p->a.column_step;
}

static ash_packs *packs_of(const job *work) {
    const ash_buffer *buffer = work->b.buffer;
    return buffer && !buffer->references && work->batch == 1 ? buffer->packs : NULL;
}

/* Whether the columns are so few that a tile would leave most of its lanes idle. */
static bool suits_dots(const tiling *plan, const product *p) {
    return p->n <= DOT_COLUMNS && 2 * p->n <= plan->kernels->lanes &&
           p->k >= max_word(8 * p->n, plan->kernels->lanes) &&
           p->a.column_step == plan->kernels->itemsize;
}

/* Picks one of the methods that need no tiles, if any suits. */
static bool choose_simple_method(job *work) {
    tiling *plan = &work->plan;
    const matmul_kernels *kernels = plan->kernels;
    product *p = &work->whole;
    if (plan->rows.rank > 1 || plan->depths.rank > 1) return false;
    ash_word itemsize = kernels->itemsize;
    ash_word steps = p->b.column_step == itemsize ? p->n / 4 + p->n % 4 : p->n;
    if ((double)p->m * steps * p->k <= TINY_VOLUME && p->k < 16) {
        plan->method = PLAIN;
        return true;
    }
    if (p->m >= SHALLOW_ROWS && p->k <= SHALLOW_DEPTH && p->n <= kernels->tile_columns &&
        !suits_dots(plan, p) && (p->n > 1 || p->a.row_step != itemsize)) {
        plan->method = SHALLOW;
        return true;
    }
    bool is_dense_along_k = p->a.column_step == itemsize && p->b.row_step == itemsize;
    ash_word few = packs_of(work) && p->n > kernels->tile_columns ? SWEEP_ROWS : DOT_COLUMNS;
    if (is_dense_along_k && min_word(p->m, p->n) <= few && p->k >= kernels->lanes) {
        if (p->m < p->n) transpose_job(work);
        plan->method = DOTS;
        return true;
    }
    if (p->n == 1) transpose_job(work); /* vectors run along the rows of c */
    if (p->m > SWEEP_ROWS || p->b.column_step != itemsize) return false;
    ash_word passes = p->m == 1 ? 2 : 1; /* that are faster than one with tiles */
    plan->method = p->n <= passes * NARROW_VECTORS * kernels->lanes ? NARROW : SWEEPS;
    bool streams = !ash_is_cached(kernels, p) && p->n > 2 * kernels->tile_columns;
    return plan->method == NARROW || (streams && (p->m == 1 || p->k > SHALLOW_DEPTH));
}

/* Takes the grid that should finish first. Each part fetches its own rows of a and columns of b,
 * and the last may start late, which speaks for smaller ones. */
static void split_output(job *work, int threads) {
    const product *p = &work->whole;
    const tiling *plan = &work->plan;
    ash_word unit = plan->kernels->tile_columns;
    ash_word strips = ceil_div(p->m, TILE_ROWS), panels = ceil_div(p->n, unit);
    ash_word least = ceil_div(threads, work->batch);
    ash_word most = ceil_div(threads * ITEMS_PER_THREAD, work->batch);
    if (plan->method == SHALLOW || plan->method == DOTS) work->row_parts = min_word(most, strips);
    if (plan->method <= DOTS || plan->method == NARROW) return;
    ash_word extra_rows = plan->packed ? PACKING_ROWS / 2 : PACKING_ROWS;
    ash_word extra_columns = plan->gathers ? PACKING_ROWS : READING_COLUMNS;
    if (plan->method == SWEEPS) extra_columns = 16 * unit; /* short rows defeat prefetching */
    double best = 0;
    for (ash_word parts = least; parts <= most; parts *= 2) {
        for (ash_word down = 1; down <= min_word(parts, strips); down += ceil_div(down, 8)) {
            ash_word across = min_word(parts / down, panels);
            double each = (double)(ceil_div(strips, down) * TILE_ROWS + extra_rows) *
                          (ceil_div(panels, across) * unit + extra_columns);
            double time = each * (ceil_div(work->batch * down * across, threads) + 0.3);
            if (best && time >= best) continue;
            best = time;
            work->row_parts = down;
            work->column_parts = across;
        }
    }
}

static void run_job(ash_call *call, ash_word site, job *work) {
    const matmul_kernels *kernels = work->plan.kernels;
    const product *p = &work->whole;
    /* Two fused multiply-adds of a vector each cycle, plus one pass over the three matrices. */
    double m_by_n = (double)p->m * p->n, touched = m_by_n + (double)p->k * (p->m + p->n);
    double cost = work->batch * (CYCLES(1) * m_by_n * p->k / (2 * kernels->lanes) +
                                 touched * kernels->itemsize + PRODUCT_COST);
    int threads = ash_threads_for(cost);
    work->batch_parts = work->row_parts = work->column_parts = 1;
    bool mirrors = is_symmetric(work);
    if (mirrors) {
        ash_word most = p->n / max_word(MIRRORED_COLUMNS, kernels->tile_columns);
        work->column_parts = min_word(most, max_word(most / 3, max_word(4 * threads, 8)));
    } else if (threads > 1) {
        work->batch_parts = min_word(work->batch, 4 * threads * ITEMS_PER_THREAD);
        split_output(work, threads);
    }
    ash_word items = work->batch_parts * work->row_parts * work->column_parts;
    threads = min_word(threads, items);

    ash_buffer *scratch = NULL;
    if (work->plan.method >= IN_PLACE && work->plan.scratch_bytes) {
        ash_word bytes = threads * work->plan.scratch_bytes;
        scratch = ash_allocate(call, site, 1, 1, &bytes, false);
    }
    work->scratch = scratch ? scratch->data : NULL;
    ash_parallel_for(call, mirrors ? run_mirrored_item : run_item, work, items, threads);
    ash_release(call, scratch);
}

static void multiply(const matmul_kernels *kernels, ash_call *call, ash_word site, ash_word rank,
                     ash_word depth, const ash_word *out, const ash_word *a, const ash_word *b);

/* `count` products like `p`, each with the next `p.k` steps of k and the next matrix of c. */
static void multiply_slices(const matmul_kernels *kernels, ash_call *call, ash_word site, product p,
                            ash_word count) {
    matrix c = p.c, a = p.a, b = p.b;
    multiply(kernels, call, site, 3, 1,
             (ash_word[]){0, (ash_word)c.data, count, p.m, p.n, p.m * c.row_step, c.row_step,
                          c.column_step},
             (ash_word[]){0, (ash_word)a.data, count, p.m, p.k, p.k * a.column_step, a.row_step,
                          a.column_step},
             (ash_word[]){0, (ash_word)b.data, count, p.k, p.n, p.k * b.row_step, b.row_step,
                          b.column_step});
}

/* A long sum with few results, as in `x.T @ x`, has no other work to share among threads. */
static void sum_in_slices(const matmul_kernels *kernels, ash_call *call, ash_word site, product p) {
    ash_word count = min_word(p.k / SLICE_DEPTH, MAX_SLICES), each = p.k / count;
    ash_word itemsize = kernels->itemsize, bytes = p.m * p.n * itemsize;
    ash_buffer *sums = ash_allocate(call, site, 1, 2, (ash_word[]){count + 1, bytes}, false);
    product slice = some_depth(p, 0, each), rest = some_depth(p, count * each, each);
    slice.c.data = sums->data;
    rest.c.data = sums->data + count * bytes;
    multiply_slices(kernels, call, site, slice, count);
    multiply_slices(kernels, call, site, rest, 1);
    char *one = itemsize == sizeof(float) ? (char *)&(float){1} : (char *)&(double){1};
    product total = {{p.c.data, bytes, itemsize}, {one, 0, 0}, {sums->data, bytes, itemsize},
                     1, p.m * p.n, count + 1, false};
    multiply_slices(kernels, call, site, total, 1);
    ash_release(call, sums);
}

/* NULL, unless it pays to put a copy with dense columns in the place of b. */
static ash_buffer *make_columns_dense(ash_call *call, ash_word site, job *work) {
    product *p = &work->whole;
    const tiling *plan = &work->plan;
    ash_word itemsize = plan->kernels->itemsize;
    if (p->b.row_step == itemsize || p->m < PACKING_ROWS || work->batch > 1 ||
        plan->rows.rank > 1 || plan->depths.rank > 1 || !suits_dots(plan, p))
        return NULL;
    ash_buffer *copy = ash_allocate(call, site, itemsize, 2, (ash_word[]){p->n, p->k}, false);
    ash_move(itemsize, p->n, p->k, (side){copy->data, p->k * itemsize, itemsize},
             (side){p->b.data, p->b.column_step, p->b.row_step});
    p->b = (matrix){copy->data, itemsize, p->k * itemsize};
    return copy;
}

/* `b` has one axis to sum over, and `a` has `depth`. */
static void multiply(const matmul_kernels *kernels, ash_call *call, ash_word site, ash_word rank,
                     ash_word depth, const ash_word *out, const ash_word *a, const ash_word *b) {
    job work; /* not cleared, which would show in the cost of a tiny product */
    work.out = read_view(out, rank);
    work.a = read_view(a, rank + depth - 1);
    work.b = read_view(b, rank);
    work.batch_rank = rank - 2;
    tiling *plan = &work.plan;
    plan->kernels = kernels;
    plan->packed = NULL;
    plan->gathers = false;
    merge_axes(&plan->rows, work.a, rank - 2, 1);
    merge_axes(&plan->depths, work.a, rank - 1, depth);
    ash_word itemsize = kernels->itemsize, n = work.out.sizes[rank - 1];
    product *p = &work.whole;
    *p = (product){
        .c = {work.out.data, n * itemsize, itemsize},
        .a = {work.a.data, 0, plan->depths.steps[plan->depths.rank - 1]},
        .b = {work.b.data, work.b.strides[rank - 2], work.b.strides[rank - 1]},
        .m = work.out.sizes[rank - 2],
        .n = n,
        .k = work.b.sizes[rank - 2],
    };
    fold_batch_into_rows(&work);
    work.batch = 1;
    for (ash_word axis = 0; axis < work.batch_rank; axis++) work.batch *= work.out.sizes[axis];
    if (p->k == 0) {
        memset(p->c.data, 0, work.batch * p->m * p->n * itemsize);
        return;
    }
    if (p->k >= 4 * SLICE_DEPTH && p->m * n <= SLICED_OUTPUTS && work.batch == 1 &&
        plan->rows.rank == 1 && plan->depths.rank == 1 && !packs_of(&work))
        return sum_in_slices(kernels, call, site, *p);
    if (packs_of(&work) && ash_try_winograd(call, site, plan, p, packs_of(&work))) return;
    ash_buffer *copy = make_columns_dense(call, site, &work);
    if (!choose_simple_method(&work)) ash_plan_tiles(plan, p, packs_of(&work));
    run_job(call, site, &work);
    ash_release(call, copy);
}

void ash_contract_with(const matmul_kernels *kernels, ash_call *call, ash_word site, ash_word rank,
                       ash_word depth, const ash_word *out, const ash_word *a, const ash_word *b) {
    if (is_empty(rank, read_view(out, rank).sizes)) return;
    if (depth == 1) return multiply(kernels, call, site, rank, 1, out, a, b);

    /* The summed axes of b become one. If that takes a copy, it leaves out what is broadcast. */
    ash_word given_rank = rank + depth - 1, once[2 + 2 * given_rank], merged[2 + 2 * rank];
    view given = read_view(b, given_rank);
    memcpy(once, b, sizeof once);
    for (ash_word axis = 0; axis < rank - 2; axis++)
        merged[2 + axis] = once[2 + axis] = given.strides[axis] ? given.sizes[axis] : 1;
    merged[rank] = 1;
    for (ash_word axis = 0; axis < depth; axis++) merged[rank] *= given.sizes[rank - 2 + axis];
    merged[rank + 1] = given.sizes[given_rank - 1];
    ash_reshape(call, site, kernels->itemsize, given_rank, once, rank, merged);
    for (ash_word axis = 0; axis < rank - 2; axis++)
        if (merged[2 + axis] == 1) merged[2 + rank + axis] = 0;
    multiply(kernels, call, site, rank, depth, out, a, merged);
    ash_release(call, (ash_buffer *)merged[0]);
}

static const matmul_kernels *const *best_kernels(void) {
#if defined(__x86_64__)
    if (ash_cpu_has("avx512vl")) return ash_avx512_kernels;
    if (ash_cpu_has("avx2") && ash_cpu_has("fma")) return ash_avx2_kernels;
#endif
    return ash_portable_kernels;
}

void ash_contract(ash_call *call, ash_word site, ash_word itemsize, ash_word rank, ash_word depth,
                  const ash_word *out, const ash_word *a, const ash_word *b) {
    static const matmul_kernels *const *_Atomic chosen;
    if (!chosen) chosen = best_kernels();
    const matmul_kernels *kernels = chosen[itemsize == sizeof(double)];
#if defined(__x86_64__)
    /* Half of each vector would be idle, or adding up its lanes would be most of the work. */
    ash_word n = read_view(out, rank).sizes[rank - 1];
    ash_word k = read_view(a, rank + depth - 1).sizes[rank + depth - 2];
    if (chosen == ash_avx512_kernels && (n > 1 ? 2 * n <= kernels->lanes : k <= 8 * kernels->lanes))
        kernels = ash_avx2_kernels[itemsize == sizeof(double)];
#endif
    ash_contract_with(kernels, call, site, rank, depth, out, a, b);
}

void ash_matmul(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                const ash_word *out, const ash_word *a, const ash_word *b) {
    ash_contract(call, site, itemsize, rank, 1, out, a, b);
}
