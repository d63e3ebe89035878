"""Decides which tensors get memory, and at which points of which kernels the others are computed.

It goes from the last op to the first, so every use of a tensor is known when its turn comes.
Work only ever moves down to its users, and so stays below the guards that protect it.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, attribute, blocks_of, body, ops_of
from anyshape.dialect.builder import is_number
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import is_tensor, type_of
from anyshape.dialect.usedef import captures, uses
from anyshape.dialect.views import Shapes, View
from anyshape.passes.analysis.aliases import CALLS, WRITERS, Aliases
from anyshape.passes.analysis.indices import Index, through
from anyshape.passes.kernels import indices
from anyshape.passes.kernels.anatomy import instructions
from anyshape.passes.kernels.indices import Axis, Loop, Point
from anyshape.passes.structure import LOOPS

# Weights are roughly instructions per element. Up to these, computing again beats memory.
_CHEAP = 12
_CHEAP_IN_A_ROW = 80
_WORTH_KEEPING = 8  # for a tensor that is broadcast, such as a mean
_LOAD = 2
_HEAVY = 1000
# Past this, memory costs little beside the work, while a kernel's compile time soars.
_FULL_KERNEL = 512
_BULK_OF_A_LOAD = 12
_AFTER_A_SCAN = 20  # the most that is worth doing without lanes, in its loop

WRAPPERS = ("ash.view", "ash.like", "ash.in_order")
_FREE = (*WRAPPERS, "ash.read", "ash.fill", "ash.iota")
_OWN_KERNEL = ("ash.matmul", "ash.packed_matmul", "ash.compress", "ash.expand", "ash.sort")
_ORDERED = ("ash.compress", "ash.expand", "ash.scatter")
_SINKS = ("ash.to_buffer", *WRITERS)


@dataclass(eq=False)
class Node:
    """An op that makes or takes tensors."""

    op: Op
    name: str
    position: int
    block: int
    loops: tuple[list[int], ...]  # the first and last position of each loop around it
    inputs: list[Node] = field(default_factory=list)
    weight: int = 0
    streams: frozenset[Node] = frozenset()  # up to two of the arrays that computing it takes
    reduces_rows: bool = False  # it comes from a reduction of last axes
    reads: frozenset[Value] = frozenset()  # the groups of written memory that its values come from
    demands: dict[Demand, None] = field(default_factory=dict)
    root: Root | None = None  # set if it is computed where it stands
    keeper: Node | None = None  # the `to_buffer` that its buffer serves as


class Demand(NamedTuple):
    root: Root
    point: Point | None  # None asks for the tensor as a ref


class Instance(NamedTuple):
    node: Node
    point: Point
    inputs: Point  # where its tensor operands are looked at
    loop: Loop | None = None  # of a reduction


@dataclass(eq=False)
class Root:
    """One kernel. With `inner`, it walks rows, and each row's reductions come before its values."""

    node: Node
    sizes: list[Value]
    outer: Loop = field(default_factory=Loop)
    inner: Loop | None = None
    point: Point = ()
    bulk: int = 0
    # A costly tensor that a row's reduction leaves in the result, and the point where it does.
    stash: tuple[Node, Point] | None = None
    instances: list[Instance] = field(default_factory=list)  # last first
    scan: Node | None = None  # for which `inner` is walked in order
    matmul: Node | None = None  # whose epilogue the kernel is

    @property
    def ordered(self) -> bool:
        if self.node.name == "ash.scatter":
            return bool(attribute(self.node.op, "kind") == "assign")
        return self.node.name in _ORDERED

    @property
    def is_constrained(self) -> bool:
        """Whether one op dictates how it is walked, so that costly work is better done apart."""
        return self.node.name in _ORDERED or bool(self.scan or self.matmul)


def is_tensor_loop(op: Op) -> bool:
    return op.name == "scf.for" and any(map(is_tensor, op.results))


def tensor_inputs(op: Op) -> list[Value]:
    """The tensors whose values an op takes."""
    if op.name in ("ash.like", "ash.spacing"):  # whose last operand is only a model
        return list(op.operands)[:-1]
    values = [*op.operands, *(captures(op) if len(op.regions) else ())]
    return list(dict.fromkeys(filter(is_tensor, values)))


