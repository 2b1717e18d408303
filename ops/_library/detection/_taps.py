"""Bilinear sampling, one axis at a time.

An output pixel is a sum of input pixels, each weighed by the product of a weight for its row and one for its column. A
table of taps has a line for each row of the output, and then one for each column: `counts[line]` of the entries in
`pixels[line]` and `weights[line]` are in use.
"""

from __future__ import annotations

from netbrew.ops.kit import Flat, Rank4, Rows, inline
from netbrew.ops.vector.simd import LANES, load, store, zeros


@inline
def blend_row(X: Rank4, image: int, Y: Rank4, target: int, row: int, counts: Flat, pixels: Rows, weights: Rows) -> None:
    """Fill `Y[target, row]` from `X[image]`. Both are channels-last."""
    _, height, width, channels = X.shape
    for column in range(Y.shape[2]):
        line, write = Y.shape[1] + column, ((target * Y.shape[1] + row) * Y.shape[2] + column) * channels
        for channel in range(0, channels, 4 * LANES):  # four vectors share the cost of walking the taps
            left = channels - channel
            a = b = c = d = zeros(Y)
            for i in range(counts[row]):
                e = f = g = h = zeros(Y)  # a row is summed apart, which keeps a large bin accurate
                for j in range(counts[line]):
                    read = ((image * height + pixels[row, i]) * width + pixels[line, j]) * channels + channel
                    weight = weights[line, j]
                    e += weight * load(X, read, left)
                    f += weight * load(X, read + LANES, left - LANES)
                    g += weight * load(X, read + 2 * LANES, left - 2 * LANES)
                    h += weight * load(X, read + 3 * LANES, left - 3 * LANES)
                weight = weights[row, i]
                a, b, c, d = a + weight * e, b + weight * f, c + weight * g, d + weight * h
            store(Y, write + channel, a, left)
            store(Y, write + channel + LANES, b, left - LANES)
            store(Y, write + channel + 2 * LANES, c, left - 2 * LANES)
            store(Y, write + channel + 3 * LANES, d, left - 3 * LANES)
