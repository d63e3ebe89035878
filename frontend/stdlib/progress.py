"""`tqdm` round a loop. The bar is told of its items in batches, so that a fast loop stays fast."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sized
from types import MethodType
from typing import Any

from anyshape.frontend import hosting
from anyshape.frontend.exporting import made
from anyshape.frontend.registry import in_package
from anyshape.frontend.values import StandIn, python_type
from anyshape.runtime.host_functions import advance
from anyshape.runtime.signature import ScalarSpec

_COUNT = ScalarSpec(int)


class _Progress(StandIn):
    kind = object

    def __init__(self, iterable: Any, bar: Any) -> None:
        self._iterable, self._bar = iterable, bar

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bar, name)

    def __len__(self) -> int:
        return len(self._iterable)

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def __iter__(self) -> Iterator[Any]:
        untold, batch = 0, 1
        for item in self._iterable:
            yield item
            untold += 1
            if untold >= batch:
                untold, batch = 0, hosting.python("`tqdm`", _COUNT, advance, self._bar, untold)
        self._bar.update(untold)
        self._bar.close()


@in_package("tqdm", interpreted=True)
def _tqdm(function: Any, /, *arguments: Any, **options: Any) -> Any:
    if function.__name__ == "trange":
        return _tqdm(sys.modules[function.__module__].tqdm, range(*arguments), **options)
    if isinstance(function, MethodType):  # which has no name to be found by
        function = made(object, getattr, function.__self__, function.__name__)
    if not isinstance(function, type):
        return hosting.talk("`tqdm`", function, *arguments, **options)
    iterable = arguments[0] if arguments else options.pop("iterable", None)
    if len(arguments) < 3 and "total" not in options and issubclass(python_type(iterable), Sized):
        options["total"] = len(iterable)
    bar = hosting.talk("`tqdm`", function, None, *arguments[1:], **options)
    return bar if iterable is None else _Progress(iterable, bar)
