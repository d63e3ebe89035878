"""Generates arguments for a signature. Which ones a model accepts is known only by trying."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anyshape.batch.entries import Shapes
from anyshape.runtime.dims import evaluate_dim, names_in, parse_dim
from anyshape.runtime.signature import ArraySpec, Group, ScalarSpec, Signature, Static, Tree, leaves

# The size of a free axis, by its position. The first three suit most models. The others are for
# square matrices, for networks that need room, and for a decoder whose cache is empty.
_PROFILES = (
    (1, 1, 1, 1),
    (2, 7, 5, 3),
    (5, 33, 18, 9),
    (4, 4, 4, 4),
    (16, 16, 16, 16),
    (1, 3, 64, 64),
    (2, 3, 224, 224),
    (1, 128, 128, 3),
    (1, 16000, 80, 1),
    (1, 5, 0, 0),
    (3, 8, 0, 0),
)
_MOST_ELEMENTS = 2**25
_FLAGS = re.compile(r"mask|token_type|segment", re.IGNORECASE)

Layout = dict[tuple[str, int], tuple[int, ...]]  # the shape of each array, by parameter and place


def layouts(signature: Signature, fixed: Shapes) -> Iterator[Layout]:
    """Distinct sets of shapes, the likeliest first. `fixed` has sizes that are known to suit."""
    seen = []
    for apart, profile in itertools.product((True, False), _PROFILES):
        layout = _layout(signature, fixed, profile, apart and len(set(profile)) > 1)
        fits = all(min(shape, default=0) >= 0 for shape in layout.values())
        if fits and layout not in seen and sum(map(math.prod, layout.values())) <= _MOST_ELEMENTS:
            seen.append(layout)
            yield layout


def given_layout(signature: Signature, fixed: Shapes) -> Layout:
    return _layout(signature, fixed, _PROFILES[1], apart=False)


def _layout(signature: Signature, fixed: Shapes, profile: tuple[int, ...], apart: bool) -> Layout:
    """With `apart`, names on the same axis get different sizes, so that a mix-up shows."""
    arrays = {
        (parameter.name, place): list(leaf.dims)
        for parameter in signature.parameters
        for place, leaf in enumerate(leaves(parameter.spec))
        if isinstance(leaf, ArraySpec)
    }
    sizes: dict[str, int] = {}
    for (name, _), dims in arrays.items():
        shape = fixed.get(name, ())
        for axis, size in enumerate(shape if len(shape) == len(dims) else ()):
            if size is not None:
                if isinstance(dim := dims[axis], str):
                    sizes.setdefault(dim, size)
                dims[axis] = size
    for dims in arrays.values():
        for axis, dim in enumerate(dims):
            size = profile[min(axis, len(profile) - 1)]
            for name in names_in(parse_dim(dim)) if isinstance(dim, str) else ():
                sizes.setdefault(name, size + (apart and size > 1 and size in sizes.values()))
            if dim is None:
                dims[axis] = size
    return {
        key: tuple(evaluate_dim(dim, sizes) if isinstance(dim, str) else dim or 0 for dim in dims)
        for key, dims in arrays.items()
    }


def argument_sets(signature: Signature, layout: Layout) -> Iterator[dict[str, Any]]:
    """Arguments of these shapes, with ever smaller integers, which may be indices."""
    specs = [leaf for parameter in signature.parameters for leaf in leaves(parameter.spec)]
    has_integers = any(
        spec == ScalarSpec(int) or (isinstance(spec, ArraySpec) and spec.dtype.kind in "iu")
        for spec in specs
    )
    for limit in (100, 2, 1) if has_integers else (1,):
        draw = _Draw(layout, limit)
        yield {p.name: draw.tree(p.spec, p.name, itertools.count()) for p in signature.parameters}


class _Draw:
    def __init__(self, layout: Mapping[tuple[str, int], tuple[int, ...]], limit: int) -> None:
        self._layout, self._limit = layout, limit
        self._random = np.random.default_rng(0)

    def tree(self, spec: Tree, name: str, places: Iterator[int]) -> Any:
        if isinstance(spec, Group):
            items = [self.tree(item, name, places) for item in spec.items]
            if spec.kind == "dict":
                return dict(zip(spec.keys, items, strict=True))
            return items if spec.kind == "list" else tuple(items)
        place = next(places)
        if isinstance(spec, Static):
            return spec.value
        if isinstance(spec, ScalarSpec):
            numbers = {int: min(self._limit, 3), float: 0.5, complex: 0.5 + 0.25j, bool: True}
            return numbers[spec.kind]
        assert isinstance(spec, ArraySpec)
        return np.array(self._values(spec.dtype.kind, name, self._layout[name, place]), spec.dtype)

    def _values(self, kind: str, name: str, shape: tuple[int, ...]) -> Any:
        random = self._random
        if kind == "b" or _FLAGS.search(name):
            flags = np.array(random.random(shape) < 0.75)
            if shape:
                flags[..., :1] = True  # attention over no tokens at all has no agreed answer
            return flags if kind == "b" or self._limit > 1 or "mask" in name else flags * 0
        if kind in "iu":
            return random.integers(0, self._limit, shape)
        return random.normal(size=shape) + (1j * random.normal(size=shape) if kind == "c" else 0)
