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
        "graph.unroll_loops",
        "an unrolled loop forgets what it carries",
        "[builder.size(index), *state]",
        "[builder.size(index), *list(loop.operands)[3:]]",
    ),
    Mutation(
        "cpu.scalar_paths",
        "a negative index is not counted from the end",
        'return [builder.apply("add", index, size)]',
        "return [builder.size(0)]",
    ),
    Mutation(
        "loops.transforms.chunks",
        "a total's start is dropped",
        'host.apply("select", is_first, start, nothing)',
        "nothing",
    ),
    Mutation(
        "loops.transforms.parallelize",
        "a loop that loads what it has stored counts as loading ahead",
        'if not version.allows(found.between([stored], undecided, [(counter, "<", counter)])):',
        "if False:",
    ),
    Mutation(
        "kernels.building",
        "the far border is left out",
        "* (stop != length)",
        "* 0",
    ),
    Mutation(
        "analysis.scratch",
        "an element that an iteration leaves out counts as stored",
        "return not system.may_hold(*misses)",
        "return True",
    ),
    Mutation(
        "codegen.vector_memory",
        "every other element is picked one place early",
        "place + (place >= count)",
        "place",
    ),
    Mutation(
        "loops.transforms.swap",
        "a border that changes is copied only once",
        "len(inside & writers_of(array)) == 1",
        "True",
    ),
    Mutation(
        "loops.transforms.tile_steps",
        "a statement lags only by the reach of the one before",
        "map(greatest, lengths[k - 1], each)",
        "map(greatest, lengths[k - 1], lengths[k - 1])",
    ),
    Mutation(
        "analysis.indices",
        "a subtraction is read as an addition",
        "return self + _index(other) * -1",
        "return self + _index(other)",
    ),
    Mutation(
        "analysis.indices",
        "a view's start is dropped",
        "outer = [index_of(start, within) for start in view.starts]",
        "outer = [Index() for start in view.starts]",
    ),
    Mutation(
        "analysis.indices",
        "a falling subscript is lowest at the first iteration",
        "if (step.number > 0) == highest else",
        "if highest else",
    ),
    Mutation(
        "analysis.constraints",
        "two instances share their indices",
        "instance if is_own else None",
        "None",
    ),
    Mutation(
        "analysis.constraints",
        "a loop's range leaves out its first iteration",
        "{} <= {} < {}",
        "{} < {} < {}",
    ),
    Mutation(
        "analysis.dependences",
        "two arguments are never tested for overlap",
        "if Disjoint(other, ref) not in verdict.tests:",
        "if ref == other:",
    ),
    Mutation(
        "analysis.dependences",
        "an argument is never tested for overlap with itself",
        "if Disjoint(other, ref) not in verdict.tests:",
        "if ref != other:",
    ),
    Mutation(
        "analysis.dependences",
        "a store after a load is no dependence",
        "(first.writes or second.writes) and",
        "first.writes and",
    ),
    Mutation(
        "analysis.dependences",
        "only neighboring iterations are compared",
        '[(counter, "<", counter)]',
        '[(Index.of(counter) + 1, "=", counter)]',
    ),
    Mutation(
        "analysis.dependences",
        "an access that may be out of range counts as safe",
        "axis in sizes and _is_within(system, subscript, index_of(sizes[axis]))",
        "True",
    ),
    Mutation(
        "analysis.recurrences",
        "`term - total` counts as a sum",
        ' and (name != "ash.subtract" or port == 0)',
        "",
    ),
    Mutation(
        "analysis.recurrences",
        "an accumulator may be reset",
        "chain.issuperset(members) and ",
        "",
    ),
    Mutation(
        "analysis.recurrences",
        "a minimum is taken for a maximum",
        "comparison.operands[0] == options[0]",
        "comparison.operands[0] != options[0]",
    ),
    Mutation(
        "loops.transforms.parallelize",
        "the kernel starts at 0 and not at the first iteration",
        "builder.add(index, first)",
        "builder.add(index, 0)",
    ),
    Mutation(
        "loops.transforms.parallelize",
        "a reduction forgets its start",
        "if _signature(each) != _signature(each._replace(identity=start)):",
        "if False:",
    ),
    Mutation(
        "loops.transforms.if_convert",
        "a store loses its mask",
        '(mask is None and op.name == "ash.store")',
        'op.name == "ash.store"',
    ),
    Mutation(
        "loops.transforms.if_convert",
        "a finished lane of a `while` loop goes on",
        "select(inside, active, following, state[slot])",
        "following",
    ),
    Mutation(
        "loops.transforms.if_convert",
        "a failed guard in a kernel goes unnoticed",
        "if is_good is not None:",
        "if False:",
    ),
    Mutation(
        "loops.transforms.recurrences",
        "the last of equal extremes wins",
        "is_last=not is_strict",
        "is_last=True",
    ),
    Mutation(
        "loops.transforms.recurrences",
        "either zero may win a minimum",
        'if not made_by(value, "ash.absolute"):',
        "if False:",
    ),
    Mutation(
        "loops.transforms.recurrences",
        "an update that subtracts adds",
        '"add", builder.apply("negative", term)',
        '"add", term',
    ),
    Mutation(
        "loops.transforms.checks",
        "a speculated kernel writes to arguments",
        "return not _writes_arguments(loop, version) and may_repeat",
        "return may_repeat",
    ),
    Mutation(
        "loops.transforms.version",
        "no subscript is tested for a negative start",
        "self._nonnegative[low] = None",
        "pass",
    ),
    Mutation(
        "loops.transforms.interchange",
        "interchanged loops keep their own stops",
        "for port in range(3):",
        "for port in (0, 2):",
    ),
    Mutation(
        "loops.transforms.interchange",
        "a skewed loop keeps its stop",
        "for port in range(2):",
        "for port in range(1):",
    ),
    Mutation(
        "loops.transforms.unroll",
        "a jammed loop starts with its first row",
        "top + (copies - 1)",
        "top + (copies - 2)",
    ),
    Mutation(
        "loops.transforms.distribute",
        "distribution ignores dependences",
        "if own and not (",
        "if False and not (",
    ),
    Mutation(
        "loops.transforms.registers",
        "an element stays in a register though others touch it",
        "version.allows(found.between(group, others, []))",
        "True",
    ),
    Mutation(
        "loops.transforms.registers",
        "a store in one arm counts as certain",
        "for element in first if element in second",
        "for element in first + second",
    ),
    Mutation(
        "loops.transforms.fuse",
        "kernels are fused across a dependence",
        "between is None or not _agree_on_points(first, second, aliases)",
        "between is None",
    ),
    Mutation(
        "loops.transforms.tile",
        "the last band is left out",
        "host.parts_of(length, span)",
        'host.apply("floor_divide", length, span)',
    ),
    Mutation(
        "loops.transforms.split_range",
        "a rising index wraps one point late",
        'host.apply("subtract", gap, rises)',
        "gap",
    ),
    Mutation(
        "loops.transforms.privatize",
        "the copies replace the target",
        "host.apply(kind, load(host, target, point), reduction.result)",
        "reduction.result",
    ),
    Mutation(
        "loops.transforms.pack",
        "a packed copy is never filled",
        'host.op("ash.copy", [dense, ref])',
        "pass",
    ),
    Mutation(
        "loops.transforms.serialize",
        "a scalar loop leaves out its first point",
        "bounds = [builder.size(0), mapping",
        "bounds = [builder.size(1), mapping",
    ),
    Mutation(
        "kernels.reuse_buffers",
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
