"""Interprets the syntax tree of a function over traced values.

It finds what NumPy and the other libraries can do in `frontend.registry`. Python defines calls,
attributes, operators and iteration in terms of each other, so the modules for those import each
other, and have to be imported in the order that starts here.
"""

from anyshape.frontend.python import (
    calls,
    copying,
    iterable_functions,
    itertools_functions,
    scalar_functions,
)

__all__ = ["calls", "copying", "iterable_functions", "itertools_functions", "scalar_functions"]
