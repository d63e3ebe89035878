"""The loops of control-flow operators."""

from __future__ import annotations

from typing import Any

import numpy as np


def while_loop(condition: Any, body: Any, state: Any) -> Any:
    while condition(*state)[0]:
        state = body(*state)
    return state


def scan(body: Any, state: Any, sequences: Any) -> Any:
    """`body` gives the next state, and then a row of each result."""
    length, carried = len(sequences[0]), len(state)
    # Only the shapes of this iteration are used, so its work is dropped.
    first = body(*state, *[np.asarray(each[0]) for each in sequences])
    results = tuple([np.empty((length, *row.shape), row.dtype) for row in first[carried:]])
    for step in range(length):
        found = body(*state, *[np.asarray(each[step]) for each in sequences])
        state = found[:carried]
        for result, row in zip(results, found[carried:], strict=True):
            result[step] = row
    return (*state, *results)
