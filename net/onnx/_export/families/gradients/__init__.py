"""The rules of gradient operators, a family to a file."""
