"""`--verify`: compares an executable with its reference runtime, at several sizes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from anyshape.batch import examples
from anyshape.batch.entries import Entry
from anyshape.batch.manifest import suggestion
from anyshape.batch.references import Reference, call, reference_for
from anyshape.runtime.errors import DeviceError, Error, SpecError
from anyshape.runtime.executable import Executable

_SIZES = 3
# Relative to the greatest magnitude in an output.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 1e-2


class _Unsuited(Exception):
    """The model does not take these arguments, so they show nothing."""


def verify(executable: Executable, original: Path | Callable[..., Any], entry: Entry) -> None:
    """Raises an `Error` unless they agree."""
    signature, given = executable.signature, entry.checks.shapes
    names = [parameter.name for parameter in signature.parameters]
    if unknown := [name for shapes in given for name in shapes if name not in names]:
        advice = suggestion(unknown[0], names)
        raise Error(f"`verify_shapes` names no input {unknown[0]!r}; {advice}")
    reference = reference_for(original, signature)
    served = {name: each.shape for name, each in entry.served.items()}
    layouts = [examples.given_layout(signature, shapes) for shapes in given]
    passed, refusal = 0, "they would be too large"
    for layout in layouts or examples.layouts(signature, served):
        for arguments in examples.argument_sets(signature, layout):
            try:
                _compare(executable, reference, arguments, entry.checks.tolerance)
            except _Unsuited as error:
                refusal = f"with {_described(arguments)}: {error}"
            else:
                passed += 1
                break
        else:
            if given:
                raise Error(f"it compiles, but cannot be verified {refusal}")
        if passed == _SIZES and not given:
            return
    if not passed:
        raise Error(
            "it compiles, but takes none of the generated inputs; list shapes that it takes as "
            f"`verify_shapes` in anyshape.toml. The last try was {refusal}"
        )


def _compare(
    executable: Executable, reference: Reference, arguments: dict[str, Any], tolerance: float | None
) -> None:
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    try:
        wanted = reference.run(theirs)
    except Exception as error:
        raise _Unsuited(f"{reference.name} raised {type(error).__name__}: {error}") from None
    try:
        got = call(executable, executable.signature, ours)
    except SpecError as error:  # sizes that it was not exported for
        raise _Unsuited(str(error)) from None
    except DeviceError:
        raise
    except Exception as error:
        difference: str | None = f"it raised {type(error).__name__}: {error}"
    else:
        difference = _difference("result", got, wanted, tolerance) or _difference(
            "afterwards, arguments", ours, theirs, tolerance
        )
    if difference:
        raise Error(f"it differs from {reference.name} with {_described(arguments)}: {difference}")


def _difference(what: str, got: Any, wanted: Any, tolerance: float | None) -> str | None:
    ours, theirs = list(_leaves(got, what)), list(_leaves(wanted, what))
    if len(ours) != len(theirs):
        return f"{what} has {len(ours)} arrays and numbers, not {len(theirs)}"
    for (name, a), (_, b) in zip(ours, theirs, strict=True):
        if problem := _mismatch(a, b, tolerance):
            return f"{name} {problem}"
    return None


def _mismatch(got: Any, wanted: Any, tolerance: float | None) -> str | None:
    a, b = np.asarray(got), np.asarray(wanted)
    if isinstance(wanted, np.ndarray | np.generic) and a.dtype != b.dtype:
        return f"has dtype {a.dtype}, not {b.dtype}"
    if a.shape != b.shape:
        return f"has shape {a.shape}, not {b.shape}"
    if b.dtype.kind not in "fc":
        wrong = np.count_nonzero(a != b)
        return f"has {wrong} of {b.size} values wrong" if wrong else None
    finite = np.isfinite(b)
    if (
        not np.array_equal(a[~finite], b[~finite], equal_nan=True)
        or not np.isfinite(a[finite]).all()
    ):
        return "has NaN or infinity in other places"
    if tolerance is None:
        tolerance = _HALF_TOLERANCE if b.dtype == np.float16 else _TOLERANCE
    exact = b[finite].astype(np.result_type(b, np.float64))
    error, scale = np.abs(a[finite] - exact).max(initial=0), np.abs(exact).max(initial=0)
    # An output that is all but 0, such as a residual, is left with only its rounding.
    if error <= max(tolerance * scale, 16 * float(np.finfo(b.dtype).eps) * (tolerance > 0)):
        return None
    return f"is off by {error:.3g}, where its values reach {scale:.3g} (tolerance {tolerance:g})"


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{name}[{key!r}]")
    elif value is not None:
        yield name, value


def _described(arguments: Mapping[str, Any]) -> str:
    shown = [
        f"{name} of shape {value.shape}" if isinstance(value, np.ndarray) else f"{name} = {value!r}"
        for key, argument in arguments.items()
        for name, value in _leaves(argument, key)
    ]
    return ", ".join(shown[:6]) + ", ..." * (len(shown) > 6) or "no arguments"
