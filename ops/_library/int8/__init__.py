"""Operators on quantized tensors, and on tables that are quantized row by row."""
