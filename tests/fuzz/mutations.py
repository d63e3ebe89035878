"""Plausible bugs to plant in the passes, one at a time, to show that the random programs notice."""

import ast
import contextlib
import importlib
import inspect
from typing import NamedTuple


class Mutation(NamedTuple):
    module: str  # under `anyshape.passes`
    fault: str
    right: str
    wrong: str


MUTATIONS = [
    Mutation(
        "cpu.schedules.elements",
        "a load's own index is taken as 0",
        "[[(index, 1)] for index in indices_of(access)]",
        "[[] for index in indices_of(access)]",
    ),
    Mutation(
        "cpu.schedules.elements",
        "an offset is dropped",
        "terms[None] += number * times",
        "pass",
    ),
    Mutation(
        "cpu.schedules.independence",
        "arguments are never tested for overlap",
        "reduce(either, overlaps, builder.flag(False))",
        "builder.flag(False)",
    ),
    Mutation(
        "cpu.schedules.independence",
        "iterations that meet in one array count as independent",
        "return pinned and not any(a.base == b.base for a, b in self._suspects())",
        "self._touched = dict(self.written); return pinned",
    ),
    Mutation(
        "cpu.schedules.carry_stores",
        "a store under a branch counts as certain",
        "element in certain and ",
        "",
    ),
    Mutation(
        "cpu.schedules.widen_loops",
        "the kernel starts at 0 and not at the first iteration",
        "host.multiply(self._loop.operands[0], step)",
        "0",
    ),
    Mutation(
        "cpu.schedules.split_columns",
        "the last band is left out",
        "bands = host.parts_of(length, band)",
        'bands = host.apply("floor_divide", length, band)',
    ),
    Mutation(
        "cpu.schedules.split_wraps",
        "a rising index wraps one point late",
        'host.apply("subtract", gap, rises)',
        "gap",
    ),
    Mutation(
        "cpu.schedules.reuse_buffers",
        "a buffer is reused while it is still needed",
        "return is_fresh and is_spent and",
        "return is_fresh and",
    ),
    Mutation(
        "loops.transforms.tile_rows",
        "a kernel starts at row 0 in every block",
        "shift_index(index, host.size(1), start, host)",
        "pass",
    ),
    Mutation(
        "kernels.fuse",
        "a write skips its overlap test",
        "risks = [ref for ref in dict.fromkeys(others) if may_overlap(base_of(ref))]",
        "risks = []",
    ),
    Mutation(
        "kernels.planning",
        "a value is computed after a write to what it reads",
        "return any(self._is_written(group, node.position, horizon) for group in node.reads)",
        "return False",
    ),
    Mutation(
        "guards.order",
        "a guard passes a write to an argument",
        "op.name in WRITERS and aliases.may_be_given(op.operands[0])",
        "False",
    ),
    Mutation(
        "guards.ranges",
        "only the first iteration's index is checked",
        "starts_well, is_good(last))",
        "starts_well, starts_well)",
    ),
    Mutation(
        "graph.select_masks",
        "a masked sum is padded with ones",
        "builder.constant(identity(kind, dtype), dtype)",
        "builder.constant(1, dtype)",
    ),
]


def mutated(mutation):
    """The module, and its source with the bug in it."""
    module = importlib.import_module(f"anyshape.passes.{mutation.module}")
    source = inspect.getsource(module)
    assert source.count(mutation.right) == 1, f"{mutation.module} has changed: move this bug"
    return module, source.replace(mutation.right, mutation.wrong)


def _functions(namespace, tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and inspect.isfunction(namespace[node.name]):
            yield namespace[node.name]
        elif isinstance(node, ast.ClassDef):
            yield from _functions(vars(namespace[node.name]), node)


@contextlib.contextmanager
def applied(mutation):
    """Swaps the code inside the functions, since other modules have imported those by name."""
    module, source = mutated(mutation)
    tree, faulty = ast.parse(source), {"__name__": module.__name__}
    exec(compile(tree, module.__file__, "exec"), faulty)
    pairs = list(zip(_functions(vars(module), tree), _functions(faulty, tree), strict=True))
    originals = [function.__code__ for function, _ in pairs]
    try:
        for function, twin in pairs:
            function.__code__ = twin.__code__
        yield
    finally:
        for (function, _), code in zip(pairs, originals, strict=True):
            function.__code__ = code
