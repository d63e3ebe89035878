"""`join-products`: matmuls of one shape that share their left factor become one kernel.

That saves launches, and their tiles fill the device together.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import Op, block_of, body, functions, ops_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import STORES, Footprint
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.gpu.matmul import dots_of
from anyshape.passes.kernels.anatomy import host_kernels, sizes_of
from anyshape.passes.structure import dependents

_MOST_PRODUCTS = 4  # each brings its own epilogue


def join_products(module: ir.Module) -> None:
    for function in functions(module):
        aliases, latest = Aliases(function), dict[object, Op]()
        for kernel in filter(_may_join, host_kernels(function)):
            key = _key_of(kernel)
            if key in latest and _can_wait(latest[key], kernel, aliases):
                _join(latest[key], kernel)
            latest[key] = kernel


def _may_join(kernel: Op) -> bool:
    """Whether it has a matmul over one axis, and all its stores need that."""
    dots, ops = dots_of(kernel), ops_of(body(kernel))
    if not dots or type_of(dots[0].operands[0]).rank != len(dots[0].operands) - 2:
        return False
    needing = dependents(ops, {dots[0].result})
    return all(op in needing for op in walk(kernel) if op.name in STORES)


def _key_of(kernel: Op) -> object:
    [dot], axes = dots_of(kernel), {axis: k for k, axis in enumerate(body(kernel).arguments)}
    left, right, *places = dot.operands
    return left, right.type, dot.result.type, *sizes_of(kernel), *map(axes.get, places)


def _can_wait(first: Op, second: Op, aliases: Aliases) -> bool:
    """Whether the first can run with the second."""
    if block_of(first) != block_of(second) or len(dots_of(first)) == _MOST_PRODUCTS:
        return False
    ops, own = ops_of(block_of(first)), Footprint.of([first], aliases)
    passed = Footprint.of(ops[ops.index(first) + 1 : ops.index(second) + 1], aliases)
    return not own.conflicts(passed) and own.written.isdisjoint(aliases.groups_of_arguments)


def _join(first: Op, second: Op) -> None:
    Builder.at_start(body(second), first.location).inline(body(first), body(second).arguments)
    first.erase()
