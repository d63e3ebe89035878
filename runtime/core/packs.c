/* Keeps the packed copies of a program's weights, in one mapping that is filled as they are first
 * used. Readers take no lock, and nobody waits: a product can always pack for itself. */
#include <string.h>
#include <sys/mman.h>

#include "matmul.h"

#define BUCKETS 256
#define HUGE_THRESHOLD ((size_t)4 << 20)

typedef struct entry {
    _Alignas(CACHE_LINE) ash_word key[PACK_KEY_WORDS];
    const struct entry *next;
} entry; /* the copy follows */

typedef struct ash_pack_store {
    _Alignas(CACHE_LINE) const entry *_Atomic buckets[BUCKETS];
    size_t capacity, used;
} store;

/* A weight may be used both ways round, or plain and transformed. The limit stops one that is
 * sliced anew on each call. */
static store *new_store(size_t weight_bytes) {
    size_t capacity = 3 * weight_bytes + (64 << 10);
    store *self = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (self == MAP_FAILED) return NULL;
    if (weight_bytes >= HUGE_THRESHOLD) madvise(self, capacity, MADV_HUGEPAGE);
    self->capacity = capacity;
    self->used = sizeof *self;
    return self;
}

static const entry *_Atomic *bucket_of(store *self, const ash_word *key) {
    return &self->buckets[((uint64_t)key[0] * 0x9e3779b97f4a7c15 >> 32) % BUCKETS];
}

static const char *find(store *self, const ash_word *key) {
    for (const entry *each = self ? *bucket_of(self, key) : NULL; each; each = each->next)
        if (memcmp(each->key, key, sizeof each->key) == 0) return (const char *)(each + 1);
    return NULL;
}

const char *ash_packed(ash_packs *packs, const ash_word key[PACK_KEY_WORDS], size_t bytes,
                       void (*fill)(const void *context, char *to), const void *context) {
    const char *found = find(packs->store, key);
    if (found || atomic_exchange(&packs->is_filling, true)) return found;
    if (!packs->store) packs->store = new_store(packs->weight_bytes);
    store *self = packs->store;
    size_t needed = sizeof(entry) + round_up(bytes, CACHE_LINE);
    if (self && !find(self, key) && needed <= self->capacity - self->used) {
        entry *added = (entry *)((char *)self + self->used);
        self->used += needed;
        memcpy(added->key, key, sizeof added->key);
        fill(context, (char *)(added + 1));
        added->next = *bucket_of(self, key);
        *bucket_of(self, key) = added;
    }
    packs->is_filling = false;
    return find(self, key);
}

void ash_free_packs(ash_packs *packs) {
    store *self = atomic_exchange(&packs->store, NULL);
    if (self) munmap(self, self->capacity);
}
