"""Objects and containers that lie in memory, and copies of containers from outside."""

import copy
import enum
import heapq
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

import anyshape
from support import Cases, assert_behaves_like, assert_same, assert_script_matches, outcome

CALLS = [(np.random.default_rng(n).integers(-9, 4 * n + 1, n),) for n in (0, 1, 7, 400)]
PROGRAMS, SCRIPTS = Cases(), Cases()


@dataclass(order=True)
class Point:
    x: float
    tag: str = field(compare=False, default="new")


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None

    def insert(self, key):
        if key < self.key and self.left is not None:
            self.left.insert(key)
        elif key < self.key:
            self.left = Node(key)
        elif self.right is not None:
            self.right.insert(key)
        else:
            self.right = Node(key)

    def height(self):
        return 1 + max(0 if each is None else each.height() for each in (self.left, self.right))


class Mood(enum.Enum):
    CALM, CROSS = 1, 2


class Agent:
    def __init__(self, k):
        self.name, self.mood, self.cash, self.place = f"agent {k}", Mood.CALM, k, np.zeros(2)
        self.unused = {"anything": object}


@PROGRAMS
def objects_are_changed_filtered_and_ordered(a):
    points, queue = [Point(k / 2) for k in a.tolist()], []
    for point in points[::2]:
        point.x, point.tag = -point.x, "turned"
        heapq.heappush(queue, point)
    points = [point for point in points if point.x > -3]
    del points[1:3]
    points.insert(1, Point(0.25))
    first = heapq.heappop(queue) if queue else None
    return sorted(points, reverse=True), first, any(point is first for point in points)


@PROGRAMS
def a_tree_grows_by_recursion(a):
    root = Node(0)
    for key in a.tolist():
        root.insert(key)
    return root.height(), root.right and root.right.key


@PROGRAMS
def arrays_in_a_dict_are_changed_in_place(a):
    table = defaultdict(lambda: np.zeros(2))
    for key in a.tolist():
        table[key % 5][key % 2] += 1
    table[9] = table[0]
    return dict(table)


@PROGRAMS
def records_as_dicts_and_short_lists(a):
    rows = [{"at": i, "pair": [a[:i], 0.5], "seen": None} for i in range(len(a))]
    for row in rows[::3]:
        row["pair"][1] += len(row["pair"][0])
        row["seen"] = np.complex64(1j) if row["at"] % 2 else np.uint64(2**63)
    return rows[:5], [row["pair"][1] for row in rows]


@PROGRAMS
def rows_keep_their_other_names(a):
    rows, row = [], [1]
    for key in a.tolist():
        if key % 3 == 0:
            rows.append(row)
        elif key % 3 == 1:
            row = [key]
        row.append(key)
    return sorted(rows), np.concatenate([row, np.array([row, row]).sum(0)])


@PROGRAMS
def a_deep_copy_is_apart(a):
    queues = [deque([key]) for key in a.tolist()]
    copied = copy.deepcopy(queues)
    for queue in queues:
        queue.appendleft(1)
    return queues, copied


@PROGRAMS
def objects_are_keys(a):
    nodes = [SimpleNamespace(node=Node(key)) for key in a.tolist()]
    counts = OrderedDict()
    for key in a.tolist():
        node = nodes[key % len(nodes)].node
        counts[node] = counts.get(node, 0) + 1
        counts.move_to_end(node)
        if len(counts) > 20:
            counts.popitem(last=False)
    return [(node.key, count) for node, count in counts.items()]


@PROGRAMS
def blanks_are_filled_with_frozen_sets(a):
    groups = [None] * len(a)
    for place, key in enumerate(a.tolist()):
        groups[place] = (groups[key % len(a)] or frozenset([1])) | {key}
    return groups


@PROGRAMS
def a_queue_is_zipped_with_other_iterators(a):
    recent, keys = deque(maxlen=5), a.tolist()
    for key in keys:
        recent.append(key)
    return [x * y - k for x, y, (k, _) in zip(recent, reversed(keys), enumerate(a), strict=False)]


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_need_no_python(program):
    compiled = anyshape.compile(program, "i64[n]")
    errors = ("formatting", "copying an object")  # for the text of a KeyError
    assert all(call.what in errors for call in compiled.artifact.imports.calls)
    assert_behaves_like(anyshape.load(compiled.artifact.to_bytes()), program, CALLS, widens=True)


