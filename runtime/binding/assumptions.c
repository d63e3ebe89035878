/* Checks that what a trace read is still so: see `assumptions.py`. */
#include "binding.h"

#include <math.h>
#include <string.h>

PyObject *missing_sentinel;

enum { PROBE_ENTRY, PROBE_CALL, PROBE_ITEMS, PROBE_FIELD };

/* Its references are borrowed from the tuple that it was read from. */
typedef struct {
    long probe;
    PyObject *holder, *key, *expected;
    descrgetfunc get; /* of a field */
} assumption;

fit match_constant(PyObject *wanted, PyObject *given, PyObject *same_value) {
    if (wanted == given) return FITS;
    if (wanted == Py_None || PyBool_Check(wanted) || PyType_Check(wanted)) return MISFIT;
    bool is_same_type = Py_TYPE(wanted) == Py_TYPE(given);
    if (PyLong_CheckExact(wanted) || PyUnicode_CheckExact(wanted) || PyBytes_CheckExact(wanted))
        return is_same_type ? PyObject_RichCompareBool(wanted, given, Py_EQ) : MISFIT;
    if (PyFloat_CheckExact(wanted)) {
        if (!is_same_type) return MISFIT;
        double a = PyFloat_AsDouble(wanted), b = PyFloat_AsDouble(given);
        return isnan(a) ? isnan(b) != 0 : memcmp(&a, &b, sizeof a) == 0;
    }
    if (PyTuple_CheckExact(wanted)) {
        if (!is_same_type || Py_SIZE(wanted) != Py_SIZE(given)) return MISFIT;
        for (Py_ssize_t i = 0; i < Py_SIZE(wanted); i++)
            REQUIRE_FIT(
                match_constant(PyTuple_GetItem(wanted, i), PyTuple_GetItem(given, i), same_value));
        return FITS;
    }
    if (!same_value) return MISFIT;
    PyObject *verdict = PyObject_CallFunctionObjArgs(same_value, wanted, given, NULL);
    if (!verdict) return FAILED;
    fit outcome = PyObject_IsTrue(verdict);
    Py_DECREF(verdict);
    return outcome;
}

/* Takes the reference to `found`, which is NULL if there is none or reading it raised. */
static fit match_found(PyObject *expected, PyObject *found) {
    if (!found) {
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
        PyErr_Clear();
        return expected == missing_sentinel;
    }
    fit outcome = found == expected ? FITS : match_constant(expected, found, NULL);
    Py_DECREF(found);
    return outcome;
}

static PyObject *entry_of(PyObject *holder, PyObject *key) {
    if (PyDict_Check(holder)) return Py_XNewRef(PyDict_GetItemWithError(holder, key));
    return PySequence_Contains(holder, key) > 0 ? PyObject_GetItem(holder, key) : NULL;
}

static fit has_items(PyObject *holder, PyObject *items) {
    Py_ssize_t count = PyTuple_Size(items);
    if (count < 0) return FAILED;
    if (PyList_Check(holder)) {
        if (Py_SIZE(holder) != count) return MISFIT;
        for (Py_ssize_t i = 0; i < count; i++)
            REQUIRE_FIT(match_constant(PyTuple_GetItem(items, i), PyList_GetItem(holder, i), NULL));
        return FITS;
    }
    if (!PyDict_Check(holder) || 2 * PyDict_Size(holder) != count) return MISFIT;
    PyObject *key, *value;
    for (Py_ssize_t i = 0, position = 0; PyDict_Next(holder, &position, &key, &value); i += 2) {
        REQUIRE_FIT(match_constant(PyTuple_GetItem(items, i), key, NULL));
        REQUIRE_FIT(match_constant(PyTuple_GetItem(items, i + 1), value, NULL));
    }
    return FITS;
}

static fit holds(const assumption *each) {
    PyObject *holder = each->holder, *key = each->key;
    switch (each->probe) {
    case PROBE_ENTRY: return match_found(each->expected, entry_of(holder, key));
    case PROBE_CALL: return match_found(each->expected, PyObject_Call(holder, key, NULL));
    case PROBE_FIELD: return match_found(each->expected, each->get(holder, key, NULL));
    default: return has_items(holder, each->expected);
    }
}

static bool read_assumption(PyObject *source, assumption *each) {
    bool is_valid = PyTuple_Check(source) && PyArg_ParseTuple(source, "lOOO", &each->probe,
                                                              &each->holder, &each->key,
                                                              &each->expected);
    if (is_valid && each->probe == PROBE_FIELD)
        is_valid = (each->get = (descrgetfunc)PyType_GetSlot(Py_TYPE(each->holder), Py_tp_descr_get));
    if (is_valid && each->probe == PROBE_CALL) is_valid = PyTuple_Check(each->key);
    if (!is_valid) PyErr_SetString(PyExc_TypeError, "this is not an assumption");
    return is_valid;
}

PyObject *pack_assumptions(PyObject *source) {
    Py_ssize_t count = PyTuple_Size(source);
    if (count < 0) return NULL;
    PyObject *packed = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(assumption));
    for (Py_ssize_t i = 0; packed && i < count; i++)
        if (!read_assumption(PyTuple_GetItem(source, i), (assumption *)PyBytes_AsString(packed) + i))
            Py_CLEAR(packed);
    return packed;
}

fit assumptions_hold(PyObject *packed) {
    const assumption *all = (const assumption *)PyBytes_AsString(packed);
    for (size_t i = 0; i < (size_t)Py_SIZE(packed) / sizeof *all; i++) REQUIRE_FIT(holds(&all[i]));
    return FITS;
}

PyObject *all_hold(PyObject *module, PyObject *source) {
    (void)module;
    PyObject *packed = pack_assumptions(source);
    fit outcome = packed ? assumptions_hold(packed) : FAILED;
    Py_XDECREF(packed);
    return outcome == FAILED ? NULL : PyBool_FromLong(outcome);
}
