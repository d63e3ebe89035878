/* Runs a kernel's grid: one block at a time, with a fiber for each of its threads.
 *
 * A thread runs until it must wait for others, and a warp until it reaches a barrier, so they
 * drift as far apart as a GPU allows. Their order changes all the time, so that races show. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fibers.h"
#include "simulator.h"

#define LANES 32
#define WARPS (ASH_BLOCK_THREADS / LANES)
#define STACK_BYTES (640 << 10) /* a GPU gives a thread at most 512 KiB */
#define GUARD_BYTES (64 << 10)

typedef enum { FINISHED, AT_BARRIER, AT_SHUFFLE, AT_MULTIPLY, FAULTED } thread_state;

static const char *const STATES[] = {"has returned", "is at a barrier", "is at a shuffle",
                                     "is at a matrix multiply"};

typedef struct {
    fiber context;
    thread_state state;
    ash_word site;
    uint32_t offered, source, received, *registers;
} thread;

static void barrier(void);
static uint32_t shuffle(uint32_t value, uint32_t source);
static void multiply(uint32_t *registers);

static ash_simulator shared = {.barrier = barrier, .shuffle = shuffle, .multiply = multiply};
static thread threads[ASH_BLOCK_THREADS];
static fiber scheduler;
static char *stacks, *fault;
static sim_kernel kernel;
static const ash_word *parameters;

static thread *pause_thread(thread_state state) {
    thread *self = &threads[shared.thread];
    self->state = state;
    self->site = state == FINISHED ? 0 : shared.site;
    switch_fiber(&self->context, &scheduler);
    return self;
}

static void barrier(void) { pause_thread(AT_BARRIER); }

static uint32_t shuffle(uint32_t value, uint32_t source) {
    threads[shared.thread].offered = value;
    threads[shared.thread].source = source % LANES;
    return pause_thread(AT_SHUFFLE)->received;
}

static void multiply(uint32_t *registers) {
    threads[shared.thread].registers = registers;
    pause_thread(AT_MULTIPLY);
}

static void run_thread(void) {
    kernel.code(parameters);
    pause_thread(FINISHED);
}

float sim_from_half(uint16_t bits) {
    uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? (1024 + fraction) * 0x1p-25f * (1u << exponent)
                                     : fraction * 0x1p-24f;
    return bits & 0x8000 ? -magnitude : magnitude;
}

static float half_at(uint32_t pair, int position) { return sim_from_half(pair >> 16 * position); }

/* The layout is that of "Matrix Fragments for mma.m16n8k16 with floating point type" in the PTX
 * ISA: four lanes share a row of A and C and a column of B, and each has pairs of neighbours. */
static void multiply_fragments(thread *warp) {
    float a[16][16], b[16][8];
    for (int lane = 0; lane < LANES; lane++) {
        const uint32_t *registers = warp[lane].registers;
        int group = lane / 4, pair = lane % 4 * 2;
        for (int i = 0; i < 8; i++)
            a[group + (i & 2) * 4][pair + (i & 1) + (i & 4) * 2] = half_at(registers[i / 2], i & 1);
        for (int i = 0; i < 4; i++)
            b[pair + (i & 1) + (i & 2) * 4][group] = half_at(registers[4 + i / 2], i & 1);
    }
    for (int lane = 0; lane < LANES; lane++) {
        for (int i = 0; i < 4; i++) {
            int row = lane / 4 + (i & 2) * 4, column = lane % 4 * 2 + (i & 1);
            float sum;
            memcpy(&sum, &warp[lane].registers[6 + i], sizeof sum);
            for (int k = 0; k < 16; k++) sum += a[row][k] * b[k][column];
            memcpy(&warp[lane].registers[6 + i], &sum, sizeof sum);
        }
    }
}

/* The same numbers in every process, so that a failure can be repeated. */
static uint32_t next_random(void) {
    static uint64_t state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 33;
}

/* An odd step visits all of a power of two. */
static unsigned in_random_order(uint32_t random, unsigned turn, unsigned count) {
    return (random + turn * (random >> 8 | 1)) % count;
}