def chain(n, rounds):
    for _ in range(rounds):
        node = Node(0)
        for key in range(n):
            node, node.left = Node(key), node
    return node


def test_python_gets_each_object_once_with_its_own_arrays():
    def pair(x):
        nodes = [Node(x[k:]) for k in range(len(x))]
        for node in nodes:
            node.left, node.right = nodes[0], nodes
        return nodes[-1], nodes

    last, nodes = anyshape.jit(pair)(x := np.ones(3))
    assert last is nodes[2] and last.left is nodes[0] and last.right is nodes
    assert nodes[0].key is x and last.key.base is x


def test_long_chains_are_freed_and_returned():
    compiled = anyshape.compile(chain, int, int)
    peaks = []
    for rounds in (2, 9):
        before = anyshape.allocation_stats(reset=True)["live_bytes"]
        node, length = compiled(20_000, rounds), 0
        peaks.append(anyshape.allocation_stats()["peak_bytes"] - before)
    while node := node.left:
        length += 1
    assert length == 20_000 and peaks[0] == peaks[1]


def test_what_cannot_be_had_is_refused():
    def copied(n):
        return copy.deepcopy([point for point in [Point(0.5)] for _ in range(n)])

    compiled = anyshape.compile(copied, int)
    assert compiled(1) == [Point(0.5)]
    with pytest.raises(anyshape.UnsupportedError, match="met one list, object or array twice"):
        compiled(2)
    with pytest.raises(anyshape.UnsupportedError, match="a GPU cannot keep"):
        anyshape.compile(copied, int, target="cuda:sim")


@SCRIPTS
def agents_from_outside_are_written_back_after_an_error_too(jit):
    class Market:
        def __init__(self, n):
            self.agents, self.richest = [Agent(k) for k in range(n)], None

        @jit
        def run(self, steps, limit):
            for step in range(steps):
                for agent in self.agents:
                    agent.cash, agent.mood = agent.cash * 1.5, Mood.CROSS if step else agent.mood
                    agent.place += agent.cash
                self.richest = max(self.agents, key=lambda agent: agent.cash)
                print(step, self.richest.name)
                assert self.richest.cash < limit
                self.agents = [*self.agents[1:], Agent(step)] if step == 1 else self.agents

    found = []
    for n, steps, limit in (40, 3, 1e9), (77, 9, 300.0):
        market = Market(n)
        before = list(market.agents)
        before += before[:1]
        found += [outcome(market.run, steps, limit), market.richest is before[-2]]
        found += [(each.name, each.mood, each.cash, each.place) for each in before + market.agents]
    return found


@SCRIPTS
def a_graph_of_sets_keeps_their_orders(jit):
    @jit
    def common(graph):
        return [list(graph[v] | graph[w]) for v in graph for w in graph[v] if w % 7 == 0]

    draw = np.random.default_rng(0)
    graphs = [{v: set(draw.integers(0, n, v % 9).tolist()) for v in range(n)} for n in (120, 333)]
    graphs[1][8].pop()
    return list(map(common, graphs))


@SCRIPTS
def rows_from_outside_stay_the_same_lists(jit):
    @jit
    def smooth(grid):
        for row in grid:
            for k in range(1, len(row)):
                row[k] += row[k - 1] / 2
        grid.append(grid[0])
        return grid[1]

    grid = [[k] * (k % 4) for k in range(150)]
    grid[7], rows = grid[3], list(grid)
    return [(smooth(grid) is rows[1], grid[-1] is rows[0]) for _ in range(2)], grid, rows


@SCRIPTS
def long_lists_and_dicts_of_numbers_are_arguments(jit):
    @jit
    def weighted(values, weights):
        return np.mean(values), sum(weights[k % 1500] * v for k, v in enumerate(values))

    weights = {k: k % 3 or 0.5 for k in range(1500)}
    return [weighted([k / 4 for k in range(n)], weights) for n in (2000, 101, 1)]


