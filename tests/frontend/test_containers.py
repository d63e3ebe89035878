"""Lists, dicts, sets and queues whose contents are known only at run time."""

import bisect
import functools
import heapq
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import anyshape
from support import Cases, assert_behaves_like, assert_matches, assert_script_matches, outcome

CALLS = [(np.random.default_rng(n).integers(-9, 4 * n + 1, n),) for n in (0, 1, 7, 400)]
PROGRAMS, SCRIPTS = Cases(), Cases()
Event = namedtuple("Event", "time who")


@PROGRAMS
def counts_in_a_dict(a):
    counts = {}
    for key in a:
        counts[key % 50] = counts.get(key % 50, 0) + 1
    for key in a[::3]:
        counts.pop(key, None)
    return counts, sorted(counts), max(counts.values(), default=-1), 3 in counts


@PROGRAMS
def keys_that_are_tuples_and_floats(a):
    grid = {(int(k) % 3, k / 2): i for i, k in enumerate(a)}
    del grid[0, 1.5]
    return grid


@PROGRAMS
def lists_in_a_defaultdict(a):
    groups, totals = defaultdict(list), defaultdict(float)
    for i, key in enumerate(a.tolist()):
        groups[key % 7].append(i)
        totals[key % 3] += key / 2
    return dict(groups), totals, [len(members) for members in groups.values()]


@PROGRAMS
def sets_in_a_dict(a):
    graph = defaultdict(set)
    for u, v in zip(a[:-1].tolist(), a[1:].tolist(), strict=True):
        graph[u % 5].add(v % 11)
    return {u: len(vs) for u, vs in graph.items()}


@PROGRAMS
def keys_from_a_range_and_keys_that_are_text(a):
    totals, log = dict.fromkeys(range(3), 0), defaultdict(list)
    for key in a.tolist():
        totals[key % 3] += (abs, lambda v: 2 * v)[key % 2](key)
        log["total"].append(totals[0])
    return totals, dict(log)


@PROGRAMS
def a_counter(a):
    counts = Counter(int(k) % 9 for k in a)
    counts[4] += 2
    return counts, counts.most_common(3), counts[99], counts.total()


@PROGRAMS
def sets_keep_pythons_order(a):
    seen, odd = set(), {int(k) for k in a if k % 2}
    for key in a.tolist():
        if key in seen:
            seen.remove(key)
        else:
            seen.add(key)
    return list(seen), list(odd), sorted(seen | odd), sorted(seen & odd), seen - odd, seen <= odd


@PROGRAMS
def a_set_is_used_up(a):
    left, order = set(a.tolist()), []
    while left:
        order.append(left.pop())
        left.discard(order[-1] + 1)
    return order


@PROGRAMS
def deques(a):
    window, both, means = deque(maxlen=3), deque(), []
    for key in a:
        window.append(key)
        means.append(sum(window) / len(window))
        both.appendleft(key) if key % 2 else both.append(key)
        if key % 5 == 0:
            both.rotate(2)
            both.popleft()
    return means, list(window), list(both), window[0]


@PROGRAMS
def heaps(a):
    heap, order = [], []
    for i, key in enumerate(a.tolist()):
        heapq.heappush(heap, Event(key % 13 / 2, i))
        if i % 3 == 2:
            order.append(heapq.heappop(heap).who)
    numbers = a.tolist()
    heapq.heapify(numbers)
    return order, heap, numbers, heapq.nsmallest(2, numbers)


@PROGRAMS
def bisection(a):
    ordered = []
    for key in a.tolist():
        bisect.insort(ordered, key)
    return ordered, bisect.bisect_left(ordered, 5), bisect.bisect(np.sort(a), 5)


@PROGRAMS
def ragged_lists(a):
    rows = [[] for _ in range(len(a) % 5 + 1)]
    for key in a:
        rows[key % len(rows)].append(key * 0.5)
    return rows, [a[:k].copy() for k in range(len(a) % 9)], [np.zeros(2)] * (len(a) % 4)


