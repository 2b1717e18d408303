"""Vectors for kernel authors: `simd` has the type and its primitives, and `vmath` the functions built on them."""
