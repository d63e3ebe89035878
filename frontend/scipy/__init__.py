"""SciPy's functions, in plain NumPy. They are found by name, so SciPy is never imported."""

from anyshape.frontend import registry

registry.add_routines(__name__)
