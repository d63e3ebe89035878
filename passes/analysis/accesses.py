"""Which elements an op reads and writes: an array, and one subscript for each of its axes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, ancestors, attribute, blocks_of, walk
from anyshape.dialect.ops import OPS
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.usedef import home, made_by, producer, uses
from anyshape.dialect.views import View
from anyshape.passes.analysis.aliases import CALLS, Aliases, reaches
from anyshape.passes.analysis.indices import Index, Span, index_of, through
from anyshape.passes.structure import LOOPS, STRUCTURED, slots

LOADS = ("ash.load", "ash.load_if")
ELEMENT_STORES = ("ash.store", "ash.store_if", "ash.accumulate")
ACCESSES = (*LOADS, *ELEMENT_STORES)
GEMMS = ("ash.gemm", "ash.packed_gemm")
STORES = (*ELEMENT_STORES, "ash.copy", *GEMMS, "ash.sort_rows")  # to operand 0
DERIVING = ("ash.view", "ash.part")
QUERIES = ("ash.dim", "ash.stride", "ash.writable")
ON_ELEMENTS = (*ACCESSES, *GEMMS, "ash.copy", "ash.overlaps")  # which keep no name for an array
_TOUCHERS = frozenset({*ACCESSES, *STORES, *CALLS}).union(
    ("ash.dot", "ash.attention", "ash.packed_kernel", "ash.reshape")
)


class Element(NamedTuple):
    ref: Value
    subscripts: tuple[Index, ...]


class Access(NamedTuple):
    op: Op
    element: Element
    writes: bool


def indices_of(access: Op) -> list[Value]:
    return list(access.operands)[len(OPS[access.name].operands) - 1 :]


def users_of(ref: Value) -> Iterator[tuple[Op, int]]:
    """Of an array or of its views."""
    for op, port in uses(ref):
        yield from users_of(op.result) if op.name in DERIVING else [(op, port)]


def writers_of(ref: Value) -> set[Op]:
    """The ops that store to an array, and those that hand it to others, which might."""
    readers = (*ON_ELEMENTS, *QUERIES)
    users = users_of(ref)
    return {op for op, port in users if op.name not in readers or (op.name in STORES and not port)}


def defined_in(*roots: Op) -> set[Value]:
    """The values that the regions of these ops define."""
    found: set[Value] = set()
    for root in roots:
        for op in walk(root):
            found.update(op.results if op != root else ())
            if len(op.regions):
                found.update(value for block in blocks_of(op) for value in block.arguments)
    return found


def element_of(access: Op, within: Container[Value] | None = None) -> Element:
    """What a load or store touches, seen through views. With `within`, only those values are
    looked into."""
    subscripts = [index_of(index, within) for index in indices_of(access)]
    return through_views(access.operands[0], subscripts, within)


def axes_moved(access: Op, inside: Container[Value]) -> dict[Value, int] | None:
    """The axis along which each value `inside` moves an access. None if one has several."""
    axes: dict[Value, int] = {}
    for axis, index in enumerate(indices_of(access)):
        for atom in (atom for atom in index_of(index, inside).atoms if atom in inside):
            if axes.setdefault(atom, axis) != axis:
                return None
    return axes


def is_in_place(root: Op) -> bool:
    """Whether it loads from an array that it also stores to."""
    ops = walk(root)
    stored = {op.operands[0] for op in ops if op.name in ELEMENT_STORES}
    return any(op.name in LOADS and op.operands[0] in stored for op in ops)


def may_coincide(a: Element, b: Element) -> bool:
    """False if they are elements of one array, a fixed distance apart."""
    gaps = map(Index.__sub__, a.subscripts, b.subscripts)
    return a.ref != b.ref or not any(gap.number for gap in gaps)


def through_views(
    ref: Value, subscripts: Sequence[Index], within: Container[Value] | None = None
) -> Element:
    while (op := made_by(ref, "ash.view")) is not None and (within is None or ref in within):
        ref, subscripts = op.operands[0], through(View.of(op), subscripts, within)
    return Element(ref, tuple(subscripts))


def _anywhere(ref: Value) -> list[Index]:
    view = made_by(ref, "ash.view")
    sizes = View.of(view).sizes if view else [None] * type_of(ref).rank
    return [Index.of(Span(size)) for size in sizes]


def accesses_in(ops: Iterable[Op], inside: Container[Value]) -> list[Access]:
    """Of these ops alone. A ref that is chosen among others `inside` stands for each of them."""
    found = []
    for op in (op for op in ops if op.name in _TOUCHERS):
        for number, ref in enumerate(filter(is_ref, op.operands)):
            own = element_of(op) if op.name in ACCESSES else through_views(ref, _anywhere(ref))
            found += [Access(op, each, _writes(op, number)) for each in _origins(own, inside)]
    return found


def _writes(op: Op, ref: int) -> bool:
    """`ref` counts among its operands that are refs."""
    if op.name == "func.call":
        return "pure" not in op.attributes
    if op.name not in CALLS:
        return op.name in STORES and not ref
    places = [number for number, operand in enumerate(op.operands) if is_ref(operand)]
    return places[ref] in attribute(op, "writes") or reaches(op, "memory")


def _origins(element: Element, inside: Container[Value]) -> Iterator[Element]:
    pending, seen = [(element, False)], set()
    while pending:
        element, is_carried = pending.pop()
        ref, owner = element.ref, producer(element.ref)
        owner = home(ref).owner.operation if owner is None else owner
        if is_carried:  # the views on the way were made for another iteration's indices
            if ref in seen:
                continue
            seen.add(ref)
            element = Element(ref, tuple(_anywhere(ref)))
        is_structured = owner.name in STRUCTURED
        is_chosen = is_structured and all(v in inside for s in slots(owner) for v in s.targets)
        if is_chosen:
            [sources] = (slot.sources for slot in slots(owner) if ref in slot.targets)
            is_carried |= owner.name in LOOPS
            pending += [(through_views(each, element.subscripts), is_carried) for each in sources]
        elif ref in inside and owner.name in ("ash.part", "ash.reshape"):
            source = owner.operands[0]
            pending.append((through_views(source, _anywhere(source)), is_carried))
        elif not made_by(ref, "ash.undefined"):
            yield element


class Footprint(NamedTuple):
    """The groups of memory that some ops touch, and those that they write."""

    touched: frozenset[Value] = frozenset()
    written: frozenset[Value] = frozenset()

    @classmethod
    def of(cls, roots: Iterable[Op], aliases: Aliases) -> Footprint:
        touched, written = set[Value](), set[Value]()
        for op in (op for root in roots for op in walk(root) if op.name in _TOUCHERS):
            groups = [aliases.group(ref) for ref in op.operands if is_ref(ref)]
            touched.update(groups)
            written.update(group for number, group in enumerate(groups) if _writes(op, number))
            if reaches(op, "state"):
                touched.update(aliases.groups_of_arguments)
                written.update(map(aliases.group, aliases.written_by(op)))
        return cls(frozenset(touched), frozenset(written))

    def __or__(self, other: Footprint) -> Footprint:
        return Footprint(self.touched | other.touched, self.written | other.written)

    def conflicts(self, other: Footprint) -> bool:
        """Whether the ops have to keep their order."""
        return bool(self.touched & other.written or self.written & other.touched)


def enclosing(op: Op, roots: Container[Op]) -> list[Op]:
    """The ops around this one, innermost first, as far as one of the roots."""
    found = []
    for outer in () if op in roots else ancestors(op):
        found.append(outer)
        if outer in roots:
            break
    return found
