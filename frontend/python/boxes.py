"""Python's operations on objects that stay in Python: each is a host call."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition
from anyshape.frontend import hosting, numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.exporting import Export, exporting
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.mixed_numbers import options_of
from anyshape.frontend.python import attributes, calls, texts
from anyshape.frontend.receiving import example_of, one_of, sample, spec_of
from anyshape.frontend.registry import BOX_ATTRIBUTES, Entry, find, unlisted
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import Array, Bound, Box, Choice, Made, Symbolic, is_traced
from anyshape.runtime import host_functions
from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.callees import HostFunction, Transient
from anyshape.runtime.dims import names_in, parse_dim
from anyshape.runtime.errors import SpecError
from anyshape.runtime.host_calls import NO_RESULT
from anyshape.runtime.hosts import host
from anyshape.runtime.signature import (
    ArraySpec,
    Group,
    NumpyScalarResult,
    ObjectSpec,
    ScalarSpec,
    Static,
    Tree,
    evaluate_dim,
)
from anyshape.runtime.specs import parse_spec

_CONTAINERS = ("list", "dict", "set", "deque")
_STORING = (
    "append",
    "appendleft",
    "insert",
    "add",
    "setdefault",
    "__setitem__",
)  # their last argument
_GIVING = ("pop", "popleft", "get", "setdefault")
_READING = ("get", "copy", "index", "count")
_SILENT = "append appendleft insert add clear discard remove reverse rotate sort update"
_FLAG, _INT = ScalarSpec(bool), ScalarSpec(int)


def is_opaque(value: Any) -> bool:
    """Whether nothing is known of it, so that it could be None."""
    return isinstance(value, (Box, Made)) and value.kind is object


def asked(function: Any, returns: Tree, *arguments: Any) -> Any:
    return hosting.call(f"`{function.__name__}`", Made(function, *arguments), returns)


def test(function: Any, *arguments: Any) -> Condition:
    if isinstance(arguments[0], Box):
        _note_read(arguments[0])
    asking = Made(host_functions.holds, function, *arguments)
    found = hosting.call(f"`{function.__name__}`", asking, _FLAG)
    return numbers.nonzero(found.ir)


def length(value: Any) -> Any:
    current().state.whole.use_of(getattr(value, "place", ())).is_walked = True
    found = asked(len, _INT, value)
    size = numbers.size_of(found)
    current().facts.assume(dims.all_of(dims.le(0, size), dims.le(size, dims.MAX_SIZE)))
    return found


def refuse_arithmetic(*values: Any) -> None:
    if any(map(is_opaque, values)):
        raise Refusal(
            "this computes with what a call into Python gave, whose type is not known",
            'say what the function returns, as in anyshape.host(function, returns="float"), or '
            "convert the value with float() or int()",
        )


def attribute(owner: Box | Made, name: str) -> Any:
    if texts.is_text(owner):
        return texts.method(owner, name)
    if isinstance(owner, Box) and (entry := find(BOX_ATTRIBUTES, owner.holds)):
        return entry(owner, name)
    if isinstance(owner, Box) and (owner.holds, name) == ("deque", "maxlen"):
        return asked(getattr, one_of([_INT, Static(None)]), owner, name)
    if isinstance(owner, Box) and owner.holds in _CONTAINERS:
        if name in ("extend", "keys", "values", "items"):
            return Bound(unlisted(f"boxed_containers.{name}", name, settles=False), owner)
        return Bound(Entry(name, partial(_container_method, name), settles=False), owner)
    if isinstance(owner, Box) and getattr(owner.example, "kind", "") == "object":
        return _of_object(owner, name)
    return Made(getattr, owner, name)


def _of_object(box: Box, name: str) -> Any:
    """An object in a container that stays in Python. Its methods are traced all the same."""
    kind = box.example.cls
    found = attributes.lookup(kind, name)
    is_field = name in box.example.keys or _place(box, name) in current().findings.types
    if is_field or not (type(found) is FunctionType or isinstance(found, property)):
        if not is_field and found is not MISSING:
            return attributes.bind(found, MISSING, kind)
        return _item(box, name, Made(getattr, box, name))
    return Bound(found, box) if type(found) is FunctionType else calls.call(found.fget, (box,), {})


def set_attribute(owner: Box | Made, name: str, value: Any) -> None:
    _changing(owner, name, value)
    hosting.call(f"assigning to `{name}`", Made(setattr, owner, name, value), reach="keeps")


def _normal(spec: Tree) -> Tree:
    """A container's items may have any sizes, and any text."""
    if isinstance(spec, ArraySpec):
        return ArraySpec(spec.dtype, (None,) * len(spec.dims))
    if isinstance(spec, Static) and spec.value is not None:
        return ObjectSpec("str" if type(spec.value) is str else "object")
    if isinstance(spec, Group) and spec.kind in ("tuple", "namedtuple"):
        return replace(spec, items=tuple(map(_normal, spec.items)))
    if isinstance(spec, Group):
        return ObjectSpec(
            "object" if spec.kind == "object" else getattr(spec.cls, "__name__", spec.kind)
        )
    return spec


