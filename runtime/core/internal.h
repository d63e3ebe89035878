/* What the files of the core share. `abi.h` documents the entries of the table. */
#ifndef ANYSHAPE_INTERNAL_H
#define ANYSHAPE_INTERNAL_H

#include <time.h>

#include "core.h"

#define CACHE_LINE 64
#define MAX_THREADS 256
#define NO_SITE (-1)

#define INLINED static inline __attribute__((always_inline))

/* Picks lanes from two vectors. `picks` is the type of integer vector with as many lanes. */
#if defined(__clang__)
#define PICK(picks, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(picks, a, b, ...) __builtin_shuffle(a, b, (picks){__VA_ARGS__})
#endif

/* Costs are in sixteenths of a cycle. */
#define CYCLES(count) ((ash_word)(count) * 16)
#define PARALLEL_COST CYCLES(40000) /* less work than this does not repay sharing it */
#define POLL_COST CYCLES(1000000)

typedef struct {
    ash_buffer *buffer;
    char *data;
    const ash_word *sizes, *strides;
} view;

static inline view read_view(const ash_word *words, ash_word rank) {
    return (view){(ash_buffer *)words[0], (char *)words[1], words + 2, words + 2 + rank};
}

static inline ash_word min_word(ash_word a, ash_word b) { return a < b ? a : b; }
static inline ash_word max_word(ash_word a, ash_word b) { return a > b ? a : b; }
static inline ash_word abs_word(ash_word a) { return a < 0 ? -a : a; }
static inline ash_word ceil_div(ash_word a, ash_word b) { return (a + b - 1) / b; }
static inline ash_word round_up(ash_word a, ash_word unit) { return ceil_div(a, unit) * unit; }

static inline bool is_empty(ash_word rank, const ash_word *sizes) {
    for (ash_word axis = 0; axis < rank; axis++)
        if (sizes[axis] == 0) return true;
    return false;
}

/* Where part `index` starts when `total` things are dealt evenly into `parts`. */
static inline ash_word part_start(ash_word total, ash_word parts, ash_word index) {
    return total / parts * index + min_word(index, total % parts);
}

static inline int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* machine.c */
extern bool ash_has_avx2;

/* call.c */
void ash_start_run(ash_run *run);
_Noreturn void ash_leave(ash_call *call, ash_status status, ash_word site);
void ash_fail(ash_call *call, ash_word site, const ash_word *values, ash_word count);
_Noreturn void ash_fail_on_shape(ash_call *call, ash_status status, ash_word site,
                                 ash_word itemsize, ash_word rank, const ash_word *sizes);
bool ash_should_stop(ash_call *call);
void ash_poll(ash_call *call);
ash_word ash_has_stack(void);
ash_word ash_extensions(void);

/* Notes work done, and polls once enough has added up. */
static inline void ash_spend(ash_call *call, ash_word cost) {
    call->unpolled_cost += cost;
    if (call->unpolled_cost >= POLL_COST) ash_poll(call);
}

/* buffers.c */
size_t ash_checked_bytes(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                         const ash_word *sizes);
void ash_attach(ash_run *run, ash_buffer *buffer, size_t bytes); /* with one reference */
ash_buffer *ash_allocate(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                         const ash_word *sizes, ash_word zeroed);
void ash_retain(ash_call *call, ash_buffer *buffer);
void ash_release(ash_call *call, ash_buffer *buffer);
void ash_hold_links(ash_call *call, ash_buffer *buffer, ash_word width, ash_word links);

/* pages.c: a mapping of at least `*length` bytes, which becomes its true length; or NULL. */
void *ash_take_pages(size_t *length, bool zeroed);
void ash_return_pages(void *pages, size_t length);

/* pool.c: runs `work` once for each of `count` items on up to `threads` threads, in no set order.
 * `seat` is below `threads`, and no two threads have the same one. */
typedef void (*ash_work)(ash_call *call, const void *context, ash_word item, int seat);
void ash_parallel_for(ash_call *call, ash_work work, const void *context, ash_word count,
                      int threads);

/* nest.c */
#define SHORT_AXIS 8
void ash_arrange(ash_word rank, ash_word operands, ash_word addresses, ash_word flags,
                 ash_word *nest);
void ash_lengthen_rows(ash_word rank, ash_word operands, ash_word *nest);

/* launch.c */
#define TALL_BLOCKS 0x100 /* a flag for transposes, whose neighbouring rows share cache lines */
ash_word ash_launch(ash_call *call, ash_task task, const void *frame, ash_word rank,
                    ash_word operands, const ash_word *nest, ash_word cost, ash_word lanes,
                    ash_word flags, ash_word *partials);

/* staging.c */
ash_word ash_sweep(ash_call *call, ash_task task, const void *frame, ash_word rank,
                   ash_word operands, ash_word *nest, ash_word cost, ash_word lanes, ash_word flags,
                   ash_word *partials);

/* short_rows.c */
ash_word ash_launch_rows(ash_call *call, ash_task task, const void *frame, ash_word rank,
                         ash_word operands, const ash_word *nest, ash_word cost, ash_word lanes,
                         ash_word flags, ash_word *partials);

/* compact.c */
void ash_compact(ash_call *call, ash_task task, const void *frame, ash_word rank, ash_word operands,
                 ash_word *nest, ash_word cost, ash_word itemsize, ash_word target, ash_word room);

/* parallel_for.c */
void ash_share(ash_call *call, ash_task task, const void *frame, ash_word first, ash_word stop,
               ash_word least);

/* sort.c */
void ash_sort(ash_call *call, ash_word site, ash_word itemsize, ash_word rank, const ash_word *keys,
              ash_word gives_positions);
void ash_partition(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                   const ash_word *keys, ash_word gives_positions, ash_word first, ash_word end);

/* views.c */
void ash_layout(ash_word rule, ash_word rank, ash_word operands, const ash_word *words,
                ash_word *strides);
ash_word ash_restride(ash_word itemsize, ash_word source_rank, const ash_word *source,
                      ash_word result_rank, ash_word *result);
void ash_reshape(ash_call *call, ash_word site, ash_word itemsize, ash_word source_rank,
                 const ash_word *source, ash_word result_rank, ash_word *result);
ash_word ash_overlaps(ash_word itemsize_a, ash_word rank_a, const ash_word *a, ash_word itemsize_b,
                      ash_word rank_b, const ash_word *b);

/* copy.c */
void ash_copy(ash_call *call, ash_word itemsize, ash_word rank, const ash_word *target,
              const ash_word *source);

/* matmul.c */
void ash_matmul(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                const ash_word *out, const ash_word *a, const ash_word *b);
void ash_contract(ash_call *call, ash_word site, ash_word itemsize, ash_word rank, ash_word depth,
                  const ash_word *out, const ash_word *a, const ash_word *b);

/* profile.c */
#define NO_KERNEL (-1)
void ash_start_profile(ash_run *run);
void ash_record_time(ash_call *call, ash_word kernel, int64_t start);

#endif
