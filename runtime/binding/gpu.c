/* Calls of programs for a GPU, and what `device_array.py` needs from a device. */
#include "binding.h"

#include <string.h>

#define VENUE_STRANGERS 2 /* the place of `Venue.has_strangers` */

PyObject *raise_complaint(void) {
    ash_complaint complaint = ash_last_complaint;
    PyObject *errors = PyImport_ImportModule("anyshape.runtime.errors");
    const char *name = complaint.is_out_of_memory ? "DeviceMemoryError" : "DeviceError";
    PyObject *cls = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (cls) PyErr_Format(cls, "%s", complaint.text);
    Py_XDECREF(cls);
    Py_XDECREF(errors);
    return NULL;
}

/* A call that has begun cannot move to a device, nor take on a stranger. */
static bool keeps_venue(PyObject *before, PyObject *after) {
    return PyTuple_GetItem(before, VENUE_STRANGERS) == PyTuple_GetItem(after, VENUE_STRANGERS);
}

fit read_device_array(call_frame *frame, const node *spec, PyObject *value) {
    if (frame->run && !frame->venue) return MISFIT;
    PyObject *venue = frame->venue ? frame->venue : Py_None, *capsule, *is_mutable;
    PyObject *borrowed = PyObject_CallFunctionObjArgs(frame->plan->borrow, value, venue, NULL);
    if (!borrowed && !PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
    if (!borrowed || borrowed == Py_None) {
        PyErr_Clear(); /* the slow path meets it again, and knows the argument's name */
        Py_XDECREF(borrowed);
        return MISFIT;
    }
    loan *lent = lend(frame, spec, borrowed);
    Py_DECREF(borrowed);
    if (!lent) return FAILED;
    if (!PyArg_UnpackTuple(borrowed, "borrow", 4, 4, &value, &capsule, &is_mutable, &venue))
        return FAILED;
    lent->is_on_device = true;
    if (frame->run && !keeps_venue(frame->venue, venue)) return MISFIT;
    if (!frame->run) frame->venue = venue;
    ash_word *view = frame->arguments + spec->word;
    bool is_read_only;
    if (!read_capsule(capsule, spec, view, &is_read_only)) return MISFIT;
    view[0] = (ash_word)&lent->buffer;
    lent->buffer.writable = is_mutable == Py_True && !is_read_only;
    lent->buffer.data = (char *)view[1];
    lent->view = frame->run ? memcpy(lent + 1, view, (2 + 2 * spec->rank) * sizeof *view) : view;
    return FITS;
}

/* A read-only view still changes with the array under it. */
static bool may_change(PyArrayObject *array) {
    PyObject *base = PyArray_BASE(array);
    return PyArray_ISWRITEABLE(array) ||
           (base && PyArray_Check(base) && may_change((PyArrayObject *)base));
}

static ash_array describe_loan(const call_frame *frame, const loan *lent) {
    return (ash_array){
        .view = frame->arguments + lent->spec->word,
        .itemsize = PyDataType_ELSIZE((PyArray_Descr *)lent->spec->detail),
        .rank = lent->spec->rank,
        .origin = lent->is_on_device ? ASH_ON_DEVICE : lent->is_weight ? ASH_WEIGHT : ASH_ON_HOST,
        .may_change = lent->is_weight && may_change(lent->array),
    };
}

/* Runs without the GIL, and reads only what never changes. A call that makes a result, such as a
 * dict, needs its arrays on the host. */
static void deliver_results(ash_gpu_run *gpu, const node *spec, ash_word *results, bool to_host) {
    if (is_array_node(spec))
        ash_deliver(gpu, results + spec->word, PyDataType_ELSIZE((PyArray_Descr *)spec->detail),
                    spec->rank, to_host);
    for (Py_ssize_t i = 0; i < spec->count; i++)
        deliver_results(gpu, &spec->items[i], results, to_host || spec->kind == NODE_CALL);
}

/* Assignments to attributes show after an error too, unless that is the device's. */
static bool prepare_stores(ash_gpu_run *gpu) {
    if (gpu->run.status == ASH_DEVICE_FAILED || _setjmp(gpu->run.root.exit) != 0) return false;
    place_stores(&gpu->run.root);
    return true;
}

PyObject *run_on_gpu(program *self, call_frame *frame) {
    ash_gpu_run gpu = {.program = self->gpu, .entry = self->entry};
    int ordinal = ASH_CURRENT_DEVICE, has_strangers = false, allocates = false;
    unsigned long long stream = (uintptr_t)DRIVER_STREAM_LEGACY;
    PyObject *device_type, *library;
    if (frame->venue &&
        !PyArg_ParseTuple(frame->venue, "(Oi)KppO", &device_type, &ordinal, &stream,
                          &has_strangers, &allocates, &library))
        return NULL;
    gpu.allocate = allocates ? allocate_in_library : NULL;
    gpu.allocator = frame->venue;
    gpu.ordinal = ordinal;
    gpu.handle = (cu_stream)stream;
    gpu.keeps_results = frame->venue != NULL;
    gpu.has_strangers = has_strangers;
    if (!(gpu.arrays = PyMem_New(ash_array, frame->loan_count + 1))) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < frame->loan_count; i++)
        if (!frame->loans[i].is_box)
            gpu.arrays[gpu.array_count++] = describe_loan(frame, &frame->loans[i]);

    ash_word *results = frame->results;
    const node *outcomes = &frame->plan->outcomes;
    results[0] = 0;
    if (frame->locks && !acquire_locks(frame)) return PyMem_Free(gpu.arrays), NULL;
    host_context context = {PyEval_SaveThread(), self, frame, NULL};
    ash_execute_on_gpu(&gpu, frame->arguments, results, check_signals, &context);
    bool has_stores = context.stores && prepare_stores(&gpu);
    if (gpu.run.status == ASH_OK && results[0] >= 0 && results[0] < outcomes->count)
        deliver_results(&gpu, &outcomes->items[results[0]], results, false);
    ash_status status = ash_end_gpu_run(&gpu);
    PyEval_RestoreThread(context.thread);
    if (frame->locks) release_locks(frame);
    PyMem_Free(gpu.arrays);
    PyObject *result = NULL;
    if (status != ASH_DEVICE_FAILED) {
        result = conclude_run(self, frame, &gpu.run, has_stores ? context.stores : NULL);
    } else {
        if (!PyErr_Occurred()) raise_complaint();
        record_usage(&gpu.run);
        finish_run(&gpu.run, false);
    }
    free(context.stores);
    return result;
}

