/* Gives large matrix products to cuBLASLt, where it is installed and takes their layout. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "../core/internal.h"
#include "cublaslt.h"
#include "device.h"

/* Multiplications for each block that the device holds. Below that a launch is a large part of the
 * time, and our kernel has the epilogue in it and can be in a graph. */
#define LEAST_WORK (1 << 17)
#define MOST_WORKSPACE (32 << 20)

/* Steps are in elements. */
typedef struct {
    ash_word address, itemsize, rows, columns, row_step, column_step, stack_step;
    bool is_transposed;
} matrix;

enum { OUT, LEFT, RIGHT, OPERANDS };

struct ash_cublas {
    ash_cublaslt calls;
    lt_handle handle; /* NULL if there is no cuBLASLt that works */
};

static bool open_file(const char *path, ash_cublas *opened) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library;
#define FIND(name, symbol, parameters) \
    is_whole = is_whole && (opened->calls.name = dlsym(library, #symbol));
    LT_CALLS(FIND)
#undef FIND
    return is_whole && opened->calls.create(&opened->handle) == LT_STATUS_SUCCESS;
}

static ash_cublas *new_cublas(const ash_device *device, const char *paths) {
    ash_cublas *opened = calloc(1, sizeof *opened);
    if (!opened) return NULL;
    bool is_open = false;
    if (device->driver->reuse) {
        opened->calls = ash_simulated_cublaslt;
        is_open = opened->calls.create(&opened->handle) == LT_STATUS_SUCCESS;
    }
    for (; !device->driver->reuse && !is_open && *paths; paths += strlen(paths) + 1)
        is_open = open_file(paths, opened);
    if (!is_open) opened->handle = NULL;
    return opened;
}

static const ash_cublas *cublas_of(ash_device *device, const char *paths) {
    if (!device->cublas) {
        pthread_mutex_lock(&device->cublas_lock);
        if (!device->cublas) device->cublas = new_cublas(device, paths);
        pthread_mutex_unlock(&device->cublas_lock);
    }
    return device->cublas && device->cublas->handle ? device->cublas : NULL;
}

/* The leading axes become more rows or one stack. The height of that stack; 0 if they cannot. */
static ash_word read_matrices(const ash_word *words, matrix *all) {
    ash_word rank = words[2], leading = rank - 3, stack = 1;
    const ash_word *sizes = words + 3, *steps[OPERANDS];
    static const int axes[OPERANDS][2] = {{0, 1}, {0, 2}, {2, 1}};
    for (int i = 0; i < OPERANDS; i++) {
        steps[i] = sizes + rank + i * (1 + rank) + 1;
        ash_word itemsize = words[i != OUT], row = leading + axes[i][0];
        ash_word column = leading + axes[i][1];
        all[i] = (matrix){steps[i][-1], itemsize, sizes[row], sizes[column],
                          steps[i][row] / itemsize, .column_step = steps[i][column] / itemsize};
    }
    for (ash_word axis = leading - 1; axis >= 0; axis--) {
        if (sizes[axis] == 1) continue;
        ash_word step[OPERANDS], rows = all[OUT].rows;
        bool are_rows = steps[RIGHT][axis] == 0, are_stacked = true;
        for (int i = 0; i < OPERANDS; i++) {
            step[i] = steps[i][axis] / all[i].itemsize;
            are_rows &= i == RIGHT || rows == 1 || step[i] == rows * all[i].row_step;
            are_stacked &= stack == 1 || step[i] == stack * all[i].stack_step;
        }
        if (!are_rows && !are_stacked) return 0;
        for (int i = OUT; are_rows && i <= LEFT; i++) {
            if (rows == 1) all[i].row_step = step[i];
            all[i].rows *= sizes[axis];
        }
        for (int i = 0; !are_rows && stack == 1 && i < OPERANDS; i++) all[i].stack_step = step[i];
        if (!are_rows) stack *= sizes[axis];
    }
    return stack;
}

static matrix transposed(matrix m) {
    return (matrix){m.address,     m.itemsize, m.columns,    m.rows,
                    m.column_step, m.row_step, m.stack_step, !m.is_transposed};
}

static ash_word leading_size(matrix m) { return m.columns == 1 ? m.rows : m.column_step; }

static bool is_by_columns(matrix m) {
    return (m.rows == 1 || m.row_step == 1) && leading_size(m) >= m.rows &&
           max_word(leading_size(m), m.columns) <= INT32_MAX && m.stack_step >= 0;
}

/* cuBLASLt stores matrices by columns, and can transpose only the factors. */
static bool orient(matrix *all) {
    if (!is_by_columns(all[OUT])) {
        matrix left = all[LEFT];
        all[OUT] = transposed(all[OUT]);
        all[LEFT] = transposed(all[RIGHT]);
        all[RIGHT] = transposed(left);
    }
    for (int i = 0; i < OPERANDS; i++) {
        all[i].is_transposed = false;
        if (i != OUT && !is_by_columns(all[i])) all[i] = transposed(all[i]);
        if (!is_by_columns(all[i])) return false;
    }
    return true;
}

static cu_enum type_of(ash_word itemsize) {
    return itemsize == 2 ? LT_R_16F : itemsize == 4 ? LT_R_32F : LT_R_64F;
}

static uint32_t alignment_of(matrix m) {
    ash_word bits = m.address | m.stack_step * m.itemsize | ASH_DEVICE_ALIGNMENT;
    return bits & -bits;
}

typedef struct {
    lt_operation operation;
    lt_layout layouts[OPERANDS];
    lt_preference preference;
} description;

#define SET(kind, target, attribute, type, value) \
    (lt->set_##kind(target, attribute, &(type){value}, sizeof(type)) == LT_STATUS_SUCCESS)
#define PREFER(name, type, value) \
    SET(preference, made->preference, LT_MATMUL_PREF_##name, type, value)

/* No factor may be rounded, and no sum kept in anything narrower than `f32`. */
static bool describe(const ash_cublaslt *lt, const matrix *all, int32_t stack, description *made) {
    bool is_double = all[LEFT].itemsize == 8;
    if (lt->create_operation(&made->operation, is_double ? LT_COMPUTE_64F : LT_COMPUTE_32F,
                             is_double ? LT_R_64F : LT_R_32F) ||
        lt->create_preference(&made->preference))
        return false;
    for (int i = 0; i < OPERANDS; i++) {
        matrix m = all[i];
        lt_layout *layout = &made->layouts[i];
        if (lt->create_layout(layout, type_of(m.itemsize), m.rows, m.columns, leading_size(m)) ||
            !SET(layout, *layout, LT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, stack) ||
            !SET(layout, *layout, LT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, m.stack_step))
            return false;
    }
    int32_t left = all[LEFT].is_transposed ? LT_OP_T : LT_OP_N;
    int32_t right = all[RIGHT].is_transposed ? LT_OP_T : LT_OP_N;
    uint64_t lossy = LT_NUMERICAL_IMPL_FLAGS_INPUT_TF32 | LT_NUMERICAL_IMPL_FLAGS_INPUT_16BF |
                     LT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_16F;
    return SET(operation, made->operation, LT_MATMUL_DESC_TRANSA, int32_t, left) &&
           SET(operation, made->operation, LT_MATMUL_DESC_TRANSB, int32_t, right) &&
           PREFER(IMPL_MASK, uint64_t, ~lossy) &&
           PREFER(REDUCTION_SCHEME_MASK, uint32_t, LT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
           PREFER(MAX_WORKSPACE_BYTES, uint64_t, MOST_WORKSPACE) &&
           PREFER(MIN_ALIGNMENT_A_BYTES, uint32_t, alignment_of(all[LEFT])) &&
           PREFER(MIN_ALIGNMENT_B_BYTES, uint32_t, alignment_of(all[RIGHT])) &&
           PREFER(MIN_ALIGNMENT_C_BYTES, uint32_t, alignment_of(all[OUT])) &&
           PREFER(MIN_ALIGNMENT_D_BYTES, uint32_t, alignment_of(all[OUT]));
}

static bool run(ash_stream stream, const ash_cublas *cublas, const matrix *all,
                const description *made) {
    lt_layout a = made->layouts[LEFT], b = made->layouts[RIGHT], d = made->layouts[OUT];
    lt_choice choice;
    int found = 0;
    if (cublas->calls.choose(cublas->handle, made->operation, a, b, d, d, made->preference, 1,
                             &choice, &found) ||
        !found || choice.state)
        return false;
    ash_buffer *room = choice.workspaceSize ? ash_take_block(stream, choice.workspaceSize) : NULL;
    if (choice.workspaceSize && !room) return false;
    static const double doubles[] = {0, 1};
    static const float floats[] = {0, 1};
    bool is_double = all[LEFT].itemsize == 8;
    const void *zero = is_double ? (void *)&doubles[0] : &floats[0];
    const void *one = is_double ? (void *)&doubles[1] : &floats[1];
    void *out = (void *)all[OUT].address;
    lt_status status = cublas->calls.multiply(
        cublas->handle, made->operation, one, (void *)all[LEFT].address, a,
        (void *)all[RIGHT].address, b, zero, out, d, out, d, &choice.algo,
        room ? room->data : NULL, choice.workspaceSize, stream.handle);
    if (room) ash_free(room);
    return status == LT_STATUS_SUCCESS;
}

/* After a failure the program's own kernel runs, and reports a fault of the device. */
static bool multiply(ash_stream stream, const ash_cublas *cublas, const matrix *all, int stack) {
    const ash_cublaslt *lt = &cublas->calls;
    description made = {0};
    bool is_done = describe(lt, all, stack, &made) && run(stream, cublas, all, &made);
    if (made.operation) lt->destroy_operation(made.operation);
    if (made.preference) lt->destroy_preference(made.preference);
    for (int i = 0; i < OPERANDS; i++)
        if (made.layouts[i]) lt->destroy_layout(made.layouts[i]);
    return is_done;
}

ash_word ash_offer_product(ash_call *call, const ash_word *words) {
    ash_gpu_run *gpu = ash_gpu_of(call);
    ash_device *device = gpu->stream.device;
    double work = 1;
    for (ash_word axis = 0; axis < words[2]; axis++) work *= words[3 + axis];
    if (!gpu->program->cublaslt_paths || work < (double)LEAST_WORK * device->capacity) return false;
    matrix all[OPERANDS];
    ash_word stack = read_matrices(words, all);
    if (!stack || stack > INT32_MAX || !orient(all)) return false;
    const ash_cublas *cublas = cublas_of(device, gpu->program->cublaslt_paths);
    if (!cublas || !all[OUT].address) return cublas != NULL;

    int64_t start = ash_before_launch(call);
    ash_require(call, ash_submit(gpu->stream));
    if (!multiply(gpu->stream, cublas, all, stack)) return false;
    ash_thread_activity.library_products++;
    ash_after_launch(call, start);
    return true;
}
