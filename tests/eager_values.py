"""Inputs and a comparison for the tests of eager tensors."""

import operator

import numpy as np


def draw(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)


def close(got, want, **options):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(np.asarray(got), want, **{"rtol": 1e-5, "atol": 1e-6, **options})


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