def _note_item(box: Box, key: Any, value: Any) -> None:
    known = current().findings.types.setdefault(_place(box, key), [])
    for option in options_of(value):
        spec = example_of(option)
        known += [spec] * (spec not in known)


def _place(box: Box, key: Any) -> tuple[Any, ...]:
    is_named = box.holds in ("dict", "object") and type(key) is str
    return (*box.place, key if is_named and not _has_default(box) else None)


def _has_default(box: Box) -> bool:
    """The example of such a dict ends with an item that has no key."""
    example = box.example or NO_RESULT
    return box.holds == "dict" and len(example.items) > len(example.keys)


def _note_key(box: Box, key: Any) -> None:
    _note_item(Box(box.words, "list").at((*box.place, "keys")), None, key)


def _item(box: Box, key: Any, expression: Made, *defaults: Any) -> Any:
    """An item is taken to be like those of the example, or those that the program stores."""
    emitter, example, place = current(), box.example or NO_RESULT, _place(box, key)
    _note_read(box)
    if box.holds == "object" and example.cls is not None:
        emitter.findings.fields.setdefault(example.cls, set()).add(key)
    examples = example.items
    if not is_traced(key) and key in example.keys:
        examples = (examples[example.keys.index(key)],)
    stored = emitter.findings.types.get(place, [])
    if type(key) is int and not stored and _is_record(example) and abs(key + 0.5) < len(examples):
        examples = (examples[key],)
    emitter.state.read_items.setdefault(place, len(stored))
    given = [
        _normal(spec_of(each) or ObjectSpec()) for value in defaults for each in options_of(value)
    ]
    examples = (*map(_sampled, examples), *stored)
    options = [*map(_normal, examples), *given] or [
        _INT if box.holds == "dict" else ScalarSpec(float)
    ]
    options.sort(key=lambda spec: spec == ObjectSpec())  # which anything fits
    found = hosting.call(f"reading an item of a {box.holds}", expression, one_of(options), "keeps")
    nested = [each for each in examples if isinstance(each, Group) and each.items]
    for holds, option in found.possible() if isinstance(found, Choice) else [(True, found)]:
        if isinstance(option, Box):
            own = [each for each in nested if _normal(each) == ObjectSpec(option.holds)]
            is_one_class = len({each.cls for each in own}) == 1
            option.example, option.place = own[-1] if is_one_class else None, place
            if is_one_class and option.holds == "object":
                branch(holds, partial(_require_class, option))
    return found


def _note_read(box: Box) -> None:
    use = current().state.whole.use_of(box.place)
    use.loops, use.is_read = max(use.loops, len(current().loops)), True


def _sampled(spec: Tree) -> Tree:
    if isinstance(spec, Group) and spec.kind == "object" and spec.only is not None:
        return example_of(spec.only)
    return sample(spec.value) if isinstance(spec, Static) and type(spec.value) is set else spec


def _is_record(example: Group) -> bool:
    """Whether it is a list such as `[point, cost]`, in which each place has a type of its own."""
    are_arrays = {isinstance(each, ArraySpec) for each in example.items}
    has_blanks = any(isinstance(each, Static) for each in example.items)
    return example.kind == "list" and len(are_arrays) == 2 and not has_blanks


def _require_class(box: Box) -> None:
    cause = f"a container holds another kind of object beside a {box.example.name}"
    hosting.ask(
        "checking a class",
        Made(host_functions.require_same, Made(type, box), box.example.cls, cause),
        NO_RESULT,
    )


def keys_of(box: Box) -> Box:
    """A new list of what iterating over a dict, a set or a deque gives."""
    example = box.example or NO_RESULT
    found: Box = hosting.call(f"listing a {box.holds}", Made(list, box), ObjectSpec("list"))
    found.example, found.place = example, box.place
    if box.holds == "dict":
        keys = tuple(spec_of(key) or ObjectSpec() for key in example.keys)
        found.example, found.place = Group("list", keys), (*box.place, "keys")
    return found


def get_item(box: Box | Made, key: Any) -> Any:
    if texts.is_text(box):
        return texts.made_by(operator.getitem, box, key)
    expression = Made(operator.getitem, box, key)
    if not isinstance(box, Box) or box.holds not in _CONTAINERS:
        return hosting.call("reading an item", expression, hosting.ANYTHING)
    if isinstance(key, slice):
        return box.with_words(hosting.call("slicing a list", expression, ObjectSpec("list")).words)
    if _has_default(box):
        _note_key(box, key)
    return _item(box, key, expression)


def _changing(box: Any, key: Any = None, *stored: Any, appends: bool = False) -> None:
    current().state.changes_outside = True
    if isinstance(box, Box) and box.place:
        use = current().state.whole.use_of(box.place)
        use.is_only_appended &= appends and box.place == current().state.whole.root_of(box.place)
        use.appends_in_loop |= appends and bool(current().loops)
        current().findings.changed.add(current().state.whole.root_of(box.place))
        for value in stored:
            _note_item(box, key, value)
        if box.holds == "dict" and stored:
            _note_key(box, key)


