/* What a program keeps on each device that it has run on: its kernels and its weights. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"

/* Calls in progress hold references, since another may replace it. */
typedef struct ash_weight {
    atomic_int references;
    ash_buffer *block;
    ash_placement placement;
    char *snapshot; /* of its span, if the host's array could change */
    ash_word view[];
} ash_weight;

ash_gpu_program *ash_new_gpu_program(void *library, const char *gpu, size_t weight_count) {
    const ash_word *kernel_count = dlsym(library, "ash_kernel_count");
    const ash_word *writes_arguments = dlsym(library, "ash_writes_arguments");
    bool is_simulated = strcmp(gpu, "sim") == 0;
    const char *ptx = is_simulated ? NULL : dlsym(library, "ash_ptx");
    int capability = 0;
    if (!kernel_count || *kernel_count < 0 || !writes_arguments ||
        (!is_simulated && (!ptx || sscanf(gpu, "sm_%d", &capability) != 1)))
        return ash_complain("the program's code was not built for cuda:%s", gpu), NULL;
    ash_gpu_program *program = calloc(1, sizeof *program);
    if (!program) return ash_complain("the host is out of memory"), NULL;
    program->library = library;
    program->ptx = ptx;
    program->capability = capability;
    program->kernel_count = *kernel_count;
    program->weight_count = weight_count;
    program->writes_arguments = *writes_arguments;
    program->shares_weights = *writes_arguments == 2;
    pthread_mutex_init(&program->lock, NULL);
    return program;
}

static void free_residence(const ash_gpu_program *program, ash_residence *residence) {
    for (size_t i = 0; residence->weights && i < program->weight_count; i++)
        ash_drop_weight(residence->weights[i]);
    ash_free_graphs(NULL, &residence->graphs);
    free(residence->weights);
    free(residence->kernels);
    free(residence);
}

void ash_free_gpu_program(ash_gpu_program *program) {
    for (int ordinal = 0; ordinal < ASH_MAX_DEVICES; ordinal++) {
        ash_residence *residence = program->residences[ordinal];
        if (!residence) continue;
        ash_device *device = ash_opened_device(!program->ptx, ordinal);
        if (residence->module && device && ash_enter_device(device)) {
            device->driver->wait_for_context();
            ash_free_graphs(device->driver, &residence->graphs);
            device->driver->unload_module(residence->module);
            ash_leave_device(device);
        }
        free_residence(program, residence);
    }
    free(program);
}

static bool load_kernels(const ash_gpu_program *program, const ash_driver *driver,
                         ash_residence *residence) {
    char log[512] = "";
    cu_enum options[] = {DRIVER_JIT_ERROR_LOG_BUFFER, DRIVER_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)};
    const void *image = program->ptx ? program->ptx : program->library;
    cu_result result = driver->load_module(&residence->module, image, 2, options, values);
    if (result == DRIVER_ERROR_UNSUPPORTED_PTX_VERSION)
        return ash_complain("the NVIDIA driver is too old for this program's PTX; update it\n%s",
                            log);
    if (!ash_check(driver, result, "load the program's kernels")) {
        size_t used = strlen(ash_last_complaint.text);
        if (*log)
            snprintf(ash_last_complaint.text + used, sizeof ash_last_complaint.text - used, "\n%s",
                     log);
        return false;
    }
    for (ash_word number = 0; !result && number < program->kernel_count; number++) {
        char name[32];
        snprintf(name, sizeof name, "kernel%lld", (long long)number);
        result = driver->get_function(&residence->kernels[number], residence->module, name);
    }
    if (ash_check(driver, result, "find the program's kernels")) return true;
    driver->unload_module(residence->module);
    return false;
}

