/* Memory for large buffers. Freed mappings are kept, up to a limit, because faulting in fresh
 * pages costs more than most kernels that write to them. */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define HUGE_THRESHOLD ((size_t)4 << 20) /* NumPy's */
#define GRANULE ((size_t)64 << 10)
#define MAX_CLEARED_BYTES ((size_t)32 << 20) /* above this, zeros come untouched from the kernel */
#define MAX_CACHED_BYTES ((size_t)512 << 20)
#define MAX_CACHED_MAPPINGS 256 /* a decoder returns two for each layer */

typedef struct {
    void *pages;
    size_t length;
} mapping;

static struct {
    pthread_mutex_t lock;
    mapping entries[MAX_CACHED_MAPPINGS]; /* oldest first */
    int count;
    size_t bytes, limit;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_cache(void) { pthread_mutex_lock(&cache.lock); }
static void unlock_cache(void) { pthread_mutex_unlock(&cache.lock); }

__attribute__((constructor)) static void set_up_cache(void) {
    size_t share = (size_t)sysconf(_SC_PHYS_PAGES) / 16 * (size_t)sysconf(_SC_PAGESIZE);
    cache.limit = share < MAX_CACHED_BYTES ? share : MAX_CACHED_BYTES;
    pthread_atfork(lock_cache, unlock_cache, unlock_cache);
}

static mapping remove_entry(int index) {
    mapping entry = cache.entries[index];
    cache.count--;
    cache.bytes -= entry.length;
    memmove(&cache.entries[index], &cache.entries[index + 1],
            (cache.count - index) * sizeof(mapping));
    return entry;
}

static void unmap_entry(int index) {
    mapping entry = remove_entry(index);
    munmap(entry.pages, entry.length);
}

/* The tightest fit that wastes at most half as much again; among equals, the one used last.
 * Without one, the new mapping replaces one that it can stand in for, or an array that grows from
 * call to call would leave one of each size behind. */
static mapping take_cached(size_t length) {
    lock_cache();
    int best = -1, outgrown = -1;
    size_t longest = length + length / 2;
    for (int i = 0; i < cache.count; i++) {
        size_t own = cache.entries[i].length;
        if (own >= length && own <= longest) best = i, longest = own;
        if (outgrown < 0 && own < length && own + own / 2 >= length) outgrown = i;
    }
    if (best < 0 && outgrown >= 0) unmap_entry(outgrown);
    mapping found = best < 0 ? (mapping){0} : remove_entry(best);
    unlock_cache();
    return found;
}

static void *map_fresh(size_t length) {
    size_t slack = length >= HUGE_THRESHOLD ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    if (!slack) return start;
    size_t head = -(uintptr_t)start % HUGE_PAGE;
    if (head) munmap(start, head);
    munmap(start + head + length, slack - head);
    madvise(start + head, length, MADV_HUGEPAGE);
    return start + head;
}

void *ash_take_pages(size_t *length, bool zeroed) {
    size_t needed = *length;
    *length = round_up(needed, GRANULE);
    if (!zeroed || needed <= MAX_CLEARED_BYTES) {
        mapping cached = take_cached(*length);
        if (cached.pages) {
            *length = cached.length;
            return zeroed ? memset(cached.pages, 0, needed) : cached.pages;
        }
    }
    void *pages = map_fresh(*length);
    if (pages) return pages;
    lock_cache();
    while (cache.count) unmap_entry(0);
    unlock_cache();
    return map_fresh(*length);
}

void ash_return_pages(void *pages, size_t length) {
    if (length > cache.limit) {
        munmap(pages, length);
        return;
    }
    lock_cache();
    while (cache.count == MAX_CACHED_MAPPINGS || cache.bytes + length > cache.limit) unmap_entry(0);
    cache.entries[cache.count++] = (mapping){pages, length};
    cache.bytes += length;
    unlock_cache();
}

size_t ash_cached_bytes(void) {
    lock_cache();
    size_t bytes = cache.bytes;
    unlock_cache();
    return bytes;
}