/* A function below takes a place: whether it is simulated, a device's number, and a stream. */
typedef struct {
    int simulated, ordinal;
    unsigned long long handle;
    ash_stream stream;
    PyThreadState *thread;
} place;

#define PLACE "(piK)"
#define FIELDS(at) &(at).simulated, &(at).ordinal, &(at).handle

/* Releases the GIL until `leave_place`, which must follow even if this fails. */
static bool enter_place(place *at) {
    at->thread = PyEval_SaveThread();
    ash_device *device = ash_open_device(at->simulated, at->ordinal);
    bool is_entered = device && ash_enter_device(device);
    at->stream = (ash_stream){is_entered ? device : NULL, (cu_stream)at->handle, NULL};
    return at->stream.device;
}

static PyObject *leave_place(place *at, bool is_done) {
    if (at->stream.device) ash_leave_device(at->stream.device);
    PyEval_RestoreThread(at->thread);
    return is_done ? Py_NewRef(Py_None) : raise_complaint();
}

PyObject *upload(PyObject *module, PyObject *args) {
    (void)module;
    place at;
    Py_buffer source;
    if (!PyArg_ParseTuple(args, PLACE "y*", FIELDS(at), &source)) return NULL;
    ash_buffer *buffer = enter_place(&at) ? ash_take_block(at.stream, source.len) : NULL;
    bool is_done = buffer &&
                   ash_upload(at.stream, (ash_word)buffer->data, source.buf, source.len) &&
                   ash_wait(at.stream);
    PyObject *outcome = leave_place(&at, is_done);
    PyBuffer_Release(&source);
    PyObject *owner = outcome ? new_memory(buffer) : NULL;
    Py_XDECREF(outcome);
    if (owner)
        return Py_BuildValue("NKi", owner, (unsigned long long)buffer->data,
                             at.stream.device->ordinal);
    if (buffer) ash_free(buffer);
    return NULL;
}

PyObject *download(PyObject *module, PyObject *args) {
    (void)module;
    place at;
    unsigned long long address;
    Py_buffer target;
    if (!PyArg_ParseTuple(args, PLACE "Kw*", FIELDS(at), &address, &target)) return NULL;
    bool is_done = enter_place(&at) && ash_download(at.stream, target.buf, address, target.len) &&
                   ash_wait(at.stream);
    PyObject *outcome = leave_place(&at, is_done);
    PyBuffer_Release(&target);
    return outcome;
}

PyObject *share_with_stream(PyObject *module, PyObject *args) {
    (void)module;
    place at;
    PyObject *owner;
    long long other;
    if (!PyArg_ParseTuple(args, PLACE "OL", FIELDS(at), &owner, &other)) return NULL;
    ash_buffer *buffer = buffer_in_memory(owner);
    if (buffer && buffer->dispose) ash_share_block(buffer);
    bool is_done = enter_place(&at) && (other < 0 || ash_order_after(at.stream, (cu_stream)other));
    return leave_place(&at, is_done);
}

PyObject *device_activity(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    ash_activity so_far = ash_thread_activity;
    ash_word counts[] = {so_far.launches, so_far.waits, so_far.replays, so_far.library_products};
    return tuple_of_words(counts, sizeof counts / sizeof *counts);
}

PyObject *release_device_memory(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    for (int i = 0; i < 2 * ASH_MAX_DEVICES; i++) {
        place at = {.simulated = i % 2, .ordinal = i / 2};
        if (!ash_opened_device(at.simulated, at.ordinal)) continue;
        bool is_done = enter_place(&at) && ash_empty_pool(at.stream.device);
        PyObject *outcome = leave_place(&at, is_done);
        if (!outcome) return NULL;
        Py_DECREF(outcome);
    }
    return Py_NewRef(Py_None);
}
