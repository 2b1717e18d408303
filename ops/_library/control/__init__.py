"""Operators that step outside the net: Python functions, and printing."""
