/* `Dispatcher`, the base of `jit` functions: picks a compiled variant without running Python. */
#include "binding.h"

typedef struct {
    PyObject_HEAD
    /* NULL, or a tuple of (program, packed assumptions, their source, the errors by which the
     * program says that it does not fit). It is replaced and never changed,
     * so that a call can go on with the one it has. */
    PyObject *variants;
} dispatcher;

static fit try_variant(PyObject *variant, PyObject *args, PyObject *kwargs, PyObject **result) {
    program *candidate = (program *)PyTuple_GetItem(variant, 0);
    if (!candidate->entry) return MISFIT;
    call_frame frame;
    if (!open_frame(&frame, &candidate->plan, true)) return FAILED;
    fit outcome = read_call(&frame, args, kwargs);
    if (outcome == FITS) outcome = assumptions_hold(PyTuple_GetItem(variant, 1));
    if (outcome == FITS) *result = run_program(candidate, &frame);
    close_frame(&frame);
    if (outcome == FITS && !*result && PyErr_ExceptionMatches(PyTuple_GetItem(variant, 3)))
        return PyErr_Clear(), MISFIT;
    return outcome;
}

static PyObject *dispatcher_call(PyObject *self, PyObject *args, PyObject *kwargs) {
    PyObject *variants = Py_XNewRef(((dispatcher *)self)->variants), *result = NULL;
    fit outcome = MISFIT;
    for (Py_ssize_t i = 0; variants && outcome == MISFIT && i < Py_SIZE(variants); i++)
        outcome = try_variant(PyTuple_GetItem(variants, i), args, kwargs, &result);
    Py_XDECREF(variants);
    if (outcome != MISFIT) return result;
    PyObject *keywords = kwargs ? PyDict_Copy(kwargs) : PyDict_New();
    /* It is called from here, so that a warning finds no frame of ours below its caller's. */
    PyObject *found = keywords ? call_method(self, "_miss", Py_BuildValue("ON", args, keywords)) : NULL;
    result = found ? PyObject_Call(found, args, kwargs) : NULL;
    Py_XDECREF(found);
    return result;
}

static void set_variants(PyObject *self, PyObject *variants) {
    PyObject *old = ((dispatcher *)self)->variants;
    ((dispatcher *)self)->variants = variants;
    Py_XDECREF(old);
}

static PyObject *add_variant(PyObject *self, PyObject *args) {
    PyObject *executable, *assumptions, *misfits = NULL;
    if (!PyArg_ParseTuple(args, "O!O!|O", program_type, &executable, &PyTuple_Type, &assumptions,
                          &misfits))
        return NULL;
    PyObject *added =
        Py_BuildValue("((ONOO))", executable, pack_assumptions(assumptions), assumptions,
                      misfits ?: Py_None);
    if (!added) return NULL;
    PyObject *old = Py_XNewRef(((dispatcher *)self)->variants);
    PyObject *variants = old ? PySequence_Concat(old, added) : Py_NewRef(added);
    if (variants) set_variants(self, variants);
    Py_XDECREF(old);
    Py_DECREF(added);
    return variants ? Py_NewRef(Py_None) : NULL;
}

static PyObject *clear_variants(PyObject *self, PyObject *unused) {
    (void)unused;
    set_variants(self, NULL);
    return Py_NewRef(Py_None);
}

static int dispatcher_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((dispatcher *)self)->variants);
    Py_VISIT((PyObject *)Py_TYPE(self));
    return 0;
}

static int dispatcher_clear(PyObject *self) {
    set_variants(self, NULL);
    return 0;
}

static void dispatcher_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    dispatcher_clear(self);
    PyObject_GC_Del(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef methods[] = {
    {"_add_variant", add_variant, METH_VARARGS, NULL},
    {"_clear_variants", clear_variants, METH_NOARGS, NULL},
    {0},
};

PyType_Spec dispatcher_spec = {
    .name = "anyshape.runtime._native.Dispatcher",
    .basicsize = sizeof(dispatcher),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                             {Py_tp_call, dispatcher_call},
                             {Py_tp_methods, methods},
                             {Py_tp_traverse, dispatcher_traverse},
                             {Py_tp_clear, dispatcher_clear},
                             {Py_tp_dealloc, dispatcher_dealloc},
                             {0}},
};
