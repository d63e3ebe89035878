"""The part of the library that is written in plain NumPy, and traced as the user's code is."""

from anyshape.frontend import registry

registry.add_routines(__name__)
