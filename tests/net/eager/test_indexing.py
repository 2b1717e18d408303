"""Indexing eager tensors as NumPy does, with the gradients."""

import numpy as np
import pytest
from eager_values import close, draw
from hypothesis import given, settings
from hypothesis.extra import numpy as npst

from netbrew.net.eager import Tensor
from netbrew.ops import DataError


def check_index(shape, key):
    array = draw(*shape)
    x, want = Tensor(array, True), array[key]
    close(x[key], want)
    expected, weights = np.zeros_like(array), draw(*np.shape(want), seed=1)
    np.add.at(expected, key, weights)
    x[key].backward(weights)
    close(x.grad, expected)


@settings(max_examples=60)
@given(npst.basic_indices((3, 4, 2), allow_newaxis=True))
def test_basic_indexing(key):
    check_index((3, 4, 2), key)


@pytest.mark.parametrize(
    "key",
    [
        [2, 0, 2, -1],
        [],
        np.s_[:, [[0, 1], [1, 1]]],
        np.s_[[0, 2], [1, -1]],
        np.s_[:, [[0], [3]], [1, 0, 1]],
        np.s_[[0, 2], ::2, [1, 0]],
        np.s_[1, :, [1, 0]],
        np.s_[None, 1:, [3, 3], 0],
        np.s_[:, [0], ..., [1]],
        np.array([True, False, True]),
        np.s_[:, draw(4, 2) > 1],
        np.array([1, 1], np.uint8),
    ],
)
def test_array_indexing(key):
    check_index((3, 4, 2), key)


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0), 1.0, True, "a", (..., ...), [0.5], np.array([True, False])])
def test_bad_indices(key):
    with pytest.raises(IndexError):
        Tensor(draw(3, 4))[key]


def test_array_indices_are_checked_on_each_axis():
    with pytest.raises(DataError, match="out of range"):
        Tensor(draw(3, 4))[[0], [4]]