@SCRIPTS
def a_new_list_in_an_attribute_goes_on_growing(jit):
    @jit
    def record(owner, x):
        owner.points = []
        for value in x.tolist():
            owner.points.append(Point(value))
            print(len(owner.points))
        return Counter(point.x > 1 for point in owner.points)[True]

    owner = Agent(0)
    return [(record(owner, np.arange(n + 0.0)), owner.points) for n in (4, 2)]


@SCRIPTS
def a_host_function_gets_the_objects_themselves(jit):
    def shift(points):
        points[0].x += 1

    @jit
    def run(n):
        points = [Point(0.5) for _ in range(n)]
        anyshape.host(shift)(points)
        return points

    return run(3)


@SCRIPTS
def two_containers_hold_the_same_objects(jit):
    @jit
    def pay(town):
        for group in town.everyone, town.members:
            for agent in group:
                agent.cash += 1

    everyone = [Agent(k) for k in range(90)]
    pay(SimpleNamespace(everyone=everyone, members=everyone[::2]))
    return [agent.cash for agent in everyone]


@SCRIPTS
def what_is_never_read_may_be_in_a_copy(jit):
    @jit
    def pay(town, a, b):
        for agent in town.everyone:
            agent.cash += 1
        return sum(x * y for x, y in zip(a, b, strict=True))

    everyone, line = [Agent(k) for k in range(90)], [0.5] * 200
    town = SimpleNamespace(everyone=everyone, mayor=everyone[3], past=[everyone] * 2000)
    return pay(town, line, line), town.mayor.cash


@SCRIPTS
def a_deque_from_outside_keeps_its_limit(jit):
    @jit
    def smooth(window, x):
        found = []
        for value in x.tolist():
            window.append(value)
            found += [sum(window)] * (len(window) == window.maxlen)
        return found

    windows = deque(maxlen=3), deque([0.5])
    return [smooth(window, np.arange(7.0)) for window in windows * 2], windows


@SCRIPTS
def a_history_gets_its_items_when_the_call_ends(jit):
    captured = []

    @jit
    def run(history, x):
        for value in x.tolist():
            history.append(value + len(history) + (history[-1] if history else 0))
            captured.append(point := Point(value))
            point.tag = "seen"
            assert value < 5
        return history[-2:], list(range(9, len(x), -2)[::-3])

    history = []
    return [outcome(run, history, np.arange(n + 0.0)) for n in (3, 0, 9)], history, captured


@SCRIPTS
def errors_leave_a_recursion_for_a_handler(jit):
    def descend(n, x):
        if n == 0:
            return 1 // x
        try:
            return descend(n - 1, x) + 1
        except ZeroDivisionError:
            if n < 3:
                raise
            return -100

    @jit
    def run(n, x):
        try:
            return descend(n, x)
        except (ArithmeticError, RecursionError) as error:
            return len(str(error)) > 0

    return [run(*given) for given in ((20, 1), (20, 0), (2, 0), (-1, 1))]


@pytest.mark.parametrize("script", SCRIPTS)
def test_scripts(script):
    assert_script_matches(script)


def test_jit_compiles_again_for_other_items():
    jitted = anyshape.jit(lambda items: sum(items) * 2)
    for items in [0.5] * 200, [3] * 7, [np.int16(1)] * 300 + [True], [1.5], [1] * 200:
        assert_same(jitted(items), sum(items) * 2)
    assert jitted.trace_count == 4  # the list of one float fits the first


def pay(town):
    for agent in town.agents:
        agent.cash += town.boss.cash


def test_a_copy_is_never_made_of_what_has_another_name():
    def town(boss):
        agents = [Agent(k + 1) for k in range(33)]
        return SimpleNamespace(agents=agents, boss=Agent(1) if boss is None else agents[boss])

    compiled, jitted = anyshape.compile(pay, town(None)), anyshape.jit(pay)
    with pytest.raises(anyshape.UnsupportedError, match="also reaches in another way"):
        compiled(town(3))
    (odd := town(None)).agents[9].cash = "much"
    with pytest.raises(anyshape.UnsupportedError, match="holds 'much', which is unlike"):
        compiled(odd)
    assert odd.agents[0].cash == 1
    for boss in None, 3, 3:
        towns = town(boss), town(boss)
        jitted(towns[0]), pay(towns[1])
        assert [each.cash for each in towns[0].agents] == [each.cash for each in towns[1].agents]
    assert jitted.trace_count == 2
