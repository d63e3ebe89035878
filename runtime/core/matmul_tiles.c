/* The loops around the tiles of a product. A strip of a stays in the first-level cache while the
 * panels of a block of b stream from the second. The rows of a are read where they are, so a
 * convolution needs no copy of its windows. */
#include "matmul.h"

#define DEPTH_BYTES 1536 /* of a row of a, in one slice of k */
#define PREFETCHING_STRIPS 16
#define STREAM_DEPTH 16 /* few enough rows of b for the hardware to prefetch each */
#define STREAM_BYTES 8192
#define CACHED_BYTES (32 << 10)
#define GATHERED_ROWS (8 * TILE_ROWS)

/* A place in a walk. */
typedef struct {
    ash_word offset, index[ASH_MAX_RANK];
} cursor;

static void seek(cursor *at, const walk *axes, ash_word position) {
    at->offset = 0;
    for (ash_word axis = axes->rank - 1; axis >= 0; axis--) {
        at->index[axis] = axis ? position % axes->sizes[axis] : position;
        at->offset += at->index[axis] * axes->steps[axis];
        if (axis) position /= axes->sizes[axis];
    }
}

/* Goes at most to the end of the last axis. */
static inline void advance(cursor *at, const walk *axes, ash_word count) {
    for (ash_word axis = axes->rank - 1;; axis--, count = 1) {
        at->index[axis] += count;
        at->offset += count * axes->steps[axis];
        if (at->index[axis] < axes->sizes[axis] || axis == 0) return;
        at->index[axis] = 0;
        at->offset -= axes->sizes[axis] * axes->steps[axis];
    }
}

static ash_word list_runs(const walk *depths, ash_word first, ash_word count, run *runs) {
    cursor at;
    seek(&at, depths, first);
    ash_word last = depths->rank - 1, listed = 0;
    while (count) {
        ash_word length = min_word(count, depths->sizes[last] - at.index[last]);
        runs[listed++] = (run){at.offset, length};
        advance(&at, depths, length);
        count -= length;
    }
    return listed;
}

ash_word ash_packed_offset(const tiling *plan, const product *p, ash_word k, ash_word column) {
    ash_word padded = round_up(p->n, plan->kernels->tile_columns);
    return (k * padded + column * min_word(plan->depth, p->k - k)) * plan->kernels->itemsize;
}

typedef struct {
    const tiling *plan;
    const product *p;
} weight;

static void pack_weight(const void *context, char *to) {
    const tiling *plan = ((const weight *)context)->plan;
    const product *p = ((const weight *)context)->p;
    for (ash_word k = 0; k < p->k; k += plan->depth)
        plan->kernels->pack(to + ash_packed_offset(plan, p, k, 0), from(p->b, k, 0),
                    min_word(plan->depth, p->k - k), p->n);
}

bool ash_is_cached(const matmul_kernels *kernels, const product *p) {
    return p->k * p->n <= CACHED_BYTES / kernels->itemsize &&
           abs_word(p->b.row_step) * p->k <= 2 * CACHED_BYTES && p->m <= 8 * TILE_ROWS;
}

static ash_word even_depth(const matmul_kernels *kernels, ash_word k) {
    return round_up(ceil_div(k, ceil_div(k, DEPTH_BYTES / kernels->itemsize)), 4);
}

static void set_width(tiling *plan, ash_word block_bytes) {
    ash_word panel = plan->kernels->tile_columns;
    ash_word panel_bytes = plan->depth * panel * plan->kernels->itemsize;
    plan->width = max_word(block_bytes / panel_bytes, 1) * panel;
}

void ash_plan_packed_tiles(tiling *plan, const product *p) {
    plan->method = PACKED;
    plan->rows.rank = plan->depths.rank = 1;
    plan->rows.sizes[0] = p->m;
    plan->rows.steps[0] = p->a.row_step;
    plan->depths.sizes[0] = p->k;
    plan->depths.steps[0] = p->a.column_step;
    plan->gathers = false;
    plan->depth = even_depth(plan->kernels, p->k);
    set_width(plan, plan->kernels->packed_bytes / 2);
    plan->panel_bytes = plan->scratch_bytes = 0;
}

