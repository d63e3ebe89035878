/* Opens the driver and its devices, each on first use, and words their errors. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "device.h"

#define OLDEST_DRIVER 11080 /* the first that reads PTX ISA 7.8 */
#define CACHED_SHARE 8      /* of a device's memory, which other libraries need too */
#define AFTER_FORK                                                                           \
    "a GPU cannot be used after a fork from a process that had used it; start workers with " \
    "the 'spawn' or 'forkserver' method"

_Thread_local ash_complaint ash_last_complaint;
_Thread_local ash_activity ash_thread_activity;

typedef struct {
    _Atomic(const ash_driver *) driver; /* set once it has started */
    int count;
    int handles[ASH_MAX_DEVICES];
    bool is_inherited;
    _Atomic(ash_device *) devices[ASH_MAX_DEVICES];
} platform;

static platform platforms[2]; /* real and simulated */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static void lock_opening(void) { pthread_mutex_lock(&opening); }
static void unlock_opening(void) { pthread_mutex_unlock(&opening); }

static void disown_devices(void) {
    for (platform *each = platforms; each < platforms + 2; each++) {
        each->is_inherited = each->driver != NULL;
        for (int ordinal = 0; ordinal < ASH_MAX_DEVICES; ordinal++) {
            ash_device *device = each->devices[ordinal];
            if (device) device->is_inherited = true;
        }
    }
    unlock_opening();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock_opening, unlock_opening, disown_devices);
}

bool ash_complain(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(ash_last_complaint.text, sizeof ash_last_complaint.text, format, values);
    va_end(values);
    ash_last_complaint.is_out_of_memory = false;
    return false;
}

bool ash_check(const ash_driver *driver, cu_result result, const char *action) {
    if (result == DRIVER_SUCCESS) return true;
    const char *name = NULL, *text = NULL;
    driver->error_name(result, &name);
    driver->error_text(result, &text);
    ash_complain("the %s could not %s: %s (%s, %u)", driver->reuse ? "GPU simulator" : "GPU driver",
                 action, text ? text : "no reason given", name ? name : "unknown error", result);
    ash_last_complaint.is_out_of_memory = result == DRIVER_ERROR_OUT_OF_MEMORY;
    return false;
}

static int version_of(const ash_driver *driver) {
    int version = 0;
    if (driver->version) driver->version(&version);
    return version;
}

static bool is_new_enough(const ash_driver *driver) {
    int version = version_of(driver);
    return version >= OLDEST_DRIVER ||
           ash_complain("the NVIDIA driver is too old: it supports CUDA %d.%d, and anyshape needs "
                        "11.8 (driver 520) or later",
                        version / 1000, version % 1000 / 10);
}

static const ash_driver *open_libcuda(void) {
    static ash_driver driver;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        ash_complain("this program needs an NVIDIA GPU, but there is no driver (%s); install one, "
                     "or compile with target='cpu'",
                     dlerror());
        return NULL;
    }
    const char *missing = NULL;
