/* The fast path of a call: checks the arguments and writes them as words.
 *
 * It says only whether they fit. `arguments.py` converts those that do not, or explains why. */
#include "binding.h"

#include <string.h>

#include "../core/internal.h"
#include "../core/sizes.h"

bool open_frame(call_frame *frame, const call_plan *plan, bool is_strict) {
    size_t words = plan->argument_words + plan->result_words;
    size_t bytes = words * sizeof(ash_word) + plan->lent_arrays * sizeof(loan);
    frame->overflow = NULL;
    if (bytes > sizeof frame->local && !(frame->overflow = PyMem_Malloc(bytes))) {
        PyErr_NoMemory();
        return false;
    }
    frame->plan = plan;
    frame->is_strict = is_strict;
    frame->arguments = frame->overflow ? frame->overflow : frame->local;
    frame->results = frame->arguments + plan->argument_words;
    frame->loans = (loan *)(frame->arguments + words);
    frame->loan_count = 0;
    frame->venue = frame->locks = NULL;
    frame->run = NULL;
    return true;
}

static void return_loans(call_frame *frame) {
    frame->venue = NULL;
    Py_CLEAR(frame->locks);
    while (frame->loan_count) Py_DECREF((PyObject *)frame->loans[--frame->loan_count].array);
}

void close_frame(call_frame *frame) {
    return_loans(frame);
    if (frame->overflow) PyMem_Free(frame->overflow);
}

/* By kind and size, since C's long and long long are two dtypes to NumPy. */
static bool is_same_dtype(PyArray_Descr *given, PyArray_Descr *wanted) {
    return given == wanted || (given->kind == wanted->kind && PyDataType_ISNUMBER(given) &&
                               PyDataType_ELSIZE(given) == PyDataType_ELSIZE(wanted) &&
                               PyArray_ISNBO(given->byteorder));
}

loan *lend(call_frame *frame, const node *spec, PyObject *value) {
    size_t room = (2 + 2 * spec->rank) * sizeof(ash_word); /* for the view of a device's array */
    loan *lent = frame->run ? malloc(sizeof *lent + room) : &frame->loans[frame->loan_count++];
    if (!lent) return PyErr_NoMemory(), NULL;
    lent->buffer.references = 0;
    lent->buffer.forget = NULL;
    if (frame->run) {
        ash_attach(frame->run, &lent->buffer, 0);
        lent->buffer.forget = forget_loan;
    }
    lent->buffer.host = lent;
    lent->buffer.packs = NULL;
    lent->buffer.dispose = NULL;
    lent->buffer.mirror = NULL;
    lent->borrowed = Py_NewRef(value);
    lent->spec = spec;
    lent->was_scalar = lent->is_weight = lent->is_on_device = lent->is_box = false;
    return lent;
}

static fit read_array(call_frame *frame, const node *spec, PyObject *value, bool is_weight) {
    bool is_array = is_weight ? PyArray_Check(value) : PyArray_CheckExact(value);
    if (!is_array && (spec->rank != 0 || frame->is_strict || !PyArray_CheckAnyScalarExact(value)))
        return frame->plan->borrow == Py_None ? MISFIT : read_device_array(frame, spec, value);
    PyObject *owned = is_array ? Py_NewRef(value) : PyArray_FromScalar(value, NULL);
    if (!owned) return FAILED;
    PyArrayObject *array = (PyArrayObject *)owned;
    bool is_right = PyArray_NDIM(array) == spec->rank &&
                    is_same_dtype(PyArray_DESCR(array), (PyArray_Descr *)spec->detail);
    loan *lent = is_right ? lend(frame, spec, owned) : NULL;
    Py_DECREF(owned);
    if (!lent) return is_right ? FAILED : MISFIT;

    lent->was_scalar = !is_array;
    lent->is_weight = is_weight;
    lent->buffer.data = PyArray_BYTES(array);
    lent->buffer.writable = !is_weight && PyArray_ISWRITEABLE(array);
    lent->buffer.packs = is_weight ? frame->plan->packs : NULL;
    ash_word *view = frame->arguments + spec->word, elements = 1;
    view[0] = (ash_word)&lent->buffer;
    view[1] = (ash_word)PyArray_BYTES(array);
    for (int axis = 0; axis < spec->rank; axis++) {
        ash_word size = PyArray_DIM(array, axis);
        view[2 + axis] = size;
        view[2 + spec->rank + axis] = PyArray_STRIDE(array, axis);
        elements *= size ? size : 1; /* NumPy keeps this product from overflowing */
    }
    return elements <= ASH_MAX_SIZE;
}

