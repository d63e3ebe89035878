"""Builds the scalar body of one kernel. Each op goes in the outermost loop that can hold it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import can_regroup, identity, neutral
from anyshape.dialect.types import DType, is_tensor, type_of
from anyshape.passes.analysis.indices import Index
from anyshape.passes.kernels.building import load, position
from anyshape.passes.kernels.indices import Axis, Loop, Point, axes_in, innermost
from anyshape.passes.kernels.planning import WRAPPERS, Instance, Root
from anyshape.passes.kernels.reductions import Accumulator, new_reduction


class Load(NamedTuple):
    ref: Value
    point: Point | None  # None if it may be any element


class Body:
    def __init__(
        self,
        root: Root,
        buffers: dict[Value, Value],
        as_ref: Callable[[Value], Value],
        result: Value | None = None,
    ) -> None:
        """`buffers` has the tensors in memory, and `as_ref` views them. A row may use `result`."""
        self.host = Builder.before(root.node.op)
        self.loads: list[Load] = []  # those inside loops
        self._root, self._buffers, self._as_ref = root, buffers, as_ref
        self._values: dict[tuple[Value, Point], Value] = {}
        self._reductions = {instance.loop: instance for instance in root.instances if instance.loop}
        self._loops: dict[Loop, Op] = {}
        self._indices: dict[Axis, Value] = {}
        self._running: list[Value] = []  # what the loop of a scan carries to its next iteration
        # Loads come where they are first used, so that equal work gives equal kernels.
        self._waiting: dict[tuple[Value, Point], Instance] = {}
        for instance in reversed(root.instances):
            if instance.node.name in (*WRAPPERS, "ash.read") and instance.node is not root.node:
                self._waiting[instance.node.op.result, instance.point] = instance
                continue
            self._compute(instance)
            if result is not None and root.stash == (instance.node, instance.point):
                self._stash(instance, result)

    def _stash(self, instance: Instance, result: Value) -> None:
        op, point, everywhere = instance.node.op, instance.point, self._root.point
        builder = self._at(point, op)
        builder.op(
            "ash.store", [result, self._values[op.result, point], *self.indices(builder, point)]
        )
        self._values[op.result, everywhere] = self._load(result, everywhere, op)

    @property
    def innermost(self) -> Builder:
        """Where the root's own work goes, after everything else."""
        root = self._root
        if root.inner is not None:
            self._open(root.inner)
            self._close(root.inner)
        return self._builder(root.inner or root.outer, root.node.op)

    @property
    def kernel(self) -> Op:
        return self._open(self._root.outer)

    @property
    def is_flat(self) -> bool:
        """Whether it has no inner loops, and each load is of one element that the point decides."""
        simple = self._root.inner is None and not self._reductions
        return simple and all(load.point is not None for load in self.loads)

    def finish(self) -> None:
        for loop in (self._root.inner, self._root.outer):
            if self._running and loop is self._root.inner:
                self._builder(loop, self._root.node.op).op("scf.yield", self._running)
            elif loop in self._loops:
                self._builder(loop, self._root.node.op).end()
        if self._root.outer in self._loops:
            self._close(self._root.outer)

    def scalar(self, value: Value, point: Point) -> Value:
        if not is_tensor(value):
            return value
        views, key = [], (value, point)
        while instance := self._waiting.pop(key, None):
            views.append(instance)
            key = (instance.node.op.operands[0], instance.inputs)
        for instance in reversed(views):
            self._compute(instance)
        if (value, point) not in self._values:
            self._values[value, point] = self._load(self._buffers[value], point, self._root.node.op)
        return self._values[value, point]

    def result(self, value: Value) -> Value:
        return self._values[value, self._root.point]

    def indices(self, builder: Builder, point: Point) -> list[Value]:
        return [self._index(builder, index) for index in point]

    def _builder(self, loop: Loop | None, op: Op) -> Builder:
        if loop is None or not loop.axes:
            return Builder(self.host.point, op.location)
        return Builder(ir.InsertionPoint(body(self._open(loop))), op.location)

    def _at(self, point: Point, op: Op) -> Builder:
        return self._builder(innermost(axes_in(point)), op)

    def _open(self, loop: Loop) -> Op:
        if loop not in self._loops:
            sizes, root = [axis.size for axis in loop.axes], self._root
            if loop in self._reductions:
                op = _reduction(
                    self._builder(loop.parent, self._reductions[loop].node.op),
                    self._reductions[loop],
                    sizes,
                )
            elif loop is root.inner and root.scan:
                op = _scan_loop(
                    self.host, self._builder(root.outer, root.scan.op), root.scan.op, sizes
                )
            elif loop is root.inner:
                op = self._builder(root.outer, root.node.op).op("ash.forall", sizes, regions=1)
            else:
                op = self.host.op("ash.kernel", sizes, regions=1, ordered=root.ordered)
            carried = list(op.results.types) if op.name == "scf.for" else []
            block = self.host.new_block(op, 0, [*[types.SIZE] * len(sizes), *carried])
            self._indices.update(zip(loop.axes, block.arguments, strict=False))
            self._loops[loop] = op
        return self._loops[loop]

    def _close(self, loop: Loop) -> None:
        """Moves a loop below all that has been hoisted out of it."""
        self._builder(loop.parent, self._root.node.op).move(self._loops[loop])

    def _index(self, builder: Builder, index: Index) -> Value:
        numbers = {axis: self._number(axis) for axis in index.atoms if isinstance(axis, Axis)}
        index = index.substitute({axis: Index.of(value) for axis, value in numbers.items()})
        return position(self.host, builder, index, set(numbers.values()))

    def _number(self, axis: Axis) -> Value:
        self._open(axis.loop)
        return self._indices[axis]

    def _load(self, ref: Value, point: Point, op: Op) -> Value:
        builder = self._at(point, op)
        if axes_in(point):
            self.loads.append(Load(ref, point))
        return load(builder, ref, self.indices(builder, point))

    def _compute(self, instance: Instance) -> None:
        node, point, inputs, loop = instance
        op, name, operands = node.op, node.name, list(node.op.operands)
        if name in WRAPPERS or name == "ash.fill":
            results = [self.scalar(operands[0], inputs)]
        elif name == "ash.read":
            results = [self._load(operands[0], point, op)]
        elif name == "ash.iota":
            results = [self._index(self._at(point, op), point[0])]
        elif name == "ash.gather":
            places = [self.scalar(value, point) for value in operands[1:]]
            source = self._as_ref(operands[0])
            self.loads.append(Load(source, None))
            results = [load(self._at(point, op), source, places)]
        elif name == "ash.scan":
            results = [self.scalar(operands[0], point)]
            if node is self._root.scan:
                results = self._running = [self._scan(op, point, *results)]
        elif name == "ash.matmul":
            factors, builder = list(map(self._as_ref, operands)), self._at(point, op)
            places = self.indices(builder, point)
            results = [builder.value("ash.dot", [*factors, *places], _element(op.result))]
        elif loop is not None:
            results = [self._reduce(instance, loop)]
        elif name == "scf.for":
            results = self._repeat(op, point)
        else:
            scalars = [self.scalar(value, point) for value in operands]
            results = [self._at(point, op).value(name, scalars, _element(op.result))]
        self._values.update(((v, point), r) for v, r in zip(op.results, results, strict=True))

    def _reduce(self, instance: Instance, loop: Loop) -> Value:
        op = instance.node.op
        element, dtype = self.scalar(op.operands[0], instance.inputs), type_of(op.result).dtype
        if not loop.axes:
            builder, kind = self._at(instance.point, op), attribute(op, "kind")
            return builder.apply(kind, builder.constant(identity(kind, dtype), dtype), element)
        accumulator, inside = self._open(loop).result, self._builder(loop, op)
        inside.end(inside.cast(element, type_of(accumulator).dtype))
        self._close(loop)
        return self._builder(loop.parent, op).cast(accumulator, dtype)

    def _scan(self, op: Op, point: Point, element: Value) -> Value:
        assert self._root.inner is not None
        builder, kind = self._at(point, op), attribute(op, "kind")
        index, so_far = body(self._open(self._root.inner)).arguments
        total = builder.apply(kind, so_far, element)
        if can_regroup(kind, type_of(element).dtype):
            return total
        return builder.apply("select", builder.apply("equal", index, 0), element, total)

    def _repeat(self, op: Op, point: Point) -> list[Value]:
        *ops, end = ops_of(body(op))
        own = {*body(op).arguments, *(result for inner in ops for result in inner.results)}
        taken = [v for user in (op, *ops, end) for v in _values_taken(user) if v not in own]
        mapping = {value: self.scalar(value, point) for value in taken}
        builder = self._at(point, op)

        def iteration(index: Value, state: list[Value]) -> list[Value]:
            mapping.update(zip(body(op).arguments, [index, *state], strict=True))
            for inner in ops:
                scalars = [mapping[value] for value in _values_taken(inner)]
                if inner.name in (*WRAPPERS, "ash.fill"):
                    mapping[inner.result] = scalars[0]
                elif is_tensor(inner.result):
                    builder.location = inner.location
                    mapping[inner.result] = builder.value(
                        inner.name, scalars, _element(inner.result)
                    )
                else:
                    builder.clone(inner, mapping)
            return [mapping[value] for value in end.operands]

        operands = [mapping[value] for value in op.operands]
        return builder.count(operands[:3], operands[3:], iteration)


