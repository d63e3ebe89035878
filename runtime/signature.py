"""What a compiled function takes and returns: trees of specs, printed and stored as JSON."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from anyshape.runtime.assumptions import MISSING, Assumption
from anyshape.runtime.callees import Frame, HostFunction, Transient
from anyshape.runtime.constants import (
    decode_value,
    describe,
    encode_value,
    is_storable,
    same_value,
    snapshot,
)
from anyshape.runtime.dims import MAX_RANK, evaluate_dim, names_in, parse_dim, solve
from anyshape.runtime.narrow_dtypes import NARROW_NAMES, narrow_dtype
from anyshape.runtime.outlines import outline

__all__ = [
    "DTYPES",
    "NO_DEFAULT",
    "SCALAR_KINDS",
    "ArrayResult",
    "ArraySpec",
    "Either",
    "Group",
    "GroupKind",
    "Leaf",
    "NumpyScalarResult",
    "ObjectSpec",
    "Parameter",
    "Same",
    "ScalarSpec",
    "Signature",
    "Static",
    "Tree",
    "attribute_name",
    "decode_tree",
    "dtype_name",
    "encode_tree",
    "evaluate_dim",
    "leaves",
    "size_names",
]

DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"c{bits}": np.dtype(f"complex{bits}") for bits in (64, 128)},
}
SCALAR_KINDS: dict[str, type] = {"int": int, "float": float, "complex": complex, "bool": bool}

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

GroupKind: TypeAlias = Literal[
    "tuple", "list", "dict", "namedtuple", "structured", "object", "call"
]


class _Absent(enum.Enum):
    NO_DEFAULT = enum.auto()


NO_DEFAULT = _Absent.NO_DEFAULT


def dtype_name(dtype: np.dtype[Any]) -> str:
    """The short name that specs use, or NumPy's for a dtype that has none."""
    return _DTYPE_NAMES.get(dtype) or str(dtype)


def _dtype_by_name(name: str) -> np.dtype[Any]:
    return narrow_dtype(name) if name in NARROW_NAMES else DTYPES[name]


@dataclass(frozen=True)
class ArraySpec:
    """An array argument. A dim is a constant, a name or expression, or None for any size."""

    dtype: np.dtype[Any]
    dims: tuple[int | str | None, ...]
    # Its example was a NumPy scalar, which the program then sees. It is passed as an array.
    is_scalar: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        dims = ", ".join("_" if dim is None else str(dim) for dim in self.dims)
        return f"{dtype_name(self.dtype)}[{dims}]"


@dataclass(frozen=True)
class ScalarSpec:
    """A Python int, float, complex or bool that is known only at run time."""

    kind: type

    def __str__(self) -> str:
        return self.kind.__name__


