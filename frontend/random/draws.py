"""What `Generator` and `RandomState` share: the loops round a sampler, integers and shuffles.

A call whose parameters are not plainly valid is left to NumPy, which raises or knows what to do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.numpy.routines import library_loops
from anyshape.frontend.numpy.shortcuts import looked_up, store
from anyshape.frontend.registry import as_new
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn
from anyshape.runtime.signature import ArraySpec, NumpyScalarResult, ScalarSpec

_LARGEST = 2.0**62
_BINOMIAL_WORDS = 17  # of NumPy's `binomial_t`
# For the name of a rule, where a parameter plainly keeps it. A NaN keeps none.
_RULES: dict[str, Callable[[Any], Any]] = {
    "any": lambda x: x == x,
    "finite": lambda x: abs(x) < math.inf,
    "scale": lambda x: (x >= 0) & ~np.signbit(x),
    "positive": lambda x: x > 0,
    "chance": lambda x: (x >= 0) & (x <= 1),
    "fraction": lambda x: (x > 0) & (x < 1),
    "count": lambda x: (x >= 0) & (x < _LARGEST),
    "exponent": lambda x: x > 1,
}


class Distribution(NamedTuple):
    """`sample` takes a generator and the parameters. Each has a rule, and maybe a default."""

    sample: Callable[..., Any]
    parameters: dict[str, str]
    defaults: dict[str, float]
    kind: type = float
    are_valid: Callable[..., Any] | None = None  # together


def distribution(
    sample: Callable[..., Any], text: str = "", kind: type = float, are_valid: Any = None
) -> Distribution:
    """The text has a word such as `scale:positive=1` for each parameter."""
    words = [word.replace("=", ":").split(":") for word in text.split()]
    defaults = {word[0]: float(word[2]) for word in words if word[2:]}
    return Distribution(sample, {word[0]: word[1] for word in words}, defaults, kind, are_valid)


def exported(name: str, dtype: Any = np.float64) -> Callable[..., Any]:
    """One of the samplers that NumPy's `distributions.h` declares."""
    return lambda source, *given: source.call(name, dtype, *given)


def shape_of(size: Any) -> tuple[Any, ...]:
    return tuple(size) if np.ndim(size) else (size,)


def _stack_of(size: Any) -> tuple[Any, ...]:
    return () if size is None else shape_of(size)


def binomial_state() -> Any:
    return np.zeros(_BINOMIAL_WORDS, np.int64)


