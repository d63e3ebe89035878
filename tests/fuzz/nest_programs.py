"""A program of loop nests, with its specs and its calls."""

import ctypes
import math
import mmap
import random

import numpy as np
from fuzz.nest_parts import SPIKE
from fuzz.nests import NestWriter
from fuzz.partial_nests import PartialWriter, is_partial
from fuzz.statements import indented
from numpy.lib.stride_tricks import as_strided

from support import layouts

_DTYPES = ("f8",) * 7 + ("f4",) * 3 + ("i8",) * 4 + ("i4", "i4", "i2", "u1")
# The steps of a call, at most. A sum of more terms than the last could be inexact in `f32`.
_STEPS, _COMPILED_STEPS, _F32_STEPS = 40_000, 6_000_000, 1_500_000
_ELEMENTS = 300_000  # in one array of each shape
_LIBC = ctypes.CDLL(None)
_SMALL = [(5, 7, 3), (1, 1, 1), (0, 3, 2), (2, 0, 1), (3, 2, 0), (4, 4, 4), (2, 3, 2), (9, 17, 2)]
_LARGE = [
    (100_003, 3, 2),
    (3, 50_021, 2),
    (2053, 19, 3),
    (19, 2053, 5),
    (263, 389, 3),
    (67, 71, 69),
]


def is_for_gpu(seed):
    return seed % 50 == 1


