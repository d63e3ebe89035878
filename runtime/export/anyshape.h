/* The types that every exported program uses. Link with -lanyshape. */
#ifndef ANYSHAPE_H
#define ANYSHAPE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises when a struct here or in `program.h` changes. A call refuses a program of another one. */
#define ANYSHAPE_EXPORT_VERSION 2
#define ANYSHAPE_MAX_RANK 32
#define ANYSHAPE_API __attribute__((visibility("default")))

typedef enum {
    ANYSHAPE_BOOL, /* one byte, 0 or 1 */
    ANYSHAPE_I8,
    ANYSHAPE_I16,
    ANYSHAPE_I32,
    ANYSHAPE_I64,
    ANYSHAPE_U8,
    ANYSHAPE_U16,
    ANYSHAPE_U32,
    ANYSHAPE_U64,
    ANYSHAPE_F16,
    ANYSHAPE_F32,
    ANYSHAPE_F64,
    ANYSHAPE_C64,
    ANYSHAPE_C128
} anyshape_dtype;

typedef struct {
    float real, imag;
} anyshape_c64;

typedef struct {
    double real, imag;
} anyshape_c128;

/* Describes memory, and does not own it. Element (i, j) is at
 * (char *)data + i * strides[0] + j * strides[1]. */
typedef struct {
    void *data;
    anyshape_dtype dtype;
    int rank;
    bool writable;
    int64_t shape[ANYSHAPE_MAX_RANK];
    int64_t strides[ANYSHAPE_MAX_RANK]; /* in bytes; any may be 0 or negative */
} anyshape_array;

typedef enum {
    ANYSHAPE_OK,
    ANYSHAPE_BAD_ARGUMENT,  /* an argument does not fit the signature; nothing ran */
    ANYSHAPE_RAISED,        /* the function raised, as it would have in Python */
    ANYSHAPE_OUT_OF_MEMORY, /* an array could not be allocated */
    ANYSHAPE_CANNOT_RUN     /* the processor, the runtime or ANYSHAPE_THREADS does not suit */
} anyshape_status;

/* Both strings end with a NUL, and are cut if they are too long. */
typedef struct {
    char type[64]; /* the class that Python would raise, such as "IndexError" */
    char message[1024];
} anyshape_error;

/* What a call allocated for its results. */
typedef struct anyshape_memory anyshape_memory;

/* A read-only array over `data`, dense and in C order. Set `writable` to let a call write to it. */
ANYSHAPE_API anyshape_array anyshape_dense(anyshape_dtype dtype, const void *data, int rank,
                                           const int64_t *shape);

/* Copies the elements to `target`, dense and in C order. The two must not overlap. */
ANYSHAPE_API void anyshape_copy_out(const anyshape_array *array, void *target);

#ifdef __cplusplus
}
#endif

#endif
