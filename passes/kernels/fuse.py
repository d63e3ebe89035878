"""`fuse`: replaces all tensors by kernels, and by buffers for those that need one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attributes, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import is_tensor, type_of
from anyshape.dialect.usedef import constant_of, is_used, made_by, redirect, uses
from anyshape.dialect.views import View
from anyshape.passes.graph.folding import base_of
from anyshape.passes.kernels.bodies import Body
from anyshape.passes.kernels.building import allocate, allocate_like, shape_of
from anyshape.passes.kernels.layouts import Layouts
from anyshape.passes.kernels.planning import WRAPPERS, Node, Plan, Root


def fuse(function: Op, for_cpu: bool = True) -> None:
    _Fuser(Plan(function, for_cpu), for_cpu).run()


class _Fuser:
    def __init__(self, plan: Plan, for_cpu: bool) -> None:
        self._plan, self._for_cpu = plan, for_cpu
        self._layouts = Layouts(plan.shapes)
        self._buffers: dict[Value, Value] = {}
        # The plan refers to the old values, so they stay until the end.
        self._replacements: list[tuple[Value, Value]] = []

    def run(self) -> None:
        for node in self._plan.nodes:
            self._layouts.note(node.op)
            if node.root is not None:
                _EMITTERS.get(node.name, _Fuser._values)(self, node, node.root)
        for old, new in reversed(self._replacements):
            old.replace_all_uses_with(new)
        for node in reversed(self._plan.nodes):
            node.op.erase()

    def _body(self, root: Root, result: Value | None = None) -> Body:
        return Body(
            root, self._buffers, partial(self._as_ref, Builder.before(root.node.op)), result
        )

    def _allocate(self, op: Op, tensor: Value, zeroed: bool = False) -> Value:
        kind = type_of(tensor)
        numbers = [*self._plan.shapes(tensor), *self._layouts.dense_strides(tensor)]
        ref = types.ref(kind.dtype, kind.rank)
        return Builder.before(op).value("ash.alloc", numbers, ref, zeroed=zeroed)

    def _unwrapped(self, tensor: Value) -> tuple[Node, Value, list[Op]]:
        """The first tensor under any views, with its node and those views, outermost first."""
        views = []
        while (node := self._plan.makers[tensor]).name in WRAPPERS:
            views += [node.op] if node.name == "ash.view" else []
            tensor = node.op.operands[0]
        return node, tensor, views

    def _is_stored(self, value: Value) -> bool:
        if not is_tensor(value):
            return False
        node, tensor, _ = self._unwrapped(value)
        return tensor in self._buffers or node.name == "ash.read"

    def _as_ref(self, builder: Builder, value: Value) -> Value:
        node, tensor, views = self._unwrapped(value)
        ref = self._buffers[tensor] if tensor in self._buffers else node.op.operands[0]
        for view in reversed(views):
            ref = builder.view(ref, View.of(view))
        return ref

    def _values(self, node: Node, root: Root) -> None:
        """A scalar from tensors, or tensors that need memory."""
        op = node.op
        if not any(map(is_tensor, op.results)):
            self._replacements.append((op.result, self._body(root).result(op.result)))
            return
        wanted = [result for result in op.results if is_tensor(result) and is_used(result)]
        targets = [self._allocate(op, result) for result in wanted]
        if node.name == "ash.read":
            Builder.before(op).op("ash.copy", [targets[0], op.operands[0]])
        else:
            body = self._body(root, targets[0])
            _store(body, root, targets, list(map(body.result, wanted)))
        self._buffers.update(zip(wanted, targets, strict=True))

    def _to_buffer(self, node: Node, root: Root) -> None:
        op, value = node.op, node.op.operands[0]
        if node.keeper is not None:
            self._replacements.append((op.result, self._buffers[value]))
            return
        filling = self._unwrapped(value)[0].op if is_tensor(value) else None
        scalar = (
            filling.operands[0] if filling is not None and filling.name == "ash.fill" else value
        )
        zeroed = is_tensor(value) and repr(constant_of(scalar)) in ("False", "0", "0.0", "0j")
        target = self._allocate(op, value, zeroed)
        if not zeroed and not made_by(scalar, "ash.undefined"):
            self._assign(root, target, value, may_overlap=lambda ref: False)
        self._replacements.append((op.result, target))

    def _write(self, node: Node, root: Root) -> None:
        target, value = node.op.operands
        group = self._plan.aliases.group
        self._assign(root, target, value, may_overlap=lambda ref: group(ref) == group(target))

    def _assign(
        self, root: Root, target: Value, value: Value, may_overlap: Callable[[Value], bool]
    ) -> None:
        host = Builder.before(root.node.op)
        if self._is_stored(value):
            source = self._as_ref(host, value)
            node, tensor, _ = self._unwrapped(value)
            risky = tensor not in self._buffers and may_overlap(node.op.operands[0])
            with self._detour(host, target, value, [source] * risky) as destination:
                host.op("ash.copy", [destination, source])
            return
        body = self._body(root, target)
        scalar = body.scalar(value, root.point)
        others = [ref for ref, point in body.loads if (ref, point) != (target, root.point)]
        risks = [ref for ref in dict.fromkeys(others) if may_overlap(base_of(ref))]
        if len(others) < len(body.loads) and root.outer.axes:
            body.kernel.attributes["in_place"] = ir.UnitAttr.get()
        if risks and self._for_cpu and body.is_flat:  # the runtime has better ways round
            body.kernel.attributes["overlaps"], risks = ir.UnitAttr.get(), []
        with self._detour(host, target, value, risks) as destination:
            _store(body, root, [destination], [scalar])

    @contextmanager
    def _detour(
        self, host: Builder, target: Value, value: Value, sources: Sequence[Value]
    ) -> Iterator[Value]:
        """Where to write: `target`, or if it overlaps a source, a new array that is then copied."""
        if not sources:
            yield target
            return
        tests = [host.value("ash.overlaps", [target, source], types.FLAG) for source in sources]
        overlaps = host.any_of(*tests)

        def spare() -> list[Value]:
            return [allocate_like(host, target, self._plan.shapes(value))]

        def copy_back() -> None:
            host.op("ash.copy", [target, destination])

        [destination] = host.branch(overlaps, [target.type], spare, lambda: [target])
        yield destination
        host.branch(overlaps, [], copy_back)

    def _spacing(self, node: Node, root: Root) -> None:
        self._replacements.append((node.op.result, self._layouts.spacing(node.op)))

    def _matmul(self, node: Node, root: Root) -> None:
        if root.matmul:
            self._values(node, root)
            return
        host = Builder.before(node.op)
        factors = [self._as_ref(host, each) for each in node.op.operands if is_tensor(each)]
        target = self._buffers[node.op.result] = self._allocate(node.op, node.op.result)
        host.op(node.name.replace("matmul", "gemm"), [target, *factors], **attributes(node.op))

    def _sort(self, node: Node, root: Root) -> None:
        op = node.op
        target = self._buffers[op.result] = self._allocate(op, op.result)
        self._assign(root, target, op.operands[0], may_overlap=lambda ref: False)
        Builder.before(op).op("ash.sort_rows", [target, *op.operands[1:]], **attributes(op))

    def _compress(self, node: Node, root: Root) -> None:
        values, mask, count = node.op.operands
        target = self._buffers[node.op.result] = self._allocate(node.op, node.op.result)
        body = self._body(root)
        value, chosen = body.scalar(values, root.point), body.scalar(mask, root.point)
        builder = body.innermost
        builder.op("ash.store_if", [target, value, *_next_place(builder, root, chosen, count)])
        body.finish()

    def _expand(self, node: Node, root: Root) -> None:
        packed, mask, other = node.op.operands
        target = self._allocate(node.op, node.op.result)
        body = self._body(root)
        source, [count] = self._as_ref(body.host, packed), self._plan.shapes(packed)
        old, chosen = body.scalar(other, root.point), body.scalar(mask, root.point)
        builder = body.innermost
        place = _next_place(builder, root, chosen, count)
        _store(
            body, root, [target], [builder.value("ash.load_if", [source, old, *place], old.type)]
        )
        self._buffers[node.op.result] = target

    def _scatter(self, node: Node, root: Root) -> None:
        target, *tensors = node.op.operands
        body = self._body(root)
        value, *places = (body.scalar(tensor, root.point) for tensor in tensors)
        if root.ordered:
            body.innermost.op("ash.store", [target, value, *places])
        else:
            operands = [target, value, body.host.flag(True), *places]
            body.innermost.op("ash.accumulate", operands, **attributes(node.op))
        for source in dict.fromkeys(load.ref for load in body.loads):
            if self._plan.aliases.may_overlap(base_of(source), target):
                inside = set(walk(body.kernel))
                loads = [
                    use for use in uses(source) if use[0] in inside and use[0].name == "ash.load"
                ]
                redirect([loads], [_apart_from(body.host, target, source)])
        body.finish()


_EMITTERS = {
    "ash.to_buffer": _Fuser._to_buffer,
    "ash.write": _Fuser._write,
    "ash.spacing": _Fuser._spacing,
    "ash.matmul": _Fuser._matmul,
    "ash.packed_matmul": _Fuser._matmul,
    "ash.sort": _Fuser._sort,
    "ash.compress": _Fuser._compress,
    "ash.expand": _Fuser._expand,
    "ash.scatter": _Fuser._scatter,
}


def _store(body: Body, root: Root, targets: Sequence[Value], scalars: Sequence[Value]) -> None:
    builder = body.innermost
    for target, scalar in zip(targets, scalars, strict=True):
        builder.op("ash.store", [target, scalar, *body.indices(builder, root.point)])
    body.finish()


def _apart_from(host: Builder, target: Value, source: Value) -> Value:
    """The source, or a copy of it if it overlaps the target."""

    def copied() -> list[Value]:
        copy = allocate(host, type_of(source).dtype, shape_of(host, source))
        host.op("ash.copy", [copy, source])
        return [copy]

    overlaps = host.value("ash.overlaps", [target, source], types.FLAG)
    return host.branch(overlaps, [source.type], copied, lambda: [source])[0]


def _next_place(builder: Builder, root: Root, chosen: Value, count: Value) -> list[Value]:
    """Whether a point has a place among the packed values, and which."""
    if not root.outer.axes:
        return [chosen, builder.constant(0)]
    place = builder.value("ash.cursor", [chosen], types.SIZE)
    # Another thread may have changed the mask since it was counted.
    return [builder.apply("bitwise_and", chosen, builder.apply("less", place, count)), place]
