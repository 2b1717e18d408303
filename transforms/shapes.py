"""Shapes and element types for a whole net, without running it."""

from netbrew.transforms._analysis import infer_shapes

__all__ = ["infer_shapes"]
