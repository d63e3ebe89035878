"""Saves the objects that a program has captured. A loaded program has copies of its own."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.constants import decode_value, describe, encode_value, is_storable
from anyshape.runtime.errors import SpecError
from anyshape.runtime.objects import attribute_of
from anyshape.runtime.signature import Group, ObjectSpec, Tree, attribute_name

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def global_generators() -> dict[str, Any]:
    return {"RandomState": np.random.mtrand._rand, "Random": vars(random)["_inst"]}


def copy_of(spec: Tree, value: Any) -> Any:
    """JSON for what the spec covers of it."""
    if isinstance(spec, Group) and spec.kind == "object":
        keys = [key for key in spec.keys if key is not None]
        items = dict(zip(spec.keys, spec.items, strict=True))
        return [copy_of(items[key], attribute_of(value, key)) for key in keys]
    if isinstance(spec, Group):
        held = value.values() if spec.kind == "dict" else value
        return list(map(copy_of, spec.items, held))
    if isinstance(spec, ObjectSpec):
        if value is global_generators().get(spec.kind):
            return None
        value = _state_of(value)
    if not is_storable(value):
        raise _unsaved(value)
    return encode_value(value)


def _unsaved(value: object) -> SpecError:
    return SpecError(
        f"the program cannot be saved: it uses {describe(value)}, a {type(value).__name__} from "
        "outside the function, at run time; pass that as an argument"
    )


def _state_of(value: Any) -> Any:
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
    elif isinstance(value, np.random.Generator):
        state = dict(value.bit_generator.state)
    else:
        raise _unsaved(value)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise _unsaved(value)
    return state


def restored(spec: Tree, data: Any) -> Any:
    if isinstance(spec, Group) and spec.kind == "object":
        pairs = [pair for pair in zip(spec.keys, spec.items, strict=True) if pair[0] is not None]
        held = zip(pairs, data, strict=True)
        found = {attribute_name(key): restored(item, part) for (key, item), part in held}
        found = {name: value for name, value in found.items() if value is not MISSING}
        if spec.name == "dict":
            return found
        instance = type(spec.name, (), {})()
        vars(instance).update(found)
        return instance
    if isinstance(spec, Group):
        items = list(map(restored, spec.items, data))
        if spec.kind == "dict":
            return dict(zip(spec.keys, items, strict=True))
        return items if spec.kind == "list" else tuple(items)
    if not isinstance(spec, ObjectSpec):
        return decode_value(data)
    return global_generators()[spec.kind] if data is None else _generator(spec.kind, data)


def _generator(kind: str, data: Any) -> Any:
    state = decode_value(data)
    if kind == "Random":
        made = random.Random()
        made.setstate(state)
        return made
    bits = getattr(np.random, _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])])()
    if kind == "rng":
        bits.state = state
        return np.random.Generator(bits)
    legacy = np.random.RandomState(bits)
    legacy.set_state(state)
    return legacy