static bool read_int(PyObject *value, ash_word *word) {
    if (!PyLong_CheckExact(value)) return false;
    int overflow;
    *word = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

static bool read_real(const call_frame *frame, PyObject *value, double *real) {
    ash_word integer;
    bool is_float64 = Py_TYPE(value) == &PyDoubleArrType_Type;
    if (PyFloat_CheckExact(value) || (!frame->is_strict && is_float64))
        *real = PyFloat_AsDouble(value);
    else if (!frame->is_strict && read_int(value, &integer))
        *real = (double)integer;
    else
        return false;
    return true;
}

static bool read_number(call_frame *frame, const node *spec, PyObject *value) {
    ash_word *words = frame->arguments + spec->word;
    double parts[2] = {0, 0};
    switch (spec->kind) {
    case NODE_BOOL:
        words[0] = value == Py_True;
        return PyBool_Check(value);
    case NODE_INT:
        return read_int(value, words);
    case NODE_FLOAT:
        if (!read_real(frame, value, parts)) return false;
        memcpy(words, parts, sizeof(double));
        return true;
    default:
        if (PyComplex_CheckExact(value)) {
            parts[0] = PyComplex_RealAsDouble(value);
            parts[1] = PyComplex_ImagAsDouble(value);
        } else if (frame->is_strict || !read_real(frame, value, parts)) {
            return false;
        }
        memcpy(words, parts, sizeof parts);
        return true;
    }
}

static fit read_numpy_scalar(call_frame *frame, const node *spec, PyObject *value) {
    if (Py_TYPE(value) != ((PyArray_Descr *)spec->detail)->typeobj) return MISFIT;
    PyArray_ScalarAsCtype(value, frame->arguments + spec->word);
    return FITS;
}

/* Comparing a static value can run Python, which could drop the container's reference. */
fit read_borrowed(call_frame *frame, const node *spec, PyObject *value) {
    if (!value) return PyErr_Occurred() ? FAILED : MISFIT;
    Py_INCREF(value);
    fit outcome = read_value(frame, spec, value);
    Py_DECREF(value);
    return outcome;
}

static fit read_sequence(call_frame *frame, const node *spec, PyObject *value) {
    bool is_list = PyList_CheckExact(value), is_tuple = PyTuple_CheckExact(value);
    bool is_exact = spec->kind == NODE_NAMED_TUPLE ? (PyObject *)Py_TYPE(value) == spec->detail
                    : spec->kind == NODE_LIST      ? is_list
                                                   : is_tuple;
    if (!is_exact && (frame->is_strict || !(is_list || is_tuple))) return MISFIT;
    if (Py_SIZE(value) != spec->count) return MISFIT;
    for (Py_ssize_t i = 0; i < spec->count; i++) {
        PyObject *item = is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i);
        REQUIRE_FIT(read_borrowed(frame, &spec->items[i], item));
    }
    return FITS;
}

/* A function can see the order of the keys, so a strict match includes it. */
static fit match_keys(const call_plan *plan, PyObject *keys, PyObject *dict) {
    PyObject *key;
    Py_ssize_t position = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(keys); i++) {
        if (!PyDict_Next(dict, &position, &key, NULL)) return MISFIT;
        Py_INCREF(key);
        fit outcome = match_constant(PyTuple_GetItem(keys, i), key, plan->same_value);
        Py_DECREF(key);
        REQUIRE_FIT(outcome);
    }
    return FITS;
}

static fit read_dict(call_frame *frame, const node *spec, PyObject *value) {
    if (!PyDict_CheckExact(value) || PyDict_Size(value) != spec->count) return MISFIT;
    if (frame->is_strict) REQUIRE_FIT(match_keys(frame->plan, spec->detail, value));
    for (Py_ssize_t i = 0; i < spec->count; i++) {
        PyObject *key = PyTuple_GetItem(spec->detail, i);
        if (!key) return FAILED;
        REQUIRE_FIT(read_borrowed(frame, &spec->items[i], PyDict_GetItemWithError(value, key)));
    }
    return FITS;
}