def _values_taken(op: Op) -> list[Value]:
    return list(op.operands)[: 1 if op.name in ("ash.like", "ash.fill") else None]


def _element(value: Value) -> types.Type:
    return types.scalar(type_of(value).dtype)


def _accumulator(kind: str, dtype: DType) -> DType:
    """Wider than the elements where that keeps a long sum as accurate as a pairwise one."""
    if kind == "add" and dtype.kind in "fc":
        return types.F64 if dtype.kind == "f" else types.C128
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _scan_loop(host: Builder, builder: Builder, scan: Op, sizes: list[Value]) -> Op:
    kind, element = attribute(scan, "kind"), _element(scan.result)
    start = host.constant(neutral(kind, element.dtype), element.dtype)
    operands = [host.size(0), *sizes, host.size(1), start]
    return builder.op("scf.for", operands, [element], regions=1, scan=kind)


def _reduction(builder: Builder, instance: Instance, sizes: list[Value]) -> Op:
    kind, own = attribute(instance.node.op, "kind"), type_of(instance.node.op.result).dtype
    dtype = _accumulator(kind, own)
    start = builder.constant(identity(kind, dtype), dtype)
    return new_reduction(
        builder, [Accumulator(kind, start, kind == "add" and own.char in "fF")], sizes
    )