static ash_residence *new_residence(const ash_gpu_program *program, ash_device *device) {
    if (device->capability < program->capability) {
        ash_complain("this program was built for sm_%d, but GPU %d is an sm_%d; %s",
                     program->capability, device->ordinal, device->capability,
                     device->capability >= 80 ? "compile it with target='cuda'"
                                              : "anyshape needs sm_80 (Ampere) or later");
        return NULL;
    }
    ash_residence *residence = calloc(1, sizeof *residence);
    if (!residence) return ash_complain("the host is out of memory"), NULL;
    pthread_mutex_init(&residence->graphs.lock, NULL);
    residence->kernels = calloc(program->kernel_count + 1, sizeof *residence->kernels);
    residence->weights = calloc(program->weight_count + 1, sizeof *residence->weights);
    if (!residence->kernels || !residence->weights)
        ash_complain("the host is out of memory");
    else if (!program->kernel_count || load_kernels(program, device->driver, residence) ||
             (ash_last_complaint.is_out_of_memory && ash_empty_pool(device) &&
              load_kernels(program, device->driver, residence)))
        return residence;
    free_residence(program, residence);
    return NULL;
}

ash_residence *ash_load_program(ash_gpu_program *program, ash_device *device) {
    _Atomic(ash_residence *) *slot = &program->residences[device->ordinal];
    if (!*slot) {
        pthread_mutex_lock(&program->lock);
        if (!*slot) *slot = new_residence(program, device);
        pthread_mutex_unlock(&program->lock);
    }
    return *slot;
}

void ash_drop_weight(ash_weight *weight) {
    if (!weight || --weight->references) return;
    if (weight->block) ash_free(weight->block);
    free(weight->snapshot);
    free(weight);
}

static size_t view_bytes(const ash_array *array) {
    return (2 + 2 * array->rank) * sizeof(ash_word);
}

static bool is_current(const ash_weight *weight, const ash_array *array) {
    if (!weight || memcmp(weight->view + 1, array->view + 1, view_bytes(array) - sizeof(ash_word)))
        return false;
    if (!weight->snapshot) return !array->may_change;
    ash_span span = ash_span_of(array->view, array->itemsize, array->rank);
    return memcmp(weight->snapshot, (void *)span.low, span.high - span.low) == 0;
}

static ash_weight *upload_weight(ash_stream stream, const ash_array *array) {
    ash_span span = ash_span_of(array->view, array->itemsize, array->rank);
    ash_weight *weight = calloc(1, sizeof *weight + view_bytes(array));
    if (!weight || (array->may_change && !(weight->snapshot = malloc(span.high - span.low + 1)))) {
        free(weight);
        return ash_complain("the host is out of memory"), NULL;
    }
    weight->references = 1;
    memcpy(weight->view, array->view, view_bytes(array));
    if (array->may_change) memcpy(weight->snapshot, (void *)span.low, span.high - span.low);

    ash_word view[2 + 2 * ASH_MAX_RANK];
    ash_array staged = *array;
    staged.view = memcpy(view, array->view, view_bytes(array));
    /* Later calls may be on any stream, so the copy must be complete. */
    bool is_done = ash_stage(stream, &staged, 1, ASH_WEIGHT, false) && ash_wait(stream);
    weight->placement = staged.placement;
    weight->block = staged.block;
    if (is_done) return weight;
    ash_drop_weight(weight);
    return NULL;
}

bool ash_hold_weight(ash_gpu_program *program, ash_stream stream, size_t number, ash_array *array) {
    ash_residence *residence = program->residences[stream.device->ordinal];
    ash_weight **slot = &residence->weights[number];
    pthread_mutex_lock(&program->lock);
    /* One that has become read-only is compared a last time, and then trusted. */
    if (!is_current(*slot, array)) {
        ash_drop_weight(*slot);
        *slot = upload_weight(stream, array);
    } else if (!array->may_change && (*slot)->snapshot) {
        free((*slot)->snapshot);
        (*slot)->snapshot = NULL;
    }
    if ((array->weight = *slot)) array->weight->references++;
    if (*slot && ((ash_block *)(*slot)->block)->order != ash_order_of(stream.handle))
        ash_share_block((*slot)->block);
    pthread_mutex_unlock(&program->lock);
    if (!array->weight) return false;
    array->placement = array->weight->placement;
    ash_view_on_device(array->placement, array->view, array->rank);
    return true;
}
