"""Operators that make a tensor from their arguments: constants, given values, ranges and random numbers."""