#define FIND(name, symbol, parameters) \
    if (!(driver.name = dlsym(library, #symbol))) missing = #symbol;
    DRIVER_CALLS(FIND)
    if (version_of(&driver) >= GRAPH_DRIVER) {
        DRIVER_GRAPH_CALLS(FIND)
    }
    if (version_of(&driver) >= NEWER_DRIVER) {
        DRIVER_NEWER_CALLS(FIND)
    }
#undef FIND
    if (!is_new_enough(&driver)) return NULL;
    if (missing) ash_complain("the NVIDIA driver is incomplete: libcuda.so.1 lacks %s", missing);
    return missing ? NULL : &driver;
}

static bool start_platform(platform *self, bool simulated) {
    const ash_driver *driver = simulated ? &ash_simulated_driver : open_libcuda();
    if (!driver) return false;
    int count = 0;
    cu_result result = driver->start(0);
    if (result == DRIVER_SUCCESS) result = driver->count_devices(&count);
    if (result == DRIVER_ERROR_NOT_INITIALIZED)
        return ash_complain("the GPU driver could not start (CUDA_ERROR_NOT_INITIALIZED); a common "
                            "cause is that " AFTER_FORK);
    if (result != DRIVER_ERROR_NO_DEVICE && !ash_check(driver, result, "start")) return false;
    if (count == 0)
        return ash_complain("this program needs an NVIDIA GPU, but the driver finds none; check "
                            "CUDA_VISIBLE_DEVICES, or compile with target='cpu'");
    self->count = count < ASH_MAX_DEVICES ? count : ASH_MAX_DEVICES;
    for (int ordinal = 0; ordinal < self->count; ordinal++)
        if (!ash_check(driver, driver->get_device(&self->handles[ordinal], ordinal), "list GPUs"))
            return false;
    self->driver = driver;
    return true;
}

static ash_device *new_device(const ash_driver *driver, int ordinal, int handle) {
    static const cu_enum wanted[] = {
        DRIVER_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        DRIVER_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
        DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    };
    int values[4];
    size_t memory;
    cu_context context;
    cu_result result = driver->total_memory(&memory, handle);
    for (int i = 0; i < 4 && !result; i++)
        result = driver->get_attribute(&values[i], wanted[i], handle);
    if (!result) result = driver->retain_context(&context, handle);
    if (!ash_check(driver, result, "open the GPU")) return NULL;
    ash_device *device = calloc(1, sizeof *device);
    if (!device) return ash_complain("the host is out of memory"), NULL;
    device->driver = driver;
    device->context = context;
    device->ordinal = ordinal;
    device->capacity = values[0] * (values[1] / ASH_BLOCK_THREADS);
    device->capability = 10 * values[2] + values[3];
    device->cache_limit = memory / CACHED_SHARE;
    pthread_mutex_init(&device->pool_lock, NULL);
    pthread_mutex_init(&device->cublas_lock, NULL);
    return device;
}

/* The one that this thread has chosen, as with `torch.cuda.set_device`, or else the first. */
static int current_ordinal(const platform *self) {
    const ash_driver *driver = self->driver;
    int handle;
    if (self->count > 1 && driver->current_device(&handle) == DRIVER_SUCCESS)
        for (int ordinal = 0; ordinal < self->count; ordinal++)
            if (self->handles[ordinal] == handle) return ordinal;
    return 0;
}

ash_device *ash_open_device(bool simulated, int ordinal) {
    platform *self = &platforms[simulated];
    if (self->is_inherited) return ash_complain(AFTER_FORK), NULL;
    if (!self->driver) {
        lock_opening();
        bool has_started = self->driver || start_platform(self, simulated);
        unlock_opening();
        if (!has_started) return NULL;
    }
    if (ordinal == ASH_CURRENT_DEVICE) ordinal = current_ordinal(self);
    if (ordinal < 0 || ordinal >= self->count)
        return ash_complain("there is no GPU %d: the driver finds %d", ordinal, self->count), NULL;
    if (!self->devices[ordinal]) {
        lock_opening();
        if (!self->devices[ordinal])
            self->devices[ordinal] = new_device(self->driver, ordinal, self->handles[ordinal]);
        unlock_opening();
    }
    return self->devices[ordinal];
}

ash_device *ash_opened_device(bool simulated, int ordinal) {
    return platforms[simulated].is_inherited ? NULL : platforms[simulated].devices[ordinal];
}

bool ash_enter_device(ash_device *device) {
    return ash_check(device->driver, device->driver->push_context(device->context), "use the GPU");
}

void ash_leave_device(ash_device *device) {
    cu_context popped;
    device->driver->pop_context(&popped);
}

bool ash_wait(ash_stream stream) {
    const ash_driver *driver = stream.device->driver;
    ash_thread_activity.waits++;
    return ash_submit(stream) &&
           ash_check(driver, driver->wait_for_stream(stream.handle), "finish its queued work");
}

bool ash_wait_for_device(ash_device *device) {
    ash_thread_activity.waits++;
    return ash_check(device->driver, device->driver->wait_for_context(), "finish its queued work");
}

/* With no `earlier` stream, it comes after all of them. */
static bool order(ash_device *device, const cu_stream *earlier, cu_stream later) {
    const ash_driver *driver = device->driver;
    cu_event event;
    cu_result result = driver->create_event(&event, DRIVER_EVENT_DISABLE_TIMING);
    if (!result) {
        result = earlier ? driver->record_event(event, *earlier)
                         : driver->record_context(device->context, event);
        if (!result) result = driver->queue_wait(later, event, 0);
        driver->destroy_event(event); /* the driver keeps it for as long as it needs it */
    }
    return ash_check(driver, result, "make one stream wait for another");
}

bool ash_order_after(ash_stream earlier, cu_stream later) {
    return order(earlier.device, &earlier.handle, later);
}

bool ash_order_after_all(ash_stream stream) {
    if (!stream.device->driver->record_context) return ash_wait_for_device(stream.device);
    return order(stream.device, NULL, stream.handle);
}

bool ash_upload(ash_stream stream, ash_word target, const void *source, size_t bytes) {
    const ash_driver *driver = stream.device->driver;
    if (!bytes) return true;
    return ash_submit(stream) &&
           ash_check(driver, driver->upload(target, source, bytes, stream.handle),
                     "copy to the GPU");
}

bool ash_download(ash_stream stream, void *target, ash_word source, size_t bytes) {
    const ash_driver *driver = stream.device->driver;
    if (!bytes) return true;
    return ash_submit(stream) &&
           ash_check(driver, driver->download(target, source, bytes, stream.handle),
                     "copy from the GPU");
}