class Plan:
    def __init__(self, function: Op, for_cpu: bool) -> None:
        self._for_cpu = for_cpu
        self.aliases = Aliases(function)
        self.shapes = Shapes()
        self.nodes: list[Node] = []
        self.makers: dict[Value, Node] = {}
        self._by_op: dict[Op, Node] = {}
        self._writes: dict[Value, list[int]] = defaultdict(list)
        self._position = 0
        self._collect(ops_of(body(function)), ())
        for node in self.nodes:
            self._weigh(node)
        for node in reversed(self.nodes):
            self._place(node)

    def _collect(self, ops: list[Op], loops: tuple[list[int], ...]) -> None:
        block = self._position
        for op in ops:
            self._position += 1
            name = op.name
            if len(op.regions) and not is_tensor_loop(op):
                span = [self._position, 0]
                for inner in blocks_of(op):
                    self._collect(ops_of(inner), (*loops, span) if name in LOOPS else loops)
                span[1] = self._position
            elif name in CALLS:
                for group in set(map(self.aliases.group, self.aliases.written_by(op))):
                    self._writes[group].append(self._position)
            elif name in (*_SINKS, "ash.read") or any(map(is_tensor, (*op.results, *op.operands))):
                node = self._by_op[op] = Node(op, name, self._position, block, loops)
                self.nodes.append(node)
                self.makers.update(dict.fromkeys(op.results, node))
                if name in WRITERS:
                    self._writes[self.aliases.group(op.operands[0])].append(self._position)

    def _weigh(self, node: Node) -> None:
        node.inputs = [self.makers[value] for value in tensor_inputs(node.op)]
        if node.name == "ash.read":
            node.reads = frozenset({self.aliases.group(node.op.operands[0])} & self._writes.keys())
        elif node.name not in _OWN_KERNEL:
            node.reads = frozenset().union(*(source.reads for source in node.inputs))
        node.weight = _own_weight(node) + sum(map(_weight_as_input, node.inputs))
        if node.name == "ash.read" or _own_weight(node) == _HEAVY:
            node.streams = frozenset({node})
        elif not _is_broadcast(node):
            streams = {stream for source in node.inputs for stream in source.streams}
            node.streams = frozenset(list(streams)[:2])
        if node.name == "ash.reduce":
            node.reduces_rows = attribute(node.op, "axes")[0] == type_of(node.op.result).rank
        elif node.name not in _OWN_KERNEL:
            node.reduces_rows = any(source.reduces_rows for source in node.inputs)

    def _place(self, node: Node) -> None:
        results = list(node.op.results)
        if not any(map(is_tensor, results)):
            self._make_root(node)
        elif node.demands and self._needs_memory(node):
            node.keeper = self._keeper(node)
            if node.keeper is not None:
                node.keeper.keeper = node
            self._make_root(node)
        elif stash := self._stash(node):
            stash[0].stash = node, stash[1]
            self._compute(node, *stash)
        else:
            for root, point in node.demands:
                self._compute(node, root, point)

    def _needs_memory(self, node: Node) -> bool:
        name, demands = node.name, list(node.demands)
        if name in WRAPPERS:
            return False
        if name == "ash.scan" or (name == "ash.matmul" and not self._for_cpu):
            return not self._can_lead(node)
        if name in _OWN_KERNEL or any(self._is_stale(node, root) for root, _ in demands):
            return True
        points = [point for _, point in demands if point is not None]
        if name == "ash.read" or len(points) < len(demands):
            return name != "ash.read"
        if name in _FREE:
            return False
        if any(len(root.node.loops) > len(node.loops) for root, _ in demands):
            return True
        if len(demands) > 1 and self._keeper(node):
            return True
        root = demands[0].root
        one_kernel = all(other is root for other, _ in demands)
        if node.weight <= _CHEAP:
            if node.reduces_rows and len(demands) == 1:
                return False  # it goes where its reduction does
            is_worth_keeping = self._for_cpu and node.weight >= _WORTH_KEEPING  # but not a launch
            if is_worth_keeping and any(map(indices.is_repeated, points)):
                return True
            kernels = len({root for root, _ in demands})
            is_mask = name in ELEMENTWISE and type_of(node.op.result).dtype.kind == "b"
            return kernels > 1 and (len(node.streams) > 1 or (is_mask and kernels > 2))
        if len(demands) > 1:
            one_row = root.inner is not None and one_kernel
            if not one_row or len(demands) > 3 or node.weight > _CHEAP_IN_A_ROW:
                return True
        if root.is_constrained or root.bulk > _FULL_KERNEL:
            return True
        if name == "ash.reduce" and indices.has_run_time_step(points[0]):  # which may be 0
            return True
        if node.reduces_rows:
            _walk_by_rows(root, points[0])
        return any(map(indices.is_repeated, points))

    def _can_lead(self, node: Node) -> bool:
        """Whether a scan or a matmul can take over its user's kernel, to run after each element."""
        (root, point), *others = node.demands
        is_scan = node.name == "ash.scan"
        if others or point is None or root.is_constrained or root.inner is not None:
            return False
        if len(root.node.loops) > len(node.loops) or (root.node.name in WRITERS and not is_scan):
            return False
        if any(self._is_stale(source, root) for source in node.inputs):
            return False
        if any(each.loop or is_tensor_loop(each.node.op) for each in root.instances):
            return False
        pairs = zip(point, self.shapes(node.op.result), strict=True)
        walked = [pair for pair in pairs if not is_number(pair[1], 1)]
        own = [(Index.of(axis), axis.size) for axis in root.outer.axes]
        is_once_each = bool(own) and Counter(walked) == Counter(own)
        return is_once_each and root.bulk <= (_AFTER_A_SCAN if is_scan else _FULL_KERNEL)

    def _stash(self, node: Node) -> tuple[Root, Point] | None:
        """Where to compute a tensor once, if a row needs it for a reduction and then again."""
        if not self._for_cpu or node.name not in ELEMENTWISE or len(node.demands) != 2:
            return None
        (root, first), (other, second) = node.demands
        point, result = second if first == root.point else first, node.op.result
        is_same_row = root is other and root.point in (first, second)
        if not is_same_row or root.inner is None or root.stash:
            return None
        if point is None or node.weight <= 2 * _CHEAP or root.node.name in (*WRITERS, "scf.for"):
            return None
        reduction, kept = indices.innermost(indices.axes_in(point)), root.node.op.result
        if reduction is None or reduction.context != root.inner.context or reduction is root.inner:
            return None
        renamed = dict(zip(map(Index.of, root.inner.axes), reduction.axes, strict=False))
        alike = point == tuple(Index.of(renamed[k]) if k in renamed else k for k in root.point)
        sizes = [[axis.size for axis in loop.axes] for loop in (reduction, root.inner)]
        fits = sizes[0] == sizes[1] and type_of(result).dtype == type_of(kept).dtype
        return (root, point) if alike and fits else None

    def _horizon(self, node: Node, root: Root) -> int:
        """The last position at which a write may come between a tensor and its use in `root`."""
        entered = root.node.loops[len(node.loops) :]
        if entered:
            return entered[0][1]
        return root.node.position - 1

    def _is_written(self, group: Value, first: int, last: int) -> bool:
        writes = self._writes.get(group, ())
        return bisect_left(writes, first) < bisect_right(writes, last)

    def _is_stale(self, node: Node, root: Root) -> bool:
        horizon = self._horizon(node, root)
        return any(self._is_written(group, node.position, horizon) for group in node.reads)

    def _keeper(self, node: Node) -> Node | None:
        """A `to_buffer` of this tensor that is not written while the tensor is still needed."""
        if len(node.op.results) > 1:
            return None
        last = max(max(self._horizon(node, root), root.node.position) for root, _ in node.demands)
        for user, _ in uses(node.op.result):
            creation = self._by_op.get(user)
            if creation is None or creation.name != "ash.to_buffer" or creation.block != node.block:
                continue
            if not self._is_written(self.aliases.group(user.result), creation.position, last):
                return creation
        return None

    def _make_root(self, node: Node) -> None:
        op, name = node.op, node.name
        if name in ("ash.compress", *WRITERS):
            domain = op.operands[1]
        elif name == "ash.to_buffer":
            domain = op.operands[0]
        else:
            domain = next(filter(is_tensor, op.results), op.results[0])
        root = node.root = Root(node, self.shapes(domain))
        root.point = tuple(root.outer.cover(root.sizes))
        if name == "ash.packed_matmul" or (name == "ash.matmul" and self._for_cpu):
            self._demand(node.inputs, root, None)
        elif name == "ash.expand":
            self._demand([self.makers[op.operands[0]]], root, None)
            self._demand([self.makers[value] for value in list(op.operands)[1:]], root, root.point)
        elif name in (*_SINKS, *_ORDERED, "ash.sort"):
            self._demand(node.inputs, root, root.point)
        else:
            self._compute(node, root, root.point)

    def _demand(self, nodes: list[Node], root: Root, point: Point | None) -> None:
        for node in nodes:
            node.demands[Demand(root, point)] = None

    def _compute(self, node: Node, root: Root, point: Point | None) -> None:
        if point is None:
            self._demand(node.inputs, root, None)
            return
        op, inputs, loop, sources = node.op, point, None, node.inputs
        if node.name == "ash.view":
            inputs = tuple(through(View.of(op), point, within=()))
        elif node.name == "ash.gather":
            self._demand([self.makers[op.operands[0]]], root, None)
            sources = [self.makers[value] for value in list(op.operands)[1:]]
        elif node.name == "ash.matmul":
            root.matmul, sources = node, []
            self._demand(node.inputs, root, None)
        elif node.name == "ash.scan":
            along = attribute(op, "axis")
            if not is_number(self.shapes(op.result)[along], 1):
                root.scan = node
                _walk_inside(root, list(indices.axes_in((point[along],))))
        elif node.name == "ash.reduce":
            axes, sizes = attribute(op, "axes"), self.shapes(op.operands[0])
            loop = Loop(context=indices.axes_in(point))
            kept, folded = iter(point), iter(loop.cover([sizes[axis] for axis in axes]))
            inputs = tuple(next(folded if axis in axes else kept) for axis in range(len(sizes)))
        if node.name in ELEMENTWISE:
            loads = sum(source.name == "ash.read" for source in sources)
            root.bulk += _own_weight(node) + _BULK_OF_A_LOAD * loads
        root.instances.append(Instance(node, point, inputs, loop))
        self._demand(sources, root, inputs)


