/* A stand-in for cuBLASLt, over the simulator's streams and memory.
 *
 * It refuses what `cublasLt.h` forbids, and takes the liberties that it allows: unless the
 * preference rules them out, factors are cut to TF32 and partial sums are kept in the result's
 * type. An algorithm needs a workspace, and all the alignment that was promised. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../device/cublaslt.h"
#include "simulator.h"

#define WORKSPACE_BYTES 1024
#define MOST_MATRICES 65535 /* a real grid's limit, so that there is something to refuse */

struct lt_operation_st {
    cu_enum compute_type;
    int32_t transposes[2];
};

struct lt_layout_st {
    cu_enum type;
    int32_t count;
    int64_t rows, columns, leading, offset;
};

struct lt_preference_st {
    uint64_t workspace, implementations;
    uint32_t schemes, alignments[4];
};

typedef struct {
    char *data;
    int64_t itemsize, rows, columns, row_step, column_step, stack_step;
} operand;

typedef struct {
    operand a, b, d;
    int64_t count, cuts_factors, rounds_sums;
    cu_address workspace;
} product;

static operand operand_of(const void *data, lt_layout layout, int32_t transpose) {
    int64_t size = layout->type == LT_R_16F ? 2 : layout->type == LT_R_32F ? 4 : 8;
    int64_t across = layout->leading * size, stack = layout->offset * size;
    if (transpose == LT_OP_T)
        return (operand){(char *)data, size, layout->columns, layout->rows, across, size, stack};
    return (operand){(char *)data, size, layout->rows, layout->columns, size, across, stack};
}

static char *element(const operand *of, int64_t matrix, int64_t row, int64_t column) {
    return of->data + matrix * of->stack_step + row * of->row_step + column * of->column_step;
}

static double load(const char *place, int64_t itemsize, bool is_cut) {
    if (itemsize == 8) return *(double *)place;
    if (itemsize == 2) return sim_from_half(*(uint16_t *)place);
    union {
        uint32_t bits;
        float value;
    } single = {*(uint32_t *)place & (is_cut ? ~0x1fffu : ~0u)};
    return single.value;
}

/* To the nearest, and to the even one of two. Infinity stands where 65536 would. */
static uint16_t to_half(float value) {
    float magnitude = __builtin_fabsf(value);
    if (magnitude != magnitude) return 0x7e00;
    uint16_t below = 0;
    for (uint16_t bit = 0x4000; bit; bit /= 2)
        if ((below | bit) < 0x7c00 && sim_from_half(below | bit) <= magnitude) below |= bit;
    float above = below == 0x7bff ? 65536 : sim_from_half(below + 1);
    float middle = (sim_from_half(below) + above) / 2;
    below += magnitude > middle || (magnitude == middle && below % 2);
    return below | (__builtin_signbit(value) ? 0x8000 : 0);
}

static void compute(const product *job, int64_t matrix, int64_t row, int64_t column) {
    int64_t itemsize = job->a.itemsize, size = job->d.itemsize;
    double sum = 0;
    for (int64_t k = 0; k < job->a.columns; k++) {
        sum += load(element(&job->a, matrix, row, k), itemsize, job->cuts_factors) *
               load(element(&job->b, matrix, k, column), itemsize, job->cuts_factors);
        if (itemsize < 8) sum = (float)sum;
        if (size == 2 && job->rounds_sums && k % 8 == 0) sum = sim_from_half(to_half(sum));
    }
    char *place = element(&job->d, matrix, row, column);
    if (size == 8) *(double *)place = sum;
    if (size == 4) *(float *)place = sum;
    if (size == 2) *(uint16_t *)place = to_half(sum);
}

static bool is_in_use(const operand *of, int64_t count) {
    char *last = element(of, count - 1, of->rows - 1, of->columns - 1);
    return sim_is_in_use((cu_address)of->data, last + of->itemsize - of->data);
}

static bool run_product(const ash_word *parameters, char *fault) {
    product job;
    memcpy(&job, parameters, sizeof job);
    if (!is_in_use(&job.a, job.count) || !is_in_use(&job.b, job.count) ||
        !is_in_use(&job.d, job.count) || !sim_is_in_use(job.workspace, WORKSPACE_BYTES))
        return snprintf(fault, FAULT_BYTES, "an operand is not within a buffer"), false;
    sim_expose(0, true);
    memset((void *)job.workspace, 0xff, WORKSPACE_BYTES);
    for (int64_t matrix = 0; matrix < job.count; matrix++)
        for (int64_t column = 0; column < job.d.columns; column++)
            for (int64_t row = 0; row < job.d.rows; row++) compute(&job, matrix, row, column);
    sim_expose(0, false);
    return true;
}

#define DEFINE(name, ...) static lt_status do_##name(__VA_ARGS__)
#define CREATE(made, ...)                                                 \
    (!(*made = malloc(sizeof **made)) ? LT_STATUS_ALLOC_FAILED            \
                                      : (**made = (__typeof__(**made)){__VA_ARGS__}, 0))
#define SET(field) \
    (bytes == sizeof(field) ? (memcpy(&(field), value, bytes), 0) : LT_STATUS_INVALID_VALUE)

DEFINE(create, lt_handle *handle) { return *handle = (lt_handle)&ash_simulated_cublaslt, 0; }
DEFINE(destroy_operation, lt_operation old) { return free(old), 0; }
DEFINE(destroy_layout, lt_layout old) { return free(old), 0; }
DEFINE(destroy_preference, lt_preference old) { return free(old), 0; }

