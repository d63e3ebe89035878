"""The user's code is interpreted wherever Python would reach it, or the program is refused."""

import abc
import collections
import collections.abc
import copy
import dataclasses
import enum
import fractions
import functools
import heapq
import itertools
import json
import operator
import os
import re
import sys
import threading
import types
import typing

import numpy as np
import pytest

import anyshape
from support import assert_matches

CALLS = [(np.arange(3.0) + 1, t) for t in (-1.5, 0.5, 2.5)]
COMPILED, REFUSED = [], []


def compiles(function):
    COMPILED.append(function)
    return function


def refused(cause):
    def register(function):
        REFUSED.append(pytest.param(function, cause, id=function.__name__))
        return function

    return register


def size(value):
    return value.size if isinstance(value, np.ndarray) else -1


class Grid:
    def __init__(self, x):
        self.x = x

    @functools.cached_property
    def weights(self):
        return np.ones_like(self.x)


@compiles
def cached_properties(x, t):
    first, second = Grid(x), Grid(x)
    first.weights[0] = t
    if t > 0:
        second.weights[1] = 5
    for i in range(len(x)):
        second.weights[i] += 1
    return first.weights @ x, second.weights


@functools.lru_cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.cache
def window(n):
    return np.hanning(n)


@functools.cache
def cube(value):
    return value * value * value


@compiles
def caches(x, t):
    @functools.cache
    def paths(n):
        return 1 if n < 2 else paths(n - 1) + paths(n - 2)

    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def scratch(n):
        return np.zeros(n)

    scratch(2)[0] = t
    return fibonacci(60), window(5) * t, cube(t), paths(30), scratch(2)


@refused("cached function")
def cache_of_arrays_by_a_run_time_size(x, t):
    return window(len(x))


@refused("array from outside")
def write_to_a_cached_array(x, t):
    window(4)[0] = t


@functools.singledispatch
def describe(value):
    return 0


describe.register(np.ndarray, lambda value: value.sum())
describe.register(float, lambda value: -value)


class Visitor:
    @functools.singledispatchmethod
    def visit(self, value):
        return 0

    @visit.register
    def _(self, value: np.ndarray):
        return value.max()

    def scaled(self, factor, value):
        return factor * size(value)

    doubled = functools.partialmethod(scaled, 2)


@compiles
def dispatch_on_types(x, t):
    chosen = describe(x if t > 0 else None)
    return (
        describe(x),
        describe(t),
        describe("a"),
        chosen * 1.0 if t > 0 else type(chosen * 1.0) is float,
        Visitor().visit(x),
        Visitor().doubled(x),
    )


class Measured:
    def __new__(cls, value):
        self = super().__new__(cls)
        self.count = size(value)
        return self

    def __init__(self, value):
        self.value = value


class Counting(type):
    def __call__(cls, value):
        return super().__call__(size(value))


class Counted(metaclass=Counting):
    def __init__(self, count):
        self.count = count


class Pair(collections.namedtuple("Pair", "value count")):
    def __new__(cls, value):
        return super().__new__(cls, value, size(value))


T = typing.TypeVar("T")


class Box(abc.ABC, typing.Generic[T]):
    __slots__ = ("item",)

    def __init__(self, item):
        super().__init__()
        self.item = item

    @classmethod
    def of(cls, item):
        return cls(size(item))

    @abc.abstractmethod
    def get(self): ...


class Crate(Box):
    def get(self):
        return self.item


@compiles
def constructors(x, t):
    return Measured(x).count, Counted(x).count, Pair(x).count, Crate.of(x).get()


@dataclasses.dataclass(order=True)
class Signal:
    data: object
    gain: dataclasses.InitVar[float] = 1.0
    notes: list = dataclasses.field(default_factory=lambda: [np.zeros(2)], compare=False)
    count: int = dataclasses.field(init=False, default=0)
    unit: typing.ClassVar[str] = "V"

    def __post_init__(self, gain):
        self.count = size(self.data) * gain


@dataclasses.dataclass(frozen=True)
class Step:
    size: float

    def __post_init__(self):
        if self.size > 1:
            object.__setattr__(self, "size", 1.0)


@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    name: str
    level: int = 0


