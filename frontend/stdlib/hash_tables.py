"""The hash table under dicts and sets whose keys are run-time numbers, or tuples of them.

A program can see the order of a set. So the hashes, the order of the probes and the sizes of the
table are those that CPython's sets have.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from anyshape.frontend.lists import address_as_key, as_integers, growing_list, integers
from anyshape.frontend.numpy.shortcuts import looked_up
from anyshape.frontend.signals import unsupported
from anyshape.frontend.subroutines import subroutine, unchecked
from anyshape.frontend.values import StandIn, python_type
from anyshape.runtime.columns import EMPTY, REMOVED
from anyshape.runtime.errors import UnsupportedError

GONE = -1  # the hash of an entry that was removed, which no key has
SMALLEST = 8
_MODULUS = 2**61 - 1
_NEARBY = 9  # slots that are tried before the next jump
_PRIMES = tuple(map(np.uint64, (11400714785074694791, 14029467366897019727, 2870177450012600261)))


@subroutine
def _of_unusual_integer(number: Any) -> Any:
    size = np.int64((np.uint64(-number) if number < 0 else np.uint64(number)) % np.uint64(_MODULUS))
    return size if number >= 0 else np.int64(-2) if size == 1 else -size


def _of_integer(number: Any) -> Any:
    code = np.uint64(number) if isinstance(number, np.uint64) else np.int64(number)
    return np.int64(code) if np.uint64(code) < np.uint64(_MODULUS) else _of_unusual_integer(code)


@subroutine
def _of_float(number: Any) -> Any:
    if number != number:
        raise UnsupportedError("whether Python finds a NaN as a key depends on identity")
    fraction, exponent = np.frexp(np.float64(abs(number)))
    digits, turn = np.uint64(fraction * 2.0**53), np.uint64((np.int64(exponent) - 53) % 61)
    size = np.int64((digits << turn) & np.uint64(_MODULUS) | digits >> (np.uint64(61) - turn))
    size = np.int64(314159) if math.isinf(number) else size
    return size if number >= 0 else np.int64(-2) if size == 1 else -size


def hash_of(key: Any) -> Any:
    """As `hash`, in an `int64`."""
    if isinstance(key, tuple):
        total = _PRIMES[2]
        for part in key:
            total += np.uint64(hash_of(part)) * _PRIMES[1]
            total = (total << np.uint64(31) | total >> np.uint64(33)) * _PRIMES[0]
        code = np.int64(total + (np.uint64(len(key)) ^ _PRIMES[2] ^ np.uint64(3527539)))
        return np.int64(1546275796) if code == GONE else code
    if isinstance(key, (int, np.integer, np.bool_)):
        return _of_integer(key)
    if isinstance(key, (float, np.floating)):
        return _of_float(np.float64(key))
    if key is None:
        return np.int64(0xFCA86420)  # as since Python 3.12, before which it was an address
    if isinstance(key, (list, np.ndarray)):
        raise TypeError("unhashable type")
    if (address := address_as_key(key)) is not None:
        return address >> 6
    unsupported(
        f"a {python_type(key).__name__} as a key of a dict or set that changes at run time",
        "use numbers, or tuples of them",
    )


def _first_probe(code: Any, mask: Any) -> tuple[Any, Any, Any]:
    return code & mask, code & mask, np.uint64(code)


def _next_probe(at: Any, first: Any, noise: Any, mask: Any) -> tuple[Any, Any, Any]:
    if at < first + _NEARBY <= mask:
        return at + 1, first, noise
    noise >>= np.uint64(5)
    first = (first * 5 + 1 + np.int64(noise)) & mask
    return first, first, noise


@subroutine
def spread(entries: Any, hashes: Any, least: Any) -> Any:
    """A table of more than so many slots, for those entries that are not negative, in order."""
    size = SMALLEST
    while size <= least:
        size *= 2
    slots, mask = np.full(size, EMPTY), np.int64(size - 1)
    for entry in entries:
        if entry >= 0:
            at, first, noise = _first_probe(hashes[entry], mask)
            while slots[at] != EMPTY:
                at, first, noise = _next_probe(at, first, noise, mask)
            slots[at] = entry
    return slots


def _probe(slots: Any, hashes: Any, code: Any, skipped: Any) -> tuple[Any, Any]:
    """As `find`, for the entry with this hash that comes after so many others with it."""
    mask = np.int64(len(slots) - 1)
    (at, first, noise), free = _first_probe(code, mask), np.int64(-1)
    while (entry := looked_up(slots, at)) != EMPTY:
        if entry == REMOVED:
            free = at
        elif looked_up(hashes, entry) == code:
            if not skipped:
                break
            skipped -= 1
        at, first, noise = _next_probe(at, first, noise, mask)
    return (at, entry) if entry >= 0 or free < 0 else (free, np.int64(REMOVED))


_probed = subroutine(_probe)


@subroutine
def _find_integers(slots: Any, hashes: Any, is_tuple: bool, *given: Any) -> tuple[Any, Any, Any]:
    """As `find`, given an array for each part of the keys, and then the parts of this one."""
    columns, parts = given[: len(given) // 2], given[len(given) // 2 :]
    code, skipped = hash_of(parts if is_tuple else parts[0]), np.int64(0)
    while True:
        at, entry = _probe(slots, hashes, code, skipped)
        if entry < 0 or tuple([looked_up(each, entry) for each in columns]) == parts:
            return at, entry, code
        skipped += 1


class HashTable(StandIn):
    """Entries are numbered in the order in which they came. `columns` has a list for their keys,
    and one for their values. A slot holds the number of an entry."""

    def __init__(self, site: Hashable, columns: int) -> None:
        self.site = site
        self.columns: Any = tuple([growing_list((site, "column", k), ()) for k in range(columns)])
        self.hashes: Any = integers((site, "hashes"))
        self.slots = np.full(SMALLEST, EMPTY)
        self.used = self.filled = 0  # the slots with an entry, and those that are not EMPTY

    def __len__(self) -> int:
        return self.used

    def __contains__(self, key: Any) -> bool:
        return bool(self.find(key)[1] >= 0)

    def hash(self, key: Any) -> Any:
        return hash_of(key)

    @unchecked
    def find(self, key: Any) -> Any:
        """The key's slot and its entry, or a slot for it and what that holds now; and its hash."""
        if given := as_integers(self.columns[0], key):  # which takes far less code
            return _find_integers(self.slots, self.hashes.numbers(), isinstance(key, tuple), *given)
        code, skipped = self.hash(key), np.int64(0)
        while True:
            at, entry = _probed(self.slots, self.hashes.numbers(), code, skipped)
            if entry < 0 or self.columns[0][entry] == key:
                return at, entry, code
            skipped += 1

    @unchecked
    def enter(self, at: Any, code: Any, *row: Any) -> None:
        """Adds an entry at the slot that `find` has given."""
        is_new = self.slots[at] == EMPTY
        self.slots[at] = len(self.hashes)
        self.hashes.append(code)
        for place in range(len(row)):
            self.columns[place].append(row[place])
        self.used += 1
        if is_new:
            self.filled += 1
            if self.filled * 5 >= (len(self.slots) - 1) * 3:
                self.resize(self.used * (2 if self.used > 50_000 else 4))

    def resize(self, least: int) -> None:
        self.slots, self.filled = spread(self.slots, self.hashes.numbers(), least), self.used

    @unchecked
    def remove_at(self, at: Any) -> None:
        self.hashes[self.slots[at]] = np.int64(GONE)
        self.slots[at] = REMOVED
        self.used -= 1
        self.tidy()

    def tidy(self) -> None:
        if len(self.hashes) > 2 * self.used + SMALLEST and len(self.hashes) > len(self.slots) // 8:
            self.close_gaps()

    def close_gaps(self) -> None:
        numbers, count = np.empty(len(self.hashes), np.int64), 0
        for entry in range(len(numbers)):
            numbers[entry] = count
            if self.hashes[entry] != GONE:
                for column in (self.hashes, *self.columns):
                    column[count] = column[entry]
                count += 1
        for _ in range(len(numbers) - count):
            for column in (self.hashes, *self.columns):
                column.pop()
        for at in range(len(self.slots)):
            if self.slots[at] >= 0:
                self.slots[at] = numbers[self.slots[at]]

    def clear(self) -> None:
        for column in (self.hashes, *self.columns):
            column.clear()
        self.slots, self.used, self.filled = np.full(SMALLEST, EMPTY), 0, 0
