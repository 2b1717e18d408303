"""Operators that work on each element, or on matching elements, by itself."""