@compiles
def dataclass_methods(x, t):
    signal = dataclasses.replace(Signal(0.0), data=x, gain=t)
    signal.notes[0][0] = t
    same = Signal("up" if t > 0 else "down") == Signal("up")
    table = {Key("a"): x, Key("b", 1): t}
    parts = dataclasses.astuple(Step(t)), dataclasses.asdict(signal)["data"]
    names = [field.name for field in dataclasses.fields(signal)]
    return (
        signal.count,
        signal.notes,
        same,
        Signal(t) < Signal(0.5),
        table[Key("b", 1)],
        parts,
        names,
    )


@compiles
def frozen_instances_raise(x, t):
    step = Step(t)
    if t > 2:
        step.size = 0.0
    return step.size


class Copied:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return size(getattr(instance, self.name))

    def __set__(self, instance, value):
        setattr(instance, self.name, value.copy() if isinstance(value, np.ndarray) else value)


class Snapshot:
    data = Copied()


class Record:
    def __init__(self, **fields):
        object.__setattr__(self, "fields", fields)

    def __getattr__(self, name):
        if name not in self.fields:
            raise AttributeError(name)
        return self.fields[name]

    def __setattr__(self, name, value):
        self.fields[name] = size(value)


@compiles
def attribute_protocols(x, t):
    before, record = Snapshot(), Record(a=t)
    before.data = record.b = x
    x += 1
    asked = hasattr(record, "a"), hasattr(record, "c"), getattr(record, "c", 7)
    return before.data, before._data, record.a, record.b, asked, operator.attrgetter("b")(record)


class Countdown:
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return self

    def __next__(self):
        if self.count <= 0:
            raise StopIteration
        self.count -= 1
        return self.count


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        yield self.x
        if isinstance(self.y, np.ndarray):
            yield from (self.y, size(self.y))


@compiles
def iterators(x, t):
    counter, total = Countdown(3), 0.0
    if t > 0:
        next(counter)
    for index in Countdown(len(x)):
        total = total * 2.0 + float(x[index])
    a, b, c = Vector(t, x)
    return (
        counter.count,
        total,
        list(Countdown(2)),
        next(Countdown(0), -1),
        a,
        b,
        c,
        1 in Countdown(len(x)),
    )


class Samples:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index] * 2


@compiles
def sequences_without_iter(x, t):
    return max(Samples(x)), list(Samples([x, t])), 4 in Samples([1, 2])


class Ring(Samples):
    def __getitem__(self, index):
        return self.data[index % 2]


@refused("iterating over this Ring")
def endless_sequence(x, t):
    return list(Ring([1, 2]))


@compiles
def callbacks(x, t):
    values = [x, t, None, x]
    leading = list(itertools.takewhile(lambda value: isinstance(value, np.ndarray), values))
    rest = list(itertools.filterfalse(lambda value: isinstance(value, np.ndarray), values))
    sizes = list(itertools.starmap(size, [(x,), (t,)])), list(itertools.accumulate([t, t], max))
    groups = [(k, len(list(g))) for k, g in itertools.groupby([1, 3, 2], key=lambda v: v % 2)]
    words = re.sub("[ab]", lambda match: match[0] * 2, "abc"), heapq.nsmallest(1, [1, 2], key=cube)
    return leading, rest, sizes, groups, words, list(itertools.chain.from_iterable([[x], (t,)]))


@compiles
def containers_of_chosen_values(x, t):
    trend = "up" if t > 0 else "down"
    listed = ["up", "down", "up"]
    found = listed.count(trend), listed.index(trend), (trend, 1).count("up"), "up" in [trend]
    equal = [trend] == ["up"], {"a": trend} == {"a": "up"}, (1, [trend]) != (1, ["up"])
    queue = collections.deque([trend]) == collections.deque(["up"])
    spaces = types.SimpleNamespace(a=trend) == types.SimpleNamespace(a="up")
    looked_up = {"up": 1}.get(trend, 2), "upper".startswith(trend), trend in {"a": "up"}.values()
    return found, equal, queue, spaces, looked_up, (1, t) < (1, 0.5), trend in {"up"}


@functools.total_ordering
class Amount:
    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return self.value + other.value if isinstance(other, Amount) else NotImplemented

    def __eq__(self, other):
        return self.value == other.value

    def __lt__(self, other):
        return self.value < other.value

    def __float__(self):
        return float(self.value)

    def __index__(self):
        return 1

    def __str__(self):
        return "an amount"


class Percent(Amount):
    def __radd__(self, other):
        return other.value * (1 + self.value / 100)


class Scale:
    __array_ufunc__ = None

    def __rmul__(self, other):
        return size(other)


