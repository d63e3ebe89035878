/* The tables that `anyshape export-c` writes for a program, and what the runtime does with them. */
#ifndef ANYSHAPE_PROGRAM_H
#define ANYSHAPE_PROGRAM_H

#include <stddef.h>

#include "../core/core.h"
#include "anyshape.h"

#define SCALAR_RANK (-1)

/* An array or a scalar among the arguments or the results. */
typedef struct {
    const char *name, *spec; /* for messages */
    anyshape_dtype dtype;
    int rank;
    ash_word word;
    size_t offset; /* of a result, in the program's result struct */
    bool is_read_only;
    const char *constant; /* the bytes of a result that was known when compiling, or NULL */
} leaf;

typedef struct {
    const leaf *items;
    int count;
} leaves;

/* A `message` has the fields of `failures.Site`. `place` follows it as it is. */
typedef struct {
    const char *type, *message, *place;
} site;

/* How every result struct starts. */
typedef struct {
    anyshape_memory *memory;
    int outcome;
} result_head;

typedef struct {
    int export_version, abi_version;
    const char *name, *target;
    const char *const *features; /* ends with NULL */

    const char *code; /* the artifact's library */
    size_t code_bytes;
    _Atomic(ash_main) *entry; /* NULL until the first call loads it */

    leaves inputs; /* the arguments, then the weights */
    int weight_count;
    ash_packs *packs;
    const ash_word *size_program; /* see `plan.py` */
    ash_word size_program_length, argument_words, result_words;

    const leaves *outcomes;
    size_t result_bytes;
    const site *sites;
    ash_word site_count;
} program;

/* `values` has the address of each input: an anyshape_array, or a scalar of the leaf's dtype. */
ANYSHAPE_API anyshape_status anyshape_invoke(const program *self, const void *const *values,
                                             void *result, anyshape_error *error);
ANYSHAPE_API void anyshape_dispose(const program *self, void *result);

#endif
