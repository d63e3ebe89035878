/* Calls from compiled code back into Python. `runtime/host_calls.py` describes them. */
#include "binding.h"

#include <string.h>

#include "../core/internal.h"

static host_context *context_of(const ash_call *call) {
    return (call->run->parent ?: call->run)->context;
}

ash_word find_symbol(ash_call *call, ash_word number) {
    return context_of(call)->owner->plan.symbols[number];
}

static void for_each_buffer(ash_call *call, const node *spec, const ash_word *words,
                            void (*visit)(ash_call *, ash_buffer *)) {
    if (is_array_node(spec) || spec->kind == NODE_OBJECT)
        visit(call, (ash_buffer *)words[spec->word]);
    for (Py_ssize_t i = 0; i < spec->count; i++) for_each_buffer(call, &spec->items[i], words, visit);
}

/* A place among the stores is the number of its host call plus 1, or 0, and then its operands. */
static void clear_store(ash_call *call, const node *hosts, ash_word *place) {
    ash_word number = place[0];
    place[0] = 0; /* first, since a release on a GPU may end the call */
    if (number)
        for_each_buffer(call, hosts->items[number - 1].items, place + 1, call->table->release);
}

/* Only the last assignment to an attribute can be seen, and only once Python runs again. */
static void defer_store(ash_call *call, const call_plan *plan, ash_word number, ash_word *words) {
    host_context *context = context_of(call);
    if (!context->stores && !(context->stores = calloc(plan->store_words, sizeof *words)))
        ash_fail_on_shape(call, ASH_OUT_OF_MEMORY, NO_SITE, sizeof *words, 1, &plan->store_words);
    const node *host = &plan->hosts.items[number];
    ash_word *place = context->stores + host->rank;
    for_each_buffer(call, host->items, words, ash_retain);
    clear_store(call, &plan->hosts, place);
    place[0] = number + 1;
    memcpy(place + 1, words, host->word * sizeof *words);
}

/* An exception that is already set stays, unless a store raises another. */
bool make_stores(builder *build, ash_word *stores, bool has_ended) {
    const node *hosts = &build->frame->plan->hosts;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    for (Py_ssize_t i = 0; i < hosts->count; i++) {
        const node *host = &hosts->items[i];
        if (host->kind != NODE_STORE || stores[host->rank] != i + 1) continue;
        if (host->detail == Py_True && !has_ended) continue;
        build->words = stores + host->rank + 1;
        if (!PyErr_Occurred()) Py_XDECREF(build_value(build, host->items));
        /* An interrupt may have left links half moved, and the call is about to free them all. */
        if (!has_ended || !build->run->has_links)
            clear_store(&build->run->root, hosts, stores + host->rank);
    }
    if (!PyErr_Occurred()) return PyErr_Restore(type, error, traceback), true;
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return false;
}

static bool read_result(host_context *context, ash_run *run, ash_word number, ash_word *words,
                        PyObject *value) {
    const node *spec = &context->owner->plan.hosts.items[number].items[1];
    if (spec->kind == NODE_TUPLE && !spec->count) return true;
    call_frame frame;
    frame.plan = &context->owner->plan;
    frame.is_strict = false;
    frame.arguments = words;
    frame.loans = NULL;
    frame.loan_count = 0;
    frame.venue = context->frame->venue;
    frame.locks = context->frame->locks;
    frame.run = run;
    fit outcome = read_value(&frame, spec, value);
    if (outcome == MISFIT) {
        PyObject *args = Py_BuildValue("LO", (long long)number, value);
        PyObject *converted = call_method((PyObject *)context->owner, "_convert_result", args);
        outcome = converted ? read_value(&frame, spec, converted) : FAILED;
        Py_XDECREF(converted);
    }
    if (outcome == MISFIT) PyErr_SetString(PyExc_SystemError, "a converted result does not fit");
    context->frame->locks = frame.locks;
    return outcome == FITS;
}

static bool call_python(host_context *context, ash_run *run, ash_word number, ash_word *words) {
    const node *host = &context->owner->plan.hosts.items[number];
    builder build;
    if (!open_builder(&build, context->frame, run)) return false;
    bool is_stored = !context->stores || make_stores(&build, context->stores, false);
    drop_forgotten();
    build.words = words;
    PyObject *value = is_stored ? build_value(&build, host->items) : NULL;
    close_builder(&build);
    bool is_read = value && read_result(context, run, number, words + host->word, value);
    Py_XDECREF(value);
    return is_read;
}

bool run_python(ash_call *call, ash_word number, ash_word *words) {
    host_context *context = context_of(call);
    PyEval_RestoreThread(context->thread);
    /* The function may draw random numbers itself, or wait for a thread that does. */
    if (context->frame->locks) release_locks(context->frame);
    bool is_done = call_python(context, call->run, number, words) && PyErr_CheckSignals() == 0 &&
                   (!context->frame->locks || acquire_locks(context->frame));
    if (!is_done) Py_CLEAR(context->frame->locks);
    context->thread = PyEval_SaveThread();
    return is_done;
}

void call_host(ash_call *call, ash_word number, ash_word *words) {
    const call_plan *plan = &context_of(call)->owner->plan;
    const node *host = &plan->hosts.items[number];
    if (host->kind == NODE_STORE) return defer_store(call, plan, number, words);
    if (host->kind == NODE_LOOP) return run_ufunc_loop(call, host, words);
    if (!run_python(call, number, words)) ash_leave(call, ASH_INTERRUPTED, NO_SITE);
}
