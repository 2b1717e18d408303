"""Gradients against finite differences: netbrew's `check_gradients`, and Caffe2's two checkers."""

from netbrew.net.gradient_checker._directions import check_gradients
from netbrew.net.gradient_checker._elements import GradientChecker, NetGradientChecker
from netbrew.net.gradient_checker._runs import GradientMismatch

__all__ = ["GradientChecker", "GradientMismatch", "NetGradientChecker", "check_gradients"]
