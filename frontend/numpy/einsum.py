"""`np.einsum`, as contractions of two operands at a time."""

from __future__ import annotations

import itertools
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyshape.frontend import memory, operands, tensors
from anyshape.frontend.numpy.products import product_over, working
from anyshape.frontend.operands import deliver, given_dtype, require_equal, tensor
from anyshape.frontend.registry import implements
from anyshape.frontend.tensors import Shape, Tensor, Window, apply
from anyshape.frontend.values import constant

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    values: Tensor
    labels: Sequence[str]

    def aligned(self, order: Sequence[str]) -> Tensor:
        if not order:
            return self.values
        return self.values.seen_through(_aligning(self.values.shape, self.labels, order))

    def summed(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Term(tensors.reduce("add", self.values, axes), labels)


@implements(np.einsum)
def einsum(
    subscripts: Any,
    /,
    *arrays: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    if not isinstance(subscripts, str):
        subscripts, arrays = _from_sublists((subscripts, *arrays))
    values = list(map(tensor, arrays))
    inputs, output = _labels(subscripts, [len(each.shape) for each in values])
    is_view = len(values) == 1 and inputs[0] and set(output) == set(inputs[0])
    if is_view and out is None:
        return _relabelled(arrays[0], inputs[0], output)
    targets = [] if out is None else [tensor(out)]
    dtype = given_dtype(dtype, operands.common_dtype([*values, *targets]))
    if not all(np.can_cast(each.dtype, dtype, casting) for each in values):
        raise TypeError(f"einsum: an operand cannot be cast to {dtype} by the rule {casting!r}")
    terms = _stretched([each.cast(dtype).cast(working(dtype)) for each in values], inputs)
    while len(terms) > 1:
        terms = _contract_one_pair(terms, output)
    result = terms[0].summed(output).aligned(output).cast(dtype)
    return deliver(tensors.in_order(result, order) if order in ("C", "F") else result, out, casting)


def _from_sublists(given: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands of `einsum(a, [0, 1], b, [1], [0])`."""

    def letters(sublist: Any) -> str:
        labels = constant(sublist, "a subscript")
        if not all(each is ... or 0 <= each < len(_LETTERS) for each in labels):
            raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
        return "".join("..." if each is ... else _LETTERS[each] for each in labels)

    output = f"->{letters(given[-1])}" if len(given) % 2 else ""
    return ",".join(map(letters, given[1::2])) + output, tuple(given[: len(given) // 2 * 2 : 2])


def _stretched(values: Sequence[Tensor], inputs: Sequence[Sequence[str]]) -> list[_Term]:
    """The operands with each label once, and at the size that it broadcasts to."""
    terms = []
    for each, labels in zip(values, inputs, strict=True):
        distinct = list(dict.fromkeys(labels))
        terms.append(_Term(_Term(each, labels).aligned(distinct), distinct))
    order = list(dict.fromkeys(label for term in terms for label in term.labels))
    shapes = [_aligning(term.values.shape, term.labels, order).shape for term in terms]
    sizes = dict(zip(order, tensors.common_shape(shapes), strict=True))
    return [
        _Term(tensors.stretch(each, tuple(sizes[label] for label in labels)), labels)
        for each, labels in terms
    ]


def _contract_one_pair(terms: list[_Term], output: Sequence[str]) -> list[_Term]:
    """Sizes are unknown, so the best pair is the one with the fewest axes in its result."""
    choices = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        others = [term for k, term in enumerate(terms) if k not in (i, j)]
        needed = {*output, *(label for term in others for label in term.labels)}
        involved = {*terms[i].labels, *terms[j].labels}
        choices.append(
            ((len(involved & needed), len(involved)), terms[i], terms[j], needed, others)
        )
    _, a, b, needed, others = min(choices, key=lambda choice: choice[0])
    return [_contracted(a, b, needed), *others]


def _contracted(a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = a.summed({*needed, *b.labels}), b.summed({*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    stack, inner = ([k for k in shared if (k in needed) == kept] for kept in (True, False))
    rows, columns = ([k for k in term.labels if k not in shared] for term in (a, b))
    labels = [*stack, *rows, *columns]
    if not (rows and columns and inner and a.values.dtype.kind in "fc"):
        order = [*labels, *inner]
        return _Term(apply("multiply", a.aligned(order), b.aligned(order)), order).summed(labels)
    if len(columns) > len(rows):  # the left factor is the one that is never copied
        a, b, rows, columns = b, a, columns, rows
    left, right = a.aligned([*stack, *rows, *inner]), b.aligned([*stack, *inner, *columns])
    return _Term(product_over(left, right, len(inner), len(stack)), [*stack, *rows, *columns])


def _aligning(shape: Shape, labels: Sequence[str], order: Sequence[str]) -> Window:
    sizes = dict(zip(labels, shape, strict=True))
    require_equal(shape, [sizes[k] for k in labels], "a repeated subscript has sizes ", shape)
    terms = [(axis, order.index(label), 1) for axis, label in enumerate(labels)]
    return Window(tuple(sizes.get(label, 1) for label in order), [0] * len(shape), terms)


def _relabelled(a: Any, labels: Sequence[str], output: Sequence[str]) -> Any:
    source = operands.array(a)
    return memory.view(source, _aligning(source.sizes, labels, output))


def _labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. An ellipsis becomes numbered labels."""
    np.einsum(subscripts, *(np.zeros((1,) * rank) for rank in ranks))  # raises if malformed
    left, arrow, right = subscripts.replace(" ", "").partition("->")

    def expanded(term: str, extra: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(str(k) for k in range(-extra if dots else 0, 0)), *after]

    terms = left.split(",")
    extras = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(k for k in left if k.isalpha() and left.count(k) == 1))
    return list(map(expanded, terms, extras)), expanded(right, max(extras))
