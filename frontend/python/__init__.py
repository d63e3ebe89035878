"""Interprets the syntax tree of a function over traced values.

Its modules call each other, so they are imported in one order, which starts here.
"""

from anyshape.frontend.python import calls, combinatorics, iterables

__all__ = ["calls", "combinatorics", "iterables"]
