"""SciPy's sparse matrices: their products with dense arrays, and the usual ways to build one."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.exporting import made
from anyshape.frontend.numpy.shortcuts import as_size, looked_up, outermost_function, store
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import foreign
from anyshape.frontend.signals import unsupported
from anyshape.frontend.subroutines import subroutine
from anyshape.frontend.values import StandIn


def _within(index: Any, last: int) -> Any:
    """SciPy checks no index either. This keeps a wrong one inside its array."""
    return as_size(np.minimum(np.uint64(index), np.uint64(last)))


def _entries(starts: Any, line: int, count: int) -> range:
    return range(_within(starts[line], count), _within(starts[line + 1], count))


def _add(result: Any, row: int, weight: Any, x: Any, column: int) -> None:
    if x.ndim == 1:
        store(result, row, looked_up(result, row) + weight * looked_up(x, column))
    for k in range(x.shape[1]) if x.ndim == 2 else ():
        result[row, k] += weight * x[column, k]


@subroutine
def _gathered(data: Any, indices: Any, starts: Any, x: Any) -> Any:
    result = np.zeros((max(len(starts) - 1, 0), *x.shape[1:]), x.dtype)
    for row in range(len(result)):
        total = x.dtype.type(0)
        for k in _entries(starts, row, len(data)):
            weight, column = looked_up(data, k), _within(looked_up(indices, k), len(x) - 1)
            if x.ndim == 1:
                total += weight * looked_up(x, column)
            else:
                _add(result, row, weight, x, column)
        if x.ndim == 1:
            result[row] = total
    return result


@subroutine
def _scattered(data: Any, indices: Any, starts: Any, x: Any, rows: int) -> Any:
    result = np.zeros((rows, *x.shape[1:]), x.dtype)
    for column in range(len(x)):
        for k in _entries(starts, column, len(data)):
            _add(result, _within(looked_up(indices, k), rows - 1), looked_up(data, k), x, column)
    return result


class Compressed(StandIn):
    """`by_rows` for CSR. For an old `*_matrix`, `*` is the product of matrices.

    One that is built here may stand for another format, so it does not show how it is stored.
    """

    kind = object
    __array_ufunc__ = None
    ndim = 2

    def __init__(
        self,
        data: Any,
        indices: Any,
        indptr: Any,
        shape: Any,
        by_rows: bool,
        is_matrix: bool,
        is_built: bool = False,
    ) -> None:
        if len(shape) != 2:
            unsupported("a sparse array with one axis", "give it two")
        self._data, self._indices, self._indptr, self.shape = data, indices, indptr, shape
        self._by_rows, self._is_matrix, self._is_built = by_rows, is_matrix, is_built

    def __getattr__(self, name: str) -> Any:
        if name in ("data", "indices", "indptr") and not self._is_built:
            return getattr(self, f"_{name}")
        if name in ("nnz", "size") and not self._is_built:
            return int(self._indptr[-1])
        unsupported(
            f"`{name}` of a sparse matrix", "compute that outside the function, and pass it in"
        )

    def _like(self, data: Any, is_turned: bool = False) -> Compressed:
        shape = self.shape[::-1] if is_turned else self.shape
        forms = self._by_rows != is_turned, self._is_matrix, self._is_built
        return Compressed(data, self._indices, self._indptr, shape, *forms)

    @property
    def T(self) -> Compressed:
        return self._like(self._data, True)

    def transpose(self) -> Compressed:
        return self.T

    @property
    def dtype(self) -> Any:
        return self._data.dtype

    def exported(self) -> Any:
        unsupported("giving Python a sparse matrix that is made here", "give it a.toarray()")

    def tocsr(self) -> Compressed:
        return self if self._by_rows else assembled(self.entries(), self.shape, self._is_matrix)

    def tocsc(self) -> Compressed:
        return self.T.tocsr().T

    def copy(self) -> Compressed:
        return self._like(self._data.copy())

    def astype(self, dtype: Any) -> Compressed:
        return self._like(self._data.astype(dtype))

    def conj(self) -> Compressed:
        return self._like(np.conj(self._data))

    def dot(self, other: Any) -> Any:
        return self @ other if _rank(other) else self * other

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Compressed):
            return self._times_sparse(other.tocsr())
        other = np.asarray(other)
        if other.ndim not in (1, 2) or len(other) != self.shape[1]:
            raise ValueError(f"matmul: the shapes {self.shape} and {other.shape} do not match")
        return self._times_dense(other.astype(np.result_type(self._data, other), copy=False))

    def _times_dense(self, x: Any) -> Any:
        given = self._data, self._indices, self._indptr
        lines = self.shape[0] if self._by_rows else self.shape[1]
        if len(self._indptr) != lines + 1 or len(self._indices) != len(self._data):
            raise ValueError("the arrays of the sparse matrix do not fit its shape")
        if not x.size or not self.shape[0]:
            return np.zeros((self.shape[0], *x.shape[1:]), x.dtype)
        return _gathered(*given, x) if self._by_rows else _scattered(*given, x, self.shape[0])

    def _times_sparse(self, other: Compressed) -> Compressed:
        """Each entry meets a whole row of the other."""
        if self.shape[1] != other.shape[0]:
            raise ValueError(f"matmul: the shapes {self.shape} and {other.shape} do not match")
        rows, middles, values = self.entries()
        counts = np.diff(other._indptr)[middles]
        own = np.repeat(np.arange(len(rows)), counts)
        theirs = np.arange(len(own)) + (other._indptr[middles] - np.cumsum(counts) + counts)[own]
        entries = rows[own], other._indices[theirs], values[own] * other._data[theirs]
        return assembled(entries, (self.shape[0], other.shape[1]), self._is_matrix)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Compressed):
            return other + self._dense("adding a dense array to", self.toarray())
        if self.shape != other.shape:
            raise ValueError("inconsistent shapes")
        entries = map(np.append, self.entries(), other.entries())
        return assembled(entries, self.shape, self._is_matrix)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __abs__(self) -> Compressed:
        whole = assembled(self.entries(), self.shape, self._is_matrix)
        return whole._like(np.abs(whole._data))

    def _dense(self, what: str, values: Any) -> Any:
        if self._is_matrix:
            unsupported(f"{what} a `*_matrix`, which gives an `np.matrix`,", "use a `*_array`")
        return values

    def sum(self, axis: Any = None) -> Any:
        if axis is None:
            return self.entries()[2].sum()
        lines = self.T if one_axis(axis, 2) == 0 else self
        ones = np.ones(lines.shape[1], self._data[:0].sum().dtype)
        return _Sums(lines @ ones, lines is self) if self._is_matrix else lines @ ones

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ np.transpose(other)).T

    def __mul__(self, other: Any) -> Any:
        if not _rank(other):
            return self._like(self._data * other)
        return (
            self @ other
            if self._is_matrix
            else unsupported("`*` of a sparse array and another array")
        )

    def __rmul__(self, other: Any) -> Any:
        return other @ self if np.ndim(other) and self._is_matrix else self * other

    def __truediv__(self, other: Any) -> Any:
        return self * (1.0 / other)

    def __neg__(self) -> Compressed:
        return self._like(-self._data)

    def entries(self) -> tuple[Any, Any, Any]:
        """Their rows, columns and values."""
        lines = np.repeat(np.arange(len(self._indptr) - 1), np.diff(self._indptr))
        others, values = self._indices[: len(lines)].astype(np.intp), self._data[: len(lines)]
        return (lines, others, values) if self._by_rows else (others, lines, values)

    def toarray(self) -> Any:
        result = np.zeros(self.shape, self.dtype, "C" if self._by_rows else "F")
        rows, columns, values = self.entries()
        np.add.at(result, (rows, columns), values)
        return result

    def diagonal(self) -> Any:
        (rows, columns, values), result = self.entries(), np.zeros(min(self.shape), self.dtype)
        np.add.at(result, rows[rows == columns], values[rows == columns])
        return result


class _Diagonals(Compressed):
    """A DIA matrix. A value lies in the column that it has in `data`."""

    def __init__(self, data: Any, offsets: Any, shape: Any, is_matrix: bool) -> None:
        super().__init__(data, offsets, None, shape, True, is_matrix, True)

    def _like(self, data: Any, is_turned: bool = False) -> Compressed:
        same = _Diagonals(data, self._indices, self.shape, self._is_matrix)
        return same.tocsr().T if is_turned else same

    def tocsr(self) -> Compressed:
        return assembled(self.entries(), self.shape, self._is_matrix)

    def entries(self) -> tuple[Any, Any, Any]:
        data = self._data[:, : self.shape[1]]
        columns = np.broadcast_to(np.arange(data.shape[1]), data.shape)
        rows = columns - self._indices[:, None]
        kept = (rows >= 0) & (rows < self.shape[0])
        return rows[kept], columns[kept], data[kept]

    def _times_dense(self, x: Any) -> Any:
        result = np.zeros((self.shape[0], *x.shape[1:]), x.dtype)
        for line, offset in zip(self._data, self._indices, strict=True):
            first, end = max(int(offset), 0), min(len(result) + int(offset), len(x), len(line))
            if first < end:
                result[first - offset : end - offset] += (line[first:end] * x[first:end].T).T
        return result


class _Sums(StandIn):
    """An `np.matrix` of one row or column, as far as making an array of it."""

    kind = np.matrix

    def __init__(self, line: Any, is_column: bool) -> None:
        self.A1, self.A = line, line[:, None] if is_column else line[None]

    def __array__(self) -> Any:
        if not hosting.is_among(outermost_function(), (np.array, np.asarray, np.ravel)):
            unsupported("computing with an `np.matrix`", "convert it with np.asarray first")
        return self.A

    def exported(self) -> Any:
        return made(np.matrix, np.asmatrix, self.A)


def _rank(operand: Any) -> int:
    return 2 if isinstance(operand, Compressed) else np.ndim(operand)


@subroutine
def _compressed(rows: Any, columns: Any, values: Any, height: int, width: int) -> Any:
    """The arrays of a CSR matrix, whose entries at one place are added."""
    if np.any((rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)):
        raise ValueError("an index exceeds the matrix dimensions")
    data, indices = np.empty(len(rows), values.dtype), np.empty(len(rows), np.intp)
    lengths, count, last = np.zeros(height + 1, np.intp), 0, (-1, -1)
    for k in np.argsort(rows * width + columns):
        if (place := (int(rows[k]), int(columns[k]))) == last:
            data[count - 1] += values[k]
        else:
            data[count], indices[count], count, last = values[k], place[1], count + 1, place
            lengths[place[0] + 1] += 1
    return data[:count].copy(), indices[:count].copy(), np.cumsum(lengths)


def assembled(entries: Any, shape: Any, is_matrix: bool) -> Compressed:
    rows, columns, values = entries
    if min(shape := (int(shape[0]), int(shape[1]))) < 0:
        raise ValueError("'shape' elements cannot be negative")
    if not len(rows) == len(columns) == len(values):
        raise ValueError("all index and data arrays must have the same length")
    places = np.asarray(rows, np.intp), np.asarray(columns, np.intp)
    data, indices, indptr = _compressed(*places, values, *shape)
    return Compressed(data, indices, indptr, shape, True, is_matrix, True)


def assembled_from(dense: Any, model: Compressed) -> Compressed:
    places = np.nonzero(dense)
    return assembled((*places, dense[places]), dense.shape, model._is_matrix)


def _register_class(name: str) -> None:
    @foreign("scipy.sparse", name)
    def new(arg1: Any, shape: Any = None, dtype: Any = None) -> Compressed:
        if isinstance(arg1, tuple) and len(arg1) == 2 and isinstance(arg1[1], (tuple, list)):
            values, (rows, columns) = np.asarray(arg1[0]), arg1[1]
            shape = (np.max(rows) + 1, np.max(columns) + 1) if shape is None else shape
        elif isinstance(arg1, tuple) or shape is not None:
            unsupported(f"`{name}` of these arguments", "give it (data, (rows, columns))")
        elif hasattr(arg1, "tocsr"):
            (rows, columns, values), shape = arg1.tocsr().entries(), arg1.shape
        else:
            rows, columns = np.nonzero(dense := np.asarray(arg1))
            values, shape = dense[rows, columns], dense.shape
        return assembled((rows, columns, np.asarray(values, dtype)), shape, name.endswith("matrix"))


for _format in ("coo", "csc", "csr"):
    _register_class(f"{_format}_matrix")
    _register_class(f"{_format}_array")


def _banded(diagonals: Any, offsets: Any, shape: Any, dtype: Any, is_matrix: bool) -> Compressed:
    if not np.ndim(offsets):
        diagonals, offsets = [diagonals], [offsets]
    lines = [np.atleast_1d(each) for each in diagonals]
    if len(lines) != len(offsets):
        raise ValueError("Different number of diagonals and offsets.")
    height, width = (len(lines[0]) + abs(offsets[0]),) * 2 if shape is None else shape
    dtype, parts = np.common_type(*lines) if dtype is None else dtype, []
    for k, line in enumerate(lines):
        top, left = max(-offsets[k], 0), max(offsets[k], 0)
        if (length := min(height - top, width - left)) < 0:
            raise ValueError(f"Offset {offsets[k]} is out of bounds")
        values = np.broadcast_to(line[:length], length).astype(dtype)
        parts.append((np.arange(length) + top, np.arange(length) + left, values))
    entries = [np.concatenate([part[k] for part in parts]) for k in range(3)]
    return assembled(entries, (height, width), is_matrix)


def _register_bands(suffix: str) -> None:
    @foreign("scipy.sparse", f"diags{suffix}")
    def diags(
        diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
    ) -> Compressed:
        return _banded(diagonals, offsets, shape, dtype, not suffix)

    @foreign("scipy.sparse", f"eye{suffix}")
    def eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
        return _banded([1], k, (m, m if n is None else n), dtype, not suffix)


_register_bands("")
_register_bands("_array")


@foreign("scipy.sparse")
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Compressed:
    data, offsets = np.atleast_2d(data), np.atleast_1d(diags)
    shape = (data.shape[1],) * 2 if m is None else m if n is None else (m, n)
    if len(data) != len(offsets) or len(np.unique(offsets)) != len(offsets):
        raise ValueError("each diagonal needs an offset of its own")
    return _Diagonals(data.copy(), offsets.copy(), shape, True)


@foreign("scipy.sparse")
def identity(n: Any, dtype: Any = float, format: Any = None) -> Compressed:
    return _banded([1], 0, (n, n), dtype, True)


@foreign("scipy.sparse")
def kron(A: Any, B: Any, format: Any = None) -> Compressed:
    if not isinstance(A, Compressed) or not isinstance(B, Compressed):
        unsupported("`kron` of these matrices", "make both sparse inside the function")
    (i, j, x), (k, m, y), (height, width) = A.entries(), B.entries(), B.shape
    parts = np.add.outer(i * height, k), np.add.outer(j * width, m), np.outer(x, y)
    shape = A.shape[0] * height, A.shape[1] * width
    return assembled(map(np.ravel, parts), shape, A._is_matrix and B._is_matrix)


def from_outside(name: str, read: Any) -> Compressed:
    if name.startswith("dia"):
        return _Diagonals(read("data"), read("offsets"), read("_shape"), name.endswith("matrix"))
    if name.startswith("coo"):
        if len(read("_shape")) != 2:
            unsupported("a sparse array with one axis", "give it two")
        return assembled((*read("coords"), read("data")), read("_shape"), name.endswith("matrix"))
    data, indices, indptr, shape = map(read, ("data", "indices", "indptr", "_shape"))
    return Compressed(data, indices, indptr, shape, name.startswith("csr"), name.endswith("matrix"))