def set_item(box: Box | Made, key: Any, value: Any) -> None:
    _changing(box, key, *([] if isinstance(key, slice) else [value]))
    hosting.call("assigning to an item", Made(operator.setitem, box, key, value), reach="keeps")


def delete_item(box: Box | Made, key: Any) -> None:
    _changing(box)
    hosting.call("deleting an item", Made(operator.delitem, box, key))


def _container_method(name: str, box: Box, /, *arguments: Any, **keywords: Any) -> Any:
    key = arguments[0] if arguments else None
    if name not in _READING:
        _changing(box, key, *(arguments[-1:] if name in _STORING else ()), appends=name == "append")
    if name == "update" and box.holds == "dict":
        for pair in (dict(key) if type(key) is dict else keywords).items():
            _changing(box, *pair)
    expression = Made(Made(getattr, box, name), *arguments, **keywords)
    if name in _GIVING:
        defaults = arguments[1:] or [None] * (name == "get")
        return _item(box, key, expression, *defaults)
    what = f"`{box.holds}.{name}`"
    if name == "copy":
        return box.with_words(hosting.call(what, expression, ObjectSpec(box.holds)).words)
    returns = NO_RESULT if name in _SILENT.split() else _INT if name in ("index", "count") else None
    return hosting.call(what, expression, returns or hosting.ANYTHING, "keeps")


def host_function(function: Any = None, returns: Any = None) -> Any:
    """`anyshape.host`, where the compiled function itself calls that."""
    if function is None:
        return Bound(
            Entry("anyshape.host", lambda _, given: host_function(given, returns), settles=False),
            None,
        )
    if type(function) is MethodType and current().state.instance(function.__self__) is not None:
        function = Bound(function.__func__, function.__self__)  # each call brings its own object
    if not isinstance(function, Symbolic):
        return host(function, returns)
    if isinstance(function, Bound) and not isinstance(function.function, Entry):
        return Bound(host(function.function, returns), function.owner)
    if not isinstance(function, Box | Made):
        raise Refusal(
            "this gives Python a function that is defined inside the compiled one",
            "define it outside, and pass it what it needs as arguments",
        )
    return Bound(HostFunction(operator.call, returns, "call"), function)


def call(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Of a host function, or of anything else that only Python can call."""
    emitter, is_host = current(), isinstance(function, HostFunction)
    name = function.__name__ if is_host else "a callback"
    if isinstance(function, Made) and function.function is getattr:
        owner, name = function.arguments
        if isinstance(owner, Box) and owner.holds in ("handle", "BaseException"):
            return hosting.talk(f"`{name}`", function, *arguments, **keywords)
    given = [*arguments, *keywords.values()]

    def make(_: Export) -> Any:
        exports = (Export(value, "", True) for value in given)
        copies = tuple(
            k for k, each in enumerate(exports) if any(c is given[k] for c in each.copied)
        )
        front = (host_functions.call_on_copies, name, copies) if copies else ()
        made = hosting.at_line(*front, function, *arguments, **keywords)
        parts = Transient(emitter.heap.outside.final.copy), name, made.function, *made.arguments
        watched = Made(host_functions.watch, *parts, **keywords)
        return hosting.call(
            f"`{name}`" if " " not in name else name, watched, returns, "memory", True
        )

    declared = _result_spec(function) if is_host else hosting.ANYTHING
    returns = _with_any_sizes(declared)
    found = exporting(tuple(given), f"give `{name}`", True, make)
    _require_sizes(name, declared, found, dict(emitter.state.sizes))
    return found


def _result_spec(function: HostFunction) -> Tree:
    return hosting.ANYTHING if function.returns is None else parse_spec(function.returns)


def _with_any_sizes(spec: Tree) -> Tree:
    if isinstance(spec, Group):
        return replace(spec, items=tuple(map(_with_any_sizes, spec.items)))
    if not isinstance(spec, ArraySpec):
        return spec
    return _normal(spec) if spec.dims else NumpyScalarResult(spec.dtype)


def _require_sizes(name: str, spec: Tree, value: Any, sizes: dict[str, Any]) -> None:
    """A name has the size that it has among the parameters, or else where it first appears."""
    if isinstance(spec, Group):
        for item, part in zip(
            spec.items, value.values() if spec.kind == "dict" else value, strict=True
        ):
            _require_sizes(name, item, part, sizes)
    if not isinstance(spec, ArraySpec) or not isinstance(value, Array):
        return
    shape = list(value.sizes)
    for axis, dim in enumerate(spec.dims):
        if isinstance(dim, str) and dim.isidentifier():
            sizes.setdefault(dim, shape[axis])
        if isinstance(dim, str) and (unknown := set(names_in(parse_dim(dim))) - set(sizes)):
            raise SpecError(f"`returns` of `{name}` has {dim!r}, but nothing gives {min(unknown)}")
        if dim is not None:
            shape[axis] = wanted = evaluate_dim(dim, sizes) if isinstance(dim, str) else dim
            message = f"`{name}` must return {spec}, but gave the shape ", value.sizes
            current().require(dims.eq(value.sizes[axis], wanted), SpecError, *message)
    value.sizes = tuple(shape)
