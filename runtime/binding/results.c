/* Turns result words into Python objects, and keeps count of the memory that they own. */
#include "binding.h"

#include <string.h>

static ash_usage usage;
static int64_t unreleased_buffers;

/* The base of an array whose memory a call allocated. */
typedef struct {
    PyObject_HEAD
    ash_buffer *buffer;
} memory;

PyTypeObject *memory_type;

static void memory_dealloc(PyObject *self) {
    ash_buffer *buffer = ((memory *)self)->buffer;
    usage.live_buffers--;
    usage.live_bytes -= buffer->bytes;
    ash_free(buffer);
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

/* NumPy asks a base for a writable buffer before it lets `flags.writeable` be set again. */
static int memory_getbuffer(PyObject *self, Py_buffer *view, int flags) {
    ash_buffer *buffer = ((memory *)self)->buffer;
    if (buffer->dispose) return PyErr_SetString(PyExc_BufferError, "this memory is a GPU's"), -1;
    return PyBuffer_FillInfo(view, self, buffer->data, buffer->bytes, 0, flags);
}

PyType_Spec memory_spec = {
    .name = "anyshape.runtime._native.Memory",
    .basicsize = sizeof(memory),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, memory_dealloc},
                             {Py_bf_getbuffer, memory_getbuffer},
                             {0}},
};

PyObject *new_memory(ash_buffer *buffer) {
    memory *owner = PyObject_New(memory, memory_type);
    if (!owner) return NULL;
    usage.live_buffers++;
    usage.live_bytes += buffer->bytes;
    owner->buffer = buffer;
    return (PyObject *)owner;
}

ash_buffer *buffer_in_memory(PyObject *object) {
    return Py_TYPE(object) == memory_type ? ((memory *)object)->buffer : NULL;
}

static loan *loan_of(const ash_buffer *buffer) {
    return !buffer->references || buffer->forget == forget_loan ? buffer->host : NULL;
}

bool is_on_device(const ash_buffer *buffer) {
    return loan_of(buffer) ? loan_of(buffer)->is_on_device : buffer->dispose != NULL;
}

static PyObject *owner_of(builder *build, ash_buffer *buffer) {
    if (loan_of(buffer)) return Py_NewRef(loan_of(buffer)->borrowed);
    if (buffer->host) return Py_NewRef((PyObject *)buffer->host);
    PyObject *owner = new_memory(buffer);
    if (owner && build->shares) {
        Py_INCREF(owner);
        buffer->forget = forget_memory;
    } else if (owner) {
        ash_detach(build->run, buffer);
    }
    return buffer->host = owner;
}

static bool is_whole_loan(const loan *lent, const node *spec, const ash_word *view) {
    PyArrayObject *array = lent->array;
    size_t bytes = spec->rank * sizeof *view;
    return !lent->is_weight && (spec->kind == NODE_ARRAY || !PyArray_ISWRITEABLE(array)) &&
           PyArray_BYTES(array) == (char *)view[1] && PyArray_NDIM(array) == spec->rank &&
           PyArray_EquivTypes(PyArray_DESCR(array), (PyArray_Descr *)spec->detail) &&
           (bytes == 0 || (memcmp(PyArray_DIMS(array), view + 2, bytes) == 0 &&
                           memcmp(PyArray_STRIDES(array), view + 2 + spec->rank, bytes) == 0));
}

static bool is_whole_device_loan(const loan *lent, const node *spec, const ash_word *view) {
    return (spec->kind == NODE_ARRAY || !lent->buffer.writable) && spec->rank == lent->spec->rank &&
           spec->detail == lent->spec->detail &&
           memcmp(view, lent->view, (2 + 2 * spec->rank) * sizeof(ash_word)) == 0;
}

static PyObject *find_identical(const builder *build, const node *spec, const ash_word *view) {
    for (const made_array *each = build->made; each < build->made + build->made_count; each++) {
        const node *other = each->spec;
        if (each->view[0] == view[0] && other->kind == spec->kind && other->rank == spec->rank &&
            other->detail == spec->detail &&
            memcmp(each->view, view, (2 + 2 * spec->rank) * sizeof *view) == 0)
            return each->array;
    }
    return NULL;
}

