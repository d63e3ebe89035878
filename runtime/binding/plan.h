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
    int kind, rank;
    Py_ssize_t word; /* where a leaf is among the arguments or the results */
    PyObject *detail;
    Py_ssize_t count;
    struct node *items;
} node;

typedef struct {
    PyObject *name, *default_value;
    int kind;
} parameter;

typedef struct {
    parameter *parameters; /* one for each item of `inputs` */
    bool is_all_positional;
    node inputs, weight_nodes, outcomes;
    PyObject *weights, *same_value;
    ash_packs *packs; /* NULL unless the weights never change */
    PyObject *borrow; /* None, unless the program takes arrays that are on a GPU */
    ash_word *size_program; /* see `core/sizes.h` */
    Py_ssize_t size_program_length, argument_words, result_words, lent_arrays;
} call_plan;

/* The plan borrows its objects from `source`. Free it even if this fails. */
bool read_plan(call_plan *plan, PyObject *source);
void free_plan(call_plan *plan);

#endif
