/* `Program`, the base of `Executable`: a loaded library that can be called. */
#include "binding.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

PyTypeObject *program_type;

PyObject *call_method(PyObject *self, const char *name, PyObject *args) {
    /* Interned, or each call would leave one more copy of the name in the type's cache. */
    PyObject *interned = args ? PyUnicode_InternFromString(name) : NULL;
    PyObject *method = interned ? PyObject_GetAttr(self, interned) : NULL;
    PyObject *result = method ? PyObject_CallObject(method, args) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(interned);
    Py_XDECREF(args);
    return result;
}

bool check_signals(void *context) {
    /* Only the main thread runs handlers, so the others need not queue for the GIL. */
    if (syscall(SYS_gettid) != getpid()) return false;
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    bool has_raised = PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return has_raised;
}

/* Takes the reference to `error`, which is NULL if making it raised. */
static PyObject *raise_error(PyObject *error) {
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

static PyObject *raise_failure(program *self, const ash_run *run) {
    PyObject *values = tuple_of_words(run->values, run->value_count);
    if (!values) return NULL;
    PyObject *args = Py_BuildValue("iLN", (int)run->status, (long long)run->site, values);
    return raise_error(call_method((PyObject *)self, "_failure", args));
}

PyObject *conclude_run(program *self, call_frame *frame, ash_run *run, ash_word *stores) {
    ash_status status = run->status;
    record_usage(run);
    builder build;
    PyObject *result = NULL;
    if (open_builder(&build, frame, run)) {
        if ((!stores || make_stores(&build, stores, true)) && status == ASH_OK)
            result = build_result(&build);
        close_builder(&build);
    }
    finish_run(run, result != NULL);
    return status == ASH_OK || PyErr_Occurred() ? result : raise_failure(self, run);
}

PyObject *run_program(program *self, call_frame *frame) {
    if (self->gpu) return run_on_gpu(self, frame);
    if (frame->locks && !acquire_locks(frame)) return NULL;
    ash_run run;
    frame->results[0] = 0;
    host_context context = {PyEval_SaveThread(), self, frame, NULL};
    ash_execute(&run, self->entry, frame->arguments, frame->results, check_signals, &context);
    PyEval_RestoreThread(context.thread);
    if (frame->locks) release_locks(frame);
    PyObject *result = conclude_run(self, frame, &run, context.stores);
    if (context.stores) free(context.stores);
    return result;
}

static PyObject *convert_arguments(PyObject *self, PyObject *args, PyObject *kwargs) {
    return call_method(self, "_convert", PyTuple_Pack(2, args, kwargs ? kwargs : Py_None));
}

static fit read_or_convert(PyObject *self, call_frame *frame, PyObject *args, PyObject *kwargs) {
    fit outcome = read_call(frame, args, kwargs);
    if (outcome != MISFIT) return outcome;
    PyObject *converted = convert_arguments(self, args, kwargs);
    outcome = converted ? read_parameters(frame, converted) : FAILED;
    Py_XDECREF(converted);
    return outcome;
}

static PyObject *program_call(PyObject *object, PyObject *args, PyObject *kwargs) {
    program *self = (program *)object;
    if (!self->entry) {
        PyObject *converted = convert_arguments(object, args, kwargs); /* raises the reason */
        if (!converted) return NULL;
        Py_DECREF(converted);
        return PyErr_Format(PyExc_RuntimeError, "this program has no code loaded");
    }
    call_frame frame;
    if (!open_frame(&frame, &self->plan, false)) return NULL;
    fit outcome = read_or_convert(object, &frame, args, kwargs);
    if (outcome == MISFIT)
        raise_error(call_method(object, "_mismatch", PyTuple_Pack(2, args, kwargs ?: Py_None)));
    PyObject *result = outcome == FITS ? run_program(self, &frame) : NULL;
    close_frame(&frame);
    return result;
}

static PyObject *program_profile(PyObject *self, PyObject *given) {
    Py_buffer timings;
    PyObject *args, *kwargs;
    if (!PyArg_ParseTuple(given, "w*O!O!", &timings, &PyTuple_Type, &args, &PyDict_Type, &kwargs))
        return NULL;
    ash_profile profile = {.timings = timings.buf};
    profile.kernels = timings.len / sizeof *profile.timings - 1;
    ash_next_profile = profile.kernels < 0 ? NULL : &profile;
    PyObject *result = program_call(self, args, PyDict_Size(kwargs) ? kwargs : NULL);
    ash_next_profile = NULL;
    PyBuffer_Release(&timings);
    return result;
}

static PyObject *program_accepts(PyObject *self, PyObject *given) {
    PyObject *args, *kwargs;
    call_frame frame;
    if (!PyArg_ParseTuple(given, "O!O!", &PyTuple_Type, &args, &PyDict_Type, &kwargs) ||
        !open_frame(&frame, &((program *)self)->plan, false))
        return NULL;
    fit outcome = read_or_convert(self, &frame, args, kwargs);
    close_frame(&frame);
    return outcome == FAILED ? NULL : PyBool_FromLong(outcome);
}

static PyMethodDef program_methods[] = {
    {"_accepts", program_accepts, METH_VARARGS, NULL},
    {"_profile", program_profile, METH_VARARGS, NULL},
    {0},
};

static int program_init(PyObject *object, PyObject *args, PyObject *kwargs) {
    (void)kwargs;
    program *self = (program *)object;
    PyObject *library, *source;
    const char *gpu = "";
    int uses_graphs = false;
    PyObject *paths = NULL;
    if (!PyArg_ParseTuple(args, "OO!|spS", &library, &PyTuple_Type, &source, &gpu, &uses_graphs,
                          &paths))
        return -1;
    if (self->source) { /* another thread may be running its code */
        PyErr_SetString(PyExc_RuntimeError, "a program cannot be initialised twice");
        return -1;
    }
    void *handle = PyCapsule_GetPointer(library, LIBRARY_CAPSULE);
    if (!handle) return -1;
    self->library = Py_NewRef(library);
    self->source = Py_NewRef(source);
    if (!read_plan(&self->plan, source)) return -1;
    if (*gpu && !(self->gpu = ash_new_gpu_program(handle, gpu, self->plan.weight_nodes.count))) {
        raise_complaint();
        return -1;
    }
    if (self->gpu) self->gpu->uses_graphs = uses_graphs;
    if (self->gpu && paths && PyBytes_Size(paths))
        self->gpu->cublaslt_paths = PyBytes_AsString(self->cublaslt_paths = Py_NewRef(paths));
    self->entry = (ash_main)dlsym(handle, "ash_main");
    return 0;
}

static int program_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((program *)self)->source);
    Py_VISIT((PyObject *)Py_TYPE(self));
    return 0;
}

static int program_clear(PyObject *object) {
    program *self = (program *)object;
    ash_gpu_program *gpu = self->gpu;
    self->entry = NULL;
    self->gpu = NULL;
    if (gpu) {
        PyThreadState *thread = PyEval_SaveThread();
        ash_free_gpu_program(gpu);
        PyEval_RestoreThread(thread);
    }
    free_plan(&self->plan);
    Py_CLEAR(self->source);
    Py_CLEAR(self->library);
    Py_CLEAR(self->cublaslt_paths);
    return 0;
}

static void program_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    program_clear(self);
    PyObject_GC_Del(self);
    Py_DECREF((PyObject *)type);
}

PyType_Spec program_spec = {
    .name = "anyshape.runtime._native.Program",
    .basicsize = sizeof(program),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                             {Py_tp_init, program_init},
                             {Py_tp_call, program_call},
                             {Py_tp_methods, program_methods},
                             {Py_tp_traverse, program_traverse},
                             {Py_tp_clear, program_clear},
                             {Py_tp_dealloc, program_dealloc},
                             {0}},
};
