"""Operators written as plain NumPy with loops, which is traced as a user's code is."""
