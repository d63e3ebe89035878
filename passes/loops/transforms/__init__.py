"""Transformations of loop nests. They are mechanics only: the scheduler chooses among them."""
