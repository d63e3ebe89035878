/* The life of a call: its start, its one error exit, and cancelling it. */
#include <pthread.h>

#include "internal.h"

#define INTERRUPT_INTERVAL_NS 50000000
#define STACK_RESERVE (1 << 20) /* for the kernels and host calls of the deepest frame */

void ash_leave(ash_call *call, ash_status status, ash_word site) {
    call->run->status = status;
    call->run->site = site;
    _longjmp(call->exit, 1);
}

static void add_values(ash_run *run, const ash_word *values, ash_word count) {
    for (ash_word i = 0; i < count && run->value_count < ASH_MAX_ERROR_VALUES; i++)
        run->values[run->value_count++] = values[i];
}

void ash_fail(ash_call *call, ash_word site, const ash_word *values, ash_word count) {
    add_values(call->run, values, count);
    ash_leave(call, ASH_RAISED, site);
}

void ash_fail_on_shape(ash_call *call, ash_status status, ash_word site, ash_word itemsize,
                       ash_word rank, const ash_word *sizes) {
    add_values(call->run, &itemsize, 1);
    add_values(call->run, sizes, rank);
    ash_leave(call, status, site);
}

bool ash_should_stop(ash_call *call) {
    ash_run *run = call->run;
    if (run->parent) {
        if (*run->failed_item < run->item) return true;
        run = run->parent;
    }
    if (atomic_load_explicit(&run->cancelled, memory_order_relaxed)) return true;
    if (!call->is_calling_thread || !run->interrupted) return false;
    int64_t now = nanoseconds(CLOCK_MONOTONIC_COARSE);
    if (now < run->next_interrupt_check) return false;
    /* The first poll only starts the clock, so that a short call never has to read it. */
    bool is_due = run->next_interrupt_check != 0;
    run->next_interrupt_check = now + INTERRUPT_INTERVAL_NS;
    if (!is_due || !run->interrupted(run->context)) return false;
    run->status = ASH_INTERRUPTED;
    atomic_store(&run->cancelled, true);
    return true;
}

void ash_poll(ash_call *call) {
    call->unpolled_cost = 0;
    if (ash_should_stop(call)) _longjmp(call->exit, 1);
}

ash_word ash_has_stack(void) {
    static _Thread_local char *lowest;
    pthread_attr_t attributes;
    if (!lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        size_t size;
        pthread_attr_getstack(&attributes, (void **)&lowest, &size);
        pthread_attr_destroy(&attributes);
        lowest += min_word(size / 2, STACK_RESERVE);
    }
    return (char *)__builtin_frame_address(0) > lowest;
}

ash_runtime ash_table = {
    .fail = ash_fail,
    .poll = ash_poll,
    .allocate = ash_allocate,
    .retain = ash_retain,
    .release = ash_release,
    .layout = ash_layout,
    .reshape = ash_reshape,
    .overlaps = ash_overlaps,
    .copy = ash_copy,
    .arrange = ash_arrange,
    .launch = ash_launch,
    .matmul = ash_matmul,
    .contract = ash_contract,
    .sweep = ash_sweep,
    .compact = ash_compact,
    .share = ash_share,
    .sort = ash_sort,
    .partition = ash_partition,
    .launch_rows = ash_launch_rows,
    .has_stack = ash_has_stack,
    .extensions = ash_extensions,
    .hold = ash_hold_links,
};

/* Field by field, since clearing the whole struct would show in the cost of a tiny call. */
void ash_start_run(ash_run *run) {
    run->root.table = &ash_table;
    run->root.run = run;
    run->root.is_calling_thread = true;
    run->root.unpolled_cost = 0;
    run->next_interrupt_check = 0;
    atomic_init(&run->cancelled, false);
    run->live = NULL;
    run->spare_count = 0;
    run->has_links = false;
    run->usage = (ash_usage){0};
    run->profile = NULL;
    run->parent = NULL;
    run->status = ASH_OK;
    run->site = NO_SITE;
    run->value_count = 0;
}

ash_status ash_execute(ash_run *run, ash_main entry, const ash_word *arguments, ash_word *results,
                       bool (*interrupted)(void *context), void *context) {
    ash_start_run(run);
    run->interrupted = interrupted;
    run->context = context;
    run->profile = ash_next_profile;
    if (run->profile) ash_start_profile(run);
    if (_setjmp(run->root.exit) == 0) entry(&run->root, arguments, results);
    return run->status;
}