static bool are_together(const thread *a, const thread *b) {
    if (a->state == b->state && a->site == b->site) return true;
    snprintf(fault, FAULT_BYTES,
             "the threads of block %lld have diverged: thread %d %s, but %d %s%s",
             (long long)shared.block, (int)(a - threads), STATES[a->state], (int)(b - threads),
             STATES[b->state], a->state == b->state ? " in another place" : "");
    return false;
}

/* Up to its next barrier, or its end. */
static bool run_warp(thread *warp) {
    for (;;) {
        uint32_t random = next_random();
        for (unsigned turn = 0; turn < LANES; turn++) {
            thread *next = &warp[in_random_order(random, turn, LANES)];
            shared.thread = next - threads;
            shared.site = 0;
            switch_fiber(&scheduler, &next->context);
            if (next->state == FAULTED) return false;
        }
        for (int lane = 1; lane < LANES; lane++)
            if (!are_together(warp, &warp[lane])) return false;
        if (warp->state == AT_MULTIPLY)
            multiply_fragments(warp);
        else if (warp->state == AT_SHUFFLE)
            for (int lane = 0; lane < LANES; lane++)
                warp[lane].received = warp[warp[lane].source].offered;
        else
            return true;
    }
}

static bool run_block(void) {
    /* The tops are staggered, or all the stacks would compete for the same lines of the cache. */
    for (size_t i = 0; i < ASH_BLOCK_THREADS; i++)
        start_fiber(&threads[i].context, stacks + i * STACK_BYTES + GUARD_BYTES,
                    STACK_BYTES - GUARD_BYTES - i % 128 * 320, run_thread);
    do {
        uint32_t random = next_random();
        for (unsigned turn = 0; turn < WARPS; turn++)
            if (!run_warp(&threads[in_random_order(random, turn, WARPS) * LANES])) return false;
        for (int warp = 1; warp < WARPS; warp++)
            if (!are_together(threads, &threads[warp * LANES])) return false;
    } while (threads->state == AT_BARRIER);
    return true;
}

static bool map_stacks(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    char *pages = mmap(NULL, ASH_BLOCK_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED) return false;
    for (size_t i = 0; i < ASH_BLOCK_THREADS; i++)
        mprotect(pages + i * STACK_BYTES, GUARD_BYTES, PROT_NONE);
    stacks = pages;
    return true;
}

static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
static struct sigaction earlier_actions[4];

static void restore_actions(void) {
    for (int i = 0; i < 4; i++) sigaction(SIGNALS[i], &earlier_actions[i], NULL);
}

static void on_signal(int number, siginfo_t *details, void *context) {
    (void)context;
    /* A kernel's fault is handled on its own stack. Any other recurs, for the earlier handler. */
    if ((size_t)((char *)__builtin_frame_address(0) - stacks) >= ASH_BLOCK_THREADS * STACK_BYTES) {
        restore_actions();
        return;
    }
    const char *what = number == SIGFPE   ? "made an invalid integer division"
                       : number == SIGILL ? "trapped"
                                          : "used an illegal or misaligned address";
    snprintf(fault, FAULT_BYTES, "thread %lld of block %lld %s (%p)", (long long)shared.thread,
             (long long)shared.block, what, details->si_addr);
    pause_thread(FAULTED);
}

bool sim_run_grid(sim_kernel given, ash_word blocks, const ash_word *words, char *text) {
    kernel = given;
    parameters = words;
    fault = text;
    if (!stacks && !map_stacks()) {
        snprintf(fault, FAULT_BYTES, "the host has no room for its threads' stacks");
        return false;
    }
    *kernel.in_use = &shared;
    shared.blocks = blocks;
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NODEFER};
    for (int i = 0; i < 4; i++) sigaction(SIGNALS[i], &action, &earlier_actions[i]);
    ash_word first = next_random() % blocks, step = next_random() % 2 ? 1 : blocks - 1;
    bool is_sound = true;
    for (ash_word turn = 0; is_sound && turn < blocks; turn++) {
        shared.block = (first + turn * step) % blocks;
        is_sound = run_block();
    }
    restore_actions();
    return is_sound;
}
