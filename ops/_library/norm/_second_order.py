"""Gradients of the normalisations' gradients.

The statistics are worked out again from X, since the saved ones are constants and would spoil a third derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from netbrew.ops._library.norm.channels import Order
from netbrew.ops.kit import Backward, Ref


@dataclass(frozen=True)
class View:
    """Shapes of a known rank, in which the parameters broadcast against the tensors."""

    g: Backward
    tensor: Callable[[Ref], Ref]
    parameter: Callable[[Ref], Ref]
    within: list[int]  # the axes that a statistic is taken over
    shared: list[int]  # those that a parameter is the same along

    @staticmethod
    def of_rows(g: Backward, axis: int) -> View:
        return View(g, lambda x: g.Flatten(x, axis=axis), g.FlattenToVec, within=[1], shared=[0])

    @staticmethod
    def of_channels(g: Backward, scale: Ref, order: Order, group: int | None = None, batch: bool = False) -> View:
        """Images, groups, a group's channels, and pixels; for NHWC the pixels come second. No `group` is one each."""

        def sizes(*values: int) -> Ref:
            return g.GivenTensorInt64Fill(shape=[len(values)], values=values)

        def parameter(each: Ref) -> Ref:
            grouped = [group, -1] if group else [-1, 1]
            return g.Reshape(each, shape=grouped + [1] * (order == "NCHW"), outputs=2)[0]

        channels = g.Shape(parameter(scale), axes=[0, 1])
        parts = (sizes(0), channels, sizes(-1)) if order == "NCHW" else (sizes(0, -1), channels)
        shape, pixels = g.Concat(*parts, axis=0, outputs=2)[0], 3 if order == "NCHW" else 1
        within = [0, pixels] if batch else [2, 3] if order == "NCHW" else [1, 3]
        return View(g, lambda x: g.Reshape(x, shape, outputs=2)[0], parameter, within, shared=[0, pixels])

    def total(self, x: Ref, like: Ref) -> Ref:
        """What a parameter gets from each element's share."""
        return self.g.ResizeLike(self.g.ReduceSum(x, axes=self.shared), like)


class Standardizing:
    """y = x / sqrt(mean(x²) + epsilon), with x less its mean if `centred`. `mean` may be a sum."""

    def __init__(self, g: Backward, x: Ref, mean: Callable[[Ref], Ref], epsilon: float, centred: bool) -> None:
        self._g, self._mean, self._centred = g, mean, centred
        x = self._centre(x)
        self._inverse = _inverse_root(g, mean(g.Sqr(x)), epsilon)
        self.y = g.Mul(x, self._inverse)

    def slope(self, v: Ref) -> Ref:
        """The Jacobian times v. It is symmetric, so this serves forwards and backwards."""
        g = self._g
        return g.Mul(g.Sub(self._centre(v), g.Mul(self.y, self._dot(v, self.y))), self._inverse)

    def second_derivative(self, u: Ref, v: Ref) -> Ref:
        """The gradient of u · slope(v) by x."""
        g, of_u, of_v = self._g, self.slope(u), self.slope(v)
        terms = (of_u, self._dot(v, self.y)), (of_v, self._dot(u, self.y)), (self.y, self._dot(u, of_v))
        return g.Mul(g.Sum(*(g.Mul(*factors) for factors in terms)), g.Negative(self._inverse))

    def _centre(self, v: Ref) -> Ref:
        return self._g.Sub(v, self._mean(v)) if self._centred else v

    def _dot(self, u: Ref, v: Ref) -> Ref:
        return self._mean(self._g.Mul(u, v))


def with_own_statistics(
    view: View, X: Ref, scale: Ref, dY: Ref, given: tuple[Ref, Ref, Ref], epsilon: float, centred: bool = True
) -> tuple[Ref, Ref, Ref]:
    """The gradients of X, the scale (which may be None) and dY, from those `given` for dX, dscale and dbias."""
    g, (ddX, ddscale, ddbias) = view.g, given
    norm = Standardizing(g, view.tensor(X), lambda v: g.ReduceMean(v, axes=view.within), epsilon, centred)
    dy, ddx = view.tensor(dY), view.tensor(ddX)
    tangent = norm.slope(ddx)
    if scale is None:
        return g.ResizeLike(norm.second_derivative(ddx, dy), X), None, g.ResizeLike(tangent, dY)
    factor, ddfactor, ddoffset = (
        view.parameter(g.filled(scale, 0) if each is None else each) for each in (scale, ddscale, ddbias)
    )
    of_x = g.Sum(norm.second_derivative(ddx, g.Mul(dy, factor)), norm.slope(g.Mul(dy, ddfactor)))
    of_dy = g.Add(g.Sum(g.Mul(tangent, factor), g.Mul(norm.y, ddfactor)), ddoffset)
    return g.ResizeLike(of_x, X), view.total(g.Mul(dy, tangent), scale), g.ResizeLike(of_dy, dY)


def with_given_statistics(view: View, inputs: tuple[Ref, ...], given: tuple[Ref, ...], epsilon: float) -> list[Ref]:
    """The gradients of X, the scale, dY, the mean and the variance, from those `given` for SpatialBNGradient's outputs.

    Those sum to dY · (change * factor * r + x * r * ddfactor + ddoffset), where r is the inverse root of the variance,
    x is X less the mean, and `change` is that of x, with what a change of r amounts to.
    """
    g, (X, scale, dY, mean, var) = view.g, inputs
    dy, ddx = view.tensor(dY), view.tensor(given[0])
    factor, ddfactor, ddoffset, ddmean, ddvar = (
        view.parameter(g.filled(scale, 0) if each is None else each) for each in (scale, *given[1:])
    )
    r, x = _inverse_root(g, view.parameter(var), epsilon), g.Sub(view.tensor(X), view.parameter(mean))
    log_slope = g.Scale(g.Sqr(r), scale=-0.5)  # of r, by the variance
    growth, gain = g.Mul(log_slope, ddvar), g.Mul(factor, r)
    change = g.Sum(g.Sub(ddx, ddmean), g.Mul(x, growth))
    varying = g.Sum(g.Mul(change, gain), g.Mul(x, g.Mul(r, ddfactor)))
    of_x = g.Mul(dy, g.Sum(g.Mul(growth, gain), g.Mul(r, ddfactor)))
    of_var = g.Mul(g.Sum(varying, g.Mul(x, g.Scale(g.Mul(growth, gain), scale=2.0))), log_slope)
    return [
        g.ResizeLike(of_x, X),
        view.total(g.Mul(dy, g.Mul(change, r)), scale),
        g.ResizeLike(g.Add(varying, ddoffset), dY),
        g.Negative(view.total(of_x, mean)),
        view.total(g.Mul(dy, of_var), var),
    ]


def _inverse_root(g: Backward, variance: Ref, epsilon: float) -> Ref:
    return g.Pow(g.Add(variance, g.filled(variance, epsilon)), exponent=-0.5)
