"""Operators that copy, reshape, rearrange, cut and join tensors."""
