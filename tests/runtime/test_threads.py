import os

import numpy as np
import pytest

from anyshape.runtime.signature import ScalarSpec

SUM_TASK = """
static void add_up(ash_call *call, const void *frame, const ash_word *block) {
    double *sum = (double *)frame + 2 * block[0];
    for (ash_word i = 0; i < block[2]; i++) *sum += *(double *)(block[3] + i * block[5]);
}
"""
SUM = """
double partials[2 * ASH_MAX_CHUNKS] = {0}, sum = 0;
ash_word nest[] = {in[2], in[1], in[3]};
ash_word chunks = RT->launch(call, add_up, partials, 1, 1, nest, 64, 8, 0, (ash_word *)partials);
for (ash_word i = 0; i < chunks; i++) sum += partials[2 * i];
memcpy(out + 1, &sum, 8);
"""
ENDLESS_TASKS = """
#include <pthread.h>
static void idle(ash_call *call, const void *frame, const ash_word *block) {}
static void endless(ash_call *call, const void *frame, const ash_word *block) {
    for (;;) RT->poll(call);
}
static volatile int worker_has_begun;
static void endless_on_workers(ash_call *call, const void *frame, const ash_word *block) {
    if (pthread_self() != *(const pthread_t *)frame) worker_has_begun = 1, endless(call, 0, 0);
    while (!worker_has_begun) {}
}
"""
ENDLESS = {
    "poll": "for (;;) RT->poll(call);",
    "small launches": "for (;;) RT->launch(call, idle, 0, 1, 0, in, 1, 1, 0, 0);",
    "medium launches": "for (;;) RT->launch(call, idle, 0, 1, 0, in, 10000, 1, 0, 0);",
    "task": "RT->launch(call, endless, 0, 1, 0, in, 100000, 1, 0, 0);",
    "ordered task": "RT->launch(call, endless, 0, 1, 0, in, 100000, 1, ASH_ORDERED, 0);",
    "huge nest": "RT->launch(call, idle, 0, 1, 0, &(ash_word){1L << 48}, 1 << 20, 1, 0, 0);",
    "waiting": """pthread_t self = pthread_self();
        worker_has_begun = 0;
        RT->launch(call, endless_on_workers, &self, 1, 0, in, 100000, 1, 0, 0);""",
    "matmul": """ash_word side = 1000, depth = 1L << 36, zero = 0, c[4];
        new_vector(call, c, side * side, 1);
        ash_word product[] = {0, c[1], side, side, 8 * side, 8};
        ash_word a[] = {0, (ash_word)&zero, side, depth, 0, 0};
        ash_word b[] = {0, (ash_word)&zero, depth, side, 0, 0};
        RT->matmul(call, 0, 8, 2, product, a, b);""",
}


@pytest.fixture
def total(program):
    return program(SUM, "f64[n]", returns=ScalarSpec(float), helpers=SUM_TASK)


def test_the_number_of_threads_does_not_change_a_sum(total, in_new_process):
    x = np.sin(np.arange(10**6))
    assert total(x) == pytest.approx(x.sum())
    script = """
        count = lambda: len(os.listdir("/proc/self/task"))
        before = count()
        print(exe(np.sin(np.arange(10**6))), thread_count(), count() - before)
    """
    for threads in (1, 2, 5):
        got = in_new_process(total, script, ANYSHAPE_THREADS=str(threads))
        assert got == f"{total(x)} {threads} {threads - 1}"


def test_the_default_follows_the_affinity(total, in_new_process):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert in_new_process(total, "print(thread_count())", ANYSHAPE_THREADS="") == "1"
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_sleeping_worker_keeps_off_one_cpu_and_obeys_a_new_affinity(total, in_new_process):
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    script = """
        import time
        x, threads = np.ones(10**6), lambda: set(map(int, os.listdir("/proc/self/task")))
        before, allowed = threads(), os.sched_getaffinity(0)
        exe(x)
        (worker,) = threads() - before
        deadline = time.monotonic() + 20
        while os.sched_getaffinity(worker) == allowed and time.monotonic() < deadline:
            time.sleep(0.01)
        avoided = allowed - os.sched_getaffinity(worker)
        os.sched_setaffinity(worker, avoided)
        for _ in range(20):
            exe(x), time.sleep(0.005)
        print(len(avoided), os.sched_getaffinity(worker) == avoided)
    """
    assert in_new_process(total, script, ANYSHAPE_THREADS="2") == "1 True"


@pytest.mark.parametrize("setting", ["0", "-2", "many", "2.5"])
def test_a_bad_thread_count_is_an_error(total, in_new_process, setting):
    message = f"ANYSHAPE_THREADS must be a positive integer, but is '{setting}'"
    assert in_new_process(total, "", ANYSHAPE_THREADS=setting).endswith(message)


def test_calls_from_several_threads_at_once(total, in_new_process):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def is_right(size):
            x = np.ones(size)
            return all(exe(x) == size for _ in range(100))
        with ThreadPoolExecutor(6) as pool:
            print(all(pool.map(is_right, range(5000, 100_000, 2003))))
    """
    assert in_new_process(total, script, ANYSHAPE_THREADS="4") == "True"


def test_a_fork_while_another_thread_is_in_a_call(total, in_new_process):
    script = """
        import threading
        x, done = np.ones(10**6), threading.Event()
        def keep_busy():
            while not done.is_set():
                exe(x)
        thread = threading.Thread(target=keep_busy)
        thread.start()
        statuses = set()
        for _ in range(20):
            if (child := os.fork()) == 0:
                is_right = exe(x) == x.size and len(os.listdir("/proc/self/task")) == 3
                os._exit(0 if is_right else 1)
            statuses.add(os.waitpid(child, 0)[1])
        done.set()
        thread.join()
        print(statuses)
    """
    assert in_new_process(total, script, ANYSHAPE_THREADS="3") == "{0}"


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_a_call(program, in_new_process, name):
    body = "ash_word view[4]; new_vector(call, view, 9, 0); {" + ENDLESS[name] + "}"
    script = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for _ in range(2):
            try:
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                exe(1000)
            except KeyboardInterrupt:
                print("stopped", allocation_stats()["live_buffers"], end=" ")
    """
    function = program(body, int, helpers=ENDLESS_TASKS)
    assert in_new_process(function, script, ANYSHAPE_THREADS="3") == "stopped 0 stopped 0"