@PROGRAMS
def a_table_by_dynamic_programming(a):
    n = len(a) % 30
    best = [[0] * (n + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            same = a[i - 1] % 3 == a[-j] % 3
            best[i][j] = best[i - 1][j - 1] + 1 if same else max(best[i - 1][j], best[i][j - 1])
    return best


@PROGRAMS
def a_history_of_records_and_text(a):
    history, labels = [], []
    for step, key in enumerate(a):
        if key % 3 == 0:
            history.append({"step": step, "value": key / 2, "tail": a[step:][:2] * 2})
            labels.append(f"{step}: {key:+d}")
    return history, labels


@PROGRAMS
def a_dict_of_histories(a):
    log = {"step": [], "value": []}
    for step, key in enumerate(a):
        log["step"].append(step)
        log["value"].append(key * 0.5)
    return log, {name: np.array(values) for name, values in log.items()}


@PROGRAMS
def a_queue_that_grows_while_walked(a):
    queue = [len(a)]
    for item in queue:
        if item > 1:
            queue.append(item // 2)
    return queue


@PROGRAMS
def a_constant_table(a):
    names = {0: 1.5, 3: 2.5, -2: 4.0}
    return sum(names.get(int(k), 0.0) for k in a), names[int(a[0]) % 2 * 3]


@PROGRAMS
def text_and_none_among_the_items(a):
    events, parents = [(0, "start")], {-99: None}
    for key in a.tolist():
        heapq.heappush(events, (key % 9, "odd" if key % 2 else "even"))
        parents[key] = (key // 2, 1) if key % 3 else None
    kinds = [heapq.heappop(events)[1] for _ in range(len(a) // 2)]
    return kinds, kinds.count("odd"), events, parents, sum(v is None for v in parents.values())


@PROGRAMS
def records_are_unzipped(a):
    places, halves = zip(*[(i, key / 2) for i, key in enumerate(a)], strict=True)
    return places, np.array(halves), max(halves)


@dataclass
class Agent:
    wealth: float
    moves: int = 0

    def pay(self, other):
        self.wealth, other.wealth = self.wealth * 0.75, other.wealth + self.wealth / 4
        self.moves += 1


@PROGRAMS
def a_list_of_objects(a):
    agents = [Agent(1) for _ in range(len(a) % 6 + 1)]
    for key in a:
        agents[key % len(agents)].pay(agents[0])
    return np.array([each.wealth for each in agents], float), agents


@PROGRAMS
def arrays_in_a_dict_are_written_to(a):
    values = defaultdict(lambda: np.zeros(2))
    for key in a.tolist():
        values[key % 4][key % 2] += 1 + values[0].max()
    return dict(values), {k: a[a % 3 == k] for k in range(len(a) % 4)}


@PROGRAMS
def a_cached_recursion(a):
    @functools.cache
    def ways(n, most):
        return int(n == 0) if n <= 0 or most == 0 else ways(n - most, most) + ways(n, most - 1)

    return ways(min(len(a), 150), min(len(a), 150))


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program):
    calls = [*CALLS, (np.array([3, 2**61 - 1, -1, -2, 2**61, 3, 0]),)]
    assert_matches(program, "i64[n]", calls=calls, widens=True)


@SCRIPTS
def a_list_that_is_passed_in_grows(jit):
    @jit
    def record(history, x, n):
        for step in range(n):
            history.append((step, x.sum() * step))
        return len(history)

    history = []
    return [record(history, np.arange(n + 1.0), n) for n in (2, 0, 700, 900, 1)], history


@SCRIPTS
def a_dict_that_is_passed_in_is_a_cache(jit):
    @jit
    def square(cache, k):
        if k not in cache:
            cache[k] = k * 1.5
        return cache[k] + 1

    cache = {}
    return [square(cache, k) for k in (3, 4, 3)], cache


@SCRIPTS
def a_captured_list_keeps_what_came_before_an_error(jit):
    seen = []

    @jit
    def walk(x):
        for i in range(3):
            seen.append(x[i] * 2)

    return [outcome(walk, np.arange(float(n))) for n in (4, 2)], seen


@SCRIPTS
def a_function_is_mapped_over_parts(jit):
    @jit
    def means(x, k):
        return np.stack(list(map(lambda part: part.mean(0), np.split(x, k))))  # noqa: C417

    return means(np.arange(12.0).reshape(6, 2), 3), means(np.ones((9, 1)), 3)


@pytest.mark.parametrize("script", SCRIPTS)
def test_scripts(script):
    assert_script_matches(script)


@pytest.mark.parametrize("program", [lists_in_a_defaultdict, text_and_none_among_the_items, deques])
def test_a_saved_program_makes_its_containers(program):
    loaded = anyshape.load(anyshape.compile(program, "i64[n]").artifact.to_bytes())
    assert_behaves_like(loaded, program, CALLS, widens=True)


def neighbors_of_neighbors(graph, starts):
    return [far for start in starts for near in graph[start] for far in graph[near]]


def test_a_table_that_is_searched_at_run_time_needs_one_compile():
    jitted, starts = anyshape.jit(neighbors_of_neighbors), np.array([0, 2, 1])
    for count in (3, 301):
        graph = {k: [(k * j + 1) % count for j in range(k % 4)] for k in range(count)}
        assert jitted(graph, starts) == neighbors_of_neighbors(graph, starts)
    assert jitted.trace_count == 1


def total_weight(edges):
    return sum(weight for u, v, weight in edges if u < v)


def test_a_long_list_of_rows_is_not_unrolled():
    jitted = anyshape.jit(total_weight)
    for count in (300, 101, 1, 0):
        edges = [[k % 7, k % 5, k / 2] for k in range(count)]
        assert jitted(edges) == total_weight(edges)
    assert jitted.trace_count == 1


def distinct(points):
    return len({tuple(point) for point in points})


def test_rows_of_an_array_become_tuples():
    jitted, draw = anyshape.jit(distinct), np.random.default_rng(0)
    for shape in ((40, 2), (0, 2), (1, 2), (41, 3)):
        assert jitted(points := draw.integers(0, 4, shape)) == distinct(points)
    assert jitted.trace_count == 2
    with pytest.raises(anyshape.UnsupportedError, match="must be known"):
        anyshape.jit(distinct)(np.zeros((2, 50), int))