void ash_plan_tiles(tiling *plan, const product *p, ash_packs *weights) {
    const matmul_kernels *kernels = plan->kernels;
    ash_word itemsize = kernels->itemsize, panel = kernels->tile_columns;
    bool is_cached = ash_is_cached(kernels, p);
    bool in_place = p->b.column_step == itemsize && !weights && (p->m <= TILE_ROWS || is_cached);
    bool streams = in_place && !is_cached && p->n > 2 * panel;
    plan->method = in_place ? IN_PLACE : PACKED;
    plan->depth = streams ? STREAM_DEPTH : even_depth(kernels, p->k);
    if (weights) {
        ash_word key[PACK_KEY_WORDS] = {(ash_word)p->b.data, p->b.row_step, p->b.column_step,
                                        p->k, p->n, itemsize, panel};
        size_t bytes = p->k * round_up(p->n, panel) * itemsize;
        plan->packed = ash_packed(weights, key, bytes, pack_weight, &(weight){plan, p});
    }
    /* A packed weight's next block is prefetched beside the one in use. */
    ash_word block_bytes = plan->packed ? kernels->packed_bytes / 2 : kernels->packed_bytes;
    set_width(plan, streams ? STREAM_BYTES * STREAM_DEPTH : block_bytes);
    ash_word copied = in_place ? panel : min_word(plan->width, round_up(p->n, panel));
    plan->panel_bytes = plan->packed ? 0 : round_up(copied * plan->depth * itemsize, CACHE_LINE);
    ash_word gap = abs_word(p->a.column_step);
    plan->gathers = gap >= CACHE_LINE && p->n > (gap < 8 * CACHE_LINE ? 4 * panel : panel) &&
                    plan->rows.rank == 1 && plan->depths.rank == 1;
    ash_word strip_bytes = plan->gathers ? GATHERED_ROWS * plan->depth * itemsize : 0;
    plan->scratch_bytes = plan->panel_bytes + round_up(strip_bytes, CACHE_LINE);
}

/* The part of a product that one block of b serves. */
typedef struct {
    part area;
    ash_word k, depth;
    const char *next; /* the block of a packed weight that follows, or NULL */
} block;

/* Sets the fields about b. In place, a ragged last panel is packed and left to `tail`, so that no
 * load passes the end of a row. */
static void prepare_panels(const tiling *plan, const product *p, const block *each, char *scratch,
                           strip *body, strip *tail) {
    const matmul_kernels *kernels = plan->kernels;
    ash_word panel = kernels->tile_columns, n = each->area.column_end - each->area.column;
    matrix source = from(p->b, each->k, each->area.column);
    body->n = n;
    body->b = scratch;
    body->b_step = panel * kernels->itemsize;
    body->panel_step = body->b_step * each->depth;
    tail->n = 0;
    if (plan->packed) {
        body->b = plan->packed + ash_packed_offset(plan, p, each->k, each->area.column);
    } else if (plan->method == PACKED) {
        kernels->pack(scratch, source, each->depth, n);
    } else {
        if (n & (kernels->lanes - 1)) {
            *tail = *body;
            tail->n = n & (panel - 1);
            body->n -= tail->n;
            kernels->pack(scratch, from(source, 0, body->n), each->depth, tail->n);
        }
        body->b = source.data;
        body->panel_step = body->b_step;
        body->b_step = source.row_step;
    }
}

static void gather_rows(const tiling *plan, const product *p, const block *each, ash_word row,
                        char *gathered, strip *body) {
    ash_word place = (row - each->area.row) % GATHERED_ROWS;
    if (place == 0)
        plan->kernels->gather(gathered, from(p->a, row, each->k),
                              min_word(GATHERED_ROWS, each->area.row_end - row), each->depth);
    for (ash_word i = 0; i < body->m; i++)
        body->a[i] = gathered + (place * each->depth + i) * plan->kernels->itemsize;
}

/* The last strips of a block fetch the next one between them, so that weights that come from main
 * memory arrive while the processor multiplies. */
static void prefetch_share(strip *body, const char *next, ash_word panels, ash_word sharers,
                           ash_word number) {
    body->ahead_panel_step = body->panel_step / sharers;
    body->ahead_step = ceil_div(AHEAD_BYTES, sharers);
    body->last_ahead = panels;
    body->ahead = next + number * panels * body->ahead_panel_step;
}