def _own_weight(node: Node) -> int:
    if node.name in ELEMENTWISE:
        return instructions(node.op)
    weights = {"ash.read": _LOAD, "ash.iota": _LOAD, "ash.gather": 4 * _LOAD}
    return weights.get(node.name, 0 if node.name in _FREE else _HEAVY)


def _weight_as_input(node: Node) -> int:
    """A heavy tensor that ends up wanted twice gets memory, so its users see only a load."""
    if node.weight >= _WORTH_KEEPING and _is_broadcast(node):
        return _LOAD
    if node.weight <= _CHEAP:
        return node.weight
    shared = node.weight >= _HEAVY or len({user for user, _ in uses(node.op.results[0])}) > 1
    return _LOAD if shared else node.weight


def _is_broadcast(node: Node) -> bool:
    """Whether it is a view that repeats a smaller tensor, which stays in the cache."""
    if node.name != "ash.view":
        return False
    view = View.of(node.op)
    moving = {term.result for term in view.terms}
    return any(a not in moving and not is_number(size, 1) for a, size in enumerate(view.sizes))


def _walk_by_rows(root: Root, point: Point) -> None:
    """Splits the root's axes, if this point is the same all along each row."""
    axes, used = root.outer.axes, indices.axes_in(point)
    if root.inner is None and 0 < len(used) < len(axes) and used == set(axes[: len(used)]):
        _walk_inside(root, axes[len(used) :])


def _walk_inside(root: Root, axes: list[Axis]) -> None:
    root.outer.axes = [axis for axis in root.outer.axes if axis not in axes]
    root.inner = Loop(axes, frozenset(root.outer.axes))
    for axis in axes:
        axis.loop = root.inner
