"""Chooses among the transformations."""
