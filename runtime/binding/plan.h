/* A signature in the form that calls use. `plan.py` builds it, and has the same kinds. */
#ifndef ANYSHAPE_PLAN_H
#define ANYSHAPE_PLAN_H

typedef enum {
    NODE_ARRAY,           /* detail: the dtype */
    NODE_READ_ONLY_ARRAY, /* likewise */
    NODE_NUMPY_SCALAR,    /* likewise */
    NODE_BOOL,
    NODE_INT,
    NODE_FLOAT,
    NODE_COMPLEX,
    NODE_STATIC, /* detail: the value */
    NODE_TUPLE,
    NODE_LIST,
    NODE_DICT,        /* detail: a tuple of the keys */
    NODE_NAMED_TUPLE, /* detail: an argument's class, or what makes a result from its items */
    NODE_COMPUTED,    /* detail: a function that returns the result */
    NODE_OBJECT,      /* detail: a class, or a function as `runtime/objects.py` has them */
    NODE_ATTRIBUTES,  /* detail: see `read_attributes` */
    NODE_EITHER,      /* the first item that fits, whose number goes in its word */
    NODE_SAME,        /* the object whose box is at its word */
    NODE_CALL,        /* the first item, called on the others. detail: their keywords, if any */
    /* Host calls. The items are an expression and a result, whose words follow the first `word`. */
    NODE_PYTHON,
    NODE_STORE, /* waits at `rank` among the stores, where a later one may replace it.
                 * detail: True if it waits for the end of the call */
    NODE_LOOP,  /* detail: a ufunc. rank: the number of its loop */
    NODE_READER, /* gives what `reader` of `runtime/links.py` stands for */
} node_kind;

/* As `inspect.Parameter` numbers them. */
typedef enum {
    POSITIONAL_ONLY,
    POSITIONAL_OR_KEYWORD,
    VAR_POSITIONAL,
    KEYWORD_ONLY,
    VAR_KEYWORD,
} parameter_kind;

typedef struct node {
    int kind, rank; /* a container with a rank of 1 has a box of its own, at its word */
    Py_ssize_t word; /* where a leaf is among the arguments or the results */
    PyObject *detail;
    Py_ssize_t count;
    struct node *items;
} node;

static inline bool is_array_node(const node *spec) { return spec->kind <= NODE_READ_ONLY_ARRAY; }

static inline bool has_box(const node *spec) {
    return spec->rank == 1 &&
           (spec->kind == NODE_LIST || spec->kind == NODE_DICT || spec->kind == NODE_ATTRIBUTES);
}

typedef struct {
    PyObject *name, *default_value;
    int kind, is_strict;
} parameter;

typedef struct {
    parameter *parameters; /* one for each item of `inputs` */
    bool is_all_positional;
    node inputs, weight_nodes, outcomes, hosts;
    PyObject *weights, *same_value;
    ash_packs *packs; /* NULL unless the weights never change */
    PyObject *borrow; /* None, unless the program takes arrays that are on a GPU */
    ash_word *size_program; /* see `core/sizes.h` */
    ash_word *symbols;
    Py_ssize_t size_program_length, argument_words, result_words, store_words;
    Py_ssize_t lent_arrays, result_arrays;
} call_plan;

/* The plan borrows its objects from `source`. Free it even if this fails. */
bool read_plan(call_plan *plan, PyObject *source);
void free_plan(call_plan *plan);

#endif
