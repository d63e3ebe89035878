/* The part of cuBLASLt that we use. `libcublasLt.so` and the simulator both provide it.
 *
 * The declarations are our own, as in `driver.h`, and the same test compares them. */
#ifndef ANYSHAPE_CUBLASLT_H
#define ANYSHAPE_CUBLASLT_H

#include <stdint.h>

#include "driver.h"

typedef unsigned lt_status;
typedef struct cublasLtContext *lt_handle;
typedef struct lt_operation_st *lt_operation;
typedef struct lt_layout_st *lt_layout;
typedef struct lt_preference_st *lt_preference;

typedef struct {
    uint64_t data[8];
} lt_algorithm;

/* cublasLtMatmulHeuristicResult_t */
typedef struct {
    lt_algorithm algo;
    size_t workspaceSize;
    lt_status state;
    float wavesCount;
    int reserved[4];
} lt_choice;

enum {
    LT_STATUS_SUCCESS = 0,
    LT_STATUS_ALLOC_FAILED = 3,
    LT_STATUS_INVALID_VALUE = 7,
    LT_STATUS_EXECUTION_FAILED = 13,
    LT_STATUS_NOT_SUPPORTED = 15,

    LT_R_32F = 0,
    LT_R_64F = 1,
    LT_R_16F = 2,
    LT_COMPUTE_32F = 68,
    LT_COMPUTE_64F = 70,
    LT_OP_N = 0,
    LT_OP_T = 1,

    LT_MATMUL_DESC_TRANSA = 3,
    LT_MATMUL_DESC_TRANSB = 4,
    LT_MATRIX_LAYOUT_BATCH_COUNT = 5,
    LT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
    LT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
    LT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
    LT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
    LT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
    LT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
    LT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
    LT_MATMUL_PREF_IMPL_MASK = 12,
    LT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
    LT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_16F = 0x100,
    LT_NUMERICAL_IMPL_FLAGS_INPUT_16BF = 0x20000,
    LT_NUMERICAL_IMPL_FLAGS_INPUT_TF32 = 0x40000,
};

/* Our name, the exported symbol, and the parameters. */
#define LT_CALLS(X)                                                                               \
    X(create, cublasLtCreate, (lt_handle *))                                                      \
    X(create_operation, cublasLtMatmulDescCreate,                                                 \
      (lt_operation *, cu_enum compute_type, cu_enum scale_type))                                 \
    X(set_operation, cublasLtMatmulDescSetAttribute,                                              \
      (lt_operation, cu_enum, const void *, size_t))                                              \
    X(destroy_operation, cublasLtMatmulDescDestroy, (lt_operation))                               \
    X(create_layout, cublasLtMatrixLayoutCreate,                                                  \
      (lt_layout *, cu_enum type, uint64_t rows, uint64_t columns, int64_t leading))              \
    X(set_layout, cublasLtMatrixLayoutSetAttribute, (lt_layout, cu_enum, const void *, size_t))   \
    X(destroy_layout, cublasLtMatrixLayoutDestroy, (lt_layout))                                   \
    X(create_preference, cublasLtMatmulPreferenceCreate, (lt_preference *))                       \
    X(set_preference, cublasLtMatmulPreferenceSetAttribute,                                       \
      (lt_preference, cu_enum, const void *, size_t))                                             \
    X(destroy_preference, cublasLtMatmulPreferenceDestroy, (lt_preference))                       \
    X(choose, cublasLtMatmulAlgoGetHeuristic,                                                     \
      (lt_handle, lt_operation, lt_layout a, lt_layout b, lt_layout c, lt_layout d,               \
       lt_preference, int wanted, lt_choice *, int *found))                                       \
    X(multiply, cublasLtMatmul,                                                                   \
      (lt_handle, lt_operation, const void *alpha, const void *a, lt_layout, const void *b,       \
       lt_layout, const void *beta, const void *c, lt_layout, void *d, lt_layout,                 \
       const lt_algorithm *, void *workspace, size_t, cu_stream))

typedef struct {
#define DECLARE(name, symbol, parameters) lt_status(*name) parameters;
    LT_CALLS(DECLARE)
#undef DECLARE
} ash_cublaslt;

extern const ash_cublaslt ash_simulated_cublaslt;

#endif
