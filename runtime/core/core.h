/* What a host (the Python binding, or a C program) uses to run generated code. */
#ifndef ANYSHAPE_CORE_H
#define ANYSHAPE_CORE_H

#include <setjmp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "abi.h"

#define ASH_SPARE_BUFFERS 8

typedef enum {
    ASH_OK = 0,
    ASH_INTERRUPTED = 1,
    ASH_RAISED = 2,
    /* For the next four, the failure's values are an item size and a shape. */
    ASH_NEGATIVE_SIZE = 3,
    ASH_TOO_BIG = 4,
    ASH_OUT_OF_MEMORY = 5,
    ASH_OUT_OF_DEVICE_MEMORY = 6,
    ASH_DEVICE_FAILED = 7, /* see `device/device.h` */
} ash_status;

/* Copies of a program's weights, in the order that products read them. Each is made on first use.
 * It starts as zeros but for `weight_bytes`, and any number of calls may share it. */
typedef struct {
    size_t weight_bytes;
    atomic_bool is_filling;
    struct ash_pack_store *_Atomic store;
} ash_packs;

void ash_free_packs(ash_packs *packs);

struct ash_buffer {
    char *data;
    ash_word writable;
    ash_word references; /* 0 for memory that the host lends */
    void *host;          /* the host's to use; NULL in a new buffer */
    ash_packs *packs;    /* of lent memory only: NULL, unless it is a weight that never changes */
    size_t bytes;        /* as requested */
    size_t capacity;
    size_t mapped; /* the length of the mapping that this struct heads, or 0 if from malloc */
    void (*dispose)(ash_buffer *); /* frees memory that is not the core's, or NULL */
    /* Set while the host has the memory too. The call ends its own use with this, on any thread. */
    void (*forget)(ash_buffer *);
    ash_buffer *previous, *next;
    ash_word width, links; /* see `hold` */
    /* These serve a program for a GPU: see `device/mirrors.c`. */
    struct ash_mirror *mirror;
    int64_t born; /* the launches that there had been when it was allocated */
};

/* One thread's handle on a call. */
struct ash_call {
    const ash_runtime *table;
    ash_word kernel;
    struct ash_run *run;
    bool is_calling_thread;
    ash_word unpolled_cost;
    jmp_buf exit;
};

typedef struct {
    int64_t live_buffers, live_bytes, total_buffers, total_bytes, peak_bytes;
} ash_usage;

/* There is a timing for each kernel, and one more for the work that belongs to none. */
typedef struct {
    ash_word kernels;
    struct {
        int64_t nanoseconds, runs;
    } *timings;
    ash_runtime table;
} ash_profile;

/* If it is set, this thread's next call adds its times there. */
extern _Thread_local ash_profile *ash_next_profile;

/* The whole state of a call. */
typedef struct ash_run {
    ash_call root; /* the calling thread's handle, outside parallel work */
    bool (*interrupted)(void *context);
    void *context;
    int64_t next_interrupt_check;
    atomic_bool cancelled;

    ash_buffer *live;
    ash_buffer *spares[ASH_SPARE_BUFFERS];
    int spare_count;
    bool has_links; /* so that buffers may keep each other alive to the end */
    ash_usage usage;
    ash_profile *profile;

    /* Set in a run that does some iterations of its parent's loop: it gives up once an earlier item
     * of that loop has failed. */
    struct ash_run *parent;
    ash_word item;
    const _Atomic ash_word *failed_item;

    ash_status status;
    ash_word site, value_count, values[ASH_MAX_ERROR_VALUES];
} ash_run;

/* Runs `entry`. About every 50 ms the calling thread asks `interrupted`, which may be NULL,
 * whether to give up. Whatever the status, `ash_finish` must follow. */
ash_status ash_execute(ash_run *run, ash_main entry, const ash_word *arguments, ash_word *results,
                       bool (*interrupted)(void *context), void *context);

/* The host fills in `host`, `host_from_gpu` and `symbol`, before any program that uses them. */
extern ash_runtime ash_table;

/* Takes a buffer out of the call, so that it lasts until `ash_free`. */
void ash_detach(ash_run *run, ash_buffer *buffer);

/* Frees the buffers that the call still has, and returns how many had references. */
int64_t ash_finish(ash_run *run);

void ash_free(ash_buffer *buffer);

/* A host may lend its own sorts of 4-byte and 8-byte signed integers, before any call. They work in
 * place, on any thread, and cannot fail. */
typedef int (*ash_host_sort)(void *keys, intptr_t count, void *unused);
extern ash_host_sort ash_host_sorts[2];

/* Bytes of freed memory that are kept for reuse. */
size_t ash_cached_bytes(void);

/* Settles the number of threads, once in each process. False if ANYSHAPE_THREADS is malformed. */
bool ash_configure_threads(void);
int ash_thread_count(void);

/* LLVM's name for the feature at `index` of those that this machine has; NULL after the last. */
const char *ash_cpu_feature(int index);
bool ash_cpu_has(const char *feature);

#endif