@dataclass(frozen=True, eq=False)
class Static:
    """A constant. Lists, dicts and arrays are copied, so that a later change is noticed.

    A trace adds the `assumptions` that it made about the value, and the `outline` that is saved.
    """

    value: Any
    assumptions: tuple[Assumption, ...] = field(default=(), repr=False)
    outline: Any = field(default=NO_DEFAULT, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", snapshot(self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and same_value(self.value, other.value)

    def __hash__(self) -> int:
        simple = type(self.value) in (int, str)
        return hash(self.value if simple else type(self.value))

    def __str__(self) -> str:
        return f"static({describe(self.value)})"


@dataclass(frozen=True)
class ArrayResult:
    dtype: np.dtype[Any]
    rank: int
    writeable: bool = True
    # For a reader: each size in the parameters' names, or None. Empty if nothing is known.
    dims: tuple[str | None, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return str(ArraySpec(self.dtype, self.dims or (None,) * self.rank))


@dataclass(frozen=True)
class NumpyScalarResult:
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return dtype_name(self.dtype)


@dataclass(frozen=True)
class ObjectSpec:
    """A Python object that the code holds in a box, and hands on. `objects.py` has the kinds."""

    kind: str = "object"

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True)
class Same:
    """A second name for the container that has this number among those with a box."""

    box: int

    def __str__(self) -> str:
        return "<an earlier object>"


@dataclass(frozen=True)
class Either:
    """An attribute whose type the function may change. Its number comes before its options."""

    options: tuple[Tree, ...]

    def __str__(self) -> str:
        return " | ".join(map(str, self.options))


@dataclass(frozen=True)
class Group:
    """A container, the attributes of an object, or a result that a call of its first item makes.

    `keys` are a dict's keys, a named tuple's fields, the attributes (see `binding/objects.c`) or
    the keywords of the last items. With `boxed`, the container itself is passed before its items.
    The `name` of a structured array spells its dtype. An object may have to be the `only` one, or
    none of some `others`. A dict's `only` is its `kind_of_dict`. Those and `cls` are not stored.
    """

    kind: GroupKind
    items: tuple[Tree, ...]
    keys: tuple[Any, ...] = ()
    name: str = ""
    cls: type | None = field(default=None, compare=False)
    boxed: bool = False
    only: Any = field(default=None, compare=False)
    others: tuple[Any, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        if self.kind == "call":
            return self.name
        items = [str(item) for item in self.items]
        if self.kind == "tuple":
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if self.kind == "list":
            return f"[{', '.join(items)}]"
        pairs = list(zip(self.keys, items, strict=True))
        if self.kind == "object":
            absent = str(Static(MISSING))
            pairs = [(attribute_name(key), item) for key, item in pairs if key and item != absent]
        if self.kind == "dict":
            return "{" + ", ".join(f"{key!r}: {item}" for key, item in pairs) + "}"
        name = "structured" if self.kind == "structured" else self.name
        return f"{name}({', '.join(f'{key}={item}' for key, item in pairs)})"


Leaf: TypeAlias = (
    ArraySpec | ScalarSpec | Static | ArrayResult | NumpyScalarResult | ObjectSpec | Same
)
Tree: TypeAlias = Leaf | Group | Either


def attribute_name(key: str | tuple[str]) -> str:
    return key if isinstance(key, str) else key[0]


@dataclass(frozen=True, eq=False)
class Parameter:
    """The spec of `*args` is a tuple group, and that of `**kwargs` a dict group.

    `operations` are those that may reach it (see `foreign.py`), or None if they are not known.
    """

    name: str
    kind: inspect._ParameterKind
    spec: Tree
    default: Any = NO_DEFAULT
    operations: tuple[str, ...] | None = None
    is_exact: bool = False  # nothing in it is converted, since it holds an object or may be changed

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Parameter)
            and (self.name, self.kind, self.spec) == (other.name, other.kind, other.spec)
            and same_value(self.default, other.default)
        )

    def __hash__(self) -> int:
        return hash((self.name, self.kind, self.spec))

    def __str__(self) -> str:
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(self.kind.name, "")
        default = "" if self.default is NO_DEFAULT else f" = {describe(self.default)}"
        return f"{stars}{self.name}: {self.spec}{default}"


@dataclass(frozen=True)
class Signature:
    """`outcomes` has one tree for each structure that the function may return. `captured` has the
    specs of the objects from outside the function that it reads at run time, or changes."""

    name: str
    parameters: tuple[Parameter, ...]
    outcomes: tuple[Tree, ...]
    captured: tuple[Tree, ...] = ()

    def __str__(self) -> str:
        parts = [str(parameter) for parameter in self.parameters]
        kinds = [parameter.kind.name for parameter in self.parameters]
        if "KEYWORD_ONLY" in kinds and "VAR_POSITIONAL" not in kinds:
            parts.insert(kinds.index("KEYWORD_ONLY"), "*")
        if "POSITIONAL_ONLY" in kinds:
            parts.insert(kinds.count("POSITIONAL_ONLY"), "/")
        outcomes = [
            describe(outcome.value) if isinstance(outcome, Static) else str(outcome)
            for outcome in self.outcomes
        ]
        returns = " | ".join(dict.fromkeys(outcomes)) or "Never"
        return f"{self.name}({', '.join(parts)}) -> {returns}"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "parameters": [_encode_parameter(parameter) for parameter in self.parameters],
            "outcomes": [encode_tree(outcome) for outcome in self.outcomes],
            "captured": [encode_tree(spec) for spec in self.captured],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Signature:
        parameters = tuple(map(_decode_parameter, data["parameters"]))
        trees = (
            tuple(map(decode_tree, each)) for each in (data["outcomes"], data.get("captured", ()))
        )
        return cls(str(data["name"]), parameters, *trees)


def leaves(tree: Tree) -> list[Leaf]:
    """In the order of their words."""
    if isinstance(tree, Either):
        return [ScalarSpec(int), *(leaf for option in tree.options for leaf in leaves(option))]
    if isinstance(tree, Group):
        return [
            *[ObjectSpec()] * tree.boxed,
            *(leaf for item in tree.items for leaf in leaves(item)),
        ]
    return [tree]


def size_names(specs: Iterable[Tree]) -> list[str]:
    """The named sizes in order of first mention, which is the order that `ash_main` gets them in.

    Raises `SpecError` if the arguments would not determine one of them.
    """
    arrays = [leaf for spec in specs for leaf in leaves(spec) if isinstance(leaf, ArraySpec)]
    dims = [dim for array in arrays for dim in array.dims if isinstance(dim, str)]
    solve(dims)
    return list(dict.fromkeys(name for dim in dims for name in names_in(parse_dim(dim))))


