"""Interprets the syntax tree of a function over traced values.

Its modules call each other, so they are imported in one order, which starts here.
"""

from anyshape.frontend.python import (
    calls,
    iterable_functions,
    itertools_functions,
    scalar_functions,
)

__all__ = ["calls", "iterable_functions", "itertools_functions", "scalar_functions"]