def fenced(array, at_end):
    """A copy next to a page that cannot be touched, so that a stray load is a crash."""
    page, pages = mmap.PAGESIZE, array.nbytes // mmap.PAGESIZE + 1
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    for fence in (0, pages + 1):
        address = ctypes.c_void_p(memory.ctypes.data + fence * page)
        assert _LIBC.mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = (pages + 1) * page - array.nbytes if at_end else page
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class NestProgram:
    tolerance = 0  # the sign of a zero counts too

    def __init__(self, seed):
        self.seed, draw = seed, random.Random(seed)
        self.dtype = np.dtype(draw.choice(_DTYPES))
        self._writer = writer = (PartialWriter if is_partial(seed) else NestWriter)(
            draw, self.dtype
        )
        body = writer.body()
        others = ("f4", "f8") if writer.is_float else ("i2", "i4", "i8")
        self._dtypes = [
            np.dtype(draw.choice(others)) if writer.is_mixed else self.dtype
            for _ in writer.arguments
        ]
        self._index = np.dtype(draw.choice(["i8", "i8", "i4"]))
        self._fixed = {draw.choice("wwm"): draw.choice([2, 3, 5, 8])} if draw.random() < 0.2 else {}
        self._is_named = draw.random() < 0.5  # otherwise each size is free, as under `jit`
        sizes = {
            size: f"{name}.shape[{axis}]"
            for name, shape in reversed(writer.arguments.items())
            for axis, size in enumerate(shape)
            if name not in writer.flat
        }
        self._passed = [size for size in "nmw" if size not in sizes or draw.random() < 0.1]
        head = [f"{size} = {text}" for size, text in sizes.items() if size not in self._passed]
        names = ", ".join([*writer.arguments, *writer.lookups, *self._passed, "k", "o"])
        lines = ["import math", "import numpy as np", f"T = np.{self.dtype.name}"]
        self.text = "\n".join([*lines, f"def program({names}):", *indented(head + body), ""])

    @property
    def specs(self):
        def spec(dtype, shape):
            sizes = (str(self._fixed.get(size, size if self._is_named else "_")) for size in shape)
            return f"{dtype}[{', '.join(sizes)}]"

        writer = self._writer
        arrays = [
            f"{dtype}[_]" if name in writer.flat else spec(dtype, shape)
            for (name, shape), dtype in zip(writer.arguments.items(), self._dtypes, strict=True)
        ]
        lookups = [spec(self._index, sizes[0]) for sizes in writer.lookups.values()]
        return [*arrays, *lookups, *[int] * (len(self._passed) + 2)]

    def calls(self):
        draw = np.random.default_rng(self.seed)
        sizes = [*_SMALL, *draw.integers(3, 20, (4, 3)), *draw.integers(17, 150, (2, 3))]
        steps = _STEPS // 10 if is_for_gpu(self.seed) else _STEPS  # the simulator is slow
        return [self._call(draw, each, steps) for each in sizes]

    def large_calls(self):
        """Too long for Python. They reach the threads and the tiles."""
        draw = np.random.default_rng([self.seed, 1])
        steps = _F32_STEPS if np.float32 in (self.dtype, *self._dtypes) else _COMPILED_STEPS
        chosen = [0, *1 + draw.choice(len(_LARGE) - 1, 3, False)]  # a long first axis is usual
        return [self._call(draw, _LARGE[k], steps) for k in chosen]

    def _affordable(self, sizes, k, steps):
        sizes = dict(zip("nmw", map(int, sizes), strict=True)) | self._fixed | {"k": 3 if k else 1}

        def total(products):
            return sum(math.prod(map(sizes.get, product)) for product in products)

        while total(self._writer.steps) > steps or total(self._writer.made) > _ELEMENTS:
            largest = max((size for size in "nmw" if size not in self._fixed), key=sizes.get)
            if sizes[largest] < 5:
                break
            sizes[largest] = sizes[largest] * 4 // 5
        return sizes

    def _call(self, draw, sizes, steps):
        writer, k, o = self._writer, int(draw.integers(0, 4)), int(draw.integers(-3, 4))
        sizes = self._affordable(sizes, k, steps)
        shapes = [
            [math.prod(map(sizes.get, shape))] if name in writer.flat else [*map(sizes.get, shape)]
            for name, shape in writer.arguments.items()
        ]
        if writer.may_alias and draw.random() < 0.4:
            arrays = self._overlapping(draw, shapes)
        else:
            arrays = list(map(self._values, [draw] * len(shapes), shapes, self._dtypes))
            arrays = [
                fenced(a, draw.random() < 0.7)
                if draw.random() < 0.75
                else layouts(a)[draw.integers(1, 5)]
                for a in arrays
            ]
        lookups = [
            draw.integers(
                -sizes[to] * (draw.random() < 0.2), sizes[to] or 1, sizes[along], self._index
            )
            for along, to in writer.lookups.values()
        ]
        passed = [sizes[size] for size in self._passed]
        self._spoil(draw, arrays, lookups, passed)
        return *arrays, *lookups, *passed, k, o

    def _values(self, draw, shape, dtype):
        """Few different ones, so that there are ties."""
        low, high = [(-2, 7), (-2, 7), (0, 7), (0, 2)][draw.integers(4)]
        values = draw.integers(low * (dtype.kind != "u"), high, shape).astype(dtype)
        if dtype.kind == "f" and values.size:
            values[(values == 0) & (draw.random(shape) < 0.5)] = -0.0
            if draw.random() < 0.12:
                place = draw.choice([0, draw.integers(values.size), draw.integers(values.size)])
                values.flat[place] = draw.choice([np.nan, np.nan, np.inf, -np.inf])
        return values

    def _overlapping(self, draw, shapes):
        """Views of one buffer: equal, shifted, reversed, transposed, interleaved or folded."""
        room = 2 * max(map(math.prod, shapes), default=0) + 4 * max(map(max, shapes), default=0) + 9
        pool, arrays = self._values(draw, [room], self.dtype), []
        is_shared = draw.random() < 0.7  # otherwise each may overlap only itself
        may_fold = not self._writer.has_array_statements  # NumPy's result is then undefined
        for shape in shapes:
            gap, way = 1 + (draw.random() < 0.15), -1 if draw.random() < 0.15 else 1
            steps = [gap * math.prod(shape[::way][k + 1 :]) for k in range(len(shape))][::way]
            if may_fold and draw.random() < 0.3:
                axis = draw.integers(len(shape))
                steps[axis] = draw.choice([0, 1, steps[axis] // 2])
            start = draw.choice([0, 0, 0, 1, 1, 2, 8, shape[-1], 2 * shape[-1] + 1])
            own = pool if is_shared else self._values(draw, [room], self.dtype)
            view = as_strided(own[start:], shape, [step * pool.itemsize for step in steps])
            view = view[::-1] if draw.random() < 0.15 else view
            arrays.append(view if draw.random() < 0.85 else view.copy())
        return arrays

    def _spoil(self, draw, arrays, lookups, passed):
        """Now and then, gives a cause for an error part-way."""
        which = draw.integers(len(arrays)) if arrays else None
        match draw.integers(16):
            case 0 | 1 | 2 if arrays:
                for array in (array for array in arrays if array.size):
                    array[tuple(draw.integers(array.shape))] = SPIKE
            case 3 | 4 if lookups and len(places := lookups[draw.integers(len(lookups))]):
                places[draw.integers(len(places))] = draw.choice([1, -1]) * 2**20
            case 5 if arrays and not self._is_named and not self._fixed:
                arrays[which] = arrays[which][..., : draw.choice([-1, 1])]
            case 6 if passed:
                passed[draw.integers(len(passed))] += int(draw.choice([1, -1]))
            case 7 if arrays and draw.random() < 0.5:
                arrays[which].flags.writeable = False