fit read_value(call_frame *frame, const node *spec, PyObject *value) {
    if (has_box(spec)) REQUIRE_FIT(read_box(frame, spec, value));
    switch (spec->kind) {
    case NODE_NUMPY_SCALAR: return read_numpy_scalar(frame, spec, value);
    case NODE_OBJECT: return read_object(frame, spec, value);
    case NODE_ATTRIBUTES: return read_attributes(frame, spec, value);
    case NODE_EITHER: return read_either(frame, spec, value);
    case NODE_SAME: return read_same(frame, spec, value);
    case NODE_ARRAY: return read_array(frame, spec, value, false);
    case NODE_BOOL:
    case NODE_INT:
    case NODE_FLOAT:
    case NODE_COMPLEX: return read_number(frame, spec, value);
    case NODE_STATIC: return match_constant(spec->detail, value, frame->plan->same_value);
    case NODE_TUPLE:
    case NODE_LIST:
    case NODE_NAMED_TUPLE: return read_sequence(frame, spec, value);
    case NODE_DICT: return read_dict(frame, spec, value);
    default: return MISFIT;
    }
}

static fit read_strictly(call_frame *frame, const node *spec, PyObject *value, bool is_strict) {
    bool was_strict = frame->is_strict;
    frame->is_strict |= is_strict;
    fit outcome = read_borrowed(frame, spec, value);
    frame->is_strict = was_strict;
    return outcome;
}

static fit read_weights_and_sizes(call_frame *frame) {
    const call_plan *plan = frame->plan;
    for (Py_ssize_t i = 0; i < plan->weight_nodes.count; i++) {
        PyObject *weight = PyTuple_GetItem(plan->weights, i);
        const node *spec = &plan->weight_nodes.items[i];
        if (!weight) return FAILED;
        REQUIRE_FIT(spec->kind == NODE_ARRAY ? read_array(frame, spec, weight, true)
                                             : read_strictly(frame, spec, weight, true));
    }
    ash_word culprit;
    return solve_sizes(plan->size_program, plan->size_program_length, frame->arguments, &culprit);
}

fit read_parameters(call_frame *frame, PyObject *values) {
    const node *inputs = &frame->plan->inputs;
    return_loans(frame);
    for (Py_ssize_t i = 0; i < inputs->count; i++) {
        PyObject *value = PyTuple_GetItem(values, i);
        bool is_strict = frame->plan->parameters[i].is_strict;
        REQUIRE_FIT(read_strictly(frame, &inputs->items[i], value, is_strict));
    }
    return read_weights_and_sizes(frame);
}

static fit read_owned(call_frame *frame, const node *spec, PyObject *value) {
    if (!value) return FAILED;
    fit outcome = read_value(frame, spec, value);
    Py_DECREF(value);
    return outcome;
}

/* What `**kwargs` receives. */
static PyObject *unclaimed_keywords(const call_plan *plan, PyObject *kwargs) {
    PyObject *rest = kwargs ? PyDict_Copy(kwargs) : PyDict_New();
    for (Py_ssize_t i = 0; rest && i < plan->inputs.count; i++) {
        const parameter *each = &plan->parameters[i];
        if (each->kind != POSITIONAL_OR_KEYWORD && each->kind != KEYWORD_ONLY) continue;
        int found = PyDict_Contains(rest, each->name);
        if (found < 0 || (found && PyDict_DelItem(rest, each->name) < 0)) Py_CLEAR(rest);
    }
    return rest;
}

fit read_call(call_frame *frame, PyObject *args, PyObject *kwargs) {
    const call_plan *plan = frame->plan;
    Py_ssize_t given = Py_SIZE(args), used = 0, keywords_left = kwargs ? PyDict_Size(kwargs) : 0;
    if (plan->is_all_positional && given == plan->inputs.count && !keywords_left)
        return read_parameters(frame, args);

    for (Py_ssize_t i = 0; i < plan->inputs.count; i++) {
        const parameter *each = &plan->parameters[i];
        const node *spec = &plan->inputs.items[i];
        if (each->kind == VAR_POSITIONAL) {
            REQUIRE_FIT(read_owned(frame, spec, PyTuple_GetSlice(args, used, given)));
            used = given;
            continue;
        }
        if (each->kind == VAR_KEYWORD) {
            REQUIRE_FIT(read_owned(frame, spec, unclaimed_keywords(plan, kwargs)));
            keywords_left = 0;
            continue;
        }
        PyObject *value = NULL;
        if (keywords_left && each->kind != POSITIONAL_ONLY) {
            value = PyDict_GetItemWithError(kwargs, each->name);
            if (!value && PyErr_Occurred()) return FAILED;
            keywords_left -= value != NULL;
        }
        if (each->kind != KEYWORD_ONLY && used < given) {
            if (value) return MISFIT;
            value = PyTuple_GetItem(args, used++);
        }
        REQUIRE_FIT(read_strictly(frame, spec, value ? value : each->default_value, each->is_strict));
    }
    return used == given && !keywords_left ? read_weights_and_sizes(frame) : MISFIT;
}
