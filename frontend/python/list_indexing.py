"""Lists and tuples of known length, indexed by a run-time integer."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from anyshape.dialect import dims
from anyshape.dialect.usedef import producer
from anyshape.frontend import lists, numbers, operands, slicing
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import for_each_case
from anyshape.frontend.flow.patterns import MAX_VARIANTS
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import either
from anyshape.frontend.signals import ListGrows, NeedsConstant
from anyshape.frontend.values import Array, Data, is_integer, is_traced, known_size

# A longer list that changes is kept in memory, and not in one variable for each item.
_SHORT = 16
# No loop of unknown length is unrolled for more iterations than this.
_LONG = 1024


def applies(container: Any, key: Any) -> bool:
    if not isinstance(container, (list, tuple)) or not isinstance(key, Data) or not is_integer(key):
        return False
    if container and all(type(row) is tuple and len(row) == len(container[0]) for row in container):
        columns = list(zip(*container, strict=True))
        return bool(columns) and all(applies(column, key) for column in columns)
    facts = current().facts
    low, high = facts.bounds(facts.simplify(numbers.size_of(key)))
    if low == high or not container or not lists.is_scalar(container[0]):
        return False
    if high - low < len(container) <= _SHORT and _counts_iterations(key):
        return False  # unrolling that loop keeps the items as they are, constants included
    if any(type(item) is int and not dims.fits(item) for item in container):
        return False
    return all(map(lists.is_scalar, container))


def _counts_iterations(key: Data) -> bool:
    """Whether it follows the index of a loop with constant bounds."""
    atoms = dims.atoms_of(numbers.size_of(key))
    if any(atom.kind != "symbol" for atom in atoms):
        return False
    values = current().compute_all([atom.algebra.of(atom) for atom in atoms])
    return all(producer(v) is None and not current().arguments_behind(v) for v in values)


def _keep_in_memory(container: Any) -> None:
    site = current().heap.sites.get(id(container))
    if site is not None:
        current().heap.note_held(container)
        cause = "a long list is indexed by a run-time integer"
        raise ListGrows(cause, "use an array instead", site)


def get(container: Any, key: Any) -> Any:
    if type(container[0]) is tuple:
        return tuple(get(column, key) for column in zip(*container, strict=True))
    index = slicing.position(numbers.size_of(key), len(container), 0)
    if not is_traced(container) and len(set(map(type, container))) == 1:
        found = slicing.row(operands.array(container), index)
        return numbers.item(found.ir) if numbers.is_number(container[0]) else found
    if len(container) > _SHORT:
        _keep_in_memory(container)
    found = usable(container[0])
    for place, item in enumerate(container[1:], 1):
        found = either(dims.eq(index, place), usable(item), found)
    return found


def put(container: list[Any], key: Any, value: Any) -> None:
    index = slicing.position(numbers.size_of(key), len(container), 0)
    if len(container) > _SHORT:
        _keep_in_memory(container)
        index = known_size(index, "an index into this list")
    changed = [either(dims.eq(index, place), value, item) for place, item in enumerate(container)]
    current().heap.touch(container)
    container[:] = changed


def prefer_memory(container: Any, key: Any) -> None:
    """A list of arrays can do without a constant index if it is one that grows at run time."""
    if type(container) is not list or not isinstance(key, Data) or not is_integer(key):
        return
    low, high = current().facts.bounds(numbers.size_of(key))
    forms = {(item.dtype, item.ndim) if isinstance(item, Array) else None for item in container}
    if (
        current().findings.may_guess
        and high - low > _LONG
        and len(forms) == 1
        and None not in forms
    ):
        _keep_in_memory(container)


def _site_of_branches(container: Any, key: Any) -> Hashable:
    is_short = type(container) in (list, tuple, str) and 0 < len(container) <= MAX_VARIANTS
    if not is_short or not isinstance(key, Data) or not is_integer(key):
        return None
    return (*current().site(current().source), "branches")


@contextmanager
def offering_branches(container: Any, key: Any) -> Iterator[None]:
    """If nothing else spares a short list a constant index, each item gets a branch."""
    try:
        yield
    except NeedsConstant as refusal:
        if current().findings.may_guess and refusal.site is refusal.place is None:
            refusal.site = _site_of_branches(container, key)
        raise


def branches(container: Any, key: Any) -> bool:
    return _site_of_branches(container, key) in current().growing


def picked(container: Any, key: Any) -> Any:
    index = slicing.position(numbers.size_of(key), len(container), 0)
    return for_each_case([(dims.eq(index, k), item) for k, item in enumerate(container)], usable)
