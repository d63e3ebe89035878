/* The thread pool that all programs share. It runs one job at a time, and a thread that finds it
 * busy does its work alone.
 *
 * Workers enter a job through a gate. The calling thread works too, shuts the gate when no items
 * are left, and waits only for those who are inside, so a slow waker delays nobody. */
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

#define SPIN_NS 100000
#define NAP_NS 10000000 /* between the calling thread's checks for an interrupt */
#define GATE_OPEN 0x80000000u

typedef struct {
    _Alignas(CACHE_LINE) _Atomic ash_word next;
    ash_word end;
} range;

static struct {
    atomic_bool busy;
    int started_workers;

    _Alignas(CACHE_LINE) atomic_uint job_number;
    atomic_int sleeping_workers;
    atomic_int caller_cpu;

    _Alignas(CACHE_LINE) atomic_uint gate; /* GATE_OPEN, plus the workers inside */
    atomic_bool caller_is_asleep;
    atomic_int next_seat;
    ash_run *run;
    ash_work work;
    const void *context;
    int threads;
    range ranges[MAX_THREADS];
} pool;

static void sleep_while_equal(atomic_uint *word, unsigned value, const struct timespec *timeout) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, timeout, NULL, 0);
}

static void wake(atomic_uint *word, int sleepers) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers, NULL, NULL, 0);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Whether the word changed within a short while. */
static bool spin_while_equal(atomic_uint *word, unsigned value) {
    int64_t start = 0;
    for (;;) {
        for (int i = 0; i < 64; i++) {
            if (atomic_load_explicit(word, memory_order_acquire) != value) return true;
            relax();
        }
        int64_t now = nanoseconds(CLOCK_MONOTONIC);
        if (!start) start = now;
        if (now - start > SPIN_NS) return false;
    }
}

/* A thread starts on its own range, whose data may be in its cache from the last job. */
static __attribute__((noinline)) void take_items(ash_call *call, int home, int seat) {
    for (int i = 0; i < pool.threads; i++) {
        range *items = &pool.ranges[(home + i) % pool.threads];
        while (atomic_load_explicit(&items->next, memory_order_relaxed) < items->end) {
            ash_word item = atomic_fetch_add_explicit(&items->next, 1, memory_order_relaxed);
            if (item >= items->end) break;
            ash_poll(call);
            pool.work(call, pool.context, item, seat);
        }
    }
}

/* A cancelled task jumps back to here, since the call cannot end while others are still in it. */
static void take_part(int home, int seat) {
    ash_call call;
    call.table = pool.run->root.table;
    call.run = pool.run;
    call.is_calling_thread = seat == 0;
    call.unpolled_cost = 0;
    if (_setjmp(call.exit) == 0) take_items(&call, home, seat);
}

static bool enter_gate(void) {
    unsigned gate = atomic_load(&pool.gate);
    while (gate & GATE_OPEN)
        if (atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1)) return true;
    return false;
}

/* Waits for a job after this one, on any CPU but the caller's. In a virtual machine, Linux often
 * wakes a thread on the CPU of its waker, and leaves the two taking turns for milliseconds. */
static void wait_elsewhere(unsigned job) {
    cpu_set_t allowed, others, now;
    bool is_narrowed = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    if (is_narrowed) {
        others = allowed;
        CPU_CLR(atomic_load(&pool.caller_cpu), &others);
        is_narrowed = CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0;
    }
    while (atomic_load(&pool.job_number) == job) sleep_while_equal(&pool.job_number, job, NULL);
    /* If someone else has set the thread's CPUs meanwhile, that choice stays. */
    if (is_narrowed && sched_getaffinity(0, sizeof now, &now) == 0 && CPU_EQUAL(&now, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *serve(void *number) {
    for (;;) {
        unsigned job = atomic_load(&pool.job_number);
        if (sched_getcpu() == atomic_load(&pool.caller_cpu)) wait_elsewhere(job - 1); /* only moves */
        if (enter_gate()) {
            int seat = atomic_fetch_add(&pool.next_seat, 1);
            if (seat < pool.threads) take_part((intptr_t)number, seat);
            if (atomic_fetch_sub(&pool.gate, 1) == 1 && atomic_load(&pool.caller_is_asleep))
                wake(&pool.gate, 1);
        }
        if (spin_while_equal(&pool.job_number, job)) continue;
        atomic_fetch_add(&pool.sleeping_workers, 1);
        wait_elsewhere(job);
        atomic_fetch_sub(&pool.sleeping_workers, 1);
    }
    return NULL;
}

/* If the system refuses a thread, the others take its share. */
static void start_workers(int count) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    /* Faults stay open, so that a crash reporter still sees them. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    while (pool.started_workers < count) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, serve, (void *)(intptr_t)++pool.started_workers) == 0) {
            pthread_setname_np(thread, "anyshape");
            pthread_detach(thread);
        }
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* The child of a fork has none of the workers, nor the thread whose job they were doing. */
static void forget_workers(void) {
    pool.started_workers = 0;
    atomic_store(&pool.sleeping_workers, 0);
    atomic_store(&pool.gate, 0);
    atomic_store(&pool.caller_is_asleep, false);
    atomic_store(&pool.busy, false);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

static void shut_gate_and_wait(ash_call *call) {
    static const struct timespec nap = {0, NAP_NS};
    atomic_fetch_and(&pool.gate, ~GATE_OPEN);
    for (unsigned inside; (inside = atomic_load(&pool.gate));) {
        if (spin_while_equal(&pool.gate, inside)) continue;
        atomic_store(&pool.caller_is_asleep, true);
        while ((inside = atomic_load(&pool.gate))) {
            sleep_while_equal(&pool.gate, inside, &nap);
            ash_should_stop(call); /* the workers see its verdict when they poll */
        }
        atomic_store(&pool.caller_is_asleep, false);
    }
}

void ash_parallel_for(ash_call *call, ash_work work, const void *context, ash_word count,
                      int threads) {
    threads = min_word(threads, count);
    if (threads < 2 || atomic_exchange(&pool.busy, true)) {
        for (ash_word item = 0; item < count; item++) work(call, context, item, 0);
        return;
    }
    atomic_store_explicit(&pool.caller_cpu, sched_getcpu(), memory_order_relaxed);
    if (pool.started_workers < threads - 1) start_workers(threads - 1);
    pool.run = call->run;
    pool.work = work;
    pool.context = context;
    pool.threads = threads;
    atomic_store_explicit(&pool.next_seat, 1, memory_order_relaxed);
    for (int i = 0; i < threads; i++) {
        range *items = &pool.ranges[i];
        atomic_store_explicit(&items->next, part_start(count, threads, i), memory_order_relaxed);
        items->end = part_start(count, threads, i + 1);
    }
    atomic_store(&pool.gate, GATE_OPEN);
    atomic_fetch_add(&pool.job_number, 1);
    int sleeping = atomic_load(&pool.sleeping_workers);
    int awake = pool.started_workers - sleeping;
    if (sleeping && awake < threads - 1) wake(&pool.job_number, threads - 1 - awake);

    take_part(0, 0);
    shut_gate_and_wait(call);
    atomic_store(&pool.busy, false);
    ash_poll(call);
}