def _encode_parameter(parameter: Parameter) -> dict[str, Any]:
    spec, default = parameter.spec, parameter.default
    data: dict[str, Any] = {
        "name": parameter.name,
        "kind": parameter.kind.name.lower(),
        "spec": encode_tree(spec),
    }
    if parameter.is_exact:
        data["is_exact"] = True
    if parameter.operations is not None:
        data["operations"] = list(parameter.operations)
    if default is NO_DEFAULT:
        return data
    if not isinstance(spec, Static):
        return data | {
            "default": encode_value(default if is_storable(default) else outline(default))
        }
    # Said outright, since two stand-ins for one unstorable value would not match.
    fits = same_value(spec.value, default) or same_value(decode_tree(data["spec"]).value, default)  # type: ignore[union-attr]
    return data | {"default_is_static": True} if fits else data


def _decode_parameter(data: dict[str, Any]) -> Parameter:
    spec = decode_tree(data["spec"])
    default = decode_value(data["default"]) if "default" in data else NO_DEFAULT
    if isinstance(spec, Static) and data.get("default_is_static"):
        default = spec.value
    kind = inspect._ParameterKind[data["kind"].upper()]
    operations = tuple(map(str, data["operations"])) if "operations" in data else None
    return Parameter(str(data["name"]), kind, spec, default, operations, bool(data.get("is_exact")))


def encode_tree(tree: Tree) -> dict[str, Any]:
    match tree:
        case ArraySpec(dtype, dims):
            return {"kind": "array", "dtype": dtype_name(dtype), "dims": list(dims)}
        case ScalarSpec(kind):
            return {"kind": "scalar", "type": kind.__name__}
        case ObjectSpec(name):
            return {"kind": "box", "holds": name}
        case Same(box):
            return {"kind": "same", "box": box}
        case Either(options):
            return {"kind": "either", "options": list(map(encode_tree, options))}
        case Static(Frame() as frame):
            return {"kind": "frame", "place": frame.redacted()}
        case Static(Transient()):
            return encode_tree(Static(None))
        case Static(HostFunction() as function):
            return {"kind": "host", "name": function.__name__}
        case Static(value, _, stored):
            return {
                "kind": "static",
                "value": encode_value(value if stored is NO_DEFAULT else stored),
            }
        case ArrayResult(dtype, rank, writeable, sizes):
            name = dtype_name(dtype)
            data = {"kind": "array_result", "dtype": name, "rank": rank, "writeable": writeable}
            return data | ({"dims": list(sizes)} if sizes else {})
        case NumpyScalarResult(dtype):
            return {"kind": "numpy_scalar", "dtype": dtype_name(dtype)}
        case Group(kind, items, keys, name):
            return {
                "kind": kind,
                "items": [encode_tree(item) for item in items],
                "keys": [encode_value(key) for key in keys],
                "name": name,
            } | ({"boxed": True} if tree.boxed else {})


def decode_tree(data: dict[str, Any]) -> Tree:
    match data:
        case {"kind": "array", "dtype": dtype, "dims": list(dims)} if len(dims) <= MAX_RANK and all(
            isinstance(dim, int | str | None) for dim in dims
        ):
            return ArraySpec(_dtype_by_name(dtype), tuple(dims))
        case {"kind": "scalar", "type": name}:
            return ScalarSpec(SCALAR_KINDS[name])
        case {"kind": "static", "value": value}:
            return Static(decode_value(value))
        case {"kind": "array_result", "dtype": dtype, "rank": int(rank)} if 0 <= rank <= MAX_RANK:
            return ArrayResult(
                _dtype_by_name(dtype), rank, bool(data["writeable"]), tuple(data.get("dims", ()))
            )
        case {"kind": "numpy_scalar", "dtype": dtype}:
            return NumpyScalarResult(DTYPES[dtype])
        case {"kind": "box", "holds": str(name)}:
            return ObjectSpec(name)
        case {"kind": "same", "box": int(box)}:
            return Same(box)
        case {"kind": "either", "options": options}:
            return Either(tuple(map(decode_tree, options)))
        case {"kind": "frame", "place": [str(file), int(line), str(name), str(module)]}:
            return Static(Frame(file, line, name, module))
        case {"kind": "host", "name": str(name)}:
            return Static(HostFunction.unbound(name))
        case {"kind": kind, "items": items, "keys": keys} if (
            kind in ("tuple", "list")
            or (kind in ("dict", "namedtuple", "structured", "object") and len(keys) == len(items))
            or (kind == "call" and len(keys) < len(items))
        ):
            items, keys = tuple(map(decode_tree, items)), tuple(map(decode_value, keys))
            return Group(kind, items, keys, str(data["name"]), boxed=bool(data.get("boxed")))
    raise ValueError(f"malformed spec {describe(data)}")