/* The other strips fetch a row of the next strip with each panel. */
static void prefetch_rows(strip *body, const char *next, ash_word row_step, ash_word step) {
    body->ahead = next + body->runs[body->run_count - 1].offset;
    body->ahead_panel_step = row_step;
    body->ahead_step = step;
    body->last_ahead = TILE_ROWS - 1;
}

static void run_block(ash_call *call, const tiling *plan, const product *p, const block *each,
                      char *scratch) {
    const matmul_kernels *kernels = plan->kernels;
    ash_word itemsize = kernels->itemsize, first = each->area.row, end = each->area.row_end;
    run runs[DEPTH_BYTES / sizeof(float)];
    strip body, tail;
    body.runs = runs;
    body.run_count = list_runs(&plan->depths, each->k, each->depth, runs);
    body.a_step = plan->gathers ? TILE_ROWS * itemsize : p->a.column_step;
    body.c_step = p->c.row_step;
    body.accumulate = each->k > 0;
    body.ahead = (const char *)runs;
    body.ahead_step = body.ahead_panel_step = body.last_ahead = 0;
    if (plan->gathers) runs[0].offset = 0;
    prepare_panels(plan, p, each, scratch, &body, &tail);

    ash_word strips = ceil_div(end - first, TILE_ROWS), lacking = strips * TILE_ROWS - end + first;
    ash_word sharers = each->next && strips > 1 ? min_word(strips, PREFETCHING_STRIPS) : 0;
    ash_word panels = sharers ? ceil_div(body.n, kernels->tile_columns) : 0;
    ash_word rows_ahead_step = AHEAD_BYTES >> __builtin_ctzll(kernels->tile_columns);
    cursor at;
    seek(&at, &plan->rows, first);
    for (ash_word row = first; row < end; row += body.m, strips--) {
        /* A strip of five rows is as efficient as one of six, and a much shorter one is not. */
        bool is_evened = !plan->gathers && strips <= lacking;
        body.m = is_evened ? ceil_div(end - row, strips) : min_word(TILE_ROWS, end - row);
        body.c = from(p->c, row, each->area.column).data;
        if (plan->gathers) {
            gather_rows(plan, p, each, row, scratch + plan->panel_bytes, &body);
        } else {
            for (ash_word i = 0; i < body.m; i++, advance(&at, &plan->rows, 1))
                body.a[i] = p->a.data + at.offset;
        }
        if (strips <= sharers)
            prefetch_share(&body, each->next, panels, sharers, sharers - strips);
        else if (!plan->gathers && strips > 1)
            prefetch_rows(&body, p->a.data + at.offset, p->a.row_step, rows_ahead_step);
        kernels->tiles(&body);
        if (tail.n) {
            for (ash_word i = 0; i < body.m; i++) tail.a[i] = body.a[i];
            tail.m = body.m;
            tail.c = body.c + body.n * kernels->itemsize;
            kernels->tiles(&tail);
        }
        ash_spend(call, body.m * (body.n + tail.n) * each->depth);
    }
}

/* A thread tends to go on with the columns that follow its own. After a weight comes the one that
 * the first call used next. */
static const char *next_block(const tiling *plan, const product *p, const block *each) {
    ash_word k = each->k + each->depth;
    if (k < p->k) return plan->packed + ash_packed_offset(plan, p, k, each->area.column);
    if (each->area.column_end == p->n) return plan->packed + ash_packed_offset(plan, p, k, 0);
    return plan->packed + ash_packed_offset(plan, p, 0, each->area.column_end);
}

void ash_run_tiles(ash_call *call, const tiling *plan, const product *p, part area, char *scratch) {
    ash_word width = area.column_end - area.column;
    if (width > plan->width) {
        ash_word blocks = ceil_div(width, plan->width);
        width = round_up(ceil_div(width, blocks), plan->kernels->tile_columns);
    }
    for (ash_word column = area.column; column < area.column_end; column += width) {
        ash_word column_end = min_word(column + width, area.column_end);
        for (ash_word k = 0; k < p->k; k += plan->depth) {
            block each = {{area.row, area.row_end, column, column_end},
                          k, min_word(plan->depth, p->k - k), NULL};
            if (plan->packed) each.next = next_block(plan, p, &each);
            run_block(call, plan, p, &each, scratch);
        }
    }
}
