"""A product of small matrices as loops, which end before the runtime would have chosen a method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by
from anyshape.dialect.views import View
from anyshape.passes.kernels.building import load, new_kernel, shape_of, volume
from anyshape.passes.kernels.reductions import Accumulator, new_reduction
from anyshape.passes.loops.machine import Machine
from anyshape.passes.structure import unless

_MOST_STEPS = 400  # multiplications of a vector
_SUMMING = 4  # steps that take as long as adding up the lanes


def inline_product(gemm: Op, machine: Machine) -> bool:
    """The lanes go along an axis that is dense if the factors are in C order, or views of such."""
    if any(type_of(ref).rank != 2 for ref in gemm.operands):
        return False
    host, (out, a, b) = Builder.after(gemm), gemm.operands
    as_dots = _is_transposed(b)
    if as_dots and _is_transposed(a):
        return False
    (rows, columns), depth = shape_of(host, out), host.dim(b, 0)
    itemsize = type_of(out).dtype.itemsize
    groups = host.parts_of(depth if as_dots else columns, machine.vector_bytes // itemsize)
    counts = [rows, columns, host.add(groups, _SUMMING)] if as_dots else [rows, groups, depth]
    tests = [host.apply("less_equal", n, _MOST_STEPS) for n in (*counts, volume(host, counts))]
    for ref, axis in ((a, 1), (b, 0)) if as_dots else ((out, 1), (b, 1)):
        tests.append(host.apply("equal", host.stride(ref, axis), itemsize))

    def inlined() -> list[Value]:
        _each(host, rows, partial(_row_of_dots if as_dots else _row_of_sums, host, out, a, b))
        return []

    unless(host, host.all_of(*tests), inlined, gemm)
    return True


def _is_transposed(ref: Value) -> bool:
    view = made_by(ref, "ash.view")
    if view is None or type_of(view.operands[0]).rank < 2:
        return False
    sources = {term.result: term.source for term in View.of(view).terms}
    return (sources.get(0, 0) > sources.get(1, 1)) != _is_transposed(view.operands[0])


def _each(host: Builder, count: Value, work: Callable[[Value], object]) -> None:
    host.each(count, work).attributes["short"] = to_attribute(True)


def _term(host: Builder, a: Value, b: Value, i: Value, j: Value, k: Value) -> Value:
    return host.apply("multiply", load(host, a, [i, k]), load(host, b, [k, j]))


def _row_of_dots(host: Builder, out: Value, a: Value, b: Value, i: Value) -> None:
    zero, depth = host.constant(0, type_of(out).dtype), host.dim(b, 0)

    def dot(j: Value) -> None:
        total = new_reduction(host, [Accumulator("add", zero)], [depth])
        total.attributes["inline"] = to_attribute(True)
        with host.region(total, 0, [types.SIZE]) as (k,):
            host.end(_term(host, a, b, i, j, k))
        host.op("ash.store", [out, total.result, i, j])

    _each(host, host.dim(out, 1), dot)


def _row_of_sums(host: Builder, out: Value, a: Value, b: Value, i: Value) -> None:
    zero = host.constant(0, type_of(out).dtype)
    bounds = [host.size(0), host.dim(b, 0), host.size(1)]

    def point(indices: list[Value]) -> None:
        def step(k: Value, totals: list[Value]) -> list[Value]:
            return [host.apply("add", *totals, _term(host, a, b, i, indices[0], k))]

        host.op("ash.store", [out, *host.count(bounds, [zero], step), i, *indices])

    new_kernel(host, [host.dim(out, 1)], point).attributes["inline"] = to_attribute(True)
