"""The parts of Python's standard library that are written in plain Python and NumPy."""

from anyshape.frontend import registry

registry.add_routines(__name__)
