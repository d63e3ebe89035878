"""What a program needs from outside its own code: calls into Python, C functions, and objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from anyshape.runtime.callees import HostFunction
from anyshape.runtime.captured import copy_of, restored
from anyshape.runtime.columns import columns_of
from anyshape.runtime.profile import SourceLine
from anyshape.runtime.signature import (
    Group,
    Signature,
    Static,
    Tree,
    decode_tree,
    encode_tree,
    leaves,
)

NO_RESULT = Group("tuple", ())


@dataclass(frozen=True)
class HostCall:
    """Builds `expression` from its operands as a result is built, and reads `result` from that.

    A "store" waits until Python next runs, and a later one with its `target` replaces it. A "final"
    is a store that waits for the end of the call. A "loop" runs the ufunc loop that `target` names.
    None of those takes the GIL. `what` names it for the user.
    """

    kind: Literal["python", "store", "final", "loop"]
    expression: Tree
    result: Tree
    what: str
    line: SourceLine
    target: str = ""
    is_exact: bool = True  # or else a result is converted, as an argument is


@dataclass(frozen=True)
class Imports:
    """The code names calls and symbols by their positions. `captured` has an object for each of
    those specs of the signature."""

    calls: tuple[HostCall, ...] = ()
    symbols: tuple[str, ...] = ()
    captured: tuple[Any, ...] = ()

    def _constants(self) -> Iterator[object]:
        found = (leaf for call in self.calls for leaf in leaves(call.expression))
        return (leaf.value for leaf in found if isinstance(leaf, Static))

    @property
    def copies_containers(self) -> bool:
        return any(each is columns_of for each in self._constants())

    def host_functions(self) -> dict[str, Callable[..., object]]:
        hosts = (each for each in self._constants() if isinstance(each, HostFunction))
        return {each.__name__: each.function for each in hosts if each.function is not None}

    def shared_name(self) -> str | None:
        """One that two host functions have, which `load` could not tell apart."""
        named = self.host_functions()
        hosts = (each for each in self._constants() if isinstance(each, HostFunction))
        return next((h.__name__ for h in hosts if named.get(h.__name__) != h.function), None)

    def to_json(self, specs: Sequence[Tree]) -> dict[str, Any]:
        calls = [
            [
                each.kind,
                *map(encode_tree, (each.expression, each.result)),
                *(each.what, each.line.redacted(), each.target, each.is_exact),
            ]
            for each in self.calls
        ]
        captured = list(map(copy_of, specs, self.captured))
        return {"calls": calls, "symbols": self.symbols, "captured": captured}

    @classmethod
    def from_json(cls, data: dict[str, Any], specs: Sequence[Tree]) -> Imports:
        calls = (
            HostCall(kind, decode_tree(given), decode_tree(result), what, SourceLine(*line), *rest)
            for kind, given, result, what, line, *rest in data.get("calls", ())
        )
        captured = (restored(*pair) for pair in zip(specs, data.get("captured", ()), strict=True))
        return cls(tuple(calls), tuple(data.get("symbols", ())), tuple(captured))


NO_IMPORTS: Imports = Imports()


def needs_python(signature: Signature, imports: Imports) -> str | None:
    """Names the first thing that only a call from Python can do."""
    for call in imports.calls:
        return f"{call.line.file}:{call.line.line}: {call.what}"
    for symbol in imports.symbols:
        return "drawing random numbers" if "random" in symbol else f"`{symbol}`"
    pending = list(signature.outcomes)
    for tree in pending:
        if isinstance(tree, Group) and tree.kind == "call":
            return f"returning a {tree.name} that is made at run time"
        pending += tree.items if isinstance(tree, Group) else ()
    return None
