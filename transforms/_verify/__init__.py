"""Checking a transform: the net's structure after every step, and on request its results on random inputs."""

from netbrew.transforms._verify.numerical import NumericalVerifier
from netbrew.transforms._verify.random_inputs import INPUT_STYLES, random_input
from netbrew.transforms._verify.runnable import NetPath, Runs, is_run
from netbrew.transforms._verify.structural import StructuralVerifier, Structure

__all__ = [
    "INPUT_STYLES",
    "NetPath",
    "NumericalVerifier",
    "Runs",
    "StructuralVerifier",
    "Structure",
    "is_run",
    "random_input",
]
