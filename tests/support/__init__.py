"""Helpers that any test may import."""

from support.arrays import fresh_copy, in_all_layouts, layouts
from support.matching import assert_behaves_like, assert_matches, assert_same
from support.processes import run_python

__all__ = [
    "assert_behaves_like",
    "assert_matches",
    "assert_same",
    "fresh_copy",
    "in_all_layouts",
    "layouts",
    "run_python",
]