class Angle(float):
    def __mul__(self, other):
        return size(other)


@compiles
def operators(x, t):
    amounts = [Amount(3), Amount(1), Amount(2)]
    order = [each.value for each in sorted(amounts)], max(amounts).value, amounts.index(Amount(2))
    compared = Amount(t) >= Amount(0.5), Amount(t) != Amount(0.5), Amount(t) in amounts
    converted = float(Amount(t)), x[Amount(0)], f"{Amount(t)}", [4, 5][Amount(0)]
    return Amount(x) + Percent(20), x * Scale(), Angle(2) * x, order, compared, converted


@compiles
def functions_of_operator(x, t):
    y = operator.iadd(x.copy(), t)
    operator.setitem(y, 0, 9)
    picked = operator.itemgetter(0, 1)(y), operator.methodcaller("sum", axis=0)(y)
    return picked, operator.not_(t > 0), operator.contains([0.5], t), np.ndarray.sum(y)


class Table(collections.abc.Mapping):
    def __init__(self, **entries):
        self.entries = entries

    def __getitem__(self, key):
        return size(self.entries[key])

    def __iter__(self):
        return iter(self.entries)

    def __len__(self):
        return len(self.entries)


class Defaulting(dict):
    def __missing__(self, key):
        return len(key)


class Dotted(dict):
    __getattr__ = dict.__getitem__


