/* What the files of the Python binding share. Everything here needs the GIL. */
#ifndef ANYSHAPE_BINDING_H
#define ANYSHAPE_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL anyshape_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../device/device.h"
#include "plan.h"

#define LIBRARY_CAPSULE "anyshape.library"

/* The answer to whether arguments fit. Only FAILED leaves an exception set. */
typedef enum { FAILED = -1, MISFIT = 0, FITS = 1 } fit;

#define REQUIRE_FIT(expression)                \
    do {                                       \
        fit outcome_ = (expression);           \
        if (outcome_ != FITS) return outcome_; \
    } while (0)

/* A Python object reaches compiled code in a box: an array of this many words, which are its address
 * and those of its parts. */
#define BOX_WORDS 3

/* An array or an object that Python lends to a call. */
typedef struct {
    ash_buffer buffer;
    union { /* a strong reference, so that it outlives changes to its container */
        PyArrayObject *array;
        PyObject *borrowed; /* the object, or for an array on a device what `borrow` returned */
    };
    const node *spec;
    bool was_scalar, is_weight, is_on_device, is_box;
    union {
        ash_word box[BOX_WORDS];
        const ash_word *view; /* of an array on a device, as it was lent */
    };
} loan;

/* The memory of one call. */
typedef struct {
    const call_plan *plan;
    bool is_strict; /* convert nothing: `jit` compiles another variant instead */
    ash_word *arguments, *results;
    loan *loans;
    Py_ssize_t loan_count;
    PyObject *venue; /* the `Venue` of the last loan that is on a device, or NULL */
    PyObject *locks; /* NULL, or a list of those that the compiled code runs under */
    ash_run *run;    /* set if the values come from a host call, so that their loans are the run's */
    void *overflow; /* holds the above when `local` is too small */
    ash_word local[512];
} call_frame;

/* arguments.c */
bool open_frame(call_frame *frame, const call_plan *plan, bool is_strict);
void close_frame(call_frame *frame);
fit read_call(call_frame *frame, PyObject *args, PyObject *kwargs);
fit read_parameters(call_frame *frame, PyObject *values); /* one value for each parameter */
fit read_value(call_frame *frame, const node *spec, PyObject *value);
fit read_borrowed(call_frame *frame, const node *spec, PyObject *value); /* which may be NULL */
loan *lend(call_frame *frame, const node *spec, PyObject *value);

/* library_memory.c */
ash_status allocate_in_library(void *venue, size_t bytes, ash_buffer **buffer); /* takes the GIL */
PyObject *holder_in_library(const ash_buffer *buffer); /* borrowed; NULL for any other memory */

/* objects.c */
fit read_box(call_frame *frame, const node *spec, PyObject *value);
fit read_object(call_frame *frame, const node *spec, PyObject *value);
fit read_attributes(call_frame *frame, const node *spec, PyObject *value);
fit read_either(call_frame *frame, const node *spec, PyObject *value);
fit read_same(call_frame *frame, const node *spec, PyObject *value);
bool acquire_locks(const call_frame *frame);
void release_locks(const call_frame *frame);

/* sharing.c: memory that both a run and Python have */
void forget_loan(ash_buffer *buffer);
void forget_memory(ash_buffer *buffer);
void drop_forgotten(void);

/* results.c */
extern PyType_Spec memory_spec;
extern PyTypeObject *memory_type;
PyObject *new_memory(ash_buffer *buffer); /* takes over a buffer that no call has */
ash_buffer *buffer_in_memory(PyObject *object); /* NULL for any other object */

bool is_on_device(const ash_buffer *buffer);

/* An array that has been made, to which a later one may be identical. */
typedef struct {
    const node *spec;
    const ash_word *view;
    PyObject *array;
    PyObject *owner; /* held for later views, since a library may have copied this one */
} made_array;

typedef struct {
    call_frame *frame;
    ash_run *run;
    const ash_word *words;
    bool shares; /* the run goes on using the arrays */
    made_array *made, local[16];
    Py_ssize_t made_count;
    PyObject *adopted; /* NULL, or the dict that `Venue.make_result` keeps between results */
    PyObject *reader;  /* NULL until a NODE_READER is built */
} builder;

bool open_builder(builder *build, call_frame *frame, ash_run *run);
void close_builder(builder *build);
PyObject *build_value(builder *build, const node *spec);
PyObject *build_result(builder *build);
void finish_run(ash_run *run, bool returned);
void record_usage(const ash_run *run);
PyObject *allocation_stats(PyObject *module, PyObject *args, PyObject *kwargs);

/* program.c */
typedef struct {
    PyObject_HEAD
    PyObject *library;
    PyObject *source; /* the plan as Python gave it, which owns all that `plan` points to */
    ash_main entry;   /* NULL unless the program can run */
    PyObject *cublaslt_paths;
    ash_gpu_program *gpu; /* NULL for the CPU */
    call_plan plan;
} program;

extern PyType_Spec program_spec;
extern PyTypeObject *program_type;
PyObject *run_program(program *self, call_frame *frame);
bool check_signals(void *saved_thread);
/* Returns, or raises. `stores` may be NULL. */
PyObject *conclude_run(program *self, call_frame *frame, ash_run *run, ash_word *stores);

/* Takes the reference to `args`, which is NULL if making it raised. */
PyObject *call_method(PyObject *self, const char *name, PyObject *args);

/* hosts.c */
typedef struct {
    PyThreadState *thread; /* first, as `check_signals` takes it */
    program *owner;
    call_frame *frame;
    ash_word *stores; /* NULL until there is one */
} host_context;

void call_host(ash_call *call, ash_word number, ash_word *words);
bool run_python(ash_call *call, ash_word number, ash_word *words); /* false if it has raised */
ash_word find_symbol(ash_call *call, ash_word number);
bool make_stores(builder *build, ash_word *stores, bool has_ended);

/* gpu_hosts.c: needs no GIL */
void call_host_from_gpu(ash_call *call, ash_word number, ash_word *words, ash_word reach);
void place_stores(ash_call *call); /* comes before `make_stores` */

/* loops.c: needs no GIL */
void run_ufunc_loop(ash_call *call, const node *host, ash_word *words);

/* gpu.c */
PyObject *raise_complaint(void);
fit read_device_array(call_frame *frame, const node *spec, PyObject *value);
PyObject *run_on_gpu(program *self, call_frame *frame);
PyObject *upload(PyObject *module, PyObject *args);
PyObject *download(PyObject *module, PyObject *args);
PyObject *share_with_stream(PyObject *module, PyObject *args);
PyObject *device_activity(PyObject *module, PyObject *unused);
PyObject *release_device_memory(PyObject *module, PyObject *unused);

/* dlpack.c */
bool read_capsule(PyObject *capsule, const node *spec, ash_word *view, bool *is_read_only);
PyObject *tuple_of_words(const ash_word *words, ash_word count);
PyObject *describe_capsule(PyObject *module, PyObject *capsule);
PyObject *make_capsule(PyObject *module, PyObject *args);

/* dispatcher.c */
extern PyType_Spec dispatcher_spec;

/* assumptions.c */
extern PyObject *missing_sentinel;
/* Compares the common types as `same_value` of `constants.py` does, and calls that for the others.
 * If it is NULL, those match only themselves. */
fit match_constant(PyObject *wanted, PyObject *given, PyObject *same_value);
PyObject *pack_assumptions(PyObject *source); /* valid for as long as that tuple lives */
fit assumptions_hold(PyObject *packed);
PyObject *all_hold(PyObject *module, PyObject *assumptions);

#endif