class Source(StandIn):
    """A generator's box, with the methods of its class. `masks` is how it bounds integers."""

    kind: Any = object
    masks: bool
    distributions: dict[str, Distribution]

    def __init__(self, box: Any) -> None:
        self.box, self.bits = box, looked_up(hosting.words(box), 1)

    def call(self, name: str, dtype: Any, *given: Any, writes: Any = ()) -> Any:
        symbol = f"numpy.random._generator:random_{name}"
        return hosting.native(
            symbol, dtype, self.bits, *given, hosting.words(self.box), writes=writes, reach="state"
        )

    def in_python(self, name: str, dtype: Any, rank: Any, *arguments: Any, **keywords: Any) -> Any:
        """A rank of None stands for a Python number, and a dtype of None for no result."""
        if rank is None or dtype is None:
            returns: Any = hosting.ANYTHING if dtype is None else hosting.at_once(ScalarSpec, dtype)
        else:
            returns = hosting.at_once(ArraySpec, np.dtype(dtype), (None,) * rank)
        return hosting.method(
            f"NumPy's own `{name}`", returns, self.box, name, *arguments, **keywords
        )

    def draw(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return as_new(self._draw(name, *arguments, **keywords))

    def _draw(self, name: str, /, *arguments: Any, size: Any = None, **keywords: Any) -> Any:
        sample, rules, defaults, kind, are_valid = self.distributions[name]
        named = defaults | dict(zip(rules, arguments, strict=False)) | keywords
        if name == "standard_gamma" and ("dtype" in keywords or "out" in keywords or arguments[2:]):
            unsupported("`standard_gamma` with `dtype` or `out`", "call it through anyshape.host")
        if len(arguments) > len(rules) + 1 or sorted(named) != sorted(rules):
            raise TypeError(f"{name}() takes {', '.join([*rules, 'size'])}")
        size = arguments[-1] if len(arguments) > len(rules) else size
        given = [
            np.asarray(named[each], np.int64 if each == "n" and name == "binomial" else float)
            for each in rules
        ]
        shape = (
            np.broadcast_shapes(*[each.shape for each in given]) if size is None else shape_of(size)
        )
        rank = len(shape) if shape or size is not None else None
        is_plain = all(
            np.all(_RULES[rule](each)) for rule, each in zip(rules.values(), given, strict=True)
        )
        if not is_plain or (are_valid is not None and not np.all(are_valid(*given))):
            return self.in_python(name, kind, rank, *[named[each] for each in rules], size)
        if rank is None:
            return kind(sample(self, *[each[()] for each in given]))
        return self.filled(shape, kind, lambda *values: sample(self, *values), given)

    def filled(self, shape: Any, dtype: Any, sample: Any, parameters: Any = ()) -> Any:
        result = np.empty(shape, dtype)
        lines = [
            np.broadcast_to(each, shape).flatten() if each.ndim else each[()] for each in parameters
        ]
        flat = result.reshape(-1)
        for place in range(len(flat)):
            store(
                flat,
                place,
                flat.dtype.type(sample(*[looked_up(v, place) if v.ndim else v for v in lines])),
            )
        return result

    def uniforms(self, size: Any) -> Any:
        return self.standard("uniform", size, np.float64, None)

    def standard(self, name: str, size: Any, dtype: Any, out: Any) -> Any:
        dtype = np.dtype(dtype)
        if dtype.char not in "fd":
            raise TypeError(f"Unsupported dtype {dtype!r} for this distribution")
        suffix = "_f" * (dtype.char == "f")
        if size is None and out is None:
            return float(self.call(f"standard_{name}{suffix}", dtype))
        if out is not None and (
            out.dtype != dtype or not out.flags.c_contiguous or size is not None
        ):
            method = "random" if name == "uniform" else f"standard_{name}"
            hosting.changing(
                f"NumPy's own `{method}`", self.box, method, size, dtype=dtype, out=out
            )
            return out
        result = np.empty(shape_of(size) if out is None else out.shape, dtype)
        self.call(f"standard_{name}_fill{suffix}", None, result.size, result, writes=(2,))
        if out is None:
            return result
        out[...] = result
        return out

    def up_to(self, first: Any, last: Any) -> Any:
        """An `int64` from one to the other, both included."""
        span = mask = (
            np.uint64(last) - np.uint64(first)
            if isinstance(first, np.uint64)
            else np.uint64(np.int64(last) - np.int64(first))
        )
        for shift in (1, 2, 4, 8, 16, 32) if self.masks else ():
            mask |= mask >> np.uint64(shift)
        return self.call("bounded_uint64", np.int64, np.int64(first), span, mask, int(self.masks))

    def bounded(self, name: str, low: Any, high: Any, size: Any, dtype: Any, **options: Any) -> Any:
        kind, is_closed = np.dtype(dtype), options.get("endpoint", False)
        first, stop = (
            np.asarray(0 if high is None else low),
            np.asarray(low if high is None else high),
        )
        shape = np.broadcast_shapes(first.shape, stop.shape) if size is None else shape_of(size)
        is_scalar, is_spread = size is None and not shape, first.ndim + stop.ndim > 0
        if (
            all(each.dtype.kind == "i" for each in (first, stop))
            and kind.kind in "iu"
            and (kind == np.int64 or not is_spread)
        ):
            first, last = first.astype(np.int64), stop.astype(np.int64) - (not is_closed)
            most = min(np.iinfo(kind).max, np.iinfo(np.int64).max)
            if np.all(
                (np.iinfo(kind).min <= first) & (first <= last) & (last <= most) & (last <= stop)
            ):
                if is_spread:
                    return self.filled(shape, kind, self.up_to, (first, last))
                if is_scalar and kind.itemsize == 8:
                    found = kind.type(self.up_to(first[()], last[()]))
                else:
                    result, span = np.empty(shape, kind), (last - first)[()]
                    fill = f"bounded_uint{8 * kind.itemsize}_fill"
                    start = first[()] & np.int64(
                        2 ** (8 * kind.itemsize) - 1 if kind.itemsize < 8 else -1
                    )
                    self.call(
                        fill, None, start, span, result.size, int(self.masks), result, writes=(5,)
                    )
                    found = result[()] if is_scalar else result
                return int(found) if is_scalar and dtype is int else found
        if is_scalar and dtype not in (int, bool):
            returns = hosting.at_once(NumpyScalarResult, kind)
            return hosting.method(
                f"NumPy's own `{name}`", returns, self.box, name, low, high, size, dtype, **options
            )
        return self.in_python(
            name, dtype, None if is_scalar else len(shape), low, high, size, dtype, **options
        )

    def shuffle(self, x: Any, axis: Any = 0) -> None:
        items = np.swapaxes(x, 0, axis) if isinstance(x, np.ndarray) else x
        if isinstance(x, np.ndarray) and x.ndim > 1:
            if x.size or self.masks:
                items[...] = items[self.permutation(len(items))]
            return
        for place in range(len(items) - 1, 0, -1):
            other = int(self.call("interval", np.int64, place))
            items[place], items[other] = items[other], items[place]

    def permutation(self, x: Any, axis: Any = 0) -> Any:
        if isinstance(x, (int, np.integer)):
            order = np.arange(x)
            self.shuffle(order)
            return order
        items = np.asarray(x)
        return np.take(items, self.permutation(items.shape[axis]), axis)

    def pick(self, a: Any, size: Any, replace: Any, p: Any, axis: Any, **options: Any) -> Any:
        if isinstance(a, (list, tuple)) and size is None and a and isinstance(a[0], str):
            return tuple(map(np.str_, a))[self.pick(len(a), size, replace, p, axis, **options)]
        items, shape = np.asarray(a), _stack_of(size)
        count, wanted = items.shape[axis] if items.ndim else int(items), math.prod(shape)
        chances = None if p is None else np.asarray(p, float)
        is_valid = count > 0 and (replace or 0 <= wanted <= count)
        if chances is not None and chances.ndim == 1:
            is_valid = (
                is_valid
                and len(chances) == count
                and bool(np.all(chances >= 0))
                and bool(abs(chances.sum() - 1) < 1e-9)
            )
        if is_valid and replace and chances is None:
            places = (
                np.asarray(self.bounded("", 0, count, shape, np.int64))
                if shape
                else np.asarray(self.up_to(0, count - 1))
            )
        elif is_valid and replace and chances is not None and chances.ndim == 1:
            totals = chances.cumsum()
            places = np.asarray(np.searchsorted(totals / totals[-1], self.uniforms(size), "right"))
        elif is_valid and chances is None and self.picks_distinct(count, wanted):
            places = self.distinct(count, wanted, **options).reshape(shape)
        else:
            places = self.in_python(
                "choice", np.int64, 1, count, wanted, replace, p, **options
            ).reshape(shape)
        if not items.ndim:
            return int(places) if size is None else places
        return (
            items[int(places)]
            if size is None and axis == 0 and self.masks
            else np.take(items, places, axis)
        )

    def picks_distinct(self, count: int, wanted: int) -> bool:
        raise NotImplementedError

    def distinct(self, count: int, wanted: int) -> Any:
        raise NotImplementedError

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        shapes, stack = np.asarray(alpha, float), _stack_of(size)
        # A `Generator` has another method for small parameters.
        if shapes.ndim != 1 or not (np.all(shapes > 0) and np.any(shapes >= 0.1)):
            return self.in_python("dirichlet", float, len(stack) + 1, alpha, size)
        rows = np.empty((math.prod(stack), len(shapes)))
        for row in rows:
            for place, shape in enumerate(shapes):
                row[place] = self.distributions["standard_gamma"].sample(self, shape)
            row *= 1 / row.cumsum()[-1]
        return rows.reshape(*stack, len(shapes))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        chances, stack = np.array(pvals, float), _stack_of(size)
        is_plain = isinstance(n, (int, np.integer)) and chances.ndim == 1
        is_plain = is_plain and n >= 0 and len(chances) > 0 and chances[:-1].sum() < 1 + 5e-13
        if not (is_plain and np.all(_RULES["chance"](chances))):
            rank = max(np.ndim(n), chances.ndim - 1) if size is None else len(stack)
            return self.in_python("multinomial", np.int64, rank + 1, n, pvals, size)
        rows, state = np.zeros((math.prod(stack), len(chances)), np.int64), binomial_state()
        for row in rows:
            self.call("multinomial", None, int(n), row, chances, len(row), state, writes=(2, 5))
        return rows.reshape(*stack, len(chances))

    def multivariate_normal(
        self, mean: Any, cov: Any, size: Any = None, *checks: Any, **options: Any
    ) -> Any:
        center, spread, stack = np.asarray(mean), np.asarray(cov), _stack_of(size)
        is_usual = center.ndim == 1 and spread.ndim == 2 and not checks and not options
        is_usual = is_usual and np.result_type(center, spread, float) == np.float64
        if is_usual and 0 < len(center) == len(spread) == len(spread.T) and np.isfinite(cov).all():
            left, values, right = np.linalg.svd(spread.astype(float))
            error = np.abs((right.T * values) @ right - spread)
            if np.all(error < 5e-9 * (1 + np.abs(spread))):  # or NumPy may warn
                roots = np.sqrt(values)
                factor = roots[:, None] * right if self.masks else (left * roots).T
                normals = self.standard_normal((math.prod(stack), len(center)))
                # NumPy's own loop, so that the sums round alike.
                product = library_loops.call(np.matmul, "numpy:matmul", normals, factor)
                return (product + center).reshape(*stack, len(center))
        given = mean, cov, size, *checks
        return self.in_python("multivariate_normal", float, len(stack) + 1, *given, **options)

    def __getattr__(self, name: str) -> Any:
        if name in self.distributions:
            return lambda *arguments, **keywords: self.draw(name, *arguments, **keywords)
        return hosting.attribute(self.box, name)


def in_numpy(name: str, kind: type = float) -> Callable[..., Any]:
    """A sampler for which there is only NumPy's method."""
    return lambda source, *given: source.in_python(name, kind, None, *given)
