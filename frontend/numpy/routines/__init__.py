"""The part of the library that is written in plain NumPy, and traced as the user's code is.

Simple programs do without it, so the registry imports its modules when a look-up first fails.
"""