class Bunch(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


@compiles
def dicts_with_attributes(x, t):
    return Dotted(a=x).a, Bunch(a=t).a


@compiles
def comparison_functions(x, t):
    key = functools.cmp_to_key(lambda a, b: b[0] - a[0])
    return sorted([(1, x), (2, t)], key=key), max([(1, 0), (2, 0)], key=key)


@compiles
def mappings(x, t):
    table, grouped = Table(a=x, b=t), collections.defaultdict(lambda: np.zeros(2))
    grouped["a"][0] += t
    merged = {"a": x} | {"b": t}
    merged.update([("c", x)], d=t)
    heap = []
    for rank, item in ((2, x), (1, t)):
        heapq.heappush(heap, (rank, item))
    held = collections.UserDict(a=x)["a"] if t is None else Defaulting(a=x)["long"]
    return dict(table), list(table.items()), {**table}, grouped["a"], merged, heap[0], held


@compiles
def copies(x, t):
    grid = Grid(x)
    shallow, deep = copy.copy(grid), copy.deepcopy([grid, grid, {"a": x}])
    x += t
    return shallow.x, deep[0].x, deep[0] is deep[1], deep[2]


class Mode(enum.Enum):
    LOW, HIGH = 1, 2

    @property
    def gain(self):
        return self.value * 10

    @classmethod
    def _missing_(cls, value):
        return cls.LOW


@compiles
def enumerations(x, t):
    mode = Mode.HIGH if t > 0 else Mode.LOW
    return mode.gain, mode.name, mode == Mode(2), Mode(7).value, Mode["LOW"].value, len(list(Mode))


@compiles
def standard_functions_on_constants(x, t):
    counts = collections.Counter("abca").most_common(1)
    parsed = json.loads('{"a": [1, 2]}')["a"], float(fractions.Fraction(1, 4) * 2)
    line = np.poly1d([1, 2]) * np.poly1d([1, 0])
    return (
        line(2),
        sys.float_info.epsilon,
        counts,
        parsed,
        "%d-%s" % (1, "a"),  # noqa: UP031
        ", ".join(sorted({"b": x, "a": t})),
    )


class Negative(ValueError):
    def __init__(self, value, what):
        super().__init__(f"{size(value)} {what}")


@compiles
def exceptions_of_the_user(x, t):
    if t < 0:
        raise Negative(x, "values")
    return t


@compiles
def changes_in_a_branch(x, t):
    listed, table, bound = [1, 2], {"a": 1}, functools.partial(dict, a=1)
    if t > 0:
        bound.keywords["a"] = 2
        listed.reverse()
        table |= {"a": 2}
    return listed, table, bound(), f"{'a' if t > 0 else None}!" == "a!"


@compiles
def deque_extended_in_a_branch(x, t):
    queue = collections.deque([1])
    if t > 0:
        queue += [2]
    return len(queue)


@compiles
def set_extended_in_a_branch(x, t):
    seen = {1}
    if t > 0:
        seen |= {2}
    return len(seen)


@refused("bytearray inside a run-time branch")
def bytes_changed_in_a_branch(x, t):
    data = bytearray(2)
    if t > 0:
        data[0] = 1
    return data[0]


@refused("inside a run-time branch|used up")
def wrapped_iterator_advanced_in_a_branch(x, t):
    inner = iter([1, 2, 3])
    outer = itertools.chain(inner)
    if t > 0:
        next(outer)
    return next(inner)


@compiles
def polynomial_changed_in_a_branch(x, t):
    line = np.poly1d([1.0, 2.0])
    if t > 0:
        line[0] = 5
    return line(1.0)


@refused("`int`")
def arguments_that_only_python_takes(x, t):
    return int("12", len(x))


@refused("as a key")
def key_with_a_hash_of_its_own(x, t):
    return {Amount(1): x}


@refused("NumPy's values and a Percent")
def array_on_the_left_of_an_object(x, t):
    return x + Percent(1)


@refused("on this Table")
def object_given_to_numpy(x, t):
    return np.add(x, Table(a=x))


LOCAL = threading.local()


@refused("would run once")
def reads_the_environment(x, t):
    return os.environ["HOME"]


@refused("would run once")
def reads_thread_local_state(x, t):
    return getattr(LOCAL, "scale", 1)


@refused("would run once")
def impure_callback(x, t):
    return list(itertools.groupby([1], os.fstat))


@pytest.mark.parametrize("function", COMPILED)
def test_matches_python(function):
    assert_matches(function, "f64[n]", float, calls=CALLS)


@pytest.mark.parametrize(("function", "cause"), REFUSED)
def test_is_refused(function, cause, recwarn, caplog):
    with pytest.raises(anyshape.UnsupportedError, match=cause) as raised:
        anyshape.compile(function, "f64[n]", float)
    assert str(raised.value).startswith(__file__)
    assert "every call" not in str(raised.value)
    assert not recwarn and not caplog.records


def test_a_function_without_source_hands_objects_back_to_the_interpreter():
    namespace = {"np": np, "Measured": Measured, "Step": Step, "size": size}
    namespace["config"] = types.SimpleNamespace(state=2, part=slice(1))
    text = """(
        Measured(x).count, Step(t).size, [size(v) for v in (x, t)], x.astype(np.float32),
        x[config.part] * config.state, hasattr(config, "other"),
    )"""
    exec(f"f = lambda x, t: {text}", namespace)
    assert_matches(namespace["f"], "f64[n]", float, calls=CALLS)


def test_scipy_is_refused_at_the_users_line():
    from scipy import integrate, linalg, optimize, signal, stats

    programs = [
        lambda x: linalg.rq(x[:, None] * x),
        lambda x: signal.upfirdn(x, x),
        lambda x: stats.gumbel_r.pdf(x),
        lambda x: integrate.quad(np.sin, 0, x[0]),
        lambda x: x * optimize.brentq(np.sin, 3, 4),
    ]
    for program in programs:
        with pytest.raises(anyshape.UnsupportedError, match=rf"(?s)^{__file__}.*anyshape\.host"):
            anyshape.compile(program, "f64[n]")
    assert_matches(lambda x: x * signal.windows.hann(3), "f64[3]", calls=[(np.ones(3),)])


def test_a_refusal_inside_an_installed_package_names_the_users_line():
    from onnx import helper

    with pytest.raises(anyshape.UnsupportedError, match=f"^{__file__}"):
        anyshape.compile(lambda x: helper.make_attribute("a", x), "f64[n]")


def test_an_error_of_the_library_is_not_blamed_on_the_program(monkeypatch):
    from anyshape.frontend import registry

    def faulty(a):
        return {}["missing"]

    monkeypatch.setitem(registry.FUNCTIONS, np.ravel, registry.Entry("np.ravel", faulty))
    with pytest.raises(anyshape.UnsupportedError, match=r"`np\.ravel` is not supported with"):
        anyshape.compile(lambda x, t: np.ravel(x) if t > 0 else x, "f64[n]", float)


def test_an_exception_keeps_its_class_and_the_message_that_it_made():
    with pytest.raises(Negative, match=r"^3 values"):
        anyshape.jit(exceptions_of_the_user)(np.ones(3), -1.0)


def test_copy_modes():
    def program(x):
        return np.array(x, copy=np._CopyMode.IF_NEEDED), np.array(x, copy=np._CopyMode.ALWAYS)

    assert_matches(program, "f64[n]", calls=[(np.ones(2),)])
