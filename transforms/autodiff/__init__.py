"""Reverse-mode differentiation: gradient operators are appended to the NetDef, under Caffe2's names."""

from netbrew.transforms._graph import GradientSlice
from netbrew.transforms.autodiff._backward import add_gradients

__all__ = ["GradientSlice", "add_gradients"]