static PyObject *new_host_array(const node *spec, const ash_word *view, PyObject *owner,
                                bool is_writable) {
    ash_buffer *buffer = (ash_buffer *)view[0];
    /* An empty view may point anywhere, but NumPy would take NULL as a request to allocate. */
    void *data = view[1] ? (void *)view[1] : buffer->data;
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(spec->detail), spec->rank,
        (const npy_intp *)view + 2, (const npy_intp *)view + 2 + spec->rank, data,
        is_writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *new_device_array(builder *build, const node *spec, const ash_word *view,
                                  PyObject *owner, bool is_writable) {
    ash_buffer *buffer = (ash_buffer *)view[0];
    /* Libraries ask the driver about the address of even an empty array. */
    ash_span span = ash_span_of(view, 1, spec->rank);
    unsigned long long address = span.low == span.high ? (ash_word)buffer->data : view[1];
    const loan *lent = loan_of(buffer);
    ash_span whole = {(ash_word)buffer->data, (ash_word)buffer->data + buffer->bytes};
    if (lent)
        whole = ash_span_of(lent->view, PyDataType_ELSIZE((PyArray_Descr *)lent->spec->detail),
                            lent->spec->rank);
    PyObject *holder = lent ? PyTuple_GetItem(lent->borrowed, 0) : holder_in_library(buffer);
    if (!build->adopted && !(build->adopted = PyDict_New())) return NULL;
    return call_method(build->frame->venue, "make_result",
                       Py_BuildValue("(OLL)OOKONNO", holder ?: owner, (long long)whole.low,
                                     (long long)whole.high, build->adopted, owner, address,
                                     spec->detail,
                                     tuple_of_words(view + 2, spec->rank),
                                     tuple_of_words(view + 2 + spec->rank, spec->rank),
                                     is_writable ? Py_True : Py_False));
}

static PyObject *build_array(builder *build, const node *spec) {
    const ash_word *view = build->words + spec->word;
    ash_buffer *buffer = (ash_buffer *)view[0];
    if (!buffer) return PyErr_Format(PyExc_SystemError, "a result has no buffer");
    const loan *lent = loan_of(buffer);
    if (lent && lent->is_on_device) {
        if (is_whole_device_loan(lent, spec, view))
            return Py_NewRef(PyTuple_GetItem(lent->borrowed, 0));
    } else if (lent && is_whole_loan(lent, spec, view)) {
        PyObject *argument = Py_NewRef((PyObject *)lent->array);
        return lent->was_scalar ? PyArray_Return((PyArrayObject *)argument) : argument;
    }
    PyObject *array = buffer->host ? find_identical(build, spec, view) : NULL;
    if (array) return Py_NewRef(array);

    bool is_writable = buffer->writable && spec->kind == NODE_ARRAY;
    PyObject *owner = owner_of(build, buffer);
    if (!owner) return NULL;
    array = is_on_device(buffer) ? new_device_array(build, spec, view, owner, is_writable)
                                 : new_host_array(spec, view, owner, is_writable);
    build->made[build->made_count++] = (made_array){spec, view, Py_XNewRef(array), owner};
    return array;
}

static PyObject *build_sequence(builder *build, const node *spec) {
    bool is_list = spec->kind == NODE_LIST;
    PyObject *items = is_list ? PyList_New(spec->count) : PyTuple_New(spec->count);
    for (Py_ssize_t i = 0; items && i < spec->count; i++) {
        PyObject *item = build_value(build, &spec->items[i]);
        if (!item || (is_list ? PyList_SetItem : PyTuple_SetItem)(items, i, item) < 0)
            Py_CLEAR(items);
    }
    if (!items || spec->kind != NODE_NAMED_TUPLE) return items;
    PyObject *named = PyObject_CallFunctionObjArgs(spec->detail, items, NULL);
    Py_DECREF(items);
    return named;
}

static PyObject *build_dict(builder *build, const node *spec) {
    PyObject *dict = PyDict_New();
    for (Py_ssize_t i = 0; dict && i < spec->count; i++) {
        PyObject *key = PyTuple_GetItem(spec->detail, i);
        PyObject *item = key ? build_value(build, &spec->items[i]) : NULL;
        if (!item || PyDict_SetItem(dict, key, item) < 0) Py_CLEAR(dict);
        Py_XDECREF(item);
    }
    return dict;
}

static PyObject *build_call(builder *build, const node *spec) {
    Py_ssize_t named = spec->detail == Py_None ? 0 : PyTuple_Size(spec->detail);
    Py_ssize_t end = spec->count - named;
    node positional = {.kind = NODE_TUPLE, .count = end - 1, .items = spec->items + 1};
    node by_name = {.detail = spec->detail, .count = named, .items = spec->items + end};
    PyObject *function = build_value(build, spec->items);
    PyObject *args = function ? build_sequence(build, &positional) : NULL;
    PyObject *kwargs = args && named ? build_dict(build, &by_name) : NULL;
    PyObject *result = args && (kwargs || !named) ? PyObject_Call(function, args, kwargs) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return result;
}

/* The array of a dtype that the words of a view stand for, or with None the object in a box. */
static PyObject *follow_link(PyObject *capsule, PyObject *args) {
    builder build = *(builder *)PyCapsule_GetPointer(capsule, NULL);
    node spec = {0};
    Py_ssize_t bytes;
    int is_writable;
    if (!PyArg_ParseTuple(args, "y#Op", &build.words, &bytes, &spec.detail, &is_writable))
        return NULL;
    spec.rank = bytes / sizeof(ash_word) / 2 - 1;
    spec.kind = spec.detail == Py_None ? NODE_OBJECT : is_writable ? NODE_ARRAY : NODE_READ_ONLY_ARRAY;
    made_array made;
    build.made = &made;
    build.made_count = 0;
    PyObject *found = build_value(&build, &spec);
    if (build.made_count) {
        Py_XDECREF(made.array);
        Py_DECREF(made.owner);
    }
    return found;
}

static PyObject *build_reader(builder *build) {
    static PyMethodDef follow = {"follow", follow_link, METH_VARARGS, NULL};
    PyObject *capsule = build->reader ? NULL : PyCapsule_New(build, NULL, NULL);
    if (capsule) build->reader = Py_BuildValue("N{}", PyCFunction_New(&follow, capsule));
    Py_XDECREF(capsule);
    return Py_XNewRef(build->reader);
}

static double as_double(ash_word word) {
    double value;
    memcpy(&value, &word, sizeof value);
    return value;
}

PyObject *build_value(builder *build, const node *spec) {
    const ash_word *words = build->words + spec->word;
    switch (spec->kind) {
    case NODE_OBJECT: return Py_NewRef(*(PyObject **)words[1]);
    case NODE_CALL: return build_call(build, spec);
    case NODE_ARRAY:
    case NODE_READ_ONLY_ARRAY: return build_array(build, spec);
    case NODE_NUMPY_SCALAR: return PyArray_Scalar((void *)words, (PyArray_Descr *)spec->detail, NULL);
    case NODE_BOOL: return PyBool_FromLong(*(const char *)words);
    case NODE_INT: return PyLong_FromLongLong(words[0]);
    case NODE_FLOAT: return PyFloat_FromDouble(as_double(words[0]));
    case NODE_COMPLEX: return PyComplex_FromDoubles(as_double(words[0]), as_double(words[1]));
    case NODE_STATIC: return Py_NewRef(spec->detail);
    case NODE_COMPUTED: return PyObject_CallNoArgs(spec->detail);
    case NODE_READER: return build_reader(build);
    case NODE_DICT: return build_dict(build, spec);
    default: return build_sequence(build, spec);
    }
}

bool open_builder(builder *build, call_frame *frame, ash_run *run) {
    Py_ssize_t most = frame->plan->result_arrays;
    build->frame = frame;
    build->run = run;
    build->shares = true;
    build->adopted = build->reader = NULL;
    build->made_count = 0;
    build->made = most <= 16 ? build->local : PyMem_New(made_array, most);
    return build->made || PyErr_NoMemory();
}

void close_builder(builder *build) {
    while (build->made_count--) {
        Py_XDECREF(build->made[build->made_count].array);
        Py_DECREF(build->made[build->made_count].owner);
    }
    Py_XDECREF(build->adopted);
    Py_XDECREF(build->reader);
    if (build->made != build->local) PyMem_Free(build->made);
}

PyObject *build_result(builder *build) {
    const call_plan *plan = build->frame->plan;
    ash_word outcome = build->frame->results[0];
    if (outcome < 0 || outcome >= plan->outcomes.count)
        return PyErr_Format(PyExc_SystemError, "the signature has no outcome %lld",
                            (long long)outcome);
    build->words = build->frame->results;
    build->shares = false;
    return build_value(build, &plan->outcomes.items[outcome]);
}

void record_usage(const ash_run *run) {
    int64_t peak = usage.live_bytes + run->usage.peak_bytes;
    if (peak > usage.peak_bytes) usage.peak_bytes = peak;
    usage.total_buffers += run->usage.total_buffers;
    usage.total_bytes += run->usage.total_bytes;
}

void finish_run(ash_run *run, bool returned) {
    int64_t left = ash_finish(run);
    if (returned) unreleased_buffers += left;
    drop_forgotten();
}

PyObject *allocation_stats(PyObject *module, PyObject *args, PyObject *kwargs) {
    (void)module;
    int reset = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|p", (char *[]){"reset", NULL}, &reset))
        return NULL;
    PyObject *stats = Py_BuildValue(
        "{sLsLsLsLsLsLsLsLsL}", "live_buffers", (long long)usage.live_buffers, "live_bytes",
        (long long)usage.live_bytes, "total_buffers", (long long)usage.total_buffers, "total_bytes",
        (long long)usage.total_bytes, "peak_bytes", (long long)usage.peak_bytes, "cached_bytes",
        (long long)ash_cached_bytes(), "unreleased_buffers", (long long)unreleased_buffers,
        "device_bytes", (long long)ash_device_bytes, "device_cached_bytes",
        (long long)ash_device_cached_bytes);
    if (reset) {
        usage.total_buffers = usage.total_bytes = unreleased_buffers = 0;
        usage.peak_bytes = usage.live_bytes;
    }
    return stats;
}