DEFINE(create_operation, lt_operation *made, cu_enum compute_type, cu_enum scale_type) {
    if (scale_type != (compute_type == LT_COMPUTE_64F ? LT_R_64F : LT_R_32F))
        return LT_STATUS_INVALID_VALUE;
    return CREATE(made, compute_type, {LT_OP_N, LT_OP_N});
}

DEFINE(create_layout, lt_layout *made, cu_enum type, uint64_t rows, uint64_t columns,
       int64_t leading) {
    return CREATE(made, type, 1, rows, columns, leading, 0);
}

DEFINE(create_preference, lt_preference *made) {
    return CREATE(made, 0, -1, 7, {256, 256, 256, 256});
}

DEFINE(set_operation, lt_operation self, cu_enum name, const void *value, size_t bytes) {
    if (name == LT_MATMUL_DESC_TRANSA) return SET(self->transposes[0]);
    return name == LT_MATMUL_DESC_TRANSB ? SET(self->transposes[1]) : LT_STATUS_INVALID_VALUE;
}

DEFINE(set_layout, lt_layout self, cu_enum name, const void *value, size_t bytes) {
    if (name == LT_MATRIX_LAYOUT_BATCH_COUNT) return SET(self->count);
    if (name == LT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return SET(self->offset);
    return LT_STATUS_INVALID_VALUE;
}

DEFINE(set_preference, lt_preference self, cu_enum name, const void *value, size_t bytes) {
    if (name == LT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return SET(self->workspace);
    if (name == LT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return SET(self->schemes);
    if (name == LT_MATMUL_PREF_IMPL_MASK) return SET(self->implementations);
    cu_enum which = name - LT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    return which < 4 ? SET(self->alignments[which]) : LT_STATUS_INVALID_VALUE;
}

static lt_status check(lt_operation operation, const lt_layout *layouts) {
    lt_layout a = layouts[0], b = layouts[1], c = layouts[2], d = layouts[3];
    for (int i = 0; i < 4; i++)
        if (layouts[i]->leading < layouts[i]->rows || layouts[i]->count != d->count)
            return LT_STATUS_INVALID_VALUE;
    operand left = operand_of(NULL, a, operation->transposes[0]);
    operand right = operand_of(NULL, b, operation->transposes[1]);
    if (left.columns != right.rows || left.rows != d->rows || right.columns != d->columns)
        return LT_STATUS_INVALID_VALUE;
    cu_enum compute_type = a->type == LT_R_64F ? LT_COMPUTE_64F : LT_COMPUTE_32F;
    bool is_known = c == d && a->type == b->type && operation->compute_type == compute_type &&
                    (d->type == a->type || (a->type == LT_R_16F && d->type == LT_R_32F));
    return is_known && d->count <= MOST_MATRICES ? LT_STATUS_SUCCESS : LT_STATUS_NOT_SUPPORTED;
}

DEFINE(choose, lt_handle handle, lt_operation operation, lt_layout a, lt_layout b, lt_layout c,
       lt_layout d, lt_preference preference, int wanted, lt_choice *choice, int *found) {
    if (!handle || wanted < 1) return LT_STATUS_INVALID_VALUE;
    lt_status status = check(operation, (lt_layout[]){a, b, c, d});
    if (!(*found = !status && preference->workspace >= WORKSPACE_BYTES)) return status;
    *choice = (lt_choice){.workspaceSize = WORKSPACE_BYTES};
    for (int i = 0; i < 4; i++) choice->algo.data[i] = preference->alignments[i];
    choice->algo.data[4] = preference->implementations & LT_NUMERICAL_IMPL_FLAGS_INPUT_TF32;
    choice->algo.data[5] = preference->schemes & ~LT_REDUCTION_SCHEME_COMPUTE_TYPE;
    return LT_STATUS_SUCCESS;
}

DEFINE(multiply, lt_handle handle, lt_operation operation, const void *alpha, const void *a,
       lt_layout of_a, const void *b, lt_layout of_b, const void *beta, const void *c,
       lt_layout of_c, void *d, lt_layout of_d, const lt_algorithm *algorithm, void *workspace,
       size_t workspace_bytes, cu_stream stream) {
    static struct CUfunc_st function = {.routine = run_product, .name = "cuBLASLt"};
    const lt_layout layouts[] = {of_a, of_b, of_c, of_d};
    const void *data[] = {a, b, c, d};
    lt_status status = check(operation, layouts);
    if (status) return status;
    if (!handle || workspace_bytes < WORKSPACE_BYTES || (cu_address)workspace % 256)
        return LT_STATUS_INVALID_VALUE;
    for (int i = 0; i < 4; i++)
        if (((cu_address)data[i] | operand_of(NULL, layouts[i], LT_OP_N).stack_step) %
            algorithm->data[i])
            return LT_STATUS_NOT_SUPPORTED;
    int64_t scale_size = operation->compute_type == LT_COMPUTE_64F ? 8 : 4;
    if (load(alpha, scale_size, false) != 1 || load(beta, scale_size, false) != 0)
        return LT_STATUS_NOT_SUPPORTED;
    product job = {operand_of(a, of_a, operation->transposes[0]),
                   operand_of(b, of_b, operation->transposes[1]),
                   operand_of(d, of_d, LT_OP_N),
                   of_d->count,
                   algorithm->data[4],
                   algorithm->data[5],
                   (cu_address)workspace};
    return sim_launch(&function, 1, &job, sizeof job, stream) ? LT_STATUS_EXECUTION_FAILED : 0;
}

#define ENTRY(name, symbol, parameters) .name = do_##name,
const ash_cublaslt ash_simulated_cublaslt = {LT_CALLS(ENTRY)};
