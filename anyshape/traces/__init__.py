"""Keeps the traces of `jit` functions in the cache, so that a program's next run skips them."""
