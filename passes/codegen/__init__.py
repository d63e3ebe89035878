"""Code generation that every target shares: addresses, vectors, and the way down to LLVM."""
