"""Optional passes that reshape kernels and loops for a CPU, before they are mapped to it."""
