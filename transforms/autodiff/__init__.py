"""Reverse-mode differentiation: gradient operators are appended to the NetDef, under Caffe2's names."""

from netbrew.transforms._graph import GradientSlice
from netbrew.transforms.autodiff._backward import add_gradients
from netbrew.transforms.autodiff._examples import ExampleGradients
from netbrew.transforms.autodiff._recognition import BackwardMap

# isort: split
# For rules and passes. `__all__` has only what the manual documents.
from netbrew.transforms.autodiff._rederivation import NOTHING_TO_TRAIN as NOTHING_TO_TRAIN
from netbrew.transforms.autodiff._rederivation import Rederivation as Rederivation

__all__ = ["BackwardMap", "ExampleGradients", "GradientSlice", "add_gradients"]
